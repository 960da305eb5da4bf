//! Row numbers, places within rows, and the loads and stores that use them.

use super::builder::{Builder, row};
use crate::codegen::arg::Arg;
use crate::codegen::tree::{Access, COLUMN, COLUMNS, Callee, EDGE, Expr, Extent, HEAD, Helper, LANE, Moves, NONE, OWN};
use crate::codegen::tree::{Stmt, both, call, choose, less, unequal};
use crate::ir::{MapId, MapKind};
use crate::schedule::{Class, Digit, Index, Place, Row, RowId};

/// What the lanes of a value run along.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lanes {
    /// It is one number.
    None,
    Heads,
    Columns,
}

impl Builder<'_> {
    /// The elements that one value takes from `table`, or gives it: a whole vector if they lie side by side.
    pub(super) fn access(&mut self, table: Arg, place: Place) -> Access {
        let lanes = self.lanes(self.kernel.indexing.class(place.index));
        let is_a_run = self.step(place.index, lanes) == Some(1) && self.mapping.moves_whole(place);
        let (moves, each) = match lanes {
            Lanes::None => (Moves::One, Lanes::None),
            _ if is_a_run => (Moves::Vector(self.count(lanes)), Lanes::None),
            _ => (Moves::Lanes(self.count(lanes)), lanes),
        };
        let (table, element) = (self.parameter(table), self.index(place.index, each));
        let may_be_absent = self.kernel.may_be_absent(self.ir, place.row);
        Access { table, row: row(place.row), place, element, moves, may_be_absent }
    }

    /// All of a thread's vectors at once, if the target would rather move them so.
    pub(super) fn row_access(&mut self, table: Arg, place: Place) -> Option<Access> {
        // The shared row is the first, and so starts a sector whatever its size.
        let row_size = if self.kernel.rows[place.row.index()] == Row::Shared { 0 } else { place.row_size };
        let thread = self.mapping.rotates(Place { row_size, ..place })?;
        let element = self.index(Index { per_lane: 0, ..place.index }, Lanes::None);
        Some(Access { element, moves: Moves::Row(thread.into()), ..self.access(table, place) })
            .filter(|all| !all.may_be_absent)
    }

    /// Stores a value, if `condition` holds and this thread is the one to do it.
    pub(super) fn store(&mut self, access: Access, value: Expr, condition: Option<&Expr>) {
        let conditions = self.mapping.stores_if(self.kernel.indexing.class(access.place.index));
        let store = Stmt::Store(access, value);
        self.push(match condition.cloned().into_iter().chain(conditions).reduce(both) {
            Some(condition) => Stmt::when(condition, vec![store]),
            None => store,
        });
    }

    /// A row's number, given that the row it follows from, if [`Self::row_source`] names one, is defined.
    pub(super) fn row_number(&mut self, id: RowId) -> Expr {
        let sets = self.ir.sets();
        if self.is_position(id) {
            return EDGE.into();
        } else if let Some(column) = self.sorted_column(id) {
            return self.parameter(column).at(EDGE);
        }
        match self.kernel.rows[id.index()] {
            Row::Shared => 0.into(),
            Row::Own => OWN.into(),
            Row::Edge => EDGE.into(),
            Row::Picked(ids, bound) => {
                let access = self.access(Arg::Read(ids.node, ids.dtype), ids);
                let address = access.address(access.row.into(), access.element.clone());
                let id = self.if_present(ids.row, call!(Callee::Read(Extent::Element, ids), address), 0.into());
                call!(Helper::Picked, id, bound)
            }
            Row::Via(map, from) => match sets.map(map).kind {
                MapKind::Prefix(_) => row(from).into(),
                MapKind::Inverse(back) if self.is_prefix(back) => {
                    choose(less(row(from), self.parameter(Arg::Count(sets.map(map).to))), row(from), NONE)
                }
                _ => {
                    let target = self.parameter(Arg::Targets(map)).at(row(from));
                    self.if_present(from, target, NONE)
                }
            },
        }
    }

    pub(super) fn row_source(&self, id: RowId) -> Option<RowId> {
        match self.kernel.rows[id.index()] {
            Row::Via(_, from) if self.sorted_column(id).is_none() => Some(from),
            Row::Picked(ids, _) => Some(ids.row),
            _ => None,
        }
    }

    /// The array, in the sweep's own order, from which a row's number is read.
    fn sorted_column(&self, id: RowId) -> Option<Arg> {
        let by = self.kernel.domain.map().filter(|&by| !self.ir.sets().is_sorted(by))?;
        match self.kernel.rows[id.index()] {
            Row::Edge => Some(Arg::Order(by)),
            Row::Via(of, from) if self.kernel.rows[from.index()] == Row::Edge && !self.ir.sets().is_partial(of) => {
                Some(Arg::Column { by, of })
            }
            Row::Via(map, from) if self.is_prefix(map) => self.sorted_column(from),
            _ => None,
        }
    }

    /// Whether a row is the loop's own edge in a table that is in the loop's order.
    fn is_position(&self, id: RowId) -> bool {
        let Some(Arg::Column { by, of }) = self.sorted_column(id) else { return false };
        self.layout.counts_all_edges && self.ir.sets().is_position(of, by)
    }

    fn is_prefix(&self, map: MapId) -> bool {
        matches!(self.ir.sets().map(map).kind, MapKind::Prefix(_))
    }

    pub(super) fn if_present(&self, id: RowId, value: Expr, otherwise: Expr) -> Expr {
        if self.kernel.may_be_absent(self.ir, id) { choose(unequal(row(id), NONE), value, otherwise) } else { value }
    }

    pub(super) fn lanes(&self, class: Class) -> Lanes {
        match class {
            Class { wide: true, .. } => Lanes::Columns,
            Class { per_head: true, .. } if self.layout.group > 1 => Lanes::Heads,
            _ => Lanes::None,
        }
    }

    pub(super) fn count(&self, lanes: Lanes) -> Expr {
        if lanes == Lanes::Columns { COLUMNS.into() } else { self.layout.group.into() }
    }

    /// How far an index moves from one lane to the next, if that is always the same.
    pub(super) fn step(&self, index: Index, lanes: Lanes) -> Option<usize> {
        let irregular = self.kernel.indexing.class(Index { digits: index.digits, ..Index::default() });
        match lanes {
            Lanes::Columns => (!irregular.wide).then_some(index.per_lane),
            _ => (!irregular.per_head).then_some(index.per_head),
        }
    }

    /// An index at the first lane, or at `LANE` of `lanes`.
    pub(super) fn index(&self, index: Index, lanes: Lanes) -> Expr {
        let head = if lanes == Lanes::Heads { HEAD + LANE } else { HEAD.into() };
        let column = if lanes == Lanes::Columns { COLUMN + LANE } else { COLUMN.into() };
        let digit = |&Digit { of, divisor, axis }: &Digit| {
            let digit = self.index(of, lanes) / divisor % axis.size;
            (if axis.is_whole() { digit } else { call!(Helper::Clamp, digit - axis.start, axis.length - 1) })
                * axis.stride
        };
        let digits = index.digits.iter().flat_map(|&digits| &self.kernel.indexing.digits[digits]).map(digit);
        digits.fold(head * index.per_head + column * index.per_lane + index.offset, |sum, digit| sum + digit)
    }
}
