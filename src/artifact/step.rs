//! What an artifact does, one step after another.

use super::traffic::Traffic;
use crate::base::DType;
use crate::codegen::Launch;
use crate::ir::{Exchange, MapId, SetId};
use crate::schedule::{BufferId, Domain, GemmKind};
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
