//! Builds a kernel's instructions on demand: a node is lowered once for each row and index at which it is needed.
//!
//! Invariant: a node has the same bits in every kernel and at every index. A maximum's gradient finds its winner by
//! them, and a softmax subtracts from a score the same score.

mod operators;
mod reductions;
mod shift;

use super::cost::cost;
use super::index::{Class, Frame, Index, Indexing, axes};
use super::kernel::{Domain, Instr, InstrId, Instruction, Kernel, Place, Row, RowId, Stage};
use super::output::Output;
use super::roots::Roots;
use crate::ir::{Binary, Ir, NodeId, Op, SetId};
use rustc_hash::FxHashMap;
use shift::Form;

/// Stops one node from being lowered at ever more indices.
const MAX_LOWERED: usize = 1024;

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

#[derive(Clone)]
pub(super) struct Lowering<'a> {
    ir: &'a Ir,
    roots: &'a Roots,
    pub kernel: Kernel,
    /// The outputs that this kernel computes, and so need not load.
    members: Vec<Output>,
    lowered: FxHashMap<(NodeId, RowId, Index), InstrId>,
    known: FxHashMap<Instr, InstrId>,
    /// That of each instruction.
    forms: Vec<Form>,
    /// Each aggregate with its accumulators.
    accumulated: Vec<(NodeId, usize)>,
    /// Whether a reduction is being written out. Another inside it may not be.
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
            passed: Vec::new(),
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
        match &self.roots.covers(self.ir, output.value(), self.kernel.frame())[..] {
            [] => Err(Misfit::Conflict),
            [views] => self.store_all(output, views),
            // As many heads as lanes: the row may lie along either.
            [first, second, ..] => match (self.clone().store_all(output, first), self.store_all(output, second)) {
                (Ok(first), Ok(second)) if second.cost() < first.cost() => Ok(second),
                (first @ Ok(_), _) | (first, Err(_)) => first,
                (_, second) => second,
            },
        }
    }

    pub fn cost(&self) -> usize {
        cost(self.ir, &self.kernel, &self.roots.choices)
    }

    fn store_all(self, output: Output, views: &[Index]) -> Result<Self, Misfit> {
        views.iter().try_fold(self, |lowering, &view| lowering.store(output, view))
    }

    fn store(mut self, output: Output, view: Index) -> Result<Self, Misfit> {
        let root = output.root;
        let row = self.output_row(self.ir[root].ty.set).ok_or(Misfit::Conflict)?;
        let value = self.lower(output.value(), row, view)?;
        let index = self.index_in_root(output, view);
        if !self.can_store(value, row) {
            return Err(Misfit::Conflict);
        }
        let place = self.place(root, root, row, index);
        self.kernel.stores.push((place, value));
        Ok(self)
    }

    /// Where the output's element at `view` goes. A piece of a concatenation has its place among the others.
    fn index_in_root(&mut self, output: Output, view: Index) -> Index {
        let (ir, whole) = (self.ir, self.ir[output.root].ty.shape);
        let (Some((piece, start)), Op::Concat(axis)) = (output.piece, ir[output.root].op) else { return view };
        let index = self.kernel.indexing.through(view, &axes(ir[piece].ty.shape, |axis| whole.stride(axis)));
        Index { offset: index.offset + start * whole.stride(axis.into()), ..index }
    }

    fn can_store(&self, value: InstrId, row: RowId) -> bool {
        let kernel = &self.kernel;
        let is_too_late = kernel.row_stage(row) == Stage::Loop && kernel[value].stage == Stage::After;
        let holds_too_much = kernel.frame().width > self.roots.choices.held_width
            && kernel.reduces_across()
            && kernel.accumulators.iter().any(|sum| kernel[sum.value].class.wide);
        !is_too_late && !holds_too_much && self.forms[value.index()] == Form::Free
    }

    /// The row at which this kernel computes the tables of `set`.
    fn output_row(&mut self, set: SetId) -> Option<RowId> {
        let domain = self.kernel.domain;
        let row = match domain.map() {
            _ if set == domain.set(self.ir) && set == SetId::SHARED => Row::Shared,
            _ if set == domain.set(self.ir) => Row::Own,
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
        let value = match self.members.iter().copied().find(|member| member.root == node) {
            Some(member) => self.lower_member(member, row, index),
            None if self.roots.has(node) => self.load(node, node, row, index),
            None => self.recompute(node, row, index),
        }?;
        self.lowered.insert((node, row, index), value);
        Ok(value)
    }

    /// A root that this kernel computes. Its other rows, and its other pieces, are not ready until the kernel has ended.
    fn lower_member(&mut self, member: Output, row: RowId, index: Index) -> Lowered {
        if member.piece.is_some() || self.output_row(self.ir[member.root].ty.set) != Some(row) {
            return Err(Misfit::Conflict);
        }
        self.compute(member.root, row, index)
    }

    /// A node that is no root. If it is too much to compute here, it should become one.
    fn recompute(&mut self, node: NodeId, row: RowId, index: Index) -> Lowered {
        if self.ir[node].args.is_empty() {
            return self.compute(node, row, index);
        } else if self.lowered.len() > MAX_LOWERED {
            return Err(Misfit::Store(node));
        }
        match self.compute(node, row, index) {
            Err(Misfit::TooComplex) => Err(Misfit::Store(node)),
            result => result,
        }
    }

    /// The memory of `source`, as rows of `node`.
    fn place(&mut self, source: NodeId, node: NodeId, row: RowId, index: Index) -> Place {
        let network = self.roots.network_of(self.ir, source);
        let row = network.map_or(row, |network| self.row(Row::Via(network.position, row)));
        let (dtype, row_size) = (self.ir.storage(source), self.ir[node].ty.shape.size());
        Place { node: source, dtype, row, row_size, index, is_residue: false }
    }

    fn load(&mut self, source: NodeId, node: NodeId, row: RowId, index: Index) -> Lowered {
        let place = self.place(source, node, row, index);
        self.push(Instr::Load(place))
    }

    /// Adds an instruction, unless the kernel has it already.
    fn push(&mut self, mut instr: Instr) -> Lowered {
        if let Instr::Binary(Binary::Sub, score, shift) = instr
            && let Some(accumulator) = shift::running(&self.kernel, score, shift)
        {
            instr = Instr::Binary(Binary::Sub, score, self.push(Instr::Running(accumulator, score))?);
        }
        if let Some(&known) = self.known.get(&instr) {
            return Ok(known);
        }
        let stage = self.stage(instr).ok_or(Misfit::Conflict)?;
        let form = shift::form(&self.kernel, &self.forms, instr).ok_or(Misfit::Conflict)?;
        let id = InstrId::new(self.kernel.instrs.len());
        self.kernel.instrs.push(Instruction { instr, class: self.class(instr), stage });
        self.forms.push(form);
        self.known.insert(instr, id);
        Ok(id)
    }

    /// When an instruction can run: never, if it needs both a value of the loop and one that comes after it.
    fn stage(&self, instr: Instr) -> Option<Stage> {
        let (kernel, args) = (&self.kernel, instr.args());
        let needed = || args.iter().map(|&arg| kernel[arg].stage).chain(instr.row().map(|row| kernel.row_stage(row)));
        match needed().max().unwrap_or(Stage::Before) {
            _ if matches!(instr, Instr::Result(_)) => Some(Stage::After),
            Stage::After if needed().any(|stage| stage == Stage::Loop) => None,
            latest => Some(latest),
        }
    }

    /// What an instruction's value varies with.
    fn class(&self, instr: Instr) -> Class {
        let kernel = &self.kernel;
        let own = instr.index().map_or(Class::default(), |index| kernel.indexing.class(index));
        let joined = instr.args().iter().fold(own, |class, &arg| class.join(kernel[arg].class));
        match instr {
            Instr::Across(..) => Class { wide: false, ..joined },
            Instr::Result(sum) => kernel[kernel.accumulators[sum].value].class,
            _ => joined,
        }
    }
}
