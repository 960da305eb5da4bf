//! Losses. Each gives one number a row: finish with `.rows().mean()` or `.rows_where(mask).mean()`.

use crate::Value;

/// Minus the log-probability that a row of `logits` gives its `class`: one of some `ids`, or a probability for each
/// logit.
///
/// As in PyTorch, the classes are a row's first axis. With further axes, there is a class for each place along them,
/// and the result is their mean.
#[track_caller]
pub fn cross_entropy<'t>(logits: Value<'t>, class: Value<'t>) -> Value<'t> {
    let shape = logits.shape();
    let (count, places) = shape.split_first().map_or((1, &[][..]), |(&count, places)| (count, places));
    if class.dtype().is_float() && class.shape() == shape && count > 1 {
        return -(class * logits.log_softmax(0)).sum(0).flatten().mean(0);
    }
    let (classes, size) = (class.one_hot().width(), places.iter().product());
    let long_axes = |shape: &[usize]| shape.iter().copied().filter(|&length| length > 1).collect::<Vec<_>>();
    if count < classes {
        logits.fail(format!(
            "there are {classes} classes, each of which needs a logit, but a row of logits is {shape:?}"
        ));
    } else if long_axes(&class.shape()) != long_axes(places) {
        let given = class.shape();
        logits.fail(format!("a row of logits is {shape:?}, with its classes first, but a row of ids is {given:?}"));
    }
    if size == 1 {
        return -logits.flatten().log_softmax(0).pick(class);
    }
    let each = logits.reshape([count, size]).transpose(0, 1).log_softmax(1).slice(1, ..classes);
    -class.flatten().one_hot().select(each, 0.0).sum(1).flatten().mean(0)
}

/// The mean over a row of the cross-entropy between `sigmoid(logits)` and as many targets from 0 to 1. No logit
/// overflows. As in PyTorch, a target outside that range goes into the same formula, so mask those that mean "unknown".
#[track_caller]
pub fn binary_cross_entropy_with_logits<'t>(logits: Value<'t>, targets: Value<'t>) -> Value<'t> {
    check_targets(logits, targets);
    (targets * (-logits).softplus() + (1.0 - targets) * logits.softplus()).flatten().mean(0)
}

/// The mean over a row of the squared differences between two rows of one shape.
#[track_caller]
pub fn squared_error<'t>(predictions: Value<'t>, targets: Value<'t>) -> Value<'t> {
    check_targets(predictions, targets);
    (predictions - targets).square().flatten().mean(0)
}

/// Targets that broadcast would give a loss that looks right and teaches something else.
#[track_caller]
fn check_targets<'t>(predictions: Value<'t>, targets: Value<'t>) {
    let (ours, theirs) = (predictions.shape(), targets.shape());
    if ours != theirs && ours.iter().chain(&theirs).any(|&length| length > 1) {
        predictions.fail(format!("a row of predictions is {ours:?}, but a row of targets is {theirs:?}"));
    }
}
