//! The hand-written part of a kernel's source, and the functions that it takes from the C library.

use super::tree::Callee;
use crate::base::DType;
use crate::graph::WorkList;
use crate::ir::{Binary, Unary};
use crate::target::Language;

pub(super) fn c(real: DType, lanes: usize, group: usize) -> String {
    let iota: Vec<String> = (0..lanes).map(|lane| lane.to_string()).collect();
    let own = format!("#define SS_GROUP {group}\n#define SS_IOTA {}\n", iota.join(", "));
    common("static inline __attribute__((always_inline, unused))", real, lanes)
        + &own
        + include_str!("../../kernels/cpu.h")
}

pub(super) fn cuda(real: DType, lanes: usize, threads: usize, together: usize, width: usize) -> String {
    let (piece, interleaved) = (WorkList::PIECE, WorkList::INTERLEAVED);
    let own = format!(
        "#define SS_THREADS {threads}\n#define SS_TOGETHER {together}\n#define SS_WIDTH {width}\n#define SS_PIECE {piece}\n#define SS_INTERLEAVED {interleaved}\n"
    );
    common("__device__ __forceinline__", real, lanes) + &own + include_str!("../../kernels/cuda.cuh")
}

fn common(inline: &str, real: DType, lanes: usize) -> String {
    let (double, common) = (u8::from(real == DType::F64), include_str!("../../kernels/common.h"));
    format!("#define SS_INLINE {inline}\n#define SS_DOUBLE {double}\n#define SS_LANES {lanes}\n{common}")
}

/// The line that defines a function as the C library's of the same name, unless the prelude has it. So a new
/// elementwise operator needs no word in either prelude.
pub(super) fn from_library(callee: Callee, language: Language) -> Option<String> {
    use Unary::*;
    match callee {
        Callee::Unary(Neg | Abs | Sign | Relu | Sigmoid | Softplus) => None,
        Callee::Unary(Floor | Sqrt | Exp | Expm1 | Ln | Ln1p | Tanh | Erf | Sin | Cos) if language == Language::C => {
            None
        }
        Callee::Unary(f) => Some(format!("SS_LIBRARY_UNARY({})\n", f.name())),
        Callee::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Max | Binary::Min) => None,
        Callee::Binary(f) => (!f.is_comparison()).then(|| format!("SS_LIBRARY_BINARY({})\n", f.name())),
        _ => None,
    }
}

/// Whether a CPU's function may call the maths library. Linking that is a good part of a small kernel's build.
pub(super) fn calls_library(callee: Callee, real: DType) -> bool {
    from_library(callee, Language::C).is_some()
        || matches!(callee, Callee::Unary(f) if real == DType::F64 || matches!(f, Unary::Floor | Unary::Sqrt | Unary::Sin | Unary::Cos))
}
