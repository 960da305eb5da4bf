//! What a machine has, and everything that the compiler may choose for it.
//!
//! Invariant: a target is a named level, never a measurement of this machine. So a program's bits, its cached kernels
//! and its saved form hold on every machine of that level.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// What kernels are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Language {
    C,
    Cuda,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Target {
    pub language: Language,
    /// The most that one instruction of one thread loads.
    pub vector_bytes: usize,
    /// The threads that run in step, and can shuffle.
    pub warp: usize,
    /// The unit in which memory is fetched: a cache line, or a sector.
    pub line_bytes: usize,
    /// The nearest cache, and the next: a core's own, or a whole card's.
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    /// The registers that a thread can use and still leave the machine busy.
    pub registers: usize,
}

impl Target {
    pub const CUDA: Self = Self {
        language: Language::Cuda,
        vector_bytes: 16,
        warp: 32,
        line_bytes: 32,
        l1_bytes: 32 << 10,
        l2_bytes: 40 << 20,
        registers: 128,
    };

    pub const fn cpu(vector_bytes: usize) -> Self {
        let (registers, l2_bytes) = if vector_bytes == 64 { (32, 1 << 20) } else { (16, 512 << 10) };
        Self { language: Language::C, vector_bytes, warp: 1, line_bytes: 64, l1_bytes: 32 << 10, l2_bytes, registers }
    }
}

/// Every tunable of the compiler's back half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Choices {
    pub fusion: Fusion,
    pub loops: Loops,
    pub work: Work,
}

/// What is stored or recomputed, and what shares a kernel. These may change rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Fusion {
    /// The columns, or heads, that the cost model takes one operation to cover.
    pub cost_lanes: usize,
    /// The most operators in one root, which also bounds the depth of lowering.
    pub root_ops: usize,
    /// A vertex value with several uses is recomputed up to this many operators, if that reads no more memory.
    pub vertex_ops: usize,
    /// An edge value is recomputed up to this many operators and this many rows read.
    pub edge_ops: usize,
    pub edge_rows: usize,
    /// The rows allowed if one of them is a wide table of edges already, so that storing another changes little.
    pub edge_rows_beside_table: usize,
    /// Limits on one kernel, for the sake of registers and compile time.
    pub instructions: usize,
    pub members: usize,
    /// A reduction that is not along the frame's width is written out if it is no longer than this.
    pub written_out: usize,
    /// Near an edge network, a row may be written out as this many views of the frame's width, or of one number.
    pub views: usize,
    /// The widest accumulator in a kernel that also reduces across the width, and so must hold a whole head at once.
    pub held_width: usize,
    /// How many times a frame may repeat the work on a row.
    pub repeats: usize,
    /// How far the search goes: frames tried for a task, frames kept open for a kernel, and tasks looked at for it.
    pub frames: usize,
    pub open_frames: usize,
    pub candidates: usize,
    /// The work on edge networks that may be repeated to store less, in percent of that work done once.
    pub repeated_percent: usize,
    /// A table of edges this narrow is stored anyway, if that spares so many multiply-adds for each of its bytes.
    pub narrow_bytes: usize,
    pub narrow_cost: usize,
    /// A sum of rows up to this size may be relayed by a sweep that gathers larger ones.
    pub relayed_bytes: usize,
    /// The rows that a graph's tour takes the cache to hold. With 0, vertices keep their numbers.
    pub cached_rows: usize,
}

/// The shape of a kernel's loops. Of these, only `group` and `stack_bytes` may change rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Loops {
    /// The most heads that a thread takes at a time.
    pub group: usize,
    /// The most vectors of a row that a thread holds in a local array.
    pub held: usize,
    /// A loop over up to this many vectors is unrolled, if it feeds a sum or has at most `unrolled_values` values.
    pub unrolled: usize,
    pub unrolled_values: usize,
    /// An innermost loop this short is always unrolled.
    pub short: usize,
    /// Larger accumulators live in scratch memory, and not on the stack.
    pub stack_bytes: usize,
    /// Rows are prefetched about this many bytes ahead, within this range of edges.
    pub prefetch_bytes: usize,
    pub prefetch_edges: [usize; 2],
    /// The most bytes prefetched of one row. The processor follows a longer one by itself.
    pub prefetch_row_bytes: usize,
    /// The most edges whose loads are in flight at once, and the registers that they may take.
    pub in_flight: usize,
    pub load_registers: usize,
    /// The registers that those and the rows which stay from edge to edge may take.
    pub loop_registers: usize,
    /// A loop with more values than this has work enough to hide its loads.
    pub batched_values: usize,
    /// The threads of a block.
    pub block: usize,
}

/// How a launch is cut into pieces. The parts, `stretch` and `fan_in` decide the order of long sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Work {
    /// The most edges that one thread walks in a sweep, and rows in a total, which has only one group to share out.
    pub part: u32,
    pub total_part: u32,
    /// The most of them that a CPU adds up in turn, if the sums fit its stack. Like terms round alike, so the error
    /// can grow with this length.
    pub stretch: usize,
    /// The most parts that one item merges.
    pub fan_in: u32,
    /// The vector operations in one piece of a row kernel, on a CPU.
    pub piece_cost: usize,
    /// The vector operations below which waking another of a CPU's threads takes longer than the work.
    pub shared_cost: usize,
    /// The most rows in one tile of a CPU's matmul. Each tile packs the matrix anew, which this many rows make cheap.
    pub tile_rows: usize,
    /// Its long sums are cut into parts of at least this many terms, and into at most this many parts and elements.
    pub part_terms: usize,
    pub product_parts: usize,
    pub part_elements: usize,
    /// With more matrices than this, a GPU multiplies by all in one launch, and not by each in cuBLAS.
    pub library_matrices: usize,
    /// The scratch memory of a wave of an edge network, and of a CPU's tile, each within a range of edges.
    pub wave_bytes: usize,
    pub wave_edges: [usize; 2],
    pub tile_bytes: usize,
    pub tile_edges: [usize; 2],
    /// The runs of tiles in a wave that threads share out.
    pub strands: usize,
}

impl Choices {
    pub fn of(target: &Target) -> Self {
        let is_cpu = target.language == Language::C;
        let fusion = Fusion {
            // All of a CPU's levels fuse alike, so that one plan describes them.
            cost_lanes: if is_cpu { 8 } else { target.vector_bytes / size_of::<f32>() },
            root_ops: 128,
            vertex_ops: 40,
            edge_ops: 96,
            edge_rows: 6,
            edge_rows_beside_table: 3,
            instructions: 256,
            members: 24,
            written_out: 16,
            views: 32,
            held_width: 4096,
            repeats: 16,
            frames: 8,
            open_frames: 3,
            candidates: 48,
            repeated_percent: 80,
            narrow_bytes: 96,
            narrow_cost: 32,
            relayed_bytes: 64,
            cached_rows: if is_cpu { 4096 } else { 0 },
        };
        // A GPU's local arrays must be registers, so what it holds it unrolls. A CPU's may lie in its nearest cache.
        let held = if is_cpu { 64 } else { target.registers / 16 };
        let loops = Loops {
            group: if is_cpu { 8 } else { 1 },
            held,
            unrolled: if is_cpu { 16 } else { held },
            unrolled_values: if is_cpu { 11 } else { fusion.instructions },
            short: 3,
            stack_bytes: target.l1_bytes / 2,
            prefetch_bytes: target.l1_bytes * 3 / 8,
            prefetch_edges: [8, 48],
            prefetch_row_bytes: 16 * target.line_bytes,
            in_flight: 4,
            load_registers: target.registers * 3 / 8,
            loop_registers: target.registers / 2,
            batched_values: 64,
            block: 4 * target.warp,
        };
        // A CPU's pieces are long enough to hide the call, and short enough to balance a small graph.
        let [part, total_part, fan_in] = if is_cpu { [1024, 1024, 256] } else { [128, 64, 32] };
        let work = Work {
            part,
            total_part,
            stretch: 128,
            fan_in,
            piece_cost: 1 << 15,
            shared_cost: 1 << 17,
            tile_rows: 768,
            part_terms: 1024,
            product_parts: 64,
            part_elements: 1 << 22,
            library_matrices: 8,
            wave_bytes: if is_cpu { 8 * target.l2_bytes } else { target.l2_bytes },
            wave_edges: if is_cpu { [1 << 12, 1 << 16] } else { [1 << 15, 1 << 18] },
            tile_bytes: target.l2_bytes / 2,
            tile_edges: [96, 768],
            strands: 16,
        };
        Self { fusion, loops, work }
    }
}

/// A choice that leaves the bits alone, and so may be tuned: its name, and the values worth trying.
pub(crate) struct Knob {
    pub name: &'static str,
    pub values: &'static [usize],
    pub field: fn(&mut Choices) -> &mut usize,
}

impl Knob {
    /// Those that matter to a CPU, or to a GPU, the most promising first.
    pub fn all(is_cpu: bool) -> &'static [Self] {
        if is_cpu { &Self::ALL[..5] } else { &Self::ALL[5..] }
    }

    const ALL: [Self; 8] = [
        Self {
            name: "prefetch_bytes",
            values: &[2 << 10, 4 << 10, 8 << 10, 16 << 10],
            field: |all| &mut all.loops.prefetch_bytes,
        },
        Self { name: "unrolled_values", values: &[0, 11, 32, 96], field: |all| &mut all.loops.unrolled_values },
        Self { name: "prefetch_row_bytes", values: &[128, 256, 1024], field: |all| &mut all.loops.prefetch_row_bytes },
        Self { name: "shared_cost", values: &[1 << 15, 1 << 17, 1 << 19], field: |all| &mut all.work.shared_cost },
        Self { name: "piece_cost", values: &[1 << 13, 1 << 15, 1 << 17], field: |all| &mut all.work.piece_cost },
        Self { name: "block", values: &[64, 128, 256], field: |all| &mut all.loops.block },
        Self { name: "in_flight", values: &[1, 2, 4], field: |all| &mut all.loops.in_flight },
        Self { name: "loop_registers", values: &[48, 64, 96, 128], field: |all| &mut all.loops.loop_registers },
    ];
}

/// Values for some knobs, by name. Any other name or value is passed over, so no stored trial can do harm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trial(pub BTreeMap<String, usize>);

impl Trial {
    pub fn applied_to(&self, mut choices: Choices) -> Choices {
        for knob in &Knob::ALL {
            let value = self.0.get(knob.name).filter(|value| knob.values.contains(value));
            value.into_iter().for_each(|&value| *(knob.field)(&mut choices) = value);
        }
        choices
    }
}

impl fmt::Display for Choices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}\n{:?}\n{:?}", self.fusion, self.loops, self.work)
    }
}
