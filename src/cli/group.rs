//! The group of processes that make one training run: just this one, or several ranks.

use super::report::Outcome;
use super::source::Source;
use super::target::Target;
use serde_json::Value;
use sunstar::data::Dataset;
use sunstar::{Device, Result};

/// The provided methods are those of a process that is alone.
pub trait Group {
    /// Whether this is the process that prints and saves.
    fn is_root(&self) -> bool {
        true
    }

    /// Whether each process has only a part of the graph.
    fn is_distributed(&self) -> bool {
        false
    }

    fn open(&self, target: &mut Target) -> Result<Device> {
        target.open(0, false)
    }

    /// The data that this process trains on.
    fn load(&self, source: &Source) -> Outcome<Dataset> {
        Ok(source.load()?)
    }

    /// The wrapping sum of a number from each of the processes, all of which must ask.
    fn sum(&self, number: u64) -> Result<u64> {
        Ok(number)
    }

    /// Whether something holds in any of the processes, all of which must ask.
    fn any(&self, holds: bool) -> Result<bool> {
        Ok(self.sum(holds.into())? > 0)
    }

    /// Takes a training step, which gives its loss.
    fn step(&self, step: &mut dyn FnMut() -> Result<f64>) -> Result<f64> {
        step()
    }

    /// What the ranks had, sent and used, as a line and as JSON.
    fn report(&self) -> Result<Option<(String, Value)>> {
        Ok(None)
    }
}

pub struct SingleProcess;

impl Group for SingleProcess {}
