//! What `train` needs of a task, and what it tells a task.

use super::architecture::Architecture;
use super::figures::Figures;
use super::metadata::{Metadata, ModelFile};
use super::recipe::Learning;
use std::ops::Range;
use sunstar::data::Dataset;
use sunstar::{DType, Device, Inputs, Plan, Program, Result, State};

/// The flags of a run, with their defaults.
pub struct Setup<'a> {
    pub architecture: &'a Architecture,
    pub learning: Learning,
    pub data: &'a Dataset,
    /// The file that the run starts from.
    pub earlier: Option<&'a ModelFile>,
    pub device: &'a Device,
    pub dtype: DType,
    pub threads: Option<usize>,
    pub batching: Batching,
    pub split_seed: u64,
}

/// How targets are drawn.
#[derive(Clone)]
pub struct Batching {
    /// Empty for the whole graph.
    pub fanouts: Vec<usize>,
    pub size: usize,
    pub negatives: usize,
    pub held_out: f64,
    /// The `k` of recall and NDCG.
    pub top: usize,
}

/// A model that is ready to train.
pub struct Job {
    pub program: Program,
    pub feed: Box<dyn Feed>,
    /// Whether there are validation and test targets.
    pub has_split: [bool; 2],
    /// What weights must say of the data.
    pub notes: Metadata,
}

pub type Batches = Box<dyn Iterator<Item = Result<Batch>>>;

pub trait Feed {
    fn steps_per_epoch(&self) -> u64;

    /// The inputs of these steps, made ready for `plan`.
    fn batches(&self, plan: &Plan, seed: u64, steps: Range<u64>) -> Result<Batches>;

    /// The figures of validation and of the test. Until it `is_final`, only the first of validation is needed.
    fn figures(&self, state: &State, is_final: bool) -> Result<[Figures; 2]>;

    /// Tells this data from other data. Those of ranks add up to the whole's.
    fn fingerprint(&self) -> u64;
}

pub struct Batch {
    pub inputs: Inputs,
    /// Its share of the epoch's targets.
    pub share: f64,
}
