//! What an artifact does, one step after another.

use super::traffic::Traffic;
use crate::base::DType;
use crate::codegen::{Arg, Launch};
use crate::graph::WaveStyle;
use crate::ir::{Exchange, MapId, SetId};
use crate::schedule::{BufferId, Domain, GemmKind, Phase};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Step {
    pub action: Action,
    /// For a profile: the pass, the layer, the user's line and the title.
    pub frames: Vec<String>,
    pub traffic: Traffic,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    Kernel(KernelStep),
    Gemm(GemmStep),
    /// Exchanges that travel together.
    Exchange(Vec<ExchangeStep>),
    Waves(WavesStep),
    Scatter(ScatterStep),
}

/// A pass over an edge network.
#[derive(Serialize, Deserialize)]
pub(crate) struct WavesStep {
    /// Its place among the artifact's passes.
    pub number: usize,
    pub by: MapId,
    pub other: MapId,
    pub style: WaveStyle,
    pub steps: Vec<Step>,
    pub scratch: Vec<Scratch>,
}

/// Where a table lies in a pass's scratch memory: after tables that have `offset` bytes a row in all.
#[derive(Serialize, Deserialize)]
pub(crate) struct Scratch {
    pub buffer: BufferId,
    pub offset: usize,
    pub row_bytes: usize,
    /// Whether it is needed until all of a wave's tiles are done. Such tables lie apart from the others.
    pub lasts_a_wave: bool,
}

/// A product that may be stored by the first pass that computes it, and then be read until the last.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Optional {
    pub buffer: BufferId,
    pub first: (Phase, usize),
    pub last: (Phase, usize),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ScatterStep {
    pub kernel: usize,
    #[serde(with = "crate::base::StoredDType")]
    pub dtype: DType,
    pub operand: BufferId,
    pub result: BufferId,
    pub width: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KernelStep {
    /// Its place among the artifact's kernels.
    pub kernel: usize,
    pub domain: Domain,
    pub launch: Launch<BufferId>,
}

/// A product for each target of `map`. Each row of a table is `stack` rows of a matrix.
#[derive(Serialize, Deserialize)]
pub(crate) struct GemmStep {
    /// The kernel that multiplies, on a target that has no library for it.
    pub kernel: Option<usize>,
    pub kind: GemmKind,
    #[serde(with = "crate::base::StoredDType")]
    pub dtype: DType,
    pub map: MapId,
    pub operands: [BufferId; 2],
    pub result: BufferId,
    pub stack: usize,
    /// The widths of the first operand's rows and of the result's.
    pub widths: [usize; 2],
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ExchangeStep {
    pub kind: Exchange,
    #[serde(with = "crate::base::StoredDType")]
    pub dtype: DType,
    pub row_bytes: usize,
    pub operand: Table,
    pub result: Table,
}

/// A row for each of `set`, at the start of a buffer that may be longer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Table {
    pub buffer: BufferId,
    pub set: SetId,
}

impl Action {
    /// The buffers that a step of a pass reads, and those that it writes.
    pub fn buffers(&self) -> (Vec<BufferId>, Vec<BufferId>) {
        match self {
            Self::Kernel(KernelStep { launch, .. }) => {
                let read = |arg: &Arg<BufferId>| if let Arg::Read(buffer, _) = arg { Some(*buffer) } else { None };
                let written = |arg: &Arg<BufferId>| if let Arg::Write(buffer, _) = arg { Some(*buffer) } else { None };
                (launch.args.iter().filter_map(read).collect(), launch.args.iter().filter_map(written).collect())
            }
            Self::Gemm(gemm) => (gemm.operands.to_vec(), vec![gemm.result]),
            Self::Scatter(scatter) => (vec![scatter.operand], vec![scatter.result]),
            Self::Exchange(_) | Self::Waves(_) => unreachable!("a pass has neither"),
        }
    }
}

impl Step {
    /// The steps of a pass, or else this one.
    pub fn parts(&self) -> &[Self] {
        if let Action::Waves(pass) = &self.action { &pass.steps } else { std::slice::from_ref(self) }
    }
}

impl WavesStep {
    /// The scratch bytes for each row of a tile, and for each row of a wave.
    pub fn row_bytes(&self) -> [usize; 2] {
        let most = |kind| self.scratch.iter().filter(|scratch| scratch.lasts_a_wave == kind).map(Scratch::end).max();
        [false, true].map(|kind| most(kind).unwrap_or(0))
    }
}

impl Scratch {
    /// Whole words, so that each table's room is aligned.
    pub fn end(&self) -> usize {
        self.offset + self.row_bytes.next_multiple_of(4)
    }
}
