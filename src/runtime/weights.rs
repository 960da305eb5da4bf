//! Saving a state, and fitting a file's tensors to one.

use super::saved::{self, DTYPES, Entry};
use super::{Saved, State, Tensor};
use crate::base::{DType, Error, Result, nearest};
use crate::ir::StateKind;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Batch norm's count, which nothing reads. PyTorch loads a file without it.
const EXCUSED: &str = "num_batches_tracked";

/// What [`State::load_part`] left. A weight whose shape differs is in both lists.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmatched {
    /// The model's parameters and buffers that are as they were.
    pub unfilled: Vec<String>,
    /// The file's weights that were not taken.
    pub unused: Vec<String>,
}

impl State {
    /// Writes the parameters and buffers, as a safetensors file that PyTorch reads as a `state_dict`. The file is
    /// replaced whole or not at all, and has a checksum.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, &BTreeMap::new())
    }

    /// As [`save`](Self::save), with notes of what the weights belong to, such as the model's options and the names of
    /// its classes. [`Saved::notes`] gives them back.
    pub fn save_with(&self, path: impl AsRef<Path>, notes: &BTreeMap<String, String>) -> Result<()> {
        saved::write(path.as_ref(), self.tensors().filter(|(_, is_slot, _)| !is_slot), notes, None)
    }

    /// Writes everything, so that [`load`](Self::load) resumes with the same bits as if nothing had stopped.
    ///
    /// ```
    /// # use sunstar::{nn::*, *};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("run.safetensors");
    /// let program = Program::trace(|t| Adam::new(0.1).minimize(t, t.param("w", [1], Init::Const(1.0)).square()))?;
    /// let mut state = program.init(&Device::reference(), 0)?;
    /// program.step(&mut state, &Inputs::new(), [])?;
    /// state.checkpoint(&path)?;
    ///
    /// let mut resumed = program.init(&Device::reference(), 0)?;
    /// resumed.load(&path)?;
    /// assert_eq!((resumed.steps(), resumed.get("w")?.scalar()?), (1, state.get("w")?.scalar()?));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        self.checkpoint_with(path, &BTreeMap::new())
    }

    /// As [`checkpoint`](Self::checkpoint), with notes as for [`save_with`](Self::save_with).
    pub fn checkpoint_with(&self, path: impl AsRef<Path>, notes: &BTreeMap<String, String>) -> Result<()> {
        saved::write(path.as_ref(), self.tensors(), notes, Some((self.seed, self.steps)))
    }

    /// Reads weights or a checkpoint. The file must match its checksum, if it has one. It must have nothing unknown,
    /// and every parameter and buffer but batch norm's `num_batches_tracked`.
    ///
    /// Floating-point types are converted. Slots that the file lacks stay as they are, and a state with no slots
    /// ignores the file's. After an error the state is unchanged.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.load_with(path, |key| Some(key.into()))
    }

    /// As [`load`](Self::load), but takes only parameters and buffers, even from a checkpoint.
    pub fn load_weights(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.load_saved(&Saved::open(path)?.only_weights(), |key| Some(key.into()))
    }

    /// As [`load`](Self::load), but `rename` gives our name for each of the file's keys, or `None` to skip it.
    ///
    /// ```
    /// # use sunstar::*;
    /// # let (folder, device) = (tempfile::tempdir().unwrap(), Device::reference());
    /// # let path = folder.path().join("whole.safetensors");
    /// let whole = Program::trace(|t| t.output("y", t.input("x", [3]).linear(t / "body", 8).linear(t / "head", 2)))?;
    /// whole.init(&device, 0)?.save(&path)?;
    ///
    /// let body = Program::trace(|t| t.output("h", t.input("x", [3]).linear(t, 8)))?;
    /// body.init(&device, 0)?.load_with(&path, |key| key.strip_prefix("body.").map(String::from))?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn load_with(&mut self, path: impl AsRef<Path>, rename: impl Fn(&str) -> Option<String>) -> Result<()> {
        self.load_saved(&Saved::open(path)?, rename)
    }

    /// As [`load_with`](Self::load_with), from a file that is open already.
    pub fn load_saved(&mut self, saved: &Saved, rename: impl Fn(&str) -> Option<String>) -> Result<()> {
        *self = self.updated(saved, rename).map_err(|error| error.context(saved.path.display()))?;
        Ok(())
    }

    /// Takes those of a file's parameters and buffers that the model has, in the same shape, as when a trained body
    /// gets a new head. `rename` is as for [`load_with`](Self::load_with). It is an error if there is none.
    pub fn load_part(&mut self, path: impl AsRef<Path>, rename: impl Fn(&str) -> Option<String>) -> Result<Unmatched> {
        let (saved, mut state) = (Saved::open(path)?, self.clone());
        let weights: BTreeMap<&str, &Tensor> = self.params().chain(self.buffers()).collect();
        let (mut sources, mut unused) = (BTreeMap::new(), Vec::new());
        for entry in saved.entries() {
            let (key, false) = saved.name(entry.key, |name| weights.contains_key(name)) else { continue };
            let found = rename(key).and_then(|name| weights.get_key_value(name.as_str()));
            let Some((&name, old)) = found.filter(|(_, old)| old.shape() == entry.shape) else {
                unused.push(key.into());
                continue;
            };
            let in_file = |error: Error| error.context(format_args!("{}: {key:?}", saved.path.display()));
            state.set(name, &converted(&entry, old).map_err(in_file)?)?;
            if let Some(other) = sources.insert(name, key) {
                return Err(in_file(Error::input(format!("it would become {name:?}, as {other:?} does"))));
            }
        }
        if sources.is_empty() {
            let message = format!(
                "{}: none of its {} weights has a name and shape of the model's",
                saved.path.display(),
                unused.len()
            );
            return Err(Error::input(message).help("`Saved::shapes` lists its keys, and `rename` can change them"));
        }
        let unfilled =
            weights.keys().filter(|name| !sources.contains_key(*name)).map(|name| name.to_string()).collect();
        *self = state;
        Ok(Unmatched { unfilled, unused })
    }

    fn tensors(&self) -> impl Iterator<Item = (&str, bool, &Tensor)> {
        self.entries.iter().map(|(name, (kind, tensor))| (name.as_str(), *kind == StateKind::Slot, tensor))
    }

    fn updated(&self, saved: &Saved, rename: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut state = self.clone();
        (state.seed, state.steps) = saved.progress.unwrap_or((self.seed, self.steps));
        let takes_slots = saved.has_slots && self.tensors().any(|(_, is_slot, _)| is_slot);
        let is_weight = |name: &str| self.entries.get(name).is_some_and(|(kind, _)| *kind != StateKind::Slot);
        let named = |entry: Entry<'_>| match saved.name(entry.key, is_weight) {
            (_, true) if !takes_slots => None,
            (name, is_slot) => Some((rename(name)?, is_slot)),
        };
        let names: Vec<Option<(String, bool)>> = saved.entries().map(named).collect();
        let given: BTreeSet<&str> = names.iter().flatten().map(|(name, _)| name.as_str()).collect();
        let unfilled = || {
            let is_needed = |name: &str| !given.contains(name) && name.rsplit('.').next() != Some(EXCUSED);
            self.params().chain(self.buffers()).filter(move |(name, _)| is_needed(name))
        };
        let mut sources = BTreeMap::new();
        for (entry, name) in saved.entries().zip(&names) {
            let (key, Some((name, is_slot))) = (entry.key, name) else { continue };
            let Some((kind, old)) = self.entries.get(name) else {
                let alike = unfilled().filter(|(_, tensor)| tensor.shape() == entry.shape).map(|(name, _)| name);
                let hint = match Vec::from_iter(alike) {
                    _ if *is_slot => "it may be another optimiser's, and `State::load_weights` takes no slots".into(),
                    alike if alike.is_empty() => "the model lacks nothing of that shape".into(),
                    alike => nearest(name, alike),
                };
                return Err(Error::input(format!("the file has {key:?}, which the model lacks"))
                    .help(format!("{hint} (`State::load_with` renames or skips keys)")));
            };
            let tensor = converted(&entry, old).map_err(|error| error.context(format_args!("{key:?}")))?;
            state.entries_mut().insert(name.clone(), (*kind, tensor));
            if let Some(other) = sources.insert(name, key) {
                return Err(Error::input(format!("both {other:?} and {key:?} would become {name:?}")));
            }
        }
        match unfilled().next() {
            Some((name, _)) => Err(Error::input(format!("the model has {name:?}, which the file lacks"))
                .help("check that it is the same model, with as many layers")),
            None => Ok(state),
        }
    }
}

/// A tensor of the file's, with the shape, type and device of the one that it replaces.
fn converted(entry: &Entry<'_>, old: &Tensor) -> Result<Tensor> {
    let (device, shape, to) = (old.device(), old.shape(), old.dtype());
    // Old versions of PyTorch wrote a single number with one axis, which it still reads.
    if entry.shape != shape && !(shape.is_empty() && entry.shape == [1]) {
        return Err(Error::input(format!("its shape is {:?} in the file, but {shape:?} in the model", entry.shape)));
    }
    let (bytes, unlike) =
        (entry.bytes, || Error::input(format!("it is {:?} in the file, but {to} in the model", entry.dtype)));
    let &(from, _) = DTYPES.iter().find(|pair| pair.1 == entry.dtype).ok_or_else(unlike)?;
    if from == to && to != DType::Bool {
        return Tensor::from_bytes(device, shape, to, bytes);
    }
    let numbers = bytes.chunks_exact(from.size()).map(|bytes| from.read(bytes));
    // A script that casts a whole `state_dict` makes floats of counts and masks too.
    if from != to && !(from.is_float() && (to.is_float() || numbers.clone().all(|number| to.round(number) == number))) {
        return Err(unlike());
    }
    match numbers.clone().find(|&number| number.is_finite() && !to.round(number).is_finite()) {
        Some(number) => Err(Error::input(format!("it holds {number:e}, which is too large for the model's {to}"))),
        None => Tensor::from_numbers(device, shape, to, numbers),
    }
}
