//! The CUDA template: a work item's loop over its edges, and the merging of a hub's parts.

use super::block::Defined;
use super::expression::type_of;
use super::{Arg, CudaLayout, Layout, Printer, emit};
use crate::graph::WorkList;
use crate::ir::Ir;
use crate::schedule::{Domain, Instr, InstrId, Kernel, RowId, Stage};
use std::collections::{BTreeMap, BTreeSet};

/// The registers that one thread spends on loads in flight, and the most edges that it loads at once.
const LOAD_REGISTERS: usize = 48;
const MAX_IN_FLIGHT: usize = WorkList::PIECE;

/// `ss_kernel(args..., const uint4 *items, u64 count, u64 merging, Slot *slots)`, launched with
/// `count * threads_per_item` threads. A sweep's items are one level of a `WorkList`; a row kernel's are its rows.
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "a plan prints the source on any build"))]
pub(crate) struct CudaKernel {
    pub source: String,
    pub args: Vec<Arg>,
    pub threads_per_item: usize,
    /// Threads that share an item's edges.
    pub walkers: usize,
    /// Whether its work list must be interleaved.
    pub interleaves: bool,
    /// The size of a `Slot`, which holds a part's `State`s.
    pub slot_bytes: usize,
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
            Domain::Sweep(_) => printer.cuda_sweep(&layout),
        }
        let source = [
            &super::settings("__device__ __forceinline__", kernel.real, layout.lanes),
            &format!("#define SS_THREADS {threads}\n#define SS_WIDTH {}\n", layout.frame.width),
            &format!("#define SS_PIECE {}\n#define SS_WOVEN {}\n", WorkList::PIECE, WorkList::WOVEN),
            include_str!("../../kernels/cuda.cuh"),
            "\n// The kernel.\n",
            &state,
            &printer.slot(&layout),
            &format!("extern \"C\" __global__ void __launch_bounds__({}) ss_kernel(\n", CudaLayout::BLOCK),
            &printer.parameters(),
            "    const uint4 *__restrict__ items, u64 count, u64 merging, Slot *slots\n) {\n",
            &printer.text,
            "}\n",
        ]
        .concat();
        let alignment = if wide > 0 { layout.lanes } else { 1 };
        let slot_reals = (heads * (narrow + wide * layout.lanes * threads)).next_multiple_of(alignment);
        Self {
            source,
            interleaves: *walkers == 1
                && printer.args.iter().any(|arg| matches!(arg, Arg::Order(_) | Arg::Column { .. })),
            args: printer.args,
            threads_per_item: per_item,
            walkers: *walkers,
            slot_bytes: slot_reals * kernel.real.size(),
        }
    }
}

impl Printer<'_> {
    /// The definition of `Slot`. It lies field by field, so that an item's threads move neighbouring bytes.
    fn slot(&self, layout: &CudaLayout) -> String {
        let (chunks, heads, threads) = (layout.chunks(), layout.frame.heads, layout.threads);
        self.structure("Slot", |sum| match self.is_wide_accumulator(sum) {
            true => format!("vec a{sum}[{chunks}][{heads}][{threads}];"),
            false => format!("nar a{sum}[{heads}];"),
        })
    }

    /// This thread's share of an accumulator in a slot.
    fn in_slot(&self, slot: &str, sum: usize) -> String {
        let own = if self.is_wide_accumulator(sum) { "[h][lane]" } else { "[h]" };
        format!("{}{own}", self.accumulator(&format!("slots[{slot}]."), sum))
    }

    fn cuda_sweep(&mut self, layout: &CudaLayout) {
        let (threads, walkers) = (layout.threads, layout.walkers);
        self.line("const uint4 work = items[item];");
        self.line("const u32 own = work.x, begin = work.y, end = work.z, slot = work.w;");
        self.line("State in_registers, *const state = &in_registers;");
        // Of a hub's items, only the last to merge has no slot.
        let mut defined = Defined::default();
        self.block(&self.sinks_before_loop(), &mut defined, Some("walker == 0 && slot == SS_NONE"));
        self.line("if (merging) {");
        self.start("state->");
        emit!(self, "for (u32 part = begin + walker; part < end; part += {walkers}) {{");
        self.line("State loaded, *const other = &loaded;");
        self.for_all_accumulators(|this, sum| {
            format!("{} = {};", this.accumulator("other->", sum), this.in_slot("part", sum))
        });
        self.merge();
        self.line("}");

        self.line("} else {");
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
        self.for_all_accumulators(|this, sum| {
            let condition = if this.is_wide_accumulator(sum) { "" } else { "if (lane == 0) " };
            format!("{condition}{} = {};", this.in_slot("slot", sum), this.accumulator("state->", sum))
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
        let registers = loads.iter().map(registers).sum::<usize>() * kernel.real.size() / 4;
        let in_flight = if loads.is_empty() || needed.len() > 64 {
            1
        } else {
            1 << (LOAD_REGISTERS / registers).clamp(1, MAX_IN_FLIGHT).ilog2()
        };
        let mut rows = self.rows_of(&sinks, &needed);
        rows.retain(|&row| kernel.row_stage(row) == Stage::Loop);
        // Where a thread takes consecutive edges, one load brings a number for each.
        let columns: BTreeMap<RowId, Arg> =
            (rows.iter().filter(|_| walkers == 1)).filter_map(|&row| Some((row, self.sorted_column(row)?))).collect();
        for (row, &column) in &columns {
            emit!(self, "Column column{}({}, begin, end);", row.0, self.arg(column));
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
            if let Some(place) = self.rotated_load(id) {
                self.load_rotated(place, &format!("loaded{}[u]", id.0))
            } else if kernel[id].class.wide {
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
