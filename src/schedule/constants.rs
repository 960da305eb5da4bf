//! Lets layers that differ only in constants, such as a weight or a dropout's site, share their kernels.
//! Those constants are passed at each launch.

use super::kernel::{Instr, InstrId, Kernel};
use super::step::Step;
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};

pub(super) fn pass_those_that_differ(phases: &mut [Vec<Step>; 3]) {
    let mut alike: FxHashMap<(usize, u64), Vec<&mut Kernel>> = FxHashMap::default();
    let mut open: Vec<&mut Step> = phases.iter_mut().flatten().collect();
    while let Some(step) = open.pop() {
        match step {
            Step::Kernel(kernel) => alike.entry((kernel.instrs.len(), outline(kernel))).or_default().push(kernel),
            Step::Waves(waves) => open.extend(&mut waves.steps),
            _ => {}
        }
    }
    for kernels in alike.into_values() {
        let differs =
            |&id: &InstrId| kernels.iter().any(|other| constant(other[id].instr) != constant(kernels[0][id].instr));
        let passed: Vec<InstrId> = (0..kernels[0].instrs.len()).map(InstrId::new).filter(differs).collect();
        kernels.into_iter().for_each(|kernel| kernel.passed.clone_from(&passed));
    }
}

fn constant(instr: Instr) -> Option<u64> {
    match instr {
        Instr::Const(bits) => Some(bits),
        Instr::Keep { site, .. } => Some(site.into()),
        _ => None,
    }
}

/// A hash that leaves out the constants and the tables. A false match only passes a constant for nothing.
fn outline(kernel: &Kernel) -> u64 {
    let (mut hasher, frame) = (FxHasher::default(), kernel.frame());
    (frame.heads, frame.width, kernel.domain.map(), kernel.stores.len()).hash(&mut hasher);
    for each in &kernel.instrs {
        (std::mem::discriminant(&each.instr), each.instr.args()).hash(&mut hasher);
    }
    hasher.finish()
}
