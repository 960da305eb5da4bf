//! Fails a call in which a condition of `Value::require` does not hold.

use super::Tensor;
use super::wanted::Wanted;
use crate::base::{Result, Shape};
use crate::dsl::{self, Guard};
use crate::ir::{Ir, Node, NodeId, Op, SetId, Type};
use std::sync::Arc;

/// The guards of the values that one kind of call computes.
pub(super) struct Guards(Vec<Guard>);

impl Guards {
    pub fn among(all: &[Guard], ir: &Ir, results: &[Wanted], training: bool) -> Self {
        let computed = dsl::computed(ir, results.iter().map(|wanted| wanted.node), training);
        Self(all.iter().filter(|guard| computed[guard.value.index()]).cloned().collect())
    }

    /// Adds the place of the first guard that fails, or their count. It is one number, so a GPU is asked only once.
    pub fn add_verdict(&self, ir: &mut Arc<Ir>) -> Option<Wanted> {
        let origin = ir[self.0.first()?.value].origin;
        let (ir, ty) = (Arc::make_mut(ir), Type { set: SetId::SHARED, shape: Shape::ONE });
        let mut push = |op, args: &[NodeId]| ir.push(Node { op, args: args.into(), ty, origin });
        let mut node = push(Op::constant(self.0.len() as f64), &[]);
        for (place, guard) in self.0.iter().enumerate().rev() {
            let place = push(Op::constant(place as f64), &[]);
            node = push(Op::Select, &[guard.condition, node, place]);
        }
        Some(Wanted { name: "the first unmet requirement".into(), node, dtype: ir.declared.real })
    }

    /// Takes the verdict, if there is one, from the end of a call's results.
    pub fn check(&self, mut results: Vec<Tensor>) -> Result<Vec<Tensor>> {
        if let Some(verdict) = results.pop_if(|_| !self.0.is_empty())
            && let Some(failed) = self.0.get(verdict.scalar()? as usize)
        {
            return Err(failed.error.clone());
        }
        Ok(results)
    }
}
