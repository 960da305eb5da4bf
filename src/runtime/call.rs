//! Finds what a signature needs among checked inputs and a state.

use super::inputs::{Inputs, check_tensor};
use super::state::State;
use super::tables;
use crate::artifact::Signature;
use crate::backend::Call;
use crate::base::{Error, Result, nearest};
use crate::graph::Binding;
use crate::ir::{Role, StateKind};

/// The arguments of a call. Leaves from `given` on are the caller's job.
pub(super) fn gather(
    signature: &Signature,
    binding: Binding,
    inputs: &Inputs,
    state: &State,
    given: usize,
) -> Result<Call> {
    let (call, sets, mut leaves) =
        (without_leaves(signature, binding, inputs), &signature.sets, vec![None; signature.leaves.len()]);
    for &id in signature.needed_leaves.iter().filter(|leaf| leaf.index() < given) {
        let leaf = signature.leaf(id);
        let tensor = match (leaf.role, state.entries.get(&leaf.name)) {
            (Role::Input | Role::Ids(_), _) => inputs.require(&leaf.name)?.clone(),
            (_, Some((_, tensor))) => {
                check_tensor(leaf, tensor, &state.device)
                    .and_then(|rows| tables::check_rows(sets, leaf, rows))
                    .map_err(|error| error.context(format_args!("the state's {:?}", leaf.name)))?;
                tensor.clone()
            }
            // A state from a program with no optimiser can still be trained.
            (Role::State(StateKind::Slot, _), None) => state
                .initial(sets, leaf)?
                .map(|(_, tensor)| tensor)
                .ok_or_else(|| Error::internal("a slot is state"))?,
            (_, None) => {
                let message = format!("the program needs {:?}, which the state lacks", leaf.name);
                return Err(Error::input(message).help(nearest(&leaf.name, state.names())));
            }
        };
        let used = call.as_ref().ok().and_then(|call| call.binding.used(leaf.ty.set));
        leaves[id.index()] =
            Some(used.map_or(Ok(tensor.clone()), |used| tensor.take_rows(&used.rows))?.memory().clone());
    }
    Ok(Call { leaves, ..call? })
}

/// Adds the ids that serve as maps, and checks that each graph and count that is needed is known.
pub(super) fn without_leaves(signature: &Signature, mut binding: Binding, inputs: &Inputs) -> Result<Call> {
    for &(leaf, bound) in &signature.needed_ids {
        binding.ids.push((leaf, inputs.require(&signature.leaf(leaf).name)?.as_map(bound)?));
    }
    tables::bind(signature, inputs, &mut binding)?;
    signature.needed_graphs.iter().try_for_each(|&edges| binding.graph(&signature.sets, edges).map(drop))?;
    signature.needed_counts.iter().try_for_each(|&set| binding.count(&signature.sets, set).map(drop))?;
    Ok(Call { binding, loan: inputs.loan.clone(), limits: inputs.limits, ..Call::default() })
}
