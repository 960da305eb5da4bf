//! Turns roots into tasks, each of which is known to fit some kernel alone.

use super::index::Frame;
use super::kernel::Domain;
use super::lower::{Lowering, Misfit};
use super::roots::{Reason, Roots};
use super::{Gemm, Phase};
use crate::ir::{Ir, NodeId, Op, Reduction};
use crate::target::Fusion;

/// A root, or one piece of a concatenation, whose pieces may have unlike shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Target {
    pub root: NodeId,
    /// The operand, and where along the axis it starts.
    pub piece: Option<(NodeId, usize)>,
}

pub(super) struct Task {
    pub target: Target,
    pub phase: Phase,
    /// The roots that it reads.
    pub reads: Vec<NodeId>,
    /// The frames worth trying. A GEMM has none.
    pub frames: Vec<Frame>,
    /// The cost of a kernel that does nothing else.
    pub cost: usize,
}

impl Target {
    pub fn value(self) -> NodeId {
        self.piece.map_or(self.root, |(value, _)| value)
    }

    /// The domain of a kernel that does nothing else.
    pub fn domain(self, ir: &Ir) -> Domain {
        match ir[self.root].op {
            Op::Aggregate(_, map) => Domain::Sweep(map),
            _ => Domain::Rows(ir[self.root].ty.set),
        }
    }
}

/// The tasks, operands first. Makes further roots where a task would fit no frame.
pub(super) fn collect(ir: &Ir, roots: &mut Roots, early: &[NodeId]) -> Vec<Task> {
    let phases = phases(ir, early);
    loop {
        let (mut tasks, mut settled) = (Vec::new(), true);
        // Users come first, so that a root that they ask for is still ahead.
        for root in ir.ids().rev() {
            let phase = phases[root.index()];
            if roots.reason(root).is_none_or(|reason| reason == Reason::Given) {
                continue;
            } else if let Some(gemm) = Gemm::of(ir, root) {
                let (target, reads) = (Target { root, piece: None }, gemm.operands.to_vec());
                tasks.push(Task { target, phase, reads, frames: Vec::new(), cost: 0 });
                continue;
            }
            if let Some(operand) = super::exchange::operand(ir, root) {
                let target = Target { root, piece: None };
                tasks.push(Task { target, phase, reads: vec![operand], frames: Vec::new(), cost: 0 });
                continue;
            }
            for target in targets(ir, root).into_iter().rev() {
                tasks.push(loop {
                    match fit(ir, roots, target, phase) {
                        Ok(task) => break task,
                        Err(misfit) => roots.mark(misfit, Reason::Misfit),
                    }
                    settled = false;
                });
            }
        }
        // A new root changes what the tasks before it read.
        if settled {
            tasks.reverse();
            return tasks;
        }
    }
}

fn phases(ir: &Ir, early: &[NodeId]) -> Vec<Phase> {
    let is_early = ir.ancestors(early.iter().copied());
    let phase = |node| match node {
        (false, _) => Phase::Static,
        (true, true) => Phase::Main,
        (true, false) => Phase::Late,
    };
    ir.varies().into_iter().zip(is_early).map(phase).collect()
}

fn targets(ir: &Ir, root: NodeId) -> Vec<Target> {
    let Op::Concat(axis) = ir[root].op else { return vec![Target { root, piece: None }] };
    let piece = |end: &mut usize, &value: &NodeId| {
        let start = std::mem::replace(end, *end + ir[value].ty.shape.dim(axis.into()));
        Some(Target { root, piece: Some((value, start)) })
    };
    ir[root].args.iter().scan(0, piece).collect()
}

/// The task for a target, or a node inside it that has to be stored first.
fn fit(ir: &Ir, roots: &Roots, target: Target, phase: Phase) -> Result<Task, NodeId> {
    let (inner, reads) = match target.piece {
        Some((value, _)) if roots.has(value) => (Vec::new(), vec![value]),
        _ => roots.inside(ir, target.value(), usize::MAX).unwrap_or_default(),
    };
    let frames = frames(ir, target, &inner, &roots.choices);
    let (mut cost, mut misfit) = (None, None);
    for &frame in &frames {
        match Lowering::new(ir, roots, target.domain(ir), frame).with(target) {
            Ok(lowering) => cost = Some(lowering.cost().min(cost.unwrap_or(usize::MAX))),
            Err(Misfit::Store(node)) => misfit = misfit.or(Some(node)),
            Err(_) => {}
        }
    }
    match cost {
        Some(cost) => Ok(Task { target, phase, reads, frames, cost }),
        // With every operand stored, one operator fits the first of its own frames.
        None => Err(misfit
            .or(inner.get(1).copied())
            .or(target.piece.map(|piece| piece.0).filter(|&v| !roots.has(v)))
            .expect("a lone operator fits a frame")),
    }
}

/// The frames in which the reductions and broadcasts among `inner` are regular, the outermost reduction's first.
fn frames(ir: &Ir, target: Target, inner: &[NodeId], choices: &Fusion) -> Vec<Frame> {
    let shape = ir[target.value()].ty.shape;
    let size = shape.size();
    let mut frames: Vec<(usize, usize)> = Vec::new();
    for &node in inner {
        if let Op::Reduce(_, axis) = ir[node].op {
            let length = ir[ir[node].args[0]].ty.shape.dim(axis.into());
            frames.extend([(ir[node].ty.shape.size(), length), (size, length), (size / length, length)]);
        }
    }
    frames.extend([(1, size), (size / shape.last(), shape.last())]);
    if matches!(ir[target.root].op, Op::Aggregate(Reduction::Shift, _)) {
        frames.push((size, 1));
    }
    for &node in inner.iter().filter(|&&node| ir[node].ty.shape.rank() > 1) {
        let shape = ir[node].ty.shape;
        if !ir[node].args.is_empty() {
            frames.extend([(shape.size() / shape.last(), shape.last()), (shape.dim(0), shape.stride(0))]);
        }
    }
    // In a frame far larger than any row, each element would work out a whole reduction again. Storing it is cheaper.
    let operands = inner.iter().flat_map(|&node| &ir[node].args);
    let largest = operands.map(|&node| ir[node].ty.shape.size()).fold(size, usize::max);
    frames.retain(|&(heads, width)| heads * width <= choices.repeats * largest);
    let mut chosen: Vec<Frame> = Vec::new();
    for (heads, width) in frames.into_iter().filter(|&(h, d)| h > 0 && [1, h, d, h * d].contains(&size)) {
        if !chosen.contains(&Frame { heads, width }) && (chosen.len() < choices.frames || (heads, width) == (1, size)) {
            chosen.push(Frame { heads, width });
        }
    }
    chosen
}
