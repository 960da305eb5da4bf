//! Tables of the state, of which a call takes only the rows that its ids name, and a step writes only those back.

use super::{Inputs, State, Tensor};
use crate::artifact::Signature;
use crate::base::{Error, Result};
use crate::graph::{Binding, Used};
use crate::ir::{Leaf, Role, SetKind, Sets};

/// Finds the rows that each table's ids name.
pub(super) fn bind(signature: &Signature, inputs: &Inputs, binding: &mut Binding) -> Result<()> {
    for &set in &signature.needed_counts {
        let &SetKind::Used { rows, .. } = signature.sets.set(set) else { continue };
        let leaves: Vec<_> = signature.needed_picks.iter().filter(|pick| pick.0 == set).map(|pick| pick.1).collect();
        let list = |&leaf| inputs.require(&signature.leaf(leaf).name)?.as_map(rows);
        let used = Used::of(&leaves.iter().map(list).collect::<Result<Vec<_>>>()?);
        binding.counts.push((set, used.rows.len()));
        binding.used.push((set, leaves, used));
    }
    Ok(())
}

/// Checks that a tensor of the state has all of its table's rows, if it is of one.
pub(super) fn check_rows(sets: &Sets, leaf: &Leaf, found: usize) -> Result<()> {
    match *sets.set(leaf.ty.set) {
        SetKind::Used { rows, .. } if rows != found => {
            Err(Error::input(format!("it has {found} rows, but the program declares {rows}")))
        }
        _ => Ok(()),
    }
}

impl State {
    /// Gives each leaf its next value: all of it, or the rows that were used. If that fails, no number has changed.
    pub(super) fn assign(&mut self, sets: &Sets, binding: &Binding, next: Vec<(&Leaf, Tensor)>) -> Result<()> {
        let (parts, wholes): (Vec<_>, Vec<_>) =
            next.into_iter().partition(|(leaf, _)| binding.used(leaf.ty.set).is_some());
        for (leaf, _) in &parts {
            if !self.entries.contains_key(&leaf.name) {
                let first = self.initial(sets, leaf)?;
                self.own_entries().extend(first.map(|entry| (leaf.name.clone(), entry)));
            }
            // A clone of the state, or of the tensor, must go on seeing the old rows.
            self.own_entries().get_mut(&leaf.name).map_or(Ok(()), |(_, table)| table.unshare())?;
        }
        for (leaf, rows) in &parts {
            if let (Some((_, table)), Some(used)) = (self.own_entries().get_mut(&leaf.name), binding.used(leaf.ty.set))
            {
                table.put_rows(&used.rows, rows)?;
            }
        }
        for (leaf, tensor) in wholes {
            if let Role::State(kind, _) = leaf.role {
                let kind = self.entries.get(&leaf.name).map_or(kind, |entry| entry.0);
                self.own_entries().insert(leaf.name.clone(), (kind, tensor));
            }
        }
        Ok(())
    }
}
