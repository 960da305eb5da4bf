//! Optimisers for [tables](Scope::table), with PyTorch's arithmetic. They touch only the rows that a step used.

use super::optimizer::{check_setting, slot};
use crate::{DType, Init, Operand, Scope, Value};

/// Each table under `p` that `loss` has a gradient by, with that gradient.
#[track_caller]
fn gradients<'t>(p: Scope<'t>, loss: Value<'t>) -> Vec<(String, Value<'t>, Option<Value<'t>>)> {
    p.require_finite("the loss", loss);
    let gradient =
        |(name, rows): (String, Value<'t>)| (name, rows, loss.has_gradient_by(rows).then(|| loss.grad(rows)));
    p.untrained_tables().into_iter().map(gradient).collect()
}

/// Adam for tables, as PyTorch's `SparseAdam`: a row's moments move only in the steps that use it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SparseAdam<R> {
    rate: R,
    betas: (f64, f64),
    eps: f64,
}

impl<'t, R: Operand<'t>> SparseAdam<R> {
    /// The optimiser at this rate, which may be an input.
    pub fn new(rate: R) -> Self {
        Self { rate, betas: (0.9, 0.999), eps: 1e-8 }
    }

    options! {
        /// The decay of the gradients' mean and of their squares': by default 0.9 and 0.999.
        betas: (f64, f64);
        /// What keeps the divisor from 0: by default 1e-8.
        eps: f64;
    }

    /// Makes each step train the tables under `p`. Give the other parameters to another optimiser, after this one.
    #[track_caller]
    pub fn minimize(self, p: Scope<'t>, loss: Value<'t>) {
        let Self { rate, betas, eps } = self;
        check_setting(p, "learning rate", rate.as_number().unwrap_or_default());
        check_setting(p, "`eps`", eps);
        if ![betas.0, betas.1].iter().all(|beta| (0.0..1.0).contains(beta)) {
            p.fail(format!("Adam's betas are {betas:?}, but each must be at least 0 and less than 1"));
        } else if p.untrained_tables().is_empty() {
            p.fail("there is no table to train under this scope");
        }
        let taken = p.with_dtype(DType::F32).slot("sparse_adam.step", [1], Init::Const(0.0));
        let step = taken + 1.0;
        p.assign(taken, step);
        let [first, second] = [betas.0, betas.1].map(|beta| -(step * beta.ln()).exp_m1());
        for (name, rows, gradient) in gradients(p, loss) {
            let [old_mean, old_square] = ["exp_avg", "exp_avg_sq"].map(|part| slot(p, &name, part, rows));
            let Some(gradient) = gradient else { continue };
            let mean = old_mean * betas.0 + gradient * (1.0 - betas.0);
            let square = old_square * betas.1 + gradient * (1.0 - betas.1) * gradient;
            p.assign(old_mean, mean);
            p.assign(old_square, square);
            p.assign(rows, rows - mean / (square.sqrt() + eps) * (second.sqrt() / first * rate));
        }
    }
}

/// Adagrad (Duchi et al., 2011), for tables and other parameters alike.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Adagrad<R> {
    rate: R,
    eps: f64,
}

impl<'t, R: Operand<'t>> Adagrad<R> {
    /// The optimiser at this rate, which may be an input.
    pub fn new(rate: R) -> Self {
        Self { rate, eps: 1e-10 }
    }

    options! {
        /// What keeps the divisor from 0: by default 1e-10.
        eps: f64;
    }

    /// Makes each step train the tables and parameters under `p`.
    #[track_caller]
    pub fn minimize(self, p: Scope<'t>, loss: Value<'t>) {
        check_setting(p, "learning rate", self.rate.as_number().unwrap_or_default());
        check_setting(p, "`eps`", self.eps);
        let mut all = gradients(p, loss);
        if all.is_empty() || !p.params().is_empty() {
            all.extend(p.gradients(loss).into_iter().map(|(name, weight, gradient)| (name, weight, Some(gradient))));
        }
        for (name, weight, gradient) in all {
            let (old, Some(gradient)) = (slot(p, &name, "sum", weight), gradient) else { continue };
            let sum = old + gradient.square();
            p.assign(old, sum);
            p.assign(weight, weight - gradient / (sum.sqrt() + self.eps) * self.rate);
        }
    }
}
