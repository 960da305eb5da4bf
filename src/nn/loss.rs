//! Losses. Each gives one number a row: finish with `.rows().mean()` or `.rows_where(mask).mean()`.

use crate::Value;

/// Minus the log-probability that a row of `logits` gives its class, which is one of some `ids`.
#[track_caller]
pub fn cross_entropy<'t>(logits: Value<'t>, class: Value<'t>) -> Value<'t> {
    -logits.log_softmax(-1).pick(class)
}

/// The mean over a row of the cross-entropy between `sigmoid(logits)` and targets from 0 to 1. No logit overflows.
#[track_caller]
pub fn binary_cross_entropy<'t>(logits: Value<'t>, targets: Value<'t>) -> Value<'t> {
    (targets * (-logits).softplus() + (1.0 - targets) * logits.softplus()).flatten().mean(0)
}

/// The mean over a row of the squared differences.
#[track_caller]
pub fn squared_error<'t>(predictions: Value<'t>, targets: Value<'t>) -> Value<'t> {
    (predictions - targets).square().flatten().mean(0)
}
