//! Decides what is stored and what is recomputed, groups operators into kernels, and plans their buffers.
//!
//! Invariants: a kernel walks the rows of one index map, once; and every graph gets a schedule, since whatever fits
//! no kernel with its users is stored. Nothing here knows a device.

mod buffers;
mod fuse;
mod index;
mod kernel;
mod lower;
mod print;
mod roots;
mod tasks;

pub(crate) use buffers::{Buffer, BufferId, Home};
pub(crate) use index::{Class, Digit, Frame, Index};
pub(crate) use kernel::{Accumulator, Domain, Instr, InstrId, Kernel, Place, Row, RowId, Stage};

use crate::base::profile;
use crate::ir::{Ir, MapId, NodeId, Op, Origin};
use crate::passes::Goal;
use roots::Roots;
use rustc_hash::FxHashMap;

/// The steps that compute a [`Goal`], the same for every device.
pub(crate) struct Schedule {
    pub ir: Ir,
    /// The steps of each [`Phase`].
    pub phases: [Vec<Step>; 3],
    pub buffers: Vec<Buffer>,
    pub results: Vec<NodeId>,
    /// The buffer that holds each stored node.
    homes: FxHashMap<NodeId, BufferId>,
    roots: Roots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// What follows from the graphs alone, and is kept for as long as they stay the same.
    Static,
    Main,
    /// The backward half of a `vjp`.
    Late,
}

pub(crate) enum Step {
    Kernel(Kernel),
    Gemm(Gemm),
}

/// A `Matmul` or an `Outer`, on operands in memory. Each row of a table is `stack` rows of a matrix.
pub(crate) struct Gemm {
    pub node: NodeId,
    pub kind: GemmKind,
    pub map: MapId,
    pub operands: [NodeId; 2],
    pub stack: usize,
    /// The widths of the first operand's rows and of the result's.
    pub widths: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GemmKind {
    Product { transposed: bool },
    Outer,
}

/// Schedules a goal. Only its first `early` results are computed in the main phase.
pub(crate) fn schedule(goal: Goal, early: usize) -> Schedule {
    let Goal { ir, results } = goal;
    let mut roots = profile::span("choose roots", || Roots::choose(&ir, &results));
    let tasks = profile::span("fit frames", || tasks::collect(&ir, &mut roots, &results[..early]));
    let results: Vec<NodeId> = results.iter().map(|&result| roots::aliased(&ir, result, false)).collect();
    let phases = profile::span("fuse", || fuse::fuse(&ir, &roots, &tasks, &results));
    let (buffers, homes) = profile::span("plan buffers", || buffers::plan(&ir, &phases, &results));
    Schedule { ir, phases, buffers, results, homes, roots }
}

impl Schedule {
    pub fn buffer(&self, node: NodeId) -> BufferId {
        self.homes[&node]
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.phases.iter().flatten()
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.steps().filter_map(|step| if let Step::Kernel(kernel) = step { Some(kernel) } else { None })
    }
}

impl Step {
    pub fn reads(&self) -> Vec<NodeId> {
        match self {
            Self::Kernel(kernel) => kernel.loads().map(|place| place.node).collect(),
            Self::Gemm(gemm) => gemm.operands.to_vec(),
        }
    }

    pub fn writes(&self) -> Vec<NodeId> {
        match self {
            Self::Kernel(kernel) => kernel.stores.iter().map(|(place, _)| place.node).collect(),
            Self::Gemm(gemm) => vec![gemm.node],
        }
    }

    /// Where the step's main work comes from in the user's program.
    pub fn origin(&self, ir: &Ir) -> Origin {
        match self {
            Self::Kernel(kernel) => {
                let aggregate = kernel.members.iter().find(|&&node| matches!(ir[node].op, Op::Aggregate(..)));
                ir[*aggregate.filter(|_| kernel.walks_groups(ir)).unwrap_or(&kernel.members[0])].origin
            }
            Self::Gemm(gemm) => ir[gemm.node].origin,
        }
    }
}

impl Gemm {
    fn of(ir: &Ir, node: NodeId) -> Option<Self> {
        let (kind, map) = match ir[node].op {
            Op::Matmul { map, transposed } => (GemmKind::Product { transposed }, map),
            Op::Outer(map) => (GemmKind::Outer, map),
            _ => return None,
        };
        let (args, rows) = (&ir[node].args, ir[ir[node].args[0]].ty.shape);
        let operands = [args[0], args[1]].map(|arg| roots::aliased(ir, arg, true));
        let widths = [rows.last(), ir[node].ty.shape.last()];
        Some(Self { node, kind, map, operands, stack: rows.size() / rows.last(), widths })
    }
}
