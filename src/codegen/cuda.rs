//! The CUDA template. A group of threads takes each work item, and its size follows the width of the rows.
//!
//! From the fastest-moving: a head's threads, which share its columns; threads over neighbours, when rows are very
//! narrow; heads; items.

use super::block::{Defined, Sink};
use super::expression::type_of;
use super::{Arg, Layout, Printer, emit};
use crate::ir::Ir;
use crate::schedule::{Class, Domain, Frame, Instr, InstrId, Kernel, Place, RowId, Stage};
use std::collections::{BTreeMap, BTreeSet};

const WARP: usize = 32;
/// The bytes in which a GPU fetches memory.
const SECTOR: usize = 32;
/// The most vectors of a row that one thread keeps in registers.
const MAX_HELD: usize = 8;
/// The registers that one thread spends on loads in flight, and the most edges that it loads at once.
const LOAD_REGISTERS: usize = 48;
const MAX_IN_FLIGHT: usize = 4;

/// `ss_kernel(args..., const uint4 *items, u64 count, u64 merging, State *slots)`, launched with
/// `count * threads_per_item` threads. A sweep's items are one level of a `WorkList`; a row kernel's are its rows.
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "a plan prints the source on any build"))]
pub(crate) struct CudaKernel {
    pub source: String,
    pub args: Vec<Arg>,
    pub threads_per_item: usize,
    /// Threads that share an item's edges.
    pub walkers: usize,
    /// The size of all the `State`s of one slot.
    pub slot_bytes: usize,
}

pub(crate) struct CudaLayout {
    frame: Frame,
    /// Columns in one load.
    lanes: usize,
    /// Threads that share a head's columns.
    threads: usize,
    /// Threads that share a head's edges.
    walkers: usize,
}

impl CudaLayout {
    pub const BLOCK: usize = 128;
    /// An array of indices is read in aligned pieces of this many bytes, and must be padded to match.
    #[cfg(feature = "cuda")]
    pub const INDEX_PIECE: usize = MAX_IN_FLIGHT * size_of::<u32>();

    pub fn new(ir: &Ir, kernel: &Kernel) -> Self {
        let frame = kernel.frame();
        let most = 16 / ir.declared.real.size();
        let lanes =
            [4, 2, 1].into_iter().find(|lanes| *lanes <= most && frame.width.is_multiple_of(*lanes)).unwrap_or(1);
        let vectors = frame.width / lanes;
        let idle = |threads: usize| vectors.next_multiple_of(threads) as f64 / vectors as f64;
        let threads = match kernel.reduces_across() {
            // Shuffles need a power of two. Of those, the most threads that leave few lanes idle, but with two vectors
            // each if a head is wide. The width alone decides, so that each kernel sums a head in the same order.
            true => {
                let options = (0..=WARP.ilog2())
                    .rev()
                    .map(|log| 1 << log)
                    .filter(|&threads: &usize| vectors < 8 || 2 * threads <= vectors)
                    .filter(|&threads: &usize| threads == WARP || vectors.div_ceil(threads) <= 5);
                options
                    .clone()
                    .find(|&threads| idle(threads) <= 1.2)
                    .or(options.min_by(|a, b| idle(*a).total_cmp(&idle(*b))))
                    .unwrap_or(WARP)
            }
            // Each warp of an item repeats its row numbers and its narrow arithmetic, so a wide item takes half as many.
            // Warps that share a ragged row would share its sectors too: there one warp is worth some idle lanes.
            false if kernel.walks_groups(ir) => {
                let is_ragged = frame.heads == 1 && !(frame.width * ir.declared.real.size()).is_multiple_of(SECTOR);
                let fits = |&threads: &usize| is_ragged && idle(threads) <= 1.4 && frame.width <= MAX_HELD * threads;
                let is_halved = frame.heads * vectors > WARP && vectors.is_multiple_of(4);
                [WARP, WARP / 2].into_iter().find(fits).unwrap_or(if is_halved { vectors / 2 } else { vectors })
            }
            false => vectors,
        };
        // One thread a vertex would fetch a whole sector for each neighbour's number alone.
        let is_narrow = kernel.domain.map().is_some() && threads.is_power_of_two() && frame.heads * threads <= 2;
        let walkers = match (is_narrow, kernel.walks_groups(ir)) {
            (false, _) => 1,
            (true, true) => 4 / (frame.heads * threads),
            (true, false) => 16 / threads,
        };
        Self { frame, lanes, threads, walkers }
    }

    fn threads_per_item(&self) -> usize {
        self.frame.heads * self.walkers * self.threads
    }

    pub fn describe(&self) -> String {
        let walkers = if self.walkers > 1 { format!(", {} over neighbours", self.walkers) } else { String::new() };
        format!("{} threads a row{walkers}, each {} x {} columns", self.threads_per_item(), self.chunks(), self.lanes)
    }
}

impl Layout for CudaLayout {
    fn group(&self) -> usize {
        1
    }

    fn chunks(&self) -> usize {
        self.frame.width.div_ceil(self.lanes * self.threads)
    }

    fn holds_wide(&self) -> bool {
        self.chunks() <= MAX_HELD
    }

    fn holds_loads(&self) -> bool {
        true
    }

    fn open_wide(&self, _: bool) -> [String; 2] {
        let (Self { lanes, threads, .. }, chunks, width) = (self, self.chunks(), self.frame.width);
        [
            format!(
                "#pragma unroll{}\nfor (int k = 0; k < {chunks}; k++) {{\n\
                 const int g = 0, d = (k * {threads} + lane) * {lanes}, n = {lanes};",
                if self.holds_wide() { "" } else { " 1" }
            ),
            if chunks * threads * lanes == width { "{".into() } else { format!("if (d < {width}) {{") },
        ]
    }

    fn widen(&self, name: &str, _: Class) -> String {
        format!("ss_splat({name})")
    }

    fn moves_whole(&self, Place { row_size, index, .. }: Place) -> bool {
        index.digits.is_none() && [row_size, index.offset, index.per_head].iter().all(|count| count % self.lanes == 0)
    }

    fn stores_if(&self, class: Class) -> Vec<&'static str> {
        let conditions =
            [(!class.per_head && self.frame.heads > 1, "h == 0"), (!class.wide && self.threads > 1, "lane == 0")];
        conditions.into_iter().filter_map(|(applies, condition)| applies.then_some(condition)).collect()
    }
}

impl CudaKernel {
    pub fn new(ir: &Ir, kernel: &Kernel) -> Self {
        let layout = CudaLayout::new(ir, kernel);
        let (CudaLayout { threads, walkers, .. }, heads) = (&layout, layout.frame.heads);
        let mut printer = Printer::new(ir, kernel, &layout);
        let (state, [narrow, wide]) = printer.state();
        let per_item = layout.threads_per_item();
        emit!(
            printer,
            "const u64 thread = (u64)blockIdx.x * {} + threadIdx.x, item = thread / {per_item};",
            CudaLayout::BLOCK
        );
        printer.line("if (item >= count) return;");
        emit!(printer, "const u32 within = thread % {per_item};");
        emit!(
            printer,
            "const int lane = within % {threads}, walker = within / {threads} % {walkers}, h = within / {};",
            threads * walkers
        );
        if kernel.instrs.iter().any(|each| matches!(each.instr, Instr::Keep { .. })) {
            // NVRTC would load the key again for each edge.
            let key = printer.arg(Arg::Key);
            emit!(printer, "const uint2 halves = *(const uint2 *){key};");
            printer.line("const u32 key[2] = {halves.x, halves.y};");
            emit!(printer, "{key} = key;");
        }
        match kernel.domain {
            Domain::Rows(_) => {
                printer.line("const u32 own = item;");
                printer.block(&printer.sinks(Stage::Before), &mut Defined::default(), None);
            }
            Domain::Sweep(map) => printer.cuda_sweep(&layout, Arg::Offsets(map)),
        }
        let source = [
            &super::settings("__device__ __forceinline__", ir.declared.real, layout.lanes),
            &format!("#define SS_THREADS {}\n", if kernel.reduces_across() { *threads } else { 1 }),
            include_str!("../../kernels/cuda.cuh"),
            "\n// The kernel.\n",
            &state,
            &format!("extern \"C\" __global__ void __launch_bounds__({}) ss_kernel(\n", CudaLayout::BLOCK),
            &printer.parameters(),
            "    const uint4 *__restrict__ items, u64 count, u64 merging, State *slots\n) {\n",
            &printer.text,
            "}\n",
        ]
        .concat();
        let alignment = if wide > 0 { layout.lanes } else { 1 };
        let state_bytes = (narrow + wide * layout.lanes).next_multiple_of(alignment) * ir.declared.real.size();
        Self {
            source,
            args: printer.args,
            threads_per_item: per_item,
            walkers: *walkers,
            slot_bytes: state_bytes * heads * threads,
        }
    }
}

impl Printer<'_> {
    fn cuda_sweep(&mut self, layout: &CudaLayout, offsets: Arg) {
        let (threads, walkers, per_slot) = (layout.threads, layout.walkers, layout.frame.heads * layout.threads);
        self.line("const uint4 work = items[item];");
        self.line("const u32 own = work.x, begin = work.y, end = work.z, slot = work.w;");
        self.line("State in_registers, *const state = &in_registers;");
        self.line("if (merging) {");
        self.start("state->");
        emit!(self, "for (u32 part = begin + walker; part < end; part += {walkers}) {{");
        emit!(self, "const State *other = &slots[(u64)part * {per_slot} + h * {threads} + lane];");
        self.merge();
        self.line("}");

        self.line("} else {");
        let (mut defined, sinks) = (Defined::default(), self.sinks_before_loop());
        let stores = sinks.iter().any(|sink| matches!(sink, Sink::Store(_)));
        let first = stores.then(|| format!("walker == 0 && (slot == SS_NONE || begin == {}[own])", self.arg(offsets)));
        self.block(&sinks, &mut defined, first.as_deref());
        self.declare_accumulators().iter().for_each(|declaration| self.line(declaration));
        self.start("");
        self.cuda_loop(layout, defined);
        self.keep_accumulators();
        self.line("}");

        for step in (0..walkers.ilog2()).map(|level| threads << level) {
            self.line("{");
            self.line("State exchanged, *const other = &exchanged;");
            self.exchange(threads * walkers, step);
            self.merge();
            self.line("}");
        }
        self.line("if (walker > 0) return;");
        self.line("if (slot != SS_NONE) {");
        let kept = format!("slots[(u64)slot * {per_slot} + h * {threads} + lane].");
        self.for_all_accumulators(|this, sum| {
            format!("{} = {};", this.accumulator(&kept, sum), this.accumulator("state->", sum))
        });
        self.line("} else {");
        self.block(&self.sinks(Stage::After), &mut Defined::default(), None);
        self.line("}");
    }

    /// Fills `other` with the state of the thread `step` away, in a group of `size`.
    fn exchange(&mut self, size: usize, step: usize) {
        for sum in self.live_accumulators() {
            // Idle lanes take part too, so this is not the loop that skips them.
            let each = format!("_Pragma(\"unroll\") for (int k = 0; k < {}; k++) ", self.layout.chunks());
            let each = if self.is_wide_accumulator(sum) { each.as_str() } else { "" };
            let (theirs, ours) = (self.accumulator("other->", sum), self.accumulator("state->", sum));
            emit!(self, "{each}{theirs} = ss_exchange(ss_group_mask({size}), {ours}, {step});");
        }
    }

    /// The loop over edges, a few at a time: all their row numbers, then all their loads, then the arithmetic.
    fn cuda_loop(&mut self, layout: &CudaLayout, mut defined: Defined) {
        let (kernel, sinks, walkers) = (self.kernel, self.sinks(Stage::Loop), layout.walkers);
        let mut needed = self.needed(&sinks, |id| defined.values.contains(&id));
        needed.retain(|id| !defined.values.contains(id));
        let is_early =
            |id: &&InstrId| kernel[**id].stage == Stage::Loop && matches!(kernel[**id].instr, Instr::Load(_));
        let loads: BTreeSet<InstrId> =
            needed.iter().filter(is_early).copied().filter(|_| layout.holds_wide()).collect();
        let registers = |id: &InstrId| if kernel[*id].class.wide { layout.chunks() * layout.lanes } else { 1 };
        let registers = loads.iter().map(registers).sum::<usize>() * self.ir.declared.real.size() / 4;
        let in_flight = if loads.is_empty() || needed.len() > 64 {
            1
        } else {
            1 << (LOAD_REGISTERS / registers).clamp(1, MAX_IN_FLIGHT).ilog2()
        };
        let mut rows = self.rows_of(&sinks, &needed);
        rows.retain(|&row| kernel.row_stage(row) == Stage::Loop);
        // Where a thread takes consecutive edges, one load brings a number for each.
        let columns: BTreeMap<RowId, Arg> = (rows.iter().filter(|_| walkers == 1 && in_flight > 1))
            .filter_map(|&row| Some((row, self.sorted_column(row)?)))
            .collect();
        for (row, &column) in &columns {
            emit!(self, "Column<{in_flight}> column{}({}, begin, end);", row.0, self.arg(column));
        }

        emit!(self, "for (u32 base = begin + walker; base < end; base += {}) {{", in_flight * walkers);
        rows.iter().for_each(|row| emit!(self, "u32 rows{}[{in_flight}];", row.0));
        columns.keys().for_each(|row| emit!(self, "column{0}.take(base, rows{0});", row.0));
        for &id in &loads {
            let vectors = if kernel[id].class.wide { format!("[{}]", layout.chunks()) } else { String::new() };
            emit!(self, "{} loaded{}[{in_flight}]{vectors};", type_of(kernel[id].class), id.0);
        }
        let each_edge = |printer: &mut Self, with_rows: bool| {
            printer.line("#pragma unroll");
            emit!(printer, "for (u32 u = 0, e = base; u < {in_flight}; u++, e += {walkers}) if (e < end) {{");
            rows.iter().filter(|_| with_rows).for_each(|row| emit!(printer, "const u32 r{0} = rows{0}[u];", row.0));
        };
        each_edge(self, false);
        for &row in &rows {
            match columns.contains_key(&row) {
                true => emit!(self, "const u32 r{0} = rows{0}[u];", row.0),
                false => emit!(self, "const u32 r{0} = rows{0}[u] = {1};", row.0, self.row_number(row)),
            }
        }
        self.line("}");

        each_edge(self, true);
        for &id in &loads {
            let load = |printer: &mut Self, at: &str| {
                printer.define(id);
                emit!(printer, "loaded{0}[u]{at} = v{0};", id.0);
            };
            if kernel[id].class.wide {
                self.for_each_vector(true, |printer| load(printer, "[k]"))
            } else {
                load(self, "")
            }
        }
        self.line("}");

        each_edge(self, true);
        for &id in &loads {
            let name = if kernel[id].class.wide { "vec *held" } else { "nar v" };
            emit!(self, "const {name}{0} = loaded{0}[u];", id.0);
        }
        defined.values.extend(loads);
        defined.rows.extend(&rows);
        self.block(&sinks, &mut defined, None);
        self.line("}");
        self.line("}");
    }
}
