//! The kernels that are written by hand, each made ready for its types and sizes.

use super::{Arg, Launch, Source, prelude};
use crate::base::DType;
use crate::graph::{WorkOrder, WorkStyle};
use crate::schedule::{Gemm, GemmKind};
use crate::target::{Language, Target};

/// The kernel that adds a wave's rows to their targets'.
pub(crate) fn scatter(real: DType, width: usize, target: &Target) -> Source {
    let text = match target.language {
        Language::C => {
            c_start(real, target) + &format!("#define SS_WIDTH {width}\n") + include_str!("../../kernels/scatter.c")
        }
        Language::Cuda => cuda_start(real) + include_str!("../../kernels/scatter.cu"),
    };
    Source { text, calls_library: false }
}

/// The one kernel that does all of a CPU's matrix products of `real`s. It has the same entry point as the others.
pub(crate) fn gemm(real: DType, target: &Target) -> Source {
    let text =
        c_start(real, target) + include_str!("../../kernels/gemm_dense.h") + include_str!("../../kernels/gemm.c");
    Source { text, calls_library: false }
}

/// A GPU's products with the matrix of each row's target, as a sweep over the sorted rows.
pub(crate) fn grouped(
    &Gemm { node, kind, operands: [a, b], stack, widths: [first, second], .. }: &Gemm,
    real: DType,
) -> (Source, Launch) {
    let is_outer = kind == GemmKind::Outer;
    // A product's parts leave nothing to merge. An outer product's each leave a matrix, so they are long.
    let (part, fan_in) = if is_outer { (256, 32) } else { (8usize.div_ceil(stack), u32::MAX) };
    // A list of up to two parts is left whole.
    let threads = (if is_outer { first } else { 2 * part * stack }).div_ceil(4) * second.div_ceil(4);
    let sizes = [("FIRST", first), ("SECOND", second), ("STACK", stack), ("THREADS", threads)];
    let flags = [("OUTER", is_outer), ("TRANSPOSED", kind == GemmKind::Product { transposed: true })];
    let numbers = sizes.into_iter().chain(flags.map(|(name, flag)| (name, flag.into())));
    let numbers: String = numbers.map(|(name, number)| format!("#define SS_{name} {number}\n")).collect();
    let launch = Launch {
        args: vec![Arg::Read(a, real), Arg::Read(b, real), Arg::Write(node, real)],
        style: WorkStyle { part: part as u32, fan_in, order: WorkOrder::ByDegree },
        slot_bytes: if is_outer { first * second * real.size() } else { 0 },
        scratch_bytes: 0,
        shared_groups: None,
        cost: 0,
        threads_per_item: threads,
    };
    (
        Source { text: cuda_start(real) + &numbers + include_str!("../../kernels/grouped.cu"), calls_library: false },
        launch,
    )
}

fn cuda_start(real: DType) -> String {
    format!("typedef {} real;\n", if real == DType::F64 { "double" } else { "float" })
}

/// The start of a CPU's kernel, on the widest vectors.
fn c_start(real: DType, target: &Target) -> String {
    let name = if real == DType::F64 { "f64" } else { "f32" };
    prelude::c(real, target.vector_bytes / real.size(), 1)
        + &format!("#define SS_LOAD ss_load_{name}\n#define SS_STORE ss_store_{name}\n")
        + "#define UNROLL _Pragma(\"GCC unroll 8\")\n"
}
