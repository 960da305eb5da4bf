//! What a program keeps from step to step.

use super::{Device, Tensor};
use crate::base::fork::Once;
use crate::base::{Error, Result, nearest};
use crate::ir::{Leaf, Role, Sets, StateKind};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Parameters, buffers and optimiser slots by name, with the seed and the number of steps taken.
///
/// Tensors never change, so a clone is a cheap snapshot. Any program that declares the same names can run with it.
///
/// ```
/// # use sunstar::*;
/// let program = Program::trace(|t| t.output("y", t.input("x", [3]).linear(t / "lin", 2)))?;
/// let mut state = program.init(&Device::cpu(), 0)?;
/// let weights: usize = state.params().map(|(_, tensor)| tensor.shape().iter().product::<usize>()).sum();
/// assert_eq!(weights, 8);
///
/// let before = state.clone();
/// state.set("lin.bias", &Tensor::new(state.device(), [2], &[5.0f32, 5.0])?)?;
/// assert_ne!(before.get("lin.bias")?.to_vec::<f32>()?, [5.0, 5.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct State {
    pub(super) device: Device,
    pub(super) entries: Arc<BTreeMap<String, (StateKind, Tensor)>>,
    pub(super) seed: u64,
    pub(super) steps: u64,
    /// A digest of the entries when ranks first used them. Steps that they take together keep them equal, and keep this.
    pub(super) origin: Arc<Once<u64>>,
}

impl State {
    /// The names of all parameters, buffers and slots, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The trained weights, sorted by name.
    pub fn params(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.of_kind(StateKind::Param)
    }

    /// What is saved with the weights but not trained, such as running means, sorted by name.
    pub fn buffers(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.of_kind(StateKind::Buffer)
    }

    /// A parameter, buffer or slot.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        let missing = || Error::input(format!("the state has no {name:?}")).help(nearest(name, self.names()));
        self.entries.get(name).map(|(_, tensor)| tensor).ok_or_else(missing)
    }

    /// Replaces a parameter, buffer or slot by a tensor of the same shape and type, from any device.
    pub fn set(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let old = self.get(name)?;
        if (old.shape(), old.dtype()) != (tensor.shape(), tensor.dtype()) {
            let (old, new) =
                (format!("{} {:?}", old.dtype(), old.shape()), format!("{} {:?}", tensor.dtype(), tensor.shape()));
            return Err(Error::input(format!("{name:?} is {old}, and cannot be set to {new}")));
        }
        let tensor = tensor.to(&self.device)?;
        self.entries_mut().entry(name.into()).and_modify(|entry| entry.1 = tensor);
        Ok(())
    }

    /// Where the tensors are, and so where programs run.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The seed that initial values and dropout follow from.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// How many steps have been taken.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// For any change but a step across ranks.
    pub(super) fn entries_mut(&mut self) -> &mut BTreeMap<String, (StateKind, Tensor)> {
        self.origin = Arc::default();
        self.own_entries()
    }

    pub(super) fn own_entries(&mut self) -> &mut BTreeMap<String, (StateKind, Tensor)> {
        Arc::make_mut(&mut self.entries)
    }

    fn of_kind(&self, kind: StateKind) -> impl Iterator<Item = (&str, &Tensor)> {
        self.entries.iter().filter(move |(_, entry)| entry.0 == kind).map(|(name, entry)| (name.as_str(), &entry.1))
    }

    /// What a part of the state is before any step. `None` for an input.
    pub(super) fn initial(&self, sets: &Sets, leaf: &Leaf) -> Result<Option<(StateKind, Tensor)>> {
        let Role::State(kind, init) = leaf.role else { return Ok(None) };
        let dims = whole_dims(sets, leaf);
        Ok(Some((
            kind,
            Tensor::from_numbers(&self.device, &dims, leaf.dtype, init.values(&dims, self.seed, &leaf.name))?,
        )))
    }
}

/// The shape that a part of the state is held in.
pub(super) fn whole_dims(sets: &Sets, leaf: &Leaf) -> Vec<usize> {
    sets.table_rows(leaf.ty.set).into_iter().chain(leaf.ty.shape.dims()).collect()
}
