//! The dense layer.

use super::{Traced, along_last};
use crate::{Init, Scope, Value};

/// `x W' + b` along the last axis, with a `weight` of `[out, in]` and a `bias`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Linear<'t> {
    width: usize,
    bias: bool,
    init: Option<Init>,
    traced: Traced<'t>,
}

impl<'t> Linear<'t> {
    /// A layer to `width` features.
    pub fn new(width: usize) -> Self {
        Self { width, bias: true, init: None, traced: Traced::default() }
    }

    options! {
        /// Whether there is a bias. By default there is.
        bias: bool;
        /// How the weight starts. By default it is uniform within `1 / sqrt(in)`, as the bias always is.
        init: Init => Some;
    }

    /// Declares the parameters under `p` and applies them.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, x: Value<'t>) -> Value<'t> {
        let usual = Init::Uniform((x.width() as f64).sqrt().recip());
        let y = x.matmul(p.param("weight", [self.width, x.width()], self.init.unwrap_or(usual)).transpose(0, 1));
        if self.bias { y + along_last(y, p.param("bias", [self.width], usual)) } else { y }
    }

    /// A layer with no bias and Glorot's weights, as most graph layers begin.
    pub(super) fn glorot(width: usize) -> Self {
        Self::new(width).bias(false).init(Init::Glorot)
    }
}
