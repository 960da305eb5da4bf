//! A fused kernel: work on a vertex, one loop over its edges that feeds any number of reductions, work on the vertex.
//!
//! Its operations are on whole rows. Lanes, vectors and threads are the business of `codegen`.

use super::index::{Class, Frame, Index, Indexing};
use crate::base::DType;
use crate::ir::{Binary, Fold, Ir, MapId, MapKind, NodeId, Reduction, SetId, Unary, entity};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

entity!(
    /// An instruction of a [`Kernel`].
    InstrId
);
entity!(
    /// An entry of [`Kernel::rows`].
    RowId
);

#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub domain: Domain,
    /// The type of all its arithmetic.
    pub real: DType,
    pub indexing: Indexing,
    pub rows: Vec<Row>,
    pub instrs: Vec<Instruction>,
    /// The constants that a launch passes, so that its source serves other steps too.
    pub passed: Vec<InstrId>,
    pub accumulators: Vec<Accumulator>,
    pub stores: Vec<(Place, InstrId)>,
    /// The roots that it computes, stored or not.
    pub members: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Domain {
    /// Each row of a set, with no loop.
    Rows(SetId),
    /// Each target of a map, with a loop over the rows sent to it.
    Sweep(MapId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Before,
    Loop,
    After,
}

/// A row number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Row {
    Shared,
    /// The row or target that the kernel is at.
    Own,
    /// The row that the loop is at.
    Edge,
    /// Another row's target, which may be none if the map is partial.
    Via(MapId, RowId),
    /// The row that a stored id names, or none unless it is below this bound.
    Picked(Place, usize),
}

/// Elements of a table in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub node: NodeId,
    pub dtype: DType,
    pub row: RowId,
    pub row_size: usize,
    pub index: Index,
    /// Whether to read, of each `I64`, what it loses on becoming a real.
    pub is_residue: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Instruction {
    pub instr: Instr,
    pub class: Class,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Instr {
    Const(u64),
    /// 0 if there is no such row.
    Load(Place),
    /// An index as a number.
    Position(Index),
    /// The number of rows in a set.
    Count(SetId),
    Degree(MapId, RowId),
    /// Whether there is such a row.
    Exists(RowId),
    Keep {
        site: u32,
        threshold: u32,
        set: SetId,
        row: RowId,
        index: Index,
    },
    Unary(Unary, InstrId),
    Binary(Binary, InstrId, InstrId),
    /// `test(left, right) ? if_true : if_false`, with the operands in that order.
    Select(Binary, [InstrId; 4]),
    Round(DType, InstrId),
    /// Reduces over the frame's width.
    Across(Fold, InstrId),
    /// A sum of so many terms, written out: all but the last, which for two is the first, and the last. A target adds
    /// them in the order of its `Across`, so the sum has the same bits either way.
    Terms(usize, InstrId, InstrId),
    /// An accumulator's final value.
    Result(usize),
    /// A shift, once it has seen this edge's score.
    Running(usize, InstrId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Accumulator {
    pub reduction: Reduction,
    pub value: InstrId,
    /// The accumulator `m` of which the value is a multiple of `exp(-m)`. When `m` rises, this sum shrinks with it.
    pub shift: Option<usize>,
}

impl Instr {
    pub fn args(self) -> SmallVec<[InstrId; 4]> {
        match self {
            Self::Unary(_, x) | Self::Round(_, x) | Self::Across(_, x) | Self::Running(_, x) => smallvec![x],
            Self::Binary(_, a, b) | Self::Terms(_, a, b) => smallvec![a, b],
            Self::Select(_, args) => args.into(),
            _ => smallvec![],
        }
    }

    pub fn row(self) -> Option<RowId> {
        match self {
            Self::Load(Place { row, .. }) | Self::Degree(_, row) | Self::Exists(row) | Self::Keep { row, .. } => {
                Some(row)
            }
            _ => None,
        }
    }

    pub fn index(self) -> Option<Index> {
        match self {
            Self::Load(Place { index, .. }) | Self::Position(index) | Self::Keep { index, .. } => Some(index),
            _ => None,
        }
    }
}

impl Domain {
    /// The set of the row or target that the kernel is at.
    pub fn set(self, ir: &Ir) -> SetId {
        match self {
            Self::Rows(set) => set,
            Self::Sweep(map) => ir.sets().map(map).to,
        }
    }

    pub fn map(self) -> Option<MapId> {
        if let Self::Sweep(map) = self { Some(map) } else { None }
    }
}

impl Kernel {
    pub fn frame(&self) -> Frame {
        self.indexing.frame
    }

    pub fn loads(&self) -> impl Iterator<Item = Place> {
        let values =
            self.instrs.iter().filter_map(|each| if let Instr::Load(place) = each.instr { Some(place) } else { None });
        values.chain(self.rows.iter().filter_map(|row| if let Row::Picked(ids, _) = row { Some(*ids) } else { None }))
    }

    pub fn reduces_across(&self) -> bool {
        self.instrs.iter().any(|each| matches!(each.instr, Instr::Across(..)))
    }

    /// Whether it is a sweep proper, and not a total over a whole table.
    pub fn walks_groups(&self, ir: &Ir) -> bool {
        self.domain.map().is_some_and(|map| !matches!(ir.sets().map(map).kind, MapKind::All(_)))
    }

    pub fn row_stage(&self, row: RowId) -> Stage {
        match self.rows[row.index()] {
            Row::Shared | Row::Own => Stage::Before,
            Row::Edge => Stage::Loop,
            Row::Via(_, from) | Row::Picked(Place { row: from, .. }, _) => self.row_stage(from),
        }
    }

    pub fn may_be_absent(&self, ir: &Ir, row: RowId) -> bool {
        match self.rows[row.index()] {
            Row::Via(map, from) => ir.sets().is_partial(map) || self.may_be_absent(ir, from),
            row => matches!(row, Row::Picked(..)),
        }
    }
}

impl std::ops::Index<InstrId> for Kernel {
    type Output = Instruction;

    fn index(&self, id: InstrId) -> &Instruction {
        &self.instrs[id.index()]
    }
}
