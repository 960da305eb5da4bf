//! Lowers each operator. One that only moves elements or rows becomes no instruction, but another index or row.

use super::{Lowered, Lowering, Misfit};
use crate::ir::{Binary, MapId, MapKind, NodeId, Op, SetKind};
use crate::schedule::index::{Axis, Index, axes};
use crate::schedule::kernel::{Domain, Instr, InstrId, Place, Row, RowId};

/// The most irregular reindexings in a chain.
const MAX_DIGIT_DEPTH: usize = 2;

impl Lowering<'_> {
    pub(super) fn compute(&mut self, node: NodeId, row: RowId, index: Index) -> Lowered {
        let ir = self.ir;
        let args = &ir[node].args;
        let instr = match ir[node].op {
            Op::Const(bits) => Instr::Const(bits),
            Op::Iota => Instr::Position(index),
            Op::Degree(map) => match ir.sets().map(map).kind {
                MapKind::All(set) => Instr::Count(set),
                _ => Instr::Degree(map, row),
            },
            Op::Keep { site, threshold } => {
                let set = ir[node].ty.set;
                let row = ir.sets().known_map(MapKind::Original(set)).map_or(row, |map| self.row(Row::Via(map, row)));
                Instr::Keep { site, threshold, set, row, index }
            }

            Op::Unary(f) => Instr::Unary(f, self.operand(node, 0, row, index)?),
            Op::Binary(f) => Instr::Binary(f, self.operand(node, 0, row, index)?, self.operand(node, 1, row, index)?),
            Op::Residue => Instr::Load(Place { is_residue: true, ..self.place(args[0], node, row, index) }),
            Op::Cast(dtype) if dtype == self.kernel.real => return self.operand(node, 0, row, index),
            Op::Cast(dtype) => Instr::Round(dtype, self.operand(node, 0, row, index)?),
            Op::Select => {
                let condition = self.operand(node, 0, row, index)?;
                let (if_true, if_false) = (self.operand(node, 1, row, index)?, self.operand(node, 2, row, index)?);
                return self.select(condition, if_true, if_false);
            }

            Op::Expand => return self.operand(node, 0, row, index),
            Op::Reshape if ir[args[0]].ty.set == ir[node].ty.set => return self.lower(args[0], row, index),
            Op::Reshape if self.members.iter().any(|member| member.root == args[0]) => return Err(Misfit::Conflict),
            Op::Reshape => return self.load(args[0], node, row, index),
            Op::Transpose(a, b) => return self.transpose(node, a.into(), b.into(), row, index),
            Op::Slice { axis, start } => return self.slice(node, axis.into(), start as usize, row, index),
            Op::Concat(axis) => return self.concat(node, axis.into(), row, index),
            Op::Reduce(fold, axis) => return self.reduce(node, fold, axis.into(), row, index),

            Op::Gather(map) => return self.gather(map, args[0], row, index),
            Op::Pick => return self.pick(args[0], args[1], row, index),
            Op::Aggregate(reduction, map) if self.kernel.domain == Domain::Sweep(map) => {
                Instr::Result(self.accumulate(node, reduction, index)?)
            }
            _ => return Err(Misfit::Conflict),
        };
        self.push(instr)
    }

    /// An operand of an elementwise node, broadcast to it.
    fn operand(&mut self, node: NodeId, position: usize, row: RowId, index: Index) -> Lowered {
        let arg = self.ir[node].args[position];
        let (shape, source) = (self.ir[node].ty.shape, self.ir[arg].ty.shape);
        let index = match source.size() {
            1 => Index::default(),
            size if size == shape.size() => index,
            _ => {
                self.through(index, &axes(shape, |axis| if source.dim(axis) > 1 { source.stride(axis) } else { 0 }))?
            }
        };
        self.lower(arg, row, index)
    }

    /// The index in an operand's row of the element at `index`.
    pub(super) fn through(&mut self, index: Index, axes: &[Axis]) -> Result<Index, Misfit> {
        let index = self.kernel.indexing.through(index, axes);
        if self.kernel.indexing.depth(index) > MAX_DIGIT_DEPTH { Err(Misfit::TooComplex) } else { Ok(index) }
    }

    fn select(&mut self, condition: InstrId, if_true: InstrId, if_false: InstrId) -> Lowered {
        let (test, left, right) = match self.kernel[condition].instr {
            Instr::Binary(test, left, right) if test.is_comparison() => (test, left, right),
            _ => (Binary::Ne, condition, self.constant(0.0)?),
        };
        self.push(Instr::Select(test, [left, right, if_true, if_false]))
    }

    fn constant(&mut self, number: f64) -> Lowered {
        self.push(Instr::Const(number.to_bits()))
    }

    fn transpose(&mut self, node: NodeId, a: usize, b: usize, row: RowId, index: Index) -> Lowered {
        let arg = self.ir[node].args[0];
        let (shape, source) = (self.ir[node].ty.shape, self.ir[arg].ty.shape);
        let swapped = |axis| match axis {
            _ if axis == a => b,
            _ if axis == b => a,
            _ => axis,
        };
        let index = self.through(index, &axes(shape, |axis| source.stride(swapped(axis))))?;
        self.lower(arg, row, index)
    }

    fn slice(&mut self, node: NodeId, axis: usize, start: usize, row: RowId, index: Index) -> Lowered {
        let arg = self.ir[node].args[0];
        let (shape, source) = (self.ir[node].ty.shape, self.ir[arg].ty.shape);
        let mut index = self.through(index, &axes(shape, |axis| source.stride(axis)))?;
        index.offset += start * source.stride(axis);
        self.lower(arg, row, index)
    }

    /// Lowers each piece that the index can reach, and chooses among them by the position along `axis`.
    fn concat(&mut self, node: NodeId, axis: usize, row: RowId, index: Index) -> Lowered {
        let (ir, shape) = (self.ir, self.ir[node].ty.shape);
        let along = self.through(index, &axes(shape, |other| usize::from(other == axis)))?;
        let reached =
            if along.digits.is_some() { 0..=usize::MAX } else { along.offset..=self.kernel.indexing.greatest(along) };
        let (mut start, mut joined) = (0, None);
        for &piece in &ir[node].args {
            let (source, begin) = (ir[piece].ty.shape, start);
            start += source.dim(axis);
            if start <= *reached.start() || begin > *reached.end() {
                continue;
            }
            // Each lane would compute all the pieces, where storing them only takes room in a tile.
            if joined.is_some() && source.size() > 1 && self.roots.network_of(ir, node).is_some() {
                return Err(Misfit::Store(node));
            }
            let mut window = axes(shape, |axis| source.stride(axis));
            (window[axis].start, window[axis].length) = (begin, source.dim(axis));
            let index = self.through(index, &window)?;
            let value = self.lower(piece, row, index)?;
            joined = Some(match joined {
                Some(earlier) => {
                    let (position, begin) = (self.push(Instr::Position(along))?, self.constant(begin as f64)?);
                    self.push(Instr::Select(Binary::Lt, [position, begin, earlier, value]))?
                }
                None => value,
            });
        }
        joined.ok_or(Misfit::Conflict)
    }

    fn gather(&mut self, map: MapId, table: NodeId, row: RowId, index: Index) -> Lowered {
        let is_own = self.kernel.domain == Domain::Sweep(map) && self.kernel.rows[row.index()] == Row::Edge;
        let target = self.row(if is_own { Row::Own } else { Row::Via(map, row) });
        match self.ir.sets().is_partial(map) {
            true => self.zero_if_absent(table, target, index),
            false => self.lower(table, target, index),
        }
    }

    /// A row's number is known before any value is computed, so the ids must come from memory.
    fn pick(&mut self, table: NodeId, ids: NodeId, row: RowId, index: Index) -> Lowered {
        let id = self.lower(ids, row, Index::default())?;
        let &SetKind::Fixed(bound) = self.ir.sets().set(self.ir[table].ty.set) else { return Err(Misfit::Conflict) };
        let Instr::Load(place) = self.kernel[id].instr else {
            return Err(if self.roots.has(ids) { Misfit::Conflict } else { Misfit::Store(ids) });
        };
        let target = self.row(Row::Picked(place, bound));
        self.zero_if_absent(table, target, index)
    }

    fn zero_if_absent(&mut self, table: NodeId, target: RowId, index: Index) -> Lowered {
        let value = self.lower(table, target, index)?;
        if matches!(self.kernel[value].instr, Instr::Load(place) if place.row == target) {
            return Ok(value);
        }
        let (exists, zero) = (self.push(Instr::Exists(target))?, self.constant(0.0)?);
        self.select(exists, value, zero)
    }
}
