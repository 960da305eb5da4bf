//! The sealed traits that let one argument be a value, a number or a pair.

use super::value::Value;

/// A [`Value`] or an `f64`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a value nor an `f64`",
    note = "write a number as `2.0` or `n as f64`; read a neighbour with `u.get(x)`; end a loop in `.sum()` or its kin, \
            or pair two loops with `zip`"
)]
#[expect(private_bounds, reason = "seals it")]
pub trait Operand<'t>: Copy + sealed::Operand<'t> {
    /// The number, unless it is a value: for a layer that checks a setting which may be either.
    fn as_number(self) -> Option<f64>;
}

/// A layer's input: one [`Value`] for both ends of the edges, or a `(sources, destinations)` pair.
#[expect(private_bounds, reason = "seals it")]
pub trait Ends<'t>: sealed::Ends<'t> {
    /// The tables to read at the source and at the destination.
    fn ends(self) -> (Value<'t>, Value<'t>);

    /// Whether the two ends were given separately, for a layer that then has weights for each.
    fn is_pair(&self) -> bool;
}

pub(super) mod sealed {
    use super::Value;

    pub(crate) trait Operand<'t> {
        #[track_caller]
        fn beside(self, other: Value<'t>) -> Value<'t>;
    }

    pub(crate) trait Ends<'t> {}
}

impl<'t> Operand<'t> for Value<'t> {
    fn as_number(self) -> Option<f64> {
        None
    }
}

impl<'t> sealed::Operand<'t> for Value<'t> {
    fn beside(self, _: Value<'t>) -> Value<'t> {
        self
    }
}

impl Operand<'_> for f64 {
    fn as_number(self) -> Option<f64> {
        Some(self)
    }
}

impl<'t> sealed::Operand<'t> for f64 {
    fn beside(self, other: Value<'t>) -> Value<'t> {
        Value::literal(other.trace, self)
    }
}

impl<'t> sealed::Ends<'t> for Value<'t> {}
impl<'t> Ends<'t> for Value<'t> {
    fn ends(self) -> (Value<'t>, Value<'t>) {
        (self, self)
    }

    fn is_pair(&self) -> bool {
        false
    }
}

impl<'t> sealed::Ends<'t> for (Value<'t>, Value<'t>) {}
impl<'t> Ends<'t> for (Value<'t>, Value<'t>) {
    fn ends(self) -> Self {
        self
    }

    fn is_pair(&self) -> bool {
        true
    }
}
