//! The sealed traits that say what a closure may return and a loop may carry.

use super::value::Value;
use super::vertex::Neighbor;

/// A [`Value`], or tuples, arrays and `Vec`s of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a value, or a tuple, array or `Vec` of values",
    note = "a loop over neighbours ends in a reduction such as `.sum()`, or in `.per_edge()`"
)]
pub trait Values<'t>: Items<'t> {}

/// What a loop can carry: [`Values`], a [`Neighbor`], or tuples, arrays and `Vec`s of these.
#[diagnostic::on_unimplemented(
    message = "a loop over neighbours cannot carry `{Self}`",
    note = "return values or the neighbour; a number becomes a value with `Scope::constant`"
)]
#[expect(private_bounds, reason = "seals it")]
pub trait Items<'t>: sealed::Items<'t> {}

pub(super) mod sealed {
    use super::{Neighbor, Value};

    pub(crate) trait Items<'t>: Sized {
        /// Replaces each value and neighbour inside.
        fn rewrite(
            self,
            value: &dyn Fn(Value<'t>) -> Value<'t>,
            neighbor: &dyn Fn(Neighbor<'t>) -> Neighbor<'t>,
        ) -> Self;

        fn map_values(self, value: impl Fn(Value<'t>) -> Value<'t>) -> Self {
            self.rewrite(&value, &|neighbor| neighbor)
        }
    }
}

type OnValue<'a, 't> = &'a dyn Fn(Value<'t>) -> Value<'t>;
type OnNeighbor<'a, 't> = &'a dyn Fn(Neighbor<'t>) -> Neighbor<'t>;

impl<'t> Values<'t> for Value<'t> {}
impl<'t> Items<'t> for Value<'t> {}
impl<'t> sealed::Items<'t> for Value<'t> {
    fn rewrite(self, value: OnValue<'_, 't>, _: OnNeighbor<'_, 't>) -> Self {
        value(self)
    }
}

impl<'t> Items<'t> for Neighbor<'t> {}
impl<'t> sealed::Items<'t> for Neighbor<'t> {
    fn rewrite(self, _: OnValue<'_, 't>, neighbor: OnNeighbor<'_, 't>) -> Self {
        neighbor(self)
    }
}

impl<'t, T: Values<'t>, const N: usize> Values<'t> for [T; N] {}
impl<'t, T: Items<'t>, const N: usize> Items<'t> for [T; N] {}
impl<'t, T: Items<'t>, const N: usize> sealed::Items<'t> for [T; N] {
    fn rewrite(self, value: OnValue<'_, 't>, neighbor: OnNeighbor<'_, 't>) -> Self {
        self.map(|item| item.rewrite(value, neighbor))
    }
}

impl<'t, T: Values<'t>> Values<'t> for Vec<T> {}
impl<'t, T: Items<'t>> Items<'t> for Vec<T> {}
impl<'t, T: Items<'t>> sealed::Items<'t> for Vec<T> {
    fn rewrite(self, value: OnValue<'_, 't>, neighbor: OnNeighbor<'_, 't>) -> Self {
        self.into_iter().map(|item| item.rewrite(value, neighbor)).collect()
    }
}

macro_rules! tuples {
    ($(($($member:ident $index:tt),+))+) => {$(
        impl<'t, $($member: Values<'t>),+> Values<'t> for ($($member,)+) {}
        impl<'t, $($member: Items<'t>),+> Items<'t> for ($($member,)+) {}
        impl<'t, $($member: Items<'t>),+> sealed::Items<'t> for ($($member,)+) {
            fn rewrite(self, value: OnValue<'_, 't>, neighbor: OnNeighbor<'_, 't>) -> Self {
                ($(self.$index.rewrite(value, neighbor),)+)
            }
        }
    )+};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
