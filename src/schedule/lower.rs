//! Builds a kernel's instructions on demand: a node is lowered once for each row and index at which it is needed.
//!
//! Invariant: a node has the same bits in every kernel and at every index. A maximum's gradient finds its winner by
//! them, and a softmax subtracts from a score the same score.

use super::index::{Class, Frame, Index, Indexing, axes};
use super::kernel::{Accumulator, Domain, Instr, InstrId, Instruction, Kernel, Place, Row, RowId, Stage};
use super::output::Output;
use super::roots::Roots;
use crate::ir::{Binary, Fold, Ir, MapId, MapKind, NodeId, Op, Reduction, SetId, SetKind, Unary};
use rustc_hash::FxHashMap;

/// Stops one node from being lowered at ever more indices.
const MAX_LOWERED: usize = 1024;
/// The most irregular reindexings in a chain.
const MAX_DIGIT_DEPTH: usize = 2;
/// How deep a product is searched for factors.
const MAX_FACTOR_DEPTH: u32 = 6;

/// Why an output does not fit a kernel.
#[derive(Clone, Copy, Debug)]
pub(super) enum Misfit {
    /// It would if this node were stored.
    Store(NodeId),
    /// It would if something nearer the leaves were stored.
    TooComplex,
    Conflict,
}

type Lowered = Result<InstrId, Misfit>;

/// How a value depends on a shift `m` that is still rising. Only sums of `Scaled` values can be corrected afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Free,
    Shift(usize),
    /// `x - m`
    Shifted(usize),
    /// `x * exp(-m)`
    Scaled(usize),
}

#[derive(Clone)]
pub(super) struct Lowering<'a> {
    ir: &'a Ir,
    roots: &'a Roots,
    pub kernel: Kernel,
    /// The outputs that this kernel computes, and so need not load.
    pub members: Vec<Output>,
    lowered: FxHashMap<(NodeId, RowId, Index), InstrId>,
    known: FxHashMap<Instr, InstrId>,
    forms: Vec<Form>,
    accumulated: Vec<(NodeId, usize)>,
    unrolling: bool,
}

impl<'a> Lowering<'a> {
    pub fn new(ir: &'a Ir, roots: &'a Roots, domain: Domain, frame: Frame) -> Self {
        let indexing = Indexing { frame, digits: Vec::new() };
        let (instrs, accumulators, stores, members) = Default::default();
        let kernel = Kernel {
            domain,
            real: ir.declared.real,
            indexing,
            rows: Vec::new(),
            instrs,
            accumulators,
            stores,
            members,
        };
        let (lowered, known, forms, accumulated) = Default::default();
        Self { ir, roots, kernel, members: Vec::new(), lowered, known, forms, accumulated, unrolling: false }
    }

    /// This kernel, computing and storing `output` too.
    pub fn with(mut self, output: Output) -> Result<Self, Misfit> {
        let real = self.ir.arithmetic(output.value());
        if std::mem::replace(&mut self.kernel.real, real) != real && !self.members.is_empty() {
            return Err(Misfit::Conflict);
        }
        self.members.push(output);
        self.kernel.members.push(output.root);
        match self.kernel.indexing.views(self.ir[output.value()].ty.shape.size())[..] {
            [] => Err(Misfit::Conflict),
            [view] => self.store(output, view),
            // As many heads as lanes: the row may lie along either.
            [first, second, ..] => match (self.clone().store(output, first), self.store(output, second)) {
                (Ok(first), Ok(second)) if second.cost() < first.cost() => Ok(second),
                (first @ Ok(_), _) | (first, Err(_)) => first,
                (_, second) => second,
            },
        }
    }

    /// About how many vector operations a row takes.
    pub fn cost(&self) -> usize {
        let lanes = self.roots.choices.cost_lanes;
        let (kernel, Frame { heads, width }) = (&self.kernel, self.kernel.frame());
        let groups = heads / (1..=lanes).rev().find(|group| heads % group == 0).unwrap_or(1);
        let work = |class: Class, stage: Stage, index: Option<Index>| {
            let (vectors, elements) =
                if class.wide { (heads * width.div_ceil(lanes), heads * width) } else { (groups, heads) };
            let lane_by_lane =
                index.map_or(0, |index| match if class.wide { index.per_lane } else { index.per_head } {
                    _ if index.digits.is_some() => 4,
                    stride => usize::from(stride > 1),
                });
            let set = match kernel.domain {
                Domain::Sweep(map) if stage == Stage::Loop => self.ir.sets().map(map).from,
                domain => domain.set(self.ir),
            };
            (vectors + elements * lane_by_lane) * if self.ir.sets().is_edges(set) { 8 } else { 1 }
        };
        let computed = kernel.instrs.iter().map(|each| work(each.class, each.stage, each.instr.index()));
        let stored = kernel
            .stores
            .iter()
            .map(|(place, _)| work(kernel.indexing.class(place.index), kernel.row_stage(place.row), Some(place.index)));
        let cost: usize = computed.chain(stored).sum();
        // Threads share a lone row by its heads.
        if width > self.roots.choices.held_width { cost + cost / 2 } else { cost }
    }

    fn store(mut self, output: Output, view: Index) -> Result<Self, Misfit> {
        let (ir, root) = (self.ir, output.root);
        let row = self.output_row(ir[root].ty.set).ok_or(Misfit::Conflict)?;
        let value = self.lower(output.value(), row, view)?;
        let mut index = view;
        if let (Some((piece, start)), Op::Concat(axis)) = (output.piece, ir[root].op) {
            let whole = ir[root].ty.shape;
            index = self.kernel.indexing.through(view, &axes(ir[piece].ty.shape, |axis| whole.stride(axis)));
            index.offset += start * whole.stride(axis.into());
        }
        let kernel = &self.kernel;
        let too_late = kernel.row_stage(row) == Stage::Loop && kernel[value].stage == Stage::After;
        let holds_too_much = kernel.frame().width > self.roots.choices.held_width
            && kernel.reduces_across()
            && kernel.accumulators.iter().any(|sum| kernel[sum.value].class.wide);
        if too_late || holds_too_much || self.forms[value.index()] != Form::Free {
            return Err(Misfit::Conflict);
        }
        let place = self.place(root, root, row, index);
        self.kernel.stores.push((place, value));
        Ok(self)
    }

    /// The row at which this kernel computes the tables of `set`.
    fn output_row(&mut self, set: SetId) -> Option<RowId> {
        let domain = self.kernel.domain;
        let row = match domain.map() {
            _ if set == domain.set(self.ir) => {
                if set == SetId::SHARED {
                    Row::Shared
                } else {
                    Row::Own
                }
            }
            Some(map) if set == self.ir.sets().map(map).from => Row::Edge,
            _ => return None,
        };
        Some(self.row(row))
    }

    fn row(&mut self, row: Row) -> RowId {
        let rows = &mut self.kernel.rows;
        RowId::new(rows.iter().position(|known| *known == row).unwrap_or_else(|| {
            rows.push(row);
            rows.len() - 1
        }))
    }

    fn lower(&mut self, node: NodeId, row: RowId, index: Index) -> Lowered {
        let row = if self.ir[node].ty.set == SetId::SHARED { self.row(Row::Shared) } else { row };
        if let Some(&known) = self.lowered.get(&(node, row, index)) {
            return Ok(known);
        }
        let mut members = self.members.iter().filter(|member| member.root == node);
        let value = match members.next().copied() {
            None if self.roots.has(node) => self.load(node, node, row, index),
            // Other rows, and other pieces, are not ready until the kernel has ended.
            Some(member) if member.piece.is_some() || self.output_row(self.ir[node].ty.set) != Some(row) => {
                Err(Misfit::Conflict)
            }
            Some(_) => self.compute(node, row, index),
            None if self.ir[node].args.is_empty() => self.compute(node, row, index),
            None if self.lowered.len() > MAX_LOWERED => Err(Misfit::Store(node)),
            None => match self.compute(node, row, index) {
                Err(Misfit::TooComplex) => Err(Misfit::Store(node)),
                result => result,
            },
        }?;
        self.lowered.insert((node, row, index), value);
        Ok(value)
    }

    /// The memory of `source`, as rows of `node`.
    fn place(&self, source: NodeId, node: NodeId, row: RowId, index: Index) -> Place {
        let (dtype, row_size) = (self.ir.storage(source), self.ir[node].ty.shape.size());
        Place { node: source, dtype, row, row_size, index, is_residue: false }
    }

    fn load(&mut self, source: NodeId, node: NodeId, row: RowId, index: Index) -> Lowered {
        self.push(Instr::Load(self.place(source, node, row, index)))
    }

    fn compute(&mut self, node: NodeId, row: RowId, index: Index) -> Lowered {
        let ir = self.ir;
        let (args, shape) = (&ir[node].args, ir[node].ty.shape);
        let instr = match ir[node].op {
            Op::Const(bits) => Instr::Const(bits),
            Op::Iota => Instr::Position(index),
            Op::Degree(map) => match ir.sets().map(map).kind {
                MapKind::All(set) => Instr::Count(set),
                _ => Instr::Degree(map, row),
            },
            Op::Keep { site, threshold } => Instr::Keep { site, threshold, set: ir[node].ty.set, row, index },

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
            Op::Transpose(a, b) => {
                let (a, b, source) = (usize::from(a), usize::from(b), ir[args[0]].ty.shape);
                let swapped = |axis| {
                    source.stride(if axis == a {
                        b
                    } else if axis == b {
                        a
                    } else {
                        axis
                    })
                };
                let index = self.through(index, &axes(shape, swapped))?;
                return self.lower(args[0], row, index);
            }
            Op::Slice { axis, start } => {
                let source = ir[args[0]].ty.shape;
                let mut index = self.through(index, &axes(shape, |axis| source.stride(axis)))?;
                index.offset += start as usize * source.stride(axis.into());
                return self.lower(args[0], row, index);
            }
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

    fn through(&mut self, index: Index, axes: &[super::index::Axis]) -> Result<Index, Misfit> {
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

    fn reduce(&mut self, node: NodeId, fold: Fold, axis: usize, row: RowId, index: Index) -> Lowered {
        let (arg, shape) = (self.ir[node].args[0], self.ir[node].ty.shape);
        let source = self.ir[arg].ty.shape;
        let (length, stride) = (source.dim(axis), source.stride(axis));
        let first = self.through(index, &axes(shape, |axis| source.stride(axis)))?;
        if length == 1 {
            return self.lower(arg, row, first);
        } else if length == self.kernel.frame().width && !self.kernel.indexing.class(first).wide {
            let value = self.term(fold, arg, row, Index { per_lane: stride, ..first })?;
            return self.push(Instr::Across(fold, value));
        } else if length > self.roots.choices.written_out || self.unrolling {
            return Err(Misfit::TooComplex);
        }
        self.unrolling = true;
        let mut result = self.term(fold, arg, row, first)?;
        for step in 1..length {
            let next = self.term(fold, arg, row, Index { offset: first.offset + step * stride, ..first })?;
            result = self.push(match fold {
                Fold::Sum => Instr::Terms(step + 1, result, next),
                _ => Instr::Binary(fold.binary(), result, next),
            })?;
        }
        self.unrolling = false;
        Ok(result)
    }

    /// A term of a reduction within a row. A sum takes a product unrounded, so one that another kernel may find stored,
    /// or behind a choice, is rounded here too.
    fn term(&mut self, fold: Fold, mut node: NodeId, row: RowId, index: Index) -> Lowered {
        let (ir, value) = (self.ir, self.lower(node, row, index)?);
        while ir[node].op == Op::Reshape && !self.roots.has(node) {
            node = ir[node].args[0];
        }
        let is_always_at_hand = ir[node].op == Op::Binary(Binary::Mul) && !self.roots.has(node);
        match self.kernel[value].instr {
            Instr::Binary(Binary::Mul, ..) if fold == Fold::Sum && !is_always_at_hand => {
                self.push(Instr::Round(self.kernel.real, value))
            }
            _ => Ok(value),
        }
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

    fn accumulate(&mut self, node: NodeId, reduction: Reduction, index: Index) -> Result<usize, Misfit> {
        let edge = self.row(Row::Edge);
        let mut value = self.lower(self.ir[node].args[0], edge, index)?;
        // Twin edges with opposite gradients of their scores cancel exactly only if each product is rounded.
        if self.ir[node].origin.backward
            && matches!(self.kernel[value].instr, Instr::Binary(Binary::Mul, ..))
            && self.has_sum_as_factor(value, MAX_FACTOR_DEPTH)
        {
            value = self.push(Instr::Round(self.kernel.real, value))?;
        }
        let shift = match self.forms[value.index()] {
            _ if self.kernel[value].stage == Stage::After => return Err(Misfit::Conflict),
            Form::Free => None,
            Form::Scaled(shift) if reduction == Reduction::SUM => Some(shift),
            _ => return Err(Misfit::Conflict),
        };
        let (wanted, all) = (Accumulator { reduction, value, shift }, &mut self.kernel.accumulators);
        let accumulator = all.iter().position(|known| *known == wanted).unwrap_or_else(|| {
            all.push(wanted);
            all.len() - 1
        });
        // A shift is not unique, and a target may add up narrow and wide values in different orders.
        let is_wide = |sum: usize| self.kernel[self.kernel.accumulators[sum].value].class.wide;
        let differs = |other: usize| match reduction {
            Reduction::Shift => other != accumulator,
            _ => reduction == Reduction::SUM && is_wide(other) != is_wide(accumulator),
        };
        if self.accumulated.iter().any(|&(known, other)| known == node && differs(other)) {
            return Err(Misfit::Conflict);
        }
        self.accumulated.push((node, accumulator));
        Ok(accumulator)
    }

    fn has_sum_as_factor(&self, value: InstrId, depth: u32) -> bool {
        match self.kernel[value].instr {
            Instr::Binary(Binary::Add | Binary::Sub, ..) => self.kernel[value].stage == Stage::Loop,
            instr @ (Instr::Binary(Binary::Mul | Binary::Div, ..) | Instr::Select(..)) if depth > 0 => {
                instr.args().iter().rev().take(2).any(|&factor| self.has_sum_as_factor(factor, depth - 1))
            }
            _ => false,
        }
    }

    fn push(&mut self, mut instr: Instr) -> Lowered {
        // Inside the loop, `score - shift` can use the shift so far.
        if let Instr::Binary(Binary::Sub, score, shift) = instr
            && let Instr::Result(accumulator) = self.kernel[shift].instr
            && self.kernel.accumulators[accumulator]
                == (Accumulator { reduction: Reduction::Shift, value: score, shift: None })
            && self.kernel[score].stage == Stage::Loop
            && !self.kernel[score].class.wide
        {
            instr = Instr::Binary(Binary::Sub, score, self.push(Instr::Running(accumulator, score))?);
        }
        if let Some(&known) = self.known.get(&instr) {
            return Ok(known);
        }
        let (kernel, args) = (&self.kernel, instr.args());
        let mut class = instr.index().map_or(Class::default(), |index| kernel.indexing.class(index));
        class = args.iter().fold(class, |class, &arg| class.join(kernel[arg].class));
        let stages = || args.iter().map(|&arg| kernel[arg].stage).chain(instr.row().map(|row| kernel.row_stage(row)));
        let mut stage = stages().max().unwrap_or(Stage::Before);
        match instr {
            _ if stage == Stage::After && stages().any(|stage| stage == Stage::Loop) => return Err(Misfit::Conflict),
            Instr::Across(..) => class.wide = false,
            Instr::Result(sum) => (class, stage) = (kernel[kernel.accumulators[sum].value].class, Stage::After),
            _ => {}
        }
        self.forms.push(self.form(instr).ok_or(Misfit::Conflict)?);
        self.kernel.instrs.push(Instruction { instr, class, stage });
        Ok(*self.known.entry(instr).or_insert(InstrId::new(self.forms.len() - 1)))
    }

    fn form(&self, instr: Instr) -> Option<Form> {
        use Form::*;
        let args = instr.args();
        let is_zero = |arg: usize| self.kernel[args[arg]].instr == Instr::Const(0);
        let forms: smallvec::SmallVec<[Form; 4]> = args.iter().map(|arg| self.forms[arg.index()]).collect();
        Some(match (instr, &forms[..]) {
            (Instr::Running(shift, _), [Free]) => Shift(shift),
            _ if forms.iter().all(|form| *form == Free) => Free,
            (Instr::Binary(Binary::Sub, ..), &[Free, Shift(m)]) => Shifted(m),
            (Instr::Unary(Unary::Exp, _), &[Shifted(m)]) => Scaled(m),
            (Instr::Unary(Unary::Neg, _) | Instr::Across(Fold::Sum, _), &[Scaled(m)])
            | (Instr::Binary(Binary::Mul | Binary::Div, ..), &[Scaled(m), Free])
            | (Instr::Binary(Binary::Mul, ..), &[Free, Scaled(m)]) => Scaled(m),
            (Instr::Round(dtype, _), &[Scaled(m)]) if dtype == self.kernel.real => Scaled(m),
            (Instr::Binary(Binary::Add | Binary::Sub, ..) | Instr::Terms(..), &[Scaled(m), Scaled(n)])
            | (Instr::Select(..), &[Free, Free, Scaled(m), Scaled(n)])
                if m == n =>
            {
                Scaled(m)
            }
            (Instr::Select(..), &[Free, Free, Scaled(m), Free]) if is_zero(3) => Scaled(m),
            (Instr::Select(..), &[Free, Free, Free, Scaled(m)]) if is_zero(2) => Scaled(m),
            _ => return None,
        })
    }
}
