//! A compiled program as plain data: its signature, its kernels, their launches and the buffer plan.
//!
//! Invariant: an artifact holds no operator graph, no address and no device, so it can be saved, and can run on
//! whatever memory it is given. Sizes are counts of sets, which each call binds.

mod build;
mod signature;
mod step;
mod traffic;
mod waves;

pub(crate) use build::from_schedule;
pub(crate) use signature::{Output, Signature};
pub(crate) use step::{
    Action, ExchangeStep, GemmStep, KernelStep, Optional, ScatterStep, Scratch, Step, Table, WavesStep,
};

use crate::base::Result;
use crate::codegen::Source;
use crate::graph::Binding;
use crate::ir::{MapId, SetId};
use crate::schedule::{Buffer, BufferId};
use crate::target::{Choices, Target};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Artifact {
    /// What it was made under.
    pub target: Target,
    pub choices: Choices,
    pub signature: Signature,
    pub kernels: Vec<Code>,
    /// The steps of each `Phase`.
    pub phases: [Vec<Step>; 3],
    pub buffers: Vec<Buffer>,
    /// The tables that a budget is spent on, the best first.
    pub optional: Vec<Optional>,
    /// The bytes of the buffers that hold constant tables.
    pub constants: Vec<(BufferId, Vec<u8>)>,
    /// The buffer of each of the signature's results.
    pub results: Vec<BufferId>,
    /// The sets and maps that the static phase follows from.
    pub static_inputs: (Vec<SetId>, Vec<MapId>),
}

/// A kernel, before or after the system's compiler.
#[derive(Serialize, Deserialize)]
pub(crate) enum Code {
    #[serde(skip)]
    Source(Source),
    /// A shared library, or NVRTC's images.
    Binary(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl Code {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Source(source) => source.text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

impl Artifact {
    #[cfg(feature = "cuda")]
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.phases.iter().flatten()
    }

    /// The size of a buffer's whole table in one call.
    pub fn bytes(&self, buffer: BufferId, binding: &Binding) -> Result<usize> {
        let Buffer { set, row_bytes, .. } = self.buffers[buffer.index()];
        Ok(binding.count(&self.signature.sets, set)?.saturating_mul(row_bytes))
    }
}
