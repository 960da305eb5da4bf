//! Prints kernels as C or CUDA.
//!
//! One printer writes the expressions, loops and reductions; a target supplies its thread layout and the frame around
//! them. Invariant: only numbers and fixed words reach the source, never a name of the user's, and equal kernels
//! print the same text wherever they occur.

mod block;
mod cpu;
mod cuda;
mod expression;
mod lanes;
mod reduction;
mod threads;
mod tile;

pub(crate) use cpu::{CpuKernel, gemm_source};
pub(crate) use cuda::CudaKernel;
pub(crate) use lanes::CpuLayout;
pub(crate) use threads::CudaLayout;

use crate::base::DType;
use crate::ir::{Ir, MapId, NodeId, SetId};
use crate::schedule::{Class, Kernel, Place};

/// The name of every kernel's entry point.
pub(crate) const ENTRY: &std::ffi::CStr = c"ss_kernel";

/// What a kernel is given, as one 64-bit word each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arg {
    Read(NodeId, DType),
    Write(NodeId, DType),
    Count(SetId),
    Targets(MapId),
    Offsets(MapId),
    /// The rows of a map, sorted by target.
    Order(MapId),
    /// The targets under `of`, with rows sorted by their targets under `by`.
    Column {
        by: MapId,
        of: MapId,
    },
    /// The two words that this step's dropout follows from.
    Key,
}

/// How a target spreads a frame over threads and vector lanes.
trait Layout {
    /// Heads that one thread holds at a time, as the lanes of a `nar`.
    fn group(&self) -> usize;
    /// The `vec`s that one thread holds of one head.
    fn chunks(&self) -> usize;
    /// The `vec`s that one thread holds of all its heads.
    fn vectors(&self) -> usize {
        self.group() * self.chunks()
    }
    /// Whether a wide value is small enough to be kept in a local array.
    fn holds_wide(&self) -> bool;
    /// Whether a loaded value is worth keeping too, rather than loading again.
    fn holds_loads(&self) -> bool;
    /// Opens two nested blocks that run for each `vec` `k`, of the head `h`, the `g`th of its group, with `n` columns
    /// from `d`. For `registers`, the loop is unrolled if it can be, so that arrays indexed by `k` need no memory.
    fn open_wide(&self, registers: bool) -> [String; 2];
    /// The sum of these terms, in the order in which this target reduces across a head of as many columns. A term is a
    /// value, or two that are multiplied.
    fn add_up(&self, terms: &[Vec<String>]) -> String;
    /// A narrow value as an operand of a wide one.
    fn widen(&self, name: &str, class: Class) -> String;
    /// Whether consecutive elements at this place can move as one `vec`.
    fn moves_whole(&self, place: Place) -> bool;
    /// Whether all of a thread's `vec`s at this place move in one call, which orders them to suit the row's address.
    fn rotates(&self, _: Place) -> bool {
        false
    }
    /// The conditions under which a thread is the one to store a value of this class.
    fn stores_if(&self, class: Class) -> Vec<&'static str>;
}

struct Printer<'a> {
    ir: &'a Ir,
    kernel: &'a Kernel,
    layout: &'a dyn Layout,
    args: Vec<Arg>,
    text: String,
    depth: usize,
}

/// Adds a formatted line to a [`Printer`].
macro_rules! emit {
    ($printer:expr, $($format:tt)*) => {{
        let text = format!($($format)*);
        $printer.line(&text)
    }};
}
use emit;

impl<'a> Printer<'a> {
    fn new(ir: &'a Ir, kernel: &'a Kernel, layout: &'a dyn Layout) -> Self {
        Self { ir, kernel, layout, args: Vec::new(), text: String::new(), depth: 1 }
    }

    /// Adds a line, indented by the braces so far.
    fn line(&mut self, text: &str) {
        self.depth -= usize::from(text.starts_with('}'));
        self.text.extend(["    ".repeat(self.depth).as_str(), text, "\n"]);
        self.depth += usize::from(text.ends_with('{'));
    }

    /// The name of a parameter.
    fn arg(&mut self, arg: Arg) -> String {
        let position = self.args.iter().position(|known| *known == arg).unwrap_or_else(|| {
            self.args.push(arg);
            self.args.len() - 1
        });
        format!("p{position}")
    }

    fn parameter_types(&self) -> impl Iterator<Item = String> {
        self.args.iter().map(|arg| match *arg {
            Arg::Read(_, dtype) => format!("const {} *__restrict__", element(dtype)),
            Arg::Write(_, dtype) => format!("{} *__restrict__", element(dtype)),
            Arg::Count(_) => "u64".into(),
            _ => "const u32 *__restrict__".into(),
        })
    }

    /// The parameter list, to be followed by the target's own.
    fn parameters(&self) -> String {
        self.parameter_types().enumerate().map(|(position, ty)| format!("    {ty} p{position},\n")).collect()
    }
}

/// What the preludes need defined, and the part of them that both targets share.
fn settings(inline: &str, real: DType, lanes: usize) -> String {
    let (double, common) = (u8::from(real == DType::F64), include_str!("../../kernels/common.h"));
    format!("#define SS_INLINE {inline}\n#define SS_DOUBLE {double}\n#define SS_LANES {lanes}\n{common}")
}

fn element(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 | DType::BF16 => "u16",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::I64 => "i64",
        DType::Bool => "u8",
    }
}
