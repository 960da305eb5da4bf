//! The steps of a schedule: kernels, GEMMs and exchanges, each in a phase.

use super::kernel::Kernel;
use super::network::Network;
use super::roots::{self, Roots};
use crate::ir::{Exchange, Ir, MapId, NodeId, Op, Origin};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    Exchange(Exchanges),
    Waves(Waves),
    /// Only within a pass.
    Scatter(Scatter),
}

/// A pass over an edge network: these steps, on one wave of its edges after another.
pub(crate) struct Waves {
    pub network: Network,
    pub steps: Vec<Step>,
    /// The tables that it needs only a wave of.
    pub scratch: BTreeSet<NodeId>,
}

/// A sum by a network's other end, to which each wave adds its terms.
pub(crate) struct Scatter {
    pub node: NodeId,
    pub operand: NodeId,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum GemmKind {
    Product { transposed: bool },
    Outer,
}

/// Exchanges that travel together, each with the node whose memory holds its operand.
pub(crate) struct Exchanges {
    pub nodes: Vec<NodeId>,
    pub operands: Vec<NodeId>,
}

impl Step {
    /// The steps of a pass, or else this one.
    pub fn parts(&self) -> &[Self] {
        if let Self::Waves(waves) = self { &waves.steps } else { std::slice::from_ref(self) }
    }

    pub fn reads(&self) -> Vec<NodeId> {
        match self {
            Self::Kernel(kernel) => kernel.loads().map(|place| place.node).collect(),
            Self::Gemm(gemm) => gemm.operands.to_vec(),
            Self::Exchange(exchanges) => exchanges.operands.clone(),
            Self::Waves(waves) => {
                waves.steps.iter().flat_map(Self::reads).filter(|node| !waves.scratch.contains(node)).collect()
            }
            Self::Scatter(scatter) => vec![scatter.operand],
        }
    }

    pub fn writes(&self) -> Vec<NodeId> {
        match self {
            Self::Kernel(kernel) => kernel.stores.iter().map(|(place, _)| place.node).collect(),
            Self::Gemm(gemm) => vec![gemm.node],
            Self::Exchange(exchanges) => exchanges.nodes.clone(),
            Self::Waves(waves) => {
                waves.steps.iter().flat_map(Self::writes).filter(|node| !waves.scratch.contains(node)).collect()
            }
            Self::Scatter(scatter) => vec![scatter.node],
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
            Self::Exchange(exchanges) => ir[exchanges.nodes[0]].origin,
            Self::Waves(waves) => waves.steps[waves.steps.len() - 1].origin(ir),
            Self::Scatter(scatter) => ir[scatter.node].origin,
        }
    }
}

impl Gemm {
    pub(super) fn of(ir: &Ir, node: NodeId) -> Option<Self> {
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

impl Scatter {
    pub(super) fn of(ir: &Ir, roots: &Roots, node: NodeId) -> Option<Self> {
        roots.is_scattered(ir, node).then(|| Self { node, operand: roots::aliased(ir, ir[node].args[0], false) })
    }
}

impl Exchanges {
    pub fn kinds<'a>(&'a self, ir: &'a Ir) -> impl Iterator<Item = Exchange> + 'a {
        self.nodes.iter().filter_map(|&node| if let Op::Exchange(kind) = ir[node].op { Some(kind) } else { None })
    }

    pub(super) fn title(&self, ir: &Ir) -> String {
        let each = self
            .kinds(ir)
            .zip(&self.nodes)
            .map(|(kind, &node)| format!("{} {}", kind.name(), ir[node].ty.shape.size()));
        format!("exchange {}", each.collect::<Vec<_>>().join(", "))
    }
}
