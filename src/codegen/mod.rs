//! Turns a kernel into source: builds its loop IR under a target's mapping, transforms that, and renders it.
//!
//! Invariant: only numbers and fixed words reach the source, never a name of the user's, and equal kernels print the
//! same text wherever they occur.

mod arg;
mod build;
mod by_hand;
mod cpu;
mod cuda;
mod launch;
mod mapping;
mod prelude;
mod render;
mod transform;
mod tree;

pub(crate) use arg::Arg;
pub(crate) use by_hand::{gemm, grouped, scatter};
pub(crate) use launch::Launch;

use crate::ir::Ir;
use crate::schedule::Kernel;
use crate::target::{Choices, Language, Target};
use mapping::Layout;
use render::Renderer;
use tree::Module;

/// The name of every kernel's entry point.
pub(crate) const ENTRY: &std::ffi::CStr = c"ss_kernel";

/// A translation unit.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub text: String,
    /// Whether it must be linked with the C maths library.
    pub calls_library: bool,
}

pub(crate) fn generate(ir: &Ir, kernel: &Kernel, target: &Target, choices: &Choices) -> (Source, Launch) {
    let Built { mut module, launch, layout, prelude } = build(ir, kernel, target, choices);
    for function in &mut module.functions {
        transform::apply(&mut function.body, kernel, layout, target, choices);
    }
    // One function does the work, so no callee comes twice.
    let callees: Vec<_> = module.functions.iter().flat_map(|function| tree::callees(&function.body)).collect();
    let mut text = prelude + "\n// The kernel.\n";
    text.extend(callees.iter().filter_map(|&callee| prelude::from_library(callee, target.language)));
    text += &Renderer { language: target.language, lanes: layout.lanes, block: choices.loops.block }.module(&module);
    (Source { text, calls_library: callees.iter().any(|&callee| prelude::calls_library(callee, kernel.real)) }, launch)
}

/// A kernel's loop IR before any transform, written in its target's language.
#[cfg(feature = "testing")]
pub(crate) fn loops(ir: &Ir, kernel: &Kernel, target: &Target, choices: &Choices) -> String {
    let Built { mut module, layout, .. } = build(ir, kernel, target, choices);
    module.functions.iter_mut().for_each(|function| transform::tidy(&mut function.body));
    Renderer { language: target.language, lanes: layout.lanes, block: choices.loops.block }.module(&module)
}

struct Built {
    module: Module,
    launch: Launch,
    layout: Layout,
    prelude: String,
}

fn build(ir: &Ir, kernel: &Kernel, target: &Target, choices: &Choices) -> Built {
    match target.language {
        Language::C => {
            let mapping = cpu::Lanes::new(kernel, target, &choices.loops);
            let ((module, launch), layout) = (cpu::build(ir, kernel, &mapping, choices), mapping.layout);
            let prelude =
                prelude::c(kernel.real, layout.lanes, layout.group) + include_str!("../../kernels/cpu_math.h");
            Built { module, launch, layout, prelude }
        }
        Language::Cuda => {
            let mapping = cuda::Threads::new(ir, kernel, target, &choices.loops);
            let ((module, launch), layout) = (cuda::build(ir, kernel, &mapping, choices), mapping.layout);
            let prelude =
                prelude::cuda(kernel.real, layout.lanes, mapping.threads, mapping.together, mapping.frame.width);
            Built { module, launch, layout, prelude }
        }
    }
}

/// How a target spreads a kernel's rows, for a person to read.
pub(crate) fn describe(ir: &Ir, kernel: &Kernel, target: &Target, choices: &Choices) -> String {
    match target.language {
        Language::C => cpu::Lanes::new(kernel, target, &choices.loops).describe(),
        Language::Cuda => cuda::Threads::new(ir, kernel, target, &choices.loops).describe(),
    }
}
