//! The CPU template: C with vector extensions, one call for each piece of work.

use super::block::Defined;
use super::{Arg, Layout, Printer, emit};
use crate::base::DType;
use crate::ir::{Fold, Ir, SetId};
use crate::schedule::{Class, Domain, Frame, Kernel, Place, Stage};
use std::collections::BTreeMap;

/// How many edges ahead rows are prefetched. Index arrays are padded by more.
const AHEAD: usize = 12;
/// The most bytes prefetched of one row. The processor follows a longer one by itself.
const MAX_FETCH: usize = 1024;
/// The most vectors of a row that are unrolled, or held in a local array.
const MAX_UNROLLED: usize = 16;
const MAX_HELD: usize = 64;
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

pub(crate) struct CpuLayout {
    frame: Frame,
    lanes: usize,
    group: usize,
}

impl CpuLayout {
    /// The layout on a processor whose vectors have `vector_bytes` bytes.
    pub fn new(ir: &Ir, kernel: &Kernel, vector_bytes: usize) -> Self {
        let (frame, size) = (kernel.frame(), ir.declared.real.size());
        let (least, most) = (16 / size, vector_bytes / size);
        let fits = |group: &usize| frame.heads.is_multiple_of(*group) && group * frame.width <= MAX_HELD * most;
        let group = (1..=most.min(8)).rev().find(fits).unwrap_or(1);
        Self { frame, lanes: frame.width.max(group).next_power_of_two().clamp(least, most), group }
    }

    pub fn describe(&self) -> String {
        format!("{} heads at a time, {} vectors of {} a head", self.group, self.chunks(), self.lanes)
    }
}

impl Layout for CpuLayout {
    fn group(&self) -> usize {
        self.group
    }

    fn chunks(&self) -> usize {
        self.frame.width.div_ceil(self.lanes)
    }

    fn holds_wide(&self) -> bool {
        self.group * self.chunks() <= MAX_HELD
    }

    fn holds_loads(&self) -> bool {
        false
    }

    fn open_wide(&self, registers: bool) -> [String; 2] {
        let (group, chunks, lanes) = (self.group, self.chunks(), self.lanes);
        let unroll = |whole: bool| format!("#pragma GCC unroll {}", if whole { MAX_UNROLLED } else { 1 });
        let all = registers && group * chunks <= MAX_UNROLLED;
        let tail = self.frame.width - (chunks - 1) * lanes;
        [
            format!("{}\nfor (int g = 0; g < {group}; g++) {{", unroll(all)),
            format!(
                "{}\nfor (int c = 0; c < {chunks}; c++) {{\n\
                 const i64 k = g * {chunks} + c, h = first_head + g, d = c * {lanes}, n = c < {} ? {lanes} : {tail};",
                unroll(all || chunks <= 3),
                chunks - 1
            ),
        ]
    }

    fn widen(&self, name: &str, class: Class) -> String {
        if class.per_head && self.group > 1 { format!("ss_splat({name}[g])") } else { name.into() }
    }

    fn moves_whole(&self, _: Place) -> bool {
        true
    }

    fn stores_if(&self, class: Class) -> Vec<&'static str> {
        if !class.per_head && self.frame.heads > 1 { vec!["h == 0"] } else { Vec::new() }
    }
}

impl CpuKernel {
    pub fn new(ir: &Ir, kernel: &Kernel, vector_bytes: usize) -> Self {
        let layout = CpuLayout::new(ir, kernel, vector_bytes);
        let mut printer = Printer::new(ir, kernel, &layout);
        let (state, counts) = printer.state();
        let state_bytes = (counts[0] + counts[1]) * layout.lanes * ir.declared.real.size();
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
            &prelude(ir.declared.real, layout.lanes, layout.group),
            include_str!("../../kernels/cpu_math.h"),
            "\n// The kernel.\n",
            &across(ir, &printer.text, &layout),
            &state,
            &format!("SS_INLINE void run(\n{}", printer.parameters()),
            "    u64 target, u64 begin, u64 end, u64 slot, u64 merging, State *slots, State *scratch\n) {\n",
            &printer.text,
            "}\nvoid ss_kernel(const u64 *args, const u32 *item, u64 merging, State *slots, State *scratch) {\n",
            &format!("    run({casts}item[0], item[1], item[2], item[3], merging, slots, scratch);\n}}\n"),
        ]
        .concat();
        Self { source, args: printer.args, groups: layout.frame.heads / layout.group, state_bytes, scratch_bytes }
    }
}

/// The one kernel that does all matrix products of `real`s. It has the same entry point as the others.
pub(crate) fn gemm_source(real: DType, vector_bytes: usize) -> String {
    prelude(real, vector_bytes / real.size(), 1) + include_str!("../../kernels/gemm.c")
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
        for ((place, begin, end), per_head) in spans {
            let Some(column) = self.sorted_column(place.row) else { continue };
            let ahead = format!("{}[e + {AHEAD}]", self.arg(column));
            let row = self.row_start(Arg::Read(place.node, place.dtype), place, &ahead);
            let size = place.dtype.size();
            let bytes = ((end - begin) * size).min(MAX_FETCH);
            let unit = bytes.next_power_of_two().min(64);
            let straddles = [place.row_size, begin, per_head * group].iter().any(|count| count * size % unit != 0);
            emit!(self, "ss_fetch({row} + h * {per_head} + {begin}, {bytes}, {});", u8::from(straddles));
        }
    }
}

/// The functions of `body` that reduce each vector of a group, or of a tile, to one lane, by a tree of shuffles.
fn across(ir: &Ir, body: &str, layout: &CpuLayout) -> String {
    let (lanes, block) = (layout.lanes, 16 / ir.declared.real.size());
    // The even or odd units of two vectors. Shuffles within 16 bytes are the cheap ones, so those steps come first.
    let shuffle = |step: usize, odd: usize, a: &str, b: &str| {
        let (unit, span) = if step < block { (1, block) } else { (block, lanes) };
        let source = |lane: usize| {
            let (base, at) = (lane / span * span, lane % span / unit * 2 + odd);
            (at * unit / span * lanes + base + at * unit % span + lane % unit).to_string()
        };
        format!("SS_SHUFFLE({a}, {b}, {})", (0..lanes).map(source).collect::<Vec<_>>().join(", "))
    };
    let function = |(name, fold, count): (String, Fold, usize)| {
        let mut text = format!("SS_INLINE nar {name}(const vec *parts) {{\n");
        let mut values: Vec<String> = (0..count).map(|part| format!("parts[{part}]")).collect();
        for step in (0..lanes.ilog2()).map(|level| 1 << level) {
            let join = |(at, pair): (usize, &[String])| {
                let [even, odd] = [0, 1].map(|odd| shuffle(step, odd, &pair[0], &pair[pair.len() - 1]));
                text += &format!("    const vec t{step}_{at} = ss_{}({even}, {odd});\n", fold.binary().name());
                format!("t{step}_{at}")
            };
            values = values.chunks(2).enumerate().map(join).collect();
        }
        format!("{text}    return {};\n}}\n", values[0])
    };
    let both = |fold: Fold| {
        [("across", layout.group), ("each", lanes)]
            .map(|(kind, count)| (format!("ss_{kind}_{}", fold.name()), fold, count))
    };
    [Fold::Sum, Fold::Max, Fold::Min]
        .into_iter()
        .flat_map(both)
        .filter(|(name, ..)| body.contains(name))
        .map(function)
        .collect()
}
