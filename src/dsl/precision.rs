//! Keeps the digits of large whole numbers and `F64` values, without making a whole program pay for them.

use super::kind::Kind;
use super::tape::Tape;
use super::trace::Trace;
use crate::base::DType;
use crate::ir::{Binary, Fold, Ir, NodeId, Op, Reduction, Role};

/// The most elements of an edge's row that are worth storing to pass between kernels of two precisions.
const MAX_PASSED: usize = 16;

impl Tape {
    /// Whether the whole program computes in `f64`. It need not if its double values are side computations, such as a
    /// difference of times, that end in a cast, a comparison or an output of whole numbers.
    pub(super) fn needs_f64(&self) -> bool {
        let ir = &self.ir;
        let floats = self.outputs.iter().filter(|(.., kind)| !matches!(kind, Kind::Whole(_))).map(|output| output.1);
        let mut results = floats.chain(self.assigns.iter().map(|each| each.1)).chain(self.checks.iter().map(|c| c.1));
        if results.any(|node| ir.is_double(node)) {
            return true;
        }
        let digits = digits(ir);
        let is_long_on_edges =
            |node: NodeId| ir.sets().is_edges(ir[node].ty.set) && ir[node].ty.shape.size() > MAX_PASSED;
        ir.ids().filter(|&node| ir.reads_double(node)).any(|node| match ir[node].op {
            Op::Leaf(leaf) => matches!(ir.leaf(leaf).role, Role::State(..)),
            Op::Matmul { .. } | Op::Grad => true,
            // Its gradient is a matmul.
            Op::Pick if self.reads_of_whole_input(ir[node].args[0]).is_none() => true,
            // Only a lone number is sure to reach a kernel with all its digits.
            _ => {
                let has_digits =
                    |arg: NodeId| digits[arg.index()] == Digits::Rounded && !matches!(ir[arg].op, Op::Const(_));
                let passes = |arg: NodeId| !ir.is_double(arg) && !matches!(ir[arg].op, Op::Gather(_) | Op::Leaf(_));
                ir[node]
                    .args
                    .iter()
                    .any(|&arg| !ir.is_double(arg) && has_digits(arg) || passes(arg) && is_long_on_edges(arg))
                    || !ir.is_double(node) && is_long_on_edges(node)
            }
        })
    }
}

/// What computing a value in `f32` does to it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Digits {
    /// It is made of numbers, ids, counts and masks, and loses nothing.
    Exact,
    /// It is made of the same, and may lose digits that it would keep beside a double, as `day * 86400.0` does.
    Rounded,
    /// It follows from floating-point data, whose precision the user chose.
    Chosen,
}

fn digits(ir: &Ir) -> Vec<Digits> {
    let of_number = |number: &f64| if DType::F32.round(*number) == *number { Digits::Exact } else { Digits::Rounded };
    let mut digits: Vec<Digits> = Vec::with_capacity(ir.nodes.len());
    for node in &ir.nodes {
        let most = |args: &[NodeId]| args.iter().map(|arg| digits[arg.index()]).max().unwrap_or(Digits::Exact);
        let is_test = |op: Op| matches!(op, Op::Binary(f) if f.is_comparison());
        digits.push(match node.op {
            Op::Leaf(leaf) if ir.leaf(leaf).dtype.is_float() => Digits::Chosen,
            Op::Cast(dtype) if dtype.is_float() => Digits::Chosen,
            Op::Const(bits) => of_number(&f64::from_bits(bits)),
            Op::Table(table) => ir.declared.tables[table as usize].iter().map(of_number).fold(Digits::Exact, Ord::max),
            op if is_test(op) || op == Op::Cast(DType::Bool) => Digits::Exact,
            Op::Aggregate(..) if is_test(ir[node.args[0]].op) => Digits::Exact,
            Op::Select => most(&node.args[1..]),
            Op::Pick => most(&node.args[..1]),
            Op::Binary(Binary::Max | Binary::Min) | Op::Reduce(Fold::Max | Fold::Min, _) => most(&node.args),
            Op::Aggregate(reduction, _) if reduction != Reduction::SUM => most(&node.args),
            Op::Unary(_) | Op::Binary(_) | Op::Reduce(..) | Op::Aggregate(..) | Op::Matmul { .. } | Op::Grad => {
                most(&node.args).max(Digits::Rounded)
            }
            _ => most(&node.args),
        });
    }
    digits
}

impl Trace<'_> {
    /// A difference or a comparison of `I64` inputs and numbers, exact even past 2^53, as times in nanoseconds are.
    ///
    /// Such an `a` is its nearest `f64` and a small residue, so `a - b = (near a - near b) + (residue a - residue b)`.
    #[track_caller]
    pub(super) fn exactly(self, op: Op, operands: &[NodeId]) -> Option<NodeId> {
        let (Op::Binary(f), &[a, b]) = (op, operands) else { return None };
        let is_number =
            |node: NodeId| self.tape(|tape| matches!(tape.ir[node].op, Op::Const(n) if f64::from_bits(n).is_finite()));
        let reads = [a, b].map(|node| self.tape(|tape| tape.reads_of_whole_input(node)));
        let is_exact = reads.iter().zip([a, b]).all(|(reads, node)| reads.is_some() || is_number(node));
        if f != Binary::Sub && !f.is_comparison() || !is_exact || reads.iter().all(Option::is_none) {
            return None;
        }
        let zero = self.push(Op::constant(0.0), &[], None);
        let mut residues = [zero; 2];
        for (residue, reads) in residues.iter_mut().zip(&reads) {
            let Some((leaf, reads)) = reads.as_ref().and_then(|reads| reads.split_last()) else { continue };
            *residue = self.push(Op::Residue, &[*leaf], None);
            for &read in reads.iter().rev() {
                *residue = self.push(self.tape(|tape| tape.ir[read].op), &[*residue], Some(self.ty(read)));
            }
        }
        let parts =
            [self.push(Op::Binary(Binary::Sub), &[a, b], None), self.push(Op::Binary(Binary::Sub), &residues, None)];
        let difference = self.push(Op::Binary(Binary::Add), &parts, None);
        Some(if f == Binary::Sub { difference } else { self.push(op, &[difference, zero], None) })
    }
}

impl Tape {
    /// If `node` only chooses elements of an `I64` input: the steps from it down to that input.
    fn reads_of_whole_input(&self, node: NodeId) -> Option<Vec<NodeId>> {
        let ir = &self.ir;
        let chooses = |node: NodeId| ir[node].op.is_view() || matches!(ir[node].op, Op::Gather(_) | Op::Transpose(..));
        let below = |&node: &NodeId| (ir.is_double(node) && chooses(node)).then(|| ir[node].args[0]);
        let reads: Vec<NodeId> = std::iter::successors(Some(node), below).collect();
        let Op::Leaf(leaf) = ir[*reads.last()?].op else { return None };
        ((ir.leaf(leaf).role, ir.leaf(leaf).dtype) == (Role::Input, DType::I64)).then_some(reads)
    }
}
