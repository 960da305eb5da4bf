//! How a CPU kernel spreads a row over vector lanes, and the shuffles between its wide and narrow values.

use super::Layout;
use super::reduction::{in_order, lane_sums};
use crate::ir::Fold;
use crate::schedule::{Class, Frame, Index, Kernel, Place};

/// The most vectors of a row that are unrolled, or held in a local array.
const MAX_UNROLLED: usize = 16;
const MAX_HELD: usize = 64;

pub(crate) struct CpuLayout {
    frame: Frame,
    pub(super) lanes: usize,
    group: usize,
    /// The heads that lie side by side in one vector.
    packed: usize,
    /// The lanes in 16 bytes, within which shuffles are cheap.
    block: usize,
    /// The lanes of the widest vector.
    most: usize,
}

impl CpuLayout {
    /// The layout on a processor whose vectors have `vector_bytes` bytes.
    pub fn new(kernel: &Kernel, vector_bytes: usize) -> Self {
        let (frame, size) = (kernel.frame(), kernel.real.size());
        let (block, most) = (16 / size, vector_bytes / size);
        let fits = |group: &usize| frame.heads.is_multiple_of(*group) && group * frame.width <= MAX_HELD * most;
        let group = (1..=most.min(8)).rev().find(fits).unwrap_or(1);
        let packed = most / frame.width;
        if packed > 1
            && frame.width > 1
            && frame.width.is_power_of_two()
            && group.is_multiple_of(packed)
            && is_dense(kernel)
        {
            return Self { frame, lanes: most, group, packed, block, most };
        }
        Self {
            frame,
            lanes: frame.width.max(group).next_power_of_two().clamp(block, most),
            group,
            packed: 1,
            block,
            most,
        }
    }

    pub fn describe(&self) -> String {
        format!("{} heads at a time, in {} vectors of {}", self.group, self.vectors(), self.lanes)
    }

    /// The shuffling functions that `body` calls.
    pub(super) fn shuffles(&self, body: &str) -> String {
        let mut text = if body.contains("ss_spread") { self.spread() } else { String::new() };
        for fold in [Fold::Sum, Fold::Max, Fold::Min] {
            // One for a group's heads, and one for a tile's units.
            for (kind, count) in [("across", self.group / self.packed), ("each", self.lanes)] {
                let name = format!("ss_{kind}_{}", fold.name());
                text.extend(body.contains(&name).then(|| self.reduction(&name, fold, count)));
            }
        }
        text
    }

    fn shuffle(&self, [a, b]: [&str; 2], source: impl Fn(usize) -> usize) -> String {
        let sources: Vec<String> = (0..self.lanes).map(|lane| source(lane).to_string()).collect();
        format!("SS_SHUFFLE({a}, {b}, {})", sources.join(", "))
    }

    /// The function that gives each lane of the `g`th packed vector its own head's number.
    fn spread(&self) -> String {
        let case = |g: usize| {
            let shuffle = self.shuffle(["x", "x"], |lane| g * self.packed + lane / self.frame.width);
            format!("    if (g == {g}) return {shuffle};\n")
        };
        format!(
            "SS_INLINE vec ss_spread(nar x, int g) {{\n{}    return x;\n}}\n",
            (0..self.vectors()).map(case).collect::<String>()
        )
    }

    /// A function that reduces each head of `count` vectors to one lane, by a tree of shuffles. Whatever the
    /// layout, it joins neighbours, then neighbouring pairs, and so on, as `add_up` does.
    fn reduction(&self, name: &str, fold: Fold, count: usize) -> String {
        let mut text = format!("SS_INLINE nar {name}(const vec *parts) {{\n");
        let mut values: Vec<String> = (0..count).map(|part| format!("parts[{part}]")).collect();
        for step in (0..(self.lanes / self.packed).ilog2()).map(|level| 1 << level) {
            // Each step takes the even and the odd units of two vectors. The cheap steps come first, but they leave
            // the heads in order only if the whole vector is reduced.
            let (unit, span) = match step {
                _ if self.packed > 1 => (1, self.lanes),
                _ if step < self.block => (1, self.block),
                _ => (self.block, self.lanes),
            };
            let source = |lane: usize, odd: usize| {
                let (base, at) = (lane / span * span, lane % span / unit * 2 + odd);
                at * unit / span * self.lanes + base + at * unit % span + lane % unit
            };
            let join = |(at, pair): (usize, &[String])| {
                let [even, odd] =
                    [0, 1].map(|odd| self.shuffle([&pair[0], &pair[pair.len() - 1]], |lane| source(lane, odd)));
                text += &format!("    const vec t{step}_{at} = ss_{}({even}, {odd});\n", fold.binary().name());
                format!("t{step}_{at}")
            };
            values = values.chunks(2).enumerate().map(join).collect();
        }
        format!("{text}    return {};\n}}\n", values[0])
    }
}

/// Whether every wide value runs on from one head to the next, so that a vector can span several.
fn is_dense(kernel: &Kernel) -> bool {
    let runs_on = |index: Index| {
        !kernel.indexing.class(index).wide
            || index.digits.is_none() && index.per_head == index.per_lane * kernel.frame().width
    };
    kernel.stores.iter().all(|(place, _)| runs_on(place.index))
        && kernel.instrs.iter().all(|each| each.instr.index().is_none_or(runs_on))
}

impl Layout for CpuLayout {
    fn group(&self) -> usize {
        self.group
    }

    fn chunks(&self) -> usize {
        self.frame.width.div_ceil(self.lanes)
    }

    fn vectors(&self) -> usize {
        self.group / self.packed * self.chunks()
    }

    fn holds_wide(&self) -> bool {
        self.vectors() <= MAX_HELD
    }

    fn holds_loads(&self) -> bool {
        false
    }

    fn open_wide(&self, registers: bool) -> [String; 2] {
        let (packed, chunks, lanes) = (self.packed, self.chunks(), self.lanes);
        let unroll = |whole: bool| format!("#pragma GCC unroll {}", if whole { MAX_UNROLLED } else { 1 });
        let all = packed > 1 || registers && self.vectors() <= MAX_UNROLLED;
        let tail = packed * self.frame.width - (chunks - 1) * lanes;
        [
            format!("{}\nfor (int g = 0; g < {}; g++) {{", unroll(all), self.group / packed),
            format!(
                "{}\nfor (int c = 0; c < {chunks}; c++) {{\n\
                 const i64 k = g * {chunks} + c, h = first_head + g * {packed}, d = c * {lanes}, n = c < {} ? {lanes} : {tail};",
                unroll(all || chunks <= 3),
                chunks - 1
            ),
        ]
    }

    fn add_up(&self, terms: &[Vec<String>]) -> String {
        let mut sums = lane_sums(terms, self.most);
        while sums.len() > 1 {
            sums = sums.chunks(2).map(in_order).collect();
        }
        sums.concat()
    }

    fn widen(&self, name: &str, class: Class) -> String {
        match class.per_head {
            true if self.packed > 1 => format!("ss_spread({name}, g)"),
            true if self.group > 1 => format!("ss_splat({name}[g])"),
            _ => name.into(),
        }
    }

    fn moves_whole(&self, _: Place) -> bool {
        true
    }

    fn stores_if(&self, class: Class) -> Vec<&'static str> {
        if !class.per_head && self.frame.heads > 1 { vec!["h == 0"] } else { Vec::new() }
    }
}
