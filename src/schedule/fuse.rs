//! Turns tasks into steps: takes the ready task that comes first, then adds all that fit into a kernel with it.

use super::exchange;
use super::group::Group;
use super::kernel::{Instr, Kernel};
use super::network::Network;
use super::queue::Queue;
use super::roots::Roots;
use super::step::{Exchanges, Gemm, Scatter, Step, Waves};
use super::tasks::Task;
use crate::ir::{Ir, NodeId};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// The roots in `kept` reach memory even if none of these tasks reads them there.
pub(super) fn fuse(ir: &Ir, roots: &Roots, tasks: &[Task], kept: &FxHashSet<NodeId>) -> [Vec<Step>; 3] {
    let mut queue = Queue::new(ir, tasks, roots.choices.candidates);
    let mut phases: [Vec<Step>; 3] = Default::default();
    while let Some(seed) = queue.next_seed() {
        let (phase, root) = (tasks[seed].phase, tasks[seed].output.root);
        let step = if exchange::operand(ir, root).is_some() {
            let taken = queue.take_exchanges(phase);
            let (nodes, operands) = taken.iter().map(|&id| (tasks[id].output.root, tasks[id].reads[0])).unzip();
            Step::Exchange(Exchanges { nodes, operands })
        } else if let Some(gemm) = Gemm::of(ir, root) {
            queue.take(seed);
            Step::Gemm(gemm)
        } else if let Some(scatter) = Scatter::of(ir, roots, root) {
            queue.take(seed);
            Step::Scatter(scatter)
        } else {
            let (members, mut kernel) = Group::grow(ir, roots, tasks, &mut queue, seed).finish();
            let is_needed_outside = |root: NodeId| {
                kept.contains(&root) || queue.readers(root).iter().any(|reader| !members.contains(reader))
            };
            kernel.stores.retain(|(place, _)| is_needed_outside(place.node));
            with_relays(roots, without_dead_loads(kernel), &mut queue)
        };
        phases[phase as usize].push(step);
    }
    phases
}

/// A kernel, in waves if it has terms to relay. Their scatters are taken from the queue.
fn with_relays(roots: &Roots, kernel: Kernel, queue: &mut Queue<'_>) -> Step {
    let relay =
        |&terms: &NodeId| roots.relay_of(terms).map(|(sum, waves)| (Scatter { node: sum, operand: terms }, waves));
    let relays: Vec<(Scatter, Network)> = kernel.members.iter().filter_map(relay).collect();
    let Some(&(_, network)) = relays.first() else { return Step::Kernel(kernel) };
    let scratch: BTreeSet<NodeId> = relays.iter().map(|(scatter, _)| scatter.operand).collect();
    scratch.iter().for_each(|&terms| _ = queue.take(queue.readers(terms)[0]));
    let scatters = relays.into_iter().map(|(scatter, _)| Step::Scatter(scatter));
    Step::Waves(Waves { network, steps: [Step::Kernel(kernel)].into_iter().chain(scatters).collect(), scratch })
}

/// Blanks the instructions that no store needs, so that the kernel's loads are exactly what it reads.
fn without_dead_loads(mut kernel: Kernel) -> Kernel {
    let mut live = vec![false; kernel.instrs.len()];
    kernel.stores.iter().for_each(|(_, value)| live[value.index()] = true);
    for id in (0..live.len()).rev() {
        match kernel.instrs[id].instr {
            _ if !live[id] => kernel.instrs[id].instr = Instr::Const(0),
            Instr::Result(sum) => live[kernel.accumulators[sum].value.index()] = true,
            instr => instr.args().iter().for_each(|arg| live[arg.index()] = true),
        }
    }
    kernel
}
