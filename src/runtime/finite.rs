//! Keeps a step from spoiling a state with numbers that are not finite.

use super::{State, Tensor};
use crate::base::{Error, ErrorKind, Result};
use crate::graph::Binding;
use crate::ir::Leaf;

const GRADIENT_CAUSES: &str = "a finite loss can have a gradient that is not: look for `sqrt`, `ln`, `pow` or a \
    division at 0 (`norm` is safe), for NaN in rows that a mask leaves out, and at the learning rate";

impl State {
    /// Refuses the next step if one of its checks, such as the loss, is not finite.
    pub(super) fn check_number(&self, name: &str, check: &Tensor) -> Result<()> {
        let number = check.scalar()?;
        if number.is_finite() {
            return Ok(());
        }
        let error = self.not_finite(format_args!("{name} is {number}"));
        for (name, weights) in self.params() {
            if let Some(weight) = weights.to_vec::<f64>()?.into_iter().find(|weight| !weight.is_finite()) {
                return Err(error.help(format!("{name:?} held {weight} before this step; {GRADIENT_CAUSES}")));
            }
        }
        Err(error.help(match self.steps {
            0 => {
                "check that inputs are finite and targets in range, and look for `ln`, `pow` or a division at 0, \
                  such as by the degree of a vertex that has no edge"
            }
            _ => "the state is as it was; lower the learning rate, and check that the inputs are finite",
        }))
    }

    /// Refuses the next step if it would turn a finite weight into one that is not.
    pub(super) fn check_next(&self, leaf: &Leaf, binding: &Binding, next: &Tensor) -> Result<()> {
        let whole = self.get(&leaf.name)?;
        let old = binding.used(leaf.ty.set).map_or(Ok(whole.clone()), |used| whole.take_rows(&used.rows))?;
        let mut pairs = old.to_vec::<f64>()?.into_iter().zip(next.to_vec::<f64>()?);
        match pairs.find(|(old, new)| old.is_finite() && !new.is_finite()) {
            Some((_, new)) => Err(self
                .not_finite(format_args!("{:?} would become {new}", leaf.name))
                .help(format!("the state is as it was; {GRADIENT_CAUSES}"))),
            None => Ok(()),
        }
    }

    fn not_finite(&self, what: std::fmt::Arguments<'_>) -> Error {
        Error::new(ErrorKind::NotFinite, format!("{what} in step {}", self.steps + 1))
    }
}
