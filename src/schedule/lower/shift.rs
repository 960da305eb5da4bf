//! Lets a softmax take one sweep: its loop uses the shift so far, and sums are corrected whenever that rises.

use crate::ir::{Binary, Fold, Reduction, Unary};
use crate::schedule::kernel::{Accumulator, Instr, InstrId, Kernel, Stage};

/// How a value depends on a shift `m` that is still rising. Only sums of `Scaled` values can be corrected afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Free,
    Shift(usize),
    /// `x - m`
    Shifted(usize),
    /// `x * exp(-m)`
    Scaled(usize),
}

/// The accumulator behind `shift`, if `score - shift` is inside the loop that finds it and can use its value so far.
pub(super) fn running(kernel: &Kernel, score: InstrId, shift: InstrId) -> Option<usize> {
    let Instr::Result(accumulator) = kernel[shift].instr else { return None };
    let own_shift = Accumulator { reduction: Reduction::Shift, value: score, shift: None };
    let is_in_loop = kernel[score].stage == Stage::Loop && !kernel[score].class.wide;
    (kernel.accumulators[accumulator] == own_shift && is_in_loop).then_some(accumulator)
}

/// The form of a new instruction, given those of the kernel's others, unless it has none that can be corrected.
pub(super) fn form(kernel: &Kernel, known: &[Form], instr: Instr) -> Option<Form> {
    use Form::*;
    let args = instr.args();
    let is_zero = |arg: usize| kernel[args[arg]].instr == Instr::Const(0);
    let forms: smallvec::SmallVec<[Form; 4]> = args.iter().map(|arg| known[arg.index()]).collect();
    Some(match (instr, &forms[..]) {
        (Instr::Running(shift, _), [Free]) => Shift(shift),
        _ if forms.iter().all(|form| *form == Free) => Free,
        (Instr::Binary(Binary::Sub, ..), &[Free, Shift(m)]) => Shifted(m),
        (Instr::Unary(Unary::Exp, _), &[Shifted(m)]) => Scaled(m),
        (Instr::Unary(Unary::Neg, _) | Instr::Across(Fold::Sum, _), &[Scaled(m)])
        | (Instr::Binary(Binary::Mul | Binary::Div, ..), &[Scaled(m), Free])
        | (Instr::Binary(Binary::Mul, ..), &[Free, Scaled(m)]) => Scaled(m),
        (Instr::Round(dtype, _), &[Scaled(m)]) if dtype == kernel.real => Scaled(m),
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
