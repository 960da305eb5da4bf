//! The CPU template: C with vector extensions, one call for each piece of work.

use super::block::Defined;
use super::{Arg, CpuLayout, Layout, Printer, emit};
use crate::base::DType;
use crate::ir::{Ir, SetId};
use crate::schedule::{Domain, Kernel, Place, Stage};
use std::collections::BTreeMap;

/// Rows are prefetched about this many bytes ahead, within a range of edges. Index arrays are padded by more.
const AHEAD_BYTES: usize = 12 << 10;
const AHEAD_EDGES: [usize; 2] = [8, 48];
/// The most bytes prefetched of one row. The processor follows a longer one by itself.
const MAX_FETCH: usize = 1024;
/// A larger `State` lives in scratch memory rather than on the stack.
const MAX_STACK_BYTES: usize = 16 << 10;

/// `void ss_kernel(const u64 *args, const u32 item[4], u64 merging, State *slots, State *scratch)`
///
/// A sweep's item is one of a `WorkList`. A row kernel's is `[_, begin, end, _]`: rows, or for one shared row, groups
/// of heads.
pub(crate) struct CpuKernel {
    pub source: String,
    pub args: Vec<Arg>,
    /// How many groups of heads a row has.
    pub groups: usize,
    /// The size of one group's `State`.
    pub state_bytes: usize,
    /// The memory that each thread needs, for a `State` that is too large for the stack.
    pub scratch_bytes: usize,
}

impl CpuKernel {
    pub fn new(ir: &Ir, kernel: &Kernel, vector_bytes: usize) -> Self {
        let layout = CpuLayout::new(kernel, vector_bytes);
        let mut printer = Printer::new(ir, kernel, &layout);
        let (state, counts) = printer.state();
        let state_bytes = (counts[0] + counts[1]) * layout.lanes * kernel.real.size();
        let scratch_bytes = if state_bytes > MAX_STACK_BYTES { state_bytes } else { 0 };
        match kernel.domain {
            Domain::Rows(set) => printer.cpu_rows(set),
            Domain::Sweep(map) => {
                let offsets = printer.arg(Arg::Offsets(map));
                printer.cpu_sweep(&offsets, state_bytes, layout.lanes);
            }
        }
        let casts: String =
            printer.parameter_types().enumerate().map(|(at, ty)| format!("({ty})args[{at}], ")).collect();
        let source = [
            &prelude(kernel.real, layout.lanes, layout.group()),
            include_str!("../../kernels/cpu_math.h"),
            "\n// The kernel.\n",
            &layout.shuffles(&printer.text),
            &state,
            &format!("SS_INLINE void run(\n{}", printer.parameters()),
            "    u64 target, u64 begin, u64 end, u64 slot, u64 merging, State *slots, State *scratch\n) {\n",
            &printer.text,
            "}\nvoid ss_kernel(const u64 *args, const u32 *item, u64 merging, State *slots, State *scratch) {\n",
            &format!("    run({casts}item[0], item[1], item[2], item[3], merging, slots, scratch);\n}}\n"),
        ]
        .concat();
        Self { source, args: printer.args, groups: kernel.frame().heads / layout.group(), state_bytes, scratch_bytes }
    }
}

/// The one kernel that does all matrix products of `real`s. It has the same entry point as the others.
pub(crate) fn gemm_source(real: DType, vector_bytes: usize) -> String {
    prelude(real, vector_bytes / real.size(), 1)
        + include_str!("../../kernels/gemm_dense.h")
        + include_str!("../../kernels/gemm.c")
}

fn prelude(real: DType, lanes: usize, group: usize) -> String {
    let settings = super::settings("static inline __attribute__((always_inline, unused))", real, lanes);
    let iota: Vec<String> = (0..lanes).map(|lane| lane.to_string()).collect();
    format!(
        "{settings}#define SS_GROUP {group}\n#define SS_IOTA {}\n{}",
        iota.join(", "),
        include_str!("../../kernels/cpu.h")
    )
}

impl Printer<'_> {
    fn cpu_rows(&mut self, set: SetId) {
        let (sinks, mut defined) = (self.sinks(Stage::Before), Defined::default());
        if set == SetId::SHARED {
            self.line("{");
            self.open_groups("begin", "end");
            self.block(&sinks, &mut defined, None);
        } else if self.gains_from_tiles(&sinks, &defined) {
            self.open_tiles("begin", "end");
            self.open_groups("0", "1");
            self.tiled_block(&sinks, &defined, &|this, _| this.line("const u64 own = tile + t;"));
        } else {
            self.line("for (u64 own = begin; own < end; own++) {");
            self.open_groups("0", &self.groups().to_string());
            self.block(&sinks, &mut defined, None);
        }
        self.line("}");
        self.line("}");
    }

    fn cpu_sweep(&mut self, offsets: &str, state_bytes: usize, lanes: usize) {
        let (groups, after, in_scratch) = (self.groups(), self.sinks(Stage::After), state_bytes > MAX_STACK_BYTES);
        self.line("const int whole = !merging && slot == SS_NONE;");
        self.line("const u64 start = whole ? begin : target, stop = whole ? end : target + 1;");
        let is_tiled = state_bytes * lanes <= MAX_STACK_BYTES && self.gains_from_tiles(&after, &Defined::default());
        let unit = "const u64 own = tile + t; State *const state = &states[t];";
        if is_tiled {
            self.open_tiles("start", "stop");
            self.open_groups("0", "1");
            self.line("State states[SS_LANES];");
            self.line("for (int t = 0; t < count; t++) {");
            self.line(unit);
            self.reduce(offsets, false);
            self.line("}");
            self.line("State *const state = states;");
        } else {
            self.line("for (u64 own = start; own < stop; own++) {");
            self.open_groups("0", &groups.to_string());
            self.line(if in_scratch {
                "State *const state = scratch;"
            } else {
                "State own_state, *const state = &own_state;"
            });
            self.reduce(offsets, in_scratch);
        }
        self.line("if (__builtin_expect(slot != SS_NONE, 0)) {");
        emit!(self, "slots[slot * {groups} + group] = *state;");
        self.line("} else {");
        match is_tiled {
            true => self.tiled_block(&after, &Defined::default(), &|this, _| this.line(unit)),
            false => self.block(&after, &mut Defined::default(), None),
        }
        (0..3).for_each(|_| self.line("}"));
    }

    /// Fills `state` from the edges of `own`, or from the slots of its parts.
    fn reduce(&mut self, offsets: &str, in_scratch: bool) {
        emit!(self, "const u64 first = whole ? {offsets}[own] : begin, last = whole ? {offsets}[own + 1] : end;");
        self.line("if (__builtin_expect(merging, 0)) {");
        self.start("state->");
        self.line("for (u64 part = first; part < last; part++) {");
        emit!(self, "const State *other = &slots[part * {} + group];", self.groups());
        self.merge();
        self.line("}");

        self.line("} else {");
        let (sinks, mut defined) = (self.sinks(Stage::Loop), Defined::default());
        self.block(&self.sinks_before_loop(), &mut defined, Some(&format!("first == {offsets}[own]")));
        for (sum, declaration) in self.live_accumulators().zip(self.declare_accumulators()) {
            match in_scratch && self.is_wide_accumulator(sum) {
                true => emit!(self, "vec *const a{sum} = state->a{sum};"),
                false => self.line(&declaration),
            }
        }
        self.start("");
        if self.gains_from_tiles(&sinks, &defined) {
            self.open_tiles("first", "last");
            self.tiled_block(&sinks, &defined, &|this, is_first| {
                this.line("const u64 e = tile + t;");
                if is_first {
                    this.prefetch();
                }
            });
            self.line("}");
            self.join_lanes();
        } else {
            self.line("for (u64 e = first; e < last; e++) {");
            self.prefetch();
            self.block(&sinks, &mut defined, None);
            self.line("}");
        }
        self.keep_accumulators();
        self.line("}");
    }

    fn groups(&self) -> usize {
        self.kernel.frame().heads / self.layout.group()
    }

    fn open_groups(&mut self, begin: &str, end: &str) {
        emit!(self, "for (u64 group = {begin}; group < {end}; group++) {{");
        emit!(self, "const i64 first_head = group * {}, h = first_head;", self.layout.group());
    }

    /// Asks for the rows of a later edge, which may well belong to the next vertex.
    fn prefetch(&mut self) {
        let (kernel, group) = (self.kernel, self.layout.group());
        // For each table and row, the elements that the first group of heads reads, and how far each head moves them.
        let mut spans = BTreeMap::new();
        for place in kernel.loads().filter(|place| self.sorted_column(place.row).is_some()) {
            let index = place.index;
            let last = index.offset + (group - 1) * index.per_head + (kernel.frame().width - 1) * index.per_lane;
            let (begin, end, per_head) =
                if index.digits.is_some() { (0, place.row_size, 0) } else { (index.offset, last + 1, index.per_head) };
            let span = spans.entry((place.node, place.row, per_head)).or_insert((place, begin, end));
            *span = (place, span.1.min(begin), span.2.max(end));
        }
        let mut spans: Vec<_> = spans.into_iter().map(|((_, _, per_head), span)| (span, per_head)).collect();
        // Node numbers differ between equal kernels, and must not decide the text.
        spans.sort_by_key(|((place, ..), _)| kernel.loads().position(|load| load == *place));
        let bytes = |(place, begin, end): (Place, usize, usize)| ((end - begin) * place.dtype.size()).min(MAX_FETCH);
        let each_edge: usize = spans.iter().map(|&(span, _)| bytes(span).next_multiple_of(64)).sum();
        let distance = (AHEAD_BYTES / each_edge.max(1)).clamp(AHEAD_EDGES[0], AHEAD_EDGES[1]);
        for (span @ (place, begin, _), per_head) in spans {
            let Some(column) = self.sorted_column(place.row) else { continue };
            let ahead = format!("{}[e + {distance}]", self.arg(column));
            let row = self.row_start(Arg::Read(place.node, place.dtype), place, &ahead);
            let (size, bytes) = (place.dtype.size(), bytes(span));
            let unit = bytes.next_power_of_two().min(64);
            let straddles = [place.row_size, begin, per_head * group].iter().any(|count| count * size % unit != 0);
            emit!(self, "ss_fetch({row} + h * {per_head} + {begin}, {bytes}, {});", u8::from(straddles));
        }
    }
}
