//! Layers, losses and optimisers, written in the public language alone.
//!
//! A layer computes what the PyTorch Geometric layer of its name does, with the same parameter names, shapes and
//! initial distributions. Each is a builder that ends in `apply`, and its source is a model for writing your own.

/// Builder methods that each set one field.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $ty:ty $(=> $wrap:path)?;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $ty) -> Self {
            self.$name = $($wrap)?($name);
            self
        }
    )*};
}

mod attention;
mod convolution;
mod linear;
mod loss;
mod message;
mod norm;
mod optimizer;
mod pna;
mod pool;
mod relational;

pub use attention::{GatConv, GatV2Conv, TransformerConv};
pub use convolution::{Appnp, GcnConv, SageConv};
pub use linear::Linear;
pub use loss::{binary_cross_entropy, cross_entropy, squared_error};
pub use message::{EdgeConv, GinConv, GineConv, ResGatedGraphConv};
pub use norm::{BatchNorm, LayerNorm};
pub use optimizer::{Adam, AdamW, Sgd};
pub use pna::{PnaConv, Scaler};
pub use pool::{Aggregation, global_add_pool, global_max_pool, global_mean_pool};
pub use relational::RgcnConv;

use crate::{Init, Scope, Value};

/// Ties a builder to a trace before any of its options is a value.
type Traced<'t> = std::marker::PhantomData<Value<'t>>;

/// Adds a `bias` that starts at 0, if one is wanted.
fn biased<'t>(p: Scope<'t>, x: Value<'t>, wanted: bool) -> Value<'t> {
    if wanted { x + p.param("bias", [x.width()], Init::Const(0.0)) } else { x }
}
