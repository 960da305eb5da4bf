//! Turns roots into tasks, each of which is known to fit some kernel alone.

use super::exchange;
use super::index::Frame;
use super::kernel::Domain;
use super::lower::{Lowering, Misfit};
use super::output::Output;
use super::roots::{Reason, Roots};
use super::step::{Gemm, Phase, Scatter};
use crate::ir::{Ir, NodeId, Op, Reduction};
use crate::target::Fusion;

#[derive(Clone)]
pub(super) struct Task {
    pub output: Output,
    /// That of a kernel that does nothing else.
    pub domain: Domain,
    pub phase: Phase,
    /// The roots that it reads.
    pub reads: Vec<NodeId>,
    /// The frames worth trying. A GEMM or an exchange has none.
    pub frames: Vec<Frame>,
    /// The cost of a kernel that does nothing else.
    pub cost: usize,
}

impl Task {
    /// Whether a kernel computes it, and so may compute others with it.
    pub fn is_fusable(&self) -> bool {
        !self.frames.is_empty()
    }
}

/// The tasks, operands first. Makes further roots where a task would fit no frame.
pub(super) fn collect(ir: &Ir, roots: &mut Roots, early: &[NodeId]) -> Vec<Task> {
    let phases = phases(ir, early);
    loop {
        let (mut tasks, mut settled) = (Vec::new(), true);
        // Users come first, so that a root that they ask for is still ahead.
        for root in ir.ids().rev() {
            // Terms and their sum are one step.
            let phase = phases[roots.relay_of(root).map_or(root, |(sum, _)| sum).index()];
            if roots.relay_of(root).is_none() && roots.reason(root).is_none_or(|reason| reason == Reason::Given) {
                continue;
            }
            if let Some(reads) = stored_operands(ir, roots, root) {
                let output = Output { root, piece: None };
                tasks.push(Task { output, domain: output.domain(ir), phase, reads, frames: Vec::new(), cost: 0 });
                continue;
            }
            for output in outputs(ir, root).into_iter().rev() {
                tasks.push(loop {
                    match fit(ir, roots, output, phase) {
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

/// The operands of a GEMM, a scatter or an exchange, which work on memory and fuse with nothing.
fn stored_operands(ir: &Ir, roots: &Roots, root: NodeId) -> Option<Vec<NodeId>> {
    let alone = || Scatter::of(ir, roots, root).map(|scatter| scatter.operand).or(exchange::operand(ir, root));
    Gemm::of(ir, root).map(|gemm| gemm.operands.to_vec()).or_else(|| alone().map(|operand| vec![operand]))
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

fn outputs(ir: &Ir, root: NodeId) -> Vec<Output> {
    let Op::Concat(axis) = ir[root].op else { return vec![Output { root, piece: None }] };
    let piece = |end: &mut usize, &value: &NodeId| {
        let start = std::mem::replace(end, *end + ir[value].ty.shape.dim(axis.into()));
        Some(Output { root, piece: Some((value, start)) })
    };
    ir[root].args.iter().scan(0, piece).collect()
}

/// The task for an output, or a node inside it that has to be stored first.
fn fit(ir: &Ir, roots: &Roots, output: Output, phase: Phase) -> Result<Task, NodeId> {
    let (inner, reads) = match output.piece {
        Some((value, _)) if roots.has(value) => (Vec::new(), vec![value]),
        _ => roots.inside(ir, output.value(), usize::MAX).unwrap_or_default(),
    };
    let frames = frames(ir, roots, output, &inner);
    let domain = roots.relay_of(output.root).map_or(output.domain(ir), |(_, waves)| Domain::Sweep(waves.by));
    let (mut cost, mut misfit) = (None, None);
    for &frame in &frames {
        match Lowering::new(ir, roots, domain, frame).with(output) {
            Ok(lowering) => cost = Some(lowering.cost().min(cost.unwrap_or(usize::MAX))),
            Err(Misfit::Store(node)) => misfit = misfit.or(Some(node)),
            Err(_) => {}
        }
    }
    match cost {
        Some(cost) => Ok(Task { output, domain, phase, reads, frames, cost }),
        // With every operand stored, one operator fits the first of its own frames.
        None => {
            let operand = inner.get(1).copied();
            let piece = output.piece.map(|(value, _)| value).filter(|&value| !roots.has(value));
            Err(misfit.or(operand).or(piece).expect("a lone operator fits a frame"))
        }
    }
}

/// The frames in which the reductions and broadcasts among `inner` are regular, the outermost reduction's first.
fn frames(ir: &Ir, roots: &Roots, output: Output, inner: &[NodeId]) -> Vec<Frame> {
    let (choices, shape) = (&roots.choices, ir[output.value()].ty.shape);
    let size = shape.size();
    let mut frames: Vec<(usize, usize)> = Vec::new();
    for &node in inner {
        if let Op::Reduce(_, axis) = ir[node].op {
            let length = ir[ir[node].args[0]].ty.shape.dim(axis.into());
            frames.extend([(ir[node].ty.shape.size(), length), (size, length), (size / length, length)]);
        }
    }
    frames.extend([(1, size), (size / shape.last(), shape.last())]);
    if matches!(ir[output.root].op, Op::Aggregate(Reduction::Shift, _)) {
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
    if roots.is_near_network(ir, output.value()) {
        frames.splice(..0, channels(ir, inner, choices).map(|channels| (1, channels)));
    }
    frames.retain(|&(heads, width)| heads > 0 && !roots.covers(ir, output.value(), Frame { heads, width }).is_empty());
    let mut chosen: Vec<Frame> = Vec::new();
    for (heads, width) in frames {
        if !chosen.contains(&Frame { heads, width }) && (chosen.len() < choices.frames || (heads, width) == (1, size)) {
            chosen.push(Frame { heads, width });
        }
    }
    chosen
}

/// The width that all long last axes among these nodes are multiples of, or else the longest behind another axis.
fn channels(ir: &Ir, inner: &[NodeId], choices: &Fusion) -> Option<usize> {
    let shapes = || inner.iter().flat_map(|node| ir[*node].args.iter().chain([node])).map(|&node| ir[node].ty.shape);
    let long = || shapes().map(|shape| shape.last()).filter(|&last| last > choices.cost_lanes);
    let least = long().min().filter(|&least| long().all(|last| last.is_multiple_of(least)));
    least.or_else(|| shapes().filter(|shape| shape.rank() > 1).map(|shape| shape.last()).max())
}
