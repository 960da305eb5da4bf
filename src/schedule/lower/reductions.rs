//! Lowers reductions: along an axis of a row, and over the rows that a sweep walks.

use super::shift::Form;
use super::{Lowered, Lowering, Misfit};
use crate::ir::{Binary, Fold, NodeId, Op, Reduction};
use crate::schedule::index::{Index, axes};
use crate::schedule::kernel::{Accumulator, Instr, InstrId, Row, RowId, Stage};

/// How deep a product is searched for factors.
const MAX_FACTOR_DEPTH: u32 = 6;

impl Lowering<'_> {
    pub(super) fn reduce(&mut self, node: NodeId, fold: Fold, axis: usize, row: RowId, index: Index) -> Lowered {
        let (arg, shape) = (self.ir[node].args[0], self.ir[node].ty.shape);
        let source = self.ir[arg].ty.shape;
        let (length, stride) = (source.dim(axis), source.stride(axis));
        let first = self.through(index, &axes(shape, |axis| source.stride(axis)))?;
        if length == 1 {
            self.lower(arg, row, first)
        } else if length == self.kernel.frame().width && !self.kernel.indexing.class(first).wide {
            let value = self.term(fold, arg, row, Index { per_lane: stride, ..first })?;
            self.push(Instr::Across(fold, value))
        } else if length > self.roots.choices.written_out || self.unrolling {
            Err(Misfit::TooComplex)
        } else {
            self.unroll(fold, arg, row, first, length, stride)
        }
    }

    /// A reduction written out, term by term.
    fn unroll(&mut self, fold: Fold, arg: NodeId, row: RowId, first: Index, length: usize, stride: usize) -> Lowered {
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

    /// The accumulator of an aggregate.
    pub(super) fn accumulate(&mut self, node: NodeId, reduction: Reduction, index: Index) -> Result<usize, Misfit> {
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
        if self.could_differ(node, reduction, accumulator) {
            return Err(Misfit::Conflict);
        }
        self.accumulated.push((node, accumulator));
        Ok(accumulator)
    }

    /// Whether `node` has another accumulator that may end with other bits. A shift is not unique, and a target may add
    /// up narrow and wide values in different orders.
    fn could_differ(&self, node: NodeId, reduction: Reduction, accumulator: usize) -> bool {
        let is_wide = |sum: usize| self.kernel[self.kernel.accumulators[sum].value].class.wide;
        let differs = |other: usize| match reduction {
            Reduction::Shift => other != accumulator,
            _ => reduction == Reduction::SUM && is_wide(other) != is_wide(accumulator),
        };
        self.accumulated.iter().any(|&(known, other)| known == node && differs(other))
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
}
