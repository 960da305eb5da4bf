//! Optimisers, with PyTorch's arithmetic. Each is a function that calls `gradients` and `assign`.
//!
//! A frozen parameter has its slots like any other, so that freezing never changes which checkpoints fit.

use crate::{DType, Init, Operand, Scope, Value};
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

/// What all optimisers have.
#[derive(Clone)]
struct Descent<'t> {
    /// Multiplies by the learning rate, which is a number or a value.
    times_rate: Rc<dyn Fn(Value<'t>) -> Value<'t> + 't>,
    /// The rate, if it is a number.
    rate: Option<f64>,
    weight_decay: f64,
    clip_norm: Option<f64>,
    clip_value: Option<f64>,
}

impl<'t> Descent<'t> {
    fn new(rate: impl Operand<'t> + 't, weight_decay: f64) -> Self {
        Self {
            times_rate: Rc::new(move |x| x * rate),
            rate: rate.as_number(),
            weight_decay,
            clip_norm: None,
            clip_value: None,
        }
    }

    /// Each parameter under `p`, with its name and, unless it is frozen, its clipped gradient.
    #[track_caller]
    fn gradients(&self, p: Scope<'t>, loss: Value<'t>) -> Vec<(String, Value<'t>, Option<Value<'t>>)> {
        check_setting(p, "learning rate", self.rate.unwrap_or_default());
        check_setting(p, "weight decay", self.weight_decay);
        if let Some(limit) = [self.clip_norm, self.clip_value].into_iter().flatten().find(|x| x.is_nan() || *x < 0.0) {
            p.fail(format!("the limit for clipping is {limit}, but it must not be negative"));
        }
        if let Some((name, _)) = p.untrained_tables().into_iter().find(|&(_, rows)| loss.has_gradient_by(rows)) {
            p.fail(format!("{name:?} is a table: give it to `SparseAdam` or `Adagrad` first"));
        }
        let frozen: BTreeSet<String> = p.frozen_params(loss).into_iter().map(|(name, _)| name).collect();
        let mut all = p.gradients(loss);
        if let Some(limit) = self.clip_value {
            all.iter_mut().for_each(|(.., gradient)| *gradient = gradient.clamp(-limit, limit));
        }
        let squares = all
            .iter()
            .filter(|(name, ..)| !frozen.contains(name))
            .map(|(.., gradient)| gradient.square().flatten().sum(0));
        if let Some((limit, squares)) = self.clip_norm.and_then(|limit| Some((limit, squares.reduce(|a, b| a + b)?))) {
            let scale = (limit / (squares.sqrt() + 1e-6)).minimum(1.0);
            all.iter_mut().for_each(|(.., gradient)| *gradient *= scale);
        }
        let unless_frozen = |(name, weight, gradient)| {
            let gradient = (!frozen.contains(&name)).then_some(gradient);
            (name, weight, gradient)
        };
        all.into_iter().map(unless_frozen).collect()
    }

    fn decayed(&self, gradient: Value<'t>, weight: Value<'t>) -> Value<'t> {
        if self.weight_decay == 0.0 { gradient } else { gradient + weight * self.weight_decay }
    }
}

impl fmt::Debug for Descent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rate, weight_decay, clip_norm, clip_value, .. } = self;
        write!(f, "rate {rate:?}, weight decay {weight_decay}, clip_norm {clip_norm:?}, clip_value {clip_value:?}")
    }
}

#[track_caller]
pub(super) fn check_setting(p: Scope<'_>, what: &str, number: f64) {
    if !(0.0..f64::INFINITY).contains(&number) {
        p.fail(format!("the {what} is {number}, but it must be finite and not negative"));
    }
}

/// A slot shaped like a weight. Half precision would lose the small terms that a slot is there to add up.
pub(super) fn slot<'t>(p: Scope<'t>, name: &str, part: &str, weight: Value<'t>) -> Value<'t> {
    let dtype = if weight.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    p.with_dtype(dtype).slot_like(&format!("{name}.{part}"), weight, Init::Const(0.0))
}

macro_rules! descent_options {
    () => {
        /// The weight decay.
        pub fn weight_decay(mut self, weight_decay: f64) -> Self {
            self.descent.weight_decay = weight_decay;
            self
        }

        /// Scales the gradients down if, all taken as one vector, they are longer than `limit`.
        pub fn clip_norm(mut self, limit: f64) -> Self {
            self.descent.clip_norm = Some(limit);
            self
        }

        /// Clamps each element of a gradient to within `limit` of 0.
        pub fn clip_value(mut self, limit: f64) -> Self {
            self.descent.clip_value = Some(limit);
            self
        }
    };
}

/// Gradient descent, with momentum if asked.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sgd<'t> {
    descent: Descent<'t>,
    momentum: f64,
    nesterov: bool,
}

impl<'t> Sgd<'t> {
    /// Plain descent at this rate, which may be an input.
    pub fn new(rate: impl Operand<'t> + 't) -> Self {
        Self { descent: Descent::new(rate, 0.0), momentum: 0.0, nesterov: false }
    }

    descent_options!();
    options! {
        /// The share of the last step that is kept.
        momentum: f64;
        /// Whether the momentum is Nesterov's.
        nesterov: bool;
    }

    /// Makes each step train the parameters under `p` that `loss` has a gradient by, and fail if it is not finite.
    #[track_caller]
    pub fn minimize(self, p: Scope<'t>, loss: Value<'t>) {
        check_setting(p, "momentum", self.momentum);
        if self.nesterov && self.momentum == 0.0 {
            p.fail("Nesterov's method needs a `momentum`");
        }
        for (name, weight, gradient) in self.descent.gradients(p, loss) {
            let last_velocity = (self.momentum != 0.0).then(|| slot(p, &name, "momentum_buffer", weight));
            let Some(gradient) = gradient else { continue };
            let mut direction = self.descent.decayed(gradient, weight);
            if let Some(last_velocity) = last_velocity {
                let velocity = last_velocity * self.momentum + direction;
                p.assign(last_velocity, velocity);
                direction = if self.nesterov { direction + velocity * self.momentum } else { velocity };
            }
            p.assign(weight, weight - (self.descent.times_rate)(direction));
        }
    }
}

macro_rules! adam {
    ($(#[$doc:meta])* $name:ident, $weight_decay:literal, $decoupled:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name<'t> {
            descent: Descent<'t>,
            betas: (f64, f64),
            eps: f64,
        }

        impl<'t> $name<'t> {
            /// The optimiser at this rate, which may be an input.
            pub fn new(rate: impl Operand<'t> + 't) -> Self {
                Self { descent: Descent::new(rate, $weight_decay), betas: (0.9, 0.999), eps: 1e-8 }
            }

            descent_options!();
            options! {
                /// The decay of the gradients' mean and of their squares': by default 0.9 and 0.999.
                betas: (f64, f64);
                /// What keeps the divisor from 0: by default 1e-8.
                eps: f64;
            }

            /// Makes each step train the parameters under `p` that `loss` has a gradient by, and fail if it is not
            /// finite. For groups with their own settings, or that start later, call an optimiser for each one's scope.
            #[track_caller]
            pub fn minimize(self, p: Scope<'t>, loss: Value<'t>) {
                adam(&self.descent, self.betas, self.eps, $decoupled, p, loss);
            }
        }
    };
}

adam! {
    /// Adam (Kingma and Ba, 2015). Weight decay, by default none, is added to the gradient.
    Adam, 0.0, false
}

adam! {
    /// AdamW (Loshchilov and Hutter, 2019). Weight decay, by default 0.01, shrinks the weights directly.
    AdamW, 0.01, true
}

#[track_caller]
fn adam<'t>(descent: &Descent<'t>, betas: (f64, f64), eps: f64, decoupled: bool, p: Scope<'t>, loss: Value<'t>) {
    if ![betas.0, betas.1].iter().all(|beta| (0.0..1.0).contains(beta)) {
        p.fail(format!("Adam's betas are {betas:?}, but each must be at least 0 and less than 1"));
    }
    check_setting(p, "`eps`", eps);
    let taken = p.with_dtype(DType::F32).slot("adam.step", [1], Init::Const(0.0));
    let (step, all) = (taken + 1.0, descent.gradients(p, loss));
    if all.iter().any(|(.., gradient)| gradient.is_some()) {
        p.assign(taken, step);
    }
    // 1 - beta^step, without the cancellation.
    let [first, second] = [betas.0, betas.1].map(|beta| -(step * beta.ln()).exp_m1());
    for (name, weight, gradient) in all {
        let [old_mean, old_square] = ["exp_avg", "exp_avg_sq"].map(|part| slot(p, &name, part, weight));
        let Some(gradient) = gradient else { continue };
        let gradient = if decoupled { gradient } else { descent.decayed(gradient, weight) };
        let mean = old_mean * betas.0 + gradient * (1.0 - betas.0);
        // In this order, here and in the root below, nothing overflows before the average itself does.
        let square = old_square * betas.1 + gradient * (1.0 - betas.1) * gradient;
        p.assign(old_mean, mean);
        p.assign(old_square, square);
        let direction = mean / first / (square.sqrt() / second.sqrt() + eps);
        let direction = if decoupled { descent.decayed(direction, weight) } else { direction };
        p.assign(weight, weight - (descent.times_rate)(direction));
    }
}
