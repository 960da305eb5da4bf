//! The operator graph: types, verifier, printer.
//!
//! A value is a table: a row set and a row shape. Index maps lead from one row set to another, and the operators are
//! closed under transposition, so a backward graph is an ordinary graph. Operands always precede their users, which
//! lets every pass be a loop. Nothing here knows a device or a layer.
//!
//! Saved programs hold operators, sets, maps and leaves under the names of their variants and fields. More may be added,
//! but one that is renamed needs `#[serde(rename)]`; the kept file of `tests/suite/saved_programs.rs` pins them.

mod ids;
mod networks;
mod op;
mod precision;
mod print;
mod sets;
mod verify;

pub(crate) use ids::{LeafId, LineId, NodeId, entity};
pub(crate) use op::{Binary, Exchange, Fold, Op, Reduction, Unary, functions};
pub(crate) use sets::{End, Loops, MapId, MapKind, SetId, SetKind, Sets};
pub(crate) use verify::infer;

use crate::base::{DType, Init, Line, Shape};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::ops::Index;
use std::sync::Arc;

/// A table's rows and the shape of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Type {
    pub set: SetId,
    pub shape: Shape,
}

pub(crate) type Args = SmallVec<[NodeId; 3]>;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub args: Args,
    pub ty: Type,
    pub origin: Origin,
}

/// Where in the user's program a node comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub line: LineId,
    /// The parameter declared last before it, which names its layer.
    pub near: Option<LeafId>,
    pub backward: bool,
}

/// A tensor that comes from outside: an input, or part of the state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Leaf {
    pub name: String,
    pub ty: Type,
    #[serde(with = "crate::base::StoredDType")]
    pub dtype: DType,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    Input,
    /// Whole numbers below this bound.
    Ids(usize),
    State(StateKind, #[serde(with = "crate::base::StoredInit")] Init),
}

/// What a part of the state is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StateKind {
    Param,
    Buffer,
    Slot,
}

/// What the nodes refer to. Passes copy it and may add sets and maps.
#[derive(Clone, Debug)]
pub(crate) struct Declarations {
    pub sets: Sets,
    pub leaves: Vec<Leaf>,
    pub tables: Vec<Arc<[f64]>>,
    /// The user's lines that nodes come from. The first is where the program began.
    pub lines: Arc<Vec<Line>>,
    /// `F32` or `F64`: the type of matmuls, and of all other arithmetic and intermediate values that are not double.
    pub real: DType,
}

#[derive(Clone, Debug)]
pub(crate) struct Ir {
    pub nodes: Vec<Node>,
    pub declared: Declarations,
    reads_double: Vec<bool>,
}

impl Ir {
    pub fn new(declared: Declarations) -> Self {
        Self { nodes: Vec::new(), declared, reads_double: Vec::new() }
    }

    pub fn push(&mut self, node: Node) -> NodeId {
        self.reads_double.push(self.will_read_double(&node));
        self.nodes.push(node);
        NodeId::new(self.nodes.len() - 1)
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId::new)
    }

    pub fn sets(&self) -> &Sets {
        &self.declared.sets
    }

    pub fn leaf(&self, leaf: LeafId) -> &Leaf {
        &self.declared.leaves[leaf.index()]
    }

    pub fn source_line(&self, line: LineId) -> &Line {
        &self.declared.lines[line.index()]
    }

    /// Which nodes the `roots` depend on, themselves included.
    pub fn ancestors(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        roots.into_iter().for_each(|root| needed[root.index()] = true);
        for node in self.ids().rev() {
            if needed[node.index()] {
                self[node].args.iter().for_each(|arg| needed[arg.index()] = true);
            }
        }
        needed
    }

    /// For each node, whether it depends on more than the graphs.
    pub fn varies(&self) -> Vec<bool> {
        let mut varies: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for Node { op, args, .. } in &self.nodes {
            varies.push(matches!(op, Op::Leaf(_) | Op::Keep { .. }) || args.iter().any(|arg| varies[arg.index()]));
        }
        varies
    }

    /// How many operands of `live` nodes, or `roots`, each node is.
    pub fn use_counts(&self, live: &[bool], roots: &[NodeId]) -> Vec<u32> {
        let mut uses = vec![0; self.nodes.len()];
        let operands = self.ids().filter(|node| live[node.index()]).flat_map(|node| &self[node].args);
        operands.chain(roots).for_each(|used| uses[used.index()] += 1);
        uses
    }
}

impl Index<NodeId> for Ir {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }
}
