//! How a CPU kernel spreads a row over vector lanes.

use crate::codegen::mapping::{Layout, Mapping, Term, in_order, lane_sums};
use crate::codegen::tree::{Base, COLUMN, COLUMNS, Expr, Form, HEAD, Helper, IN_GROUP, Loop, Over, Stmt, VECTOR, Var};
use crate::codegen::tree::{call, choose, equal, less};
use crate::schedule::{Class, Frame, Index, Kernel, Place};
use crate::target::{Loops, Target};

/// The group of heads in hand, and its first head.
pub(super) const GROUP: Var = Var::new("group", Base::U64);
pub(super) const FIRST_HEAD: Var = Var::new("first_head", Base::Index);
pub(super) const SLOTS: Var = Var::new("slots", Base::Record("State")).in_form(Form::Writes);

/// Shuffles are cheap within this many bytes.
const BLOCK_BYTES: usize = 16;

pub(in crate::codegen) struct Lanes {
    pub frame: Frame,
    pub layout: Layout,
    /// The heads that lie side by side in one vector.
    pub packed: usize,
    /// The lanes of a block, and of the widest vector.
    pub block: usize,
    most: usize,
}

impl Lanes {
    pub fn new(kernel: &Kernel, target: &Target, choices: &Loops) -> Self {
        let (frame, size) = (kernel.frame(), kernel.real.size());
        let (block, most) = (BLOCK_BYTES / size, target.vector_bytes / size);
        let fits = |group: &usize| frame.heads.is_multiple_of(*group) && group * frame.width <= choices.held * most;
        let group = (1..=most.min(choices.group)).rev().find(fits).unwrap_or(1);
        let heads = most / frame.width;
        let can_pack = heads > 1 && frame.width > 1 && frame.width.is_power_of_two() && group.is_multiple_of(heads);
        let (packed, lanes) = match can_pack && is_dense(kernel) {
            true => (heads, most),
            false => (1, frame.width.max(group).next_power_of_two().clamp(block, most)),
        };
        let chunks = frame.width.div_ceil(lanes);
        let vectors = group / packed * chunks;
        let (holds_wide, has_idle_lanes) = (vectors <= choices.held, frame.heads == 1);
        let layout = Layout {
            lanes,
            group,
            chunks,
            vectors,
            holds_wide,
            holds_loads: false,
            has_idle_lanes,
            counts_all_edges: true,
        };
        Self { frame, layout, packed, block, most }
    }

    /// How many groups of heads a row has.
    pub fn groups(&self) -> usize {
        self.frame.heads / self.layout.group
    }

    pub fn describe(&self) -> String {
        let Layout { group, vectors, lanes, .. } = self.layout;
        format!("{group} heads at a time, in {vectors} vectors of {lanes}")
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

impl Mapping for Lanes {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn for_vectors(&self, body: Vec<Stmt>) -> Stmt {
        let (Layout { lanes, group, chunks, .. }, chunk) = (self.layout, Var::new("c", Base::Int));
        let tail = self.packed * self.frame.width - (chunks - 1) * lanes;
        let place = [
            Stmt::Let(VECTOR, IN_GROUP * chunks + chunk),
            Stmt::Let(HEAD, FIRST_HEAD + IN_GROUP * self.packed),
            Stmt::Let(COLUMN, chunk * lanes),
            Stmt::Let(
                COLUMNS,
                if tail == lanes || chunks == 1 { tail.into() } else { choose(less(chunk, chunks - 1), lanes, tail) },
            ),
        ];
        let inner = Loop::new(Over::Vectors, chunk, 0, chunks, place.into_iter().chain(body).collect());
        let outer = Loop::new(Over::Vectors, IN_GROUP, 0, group / self.packed, vec![Stmt::Loop(inner)]);
        // Spreading a narrow value over packed heads is a shuffle, whose lanes must be constants.
        Stmt::Loop(Loop { unrolled: (self.packed > 1).then_some(true), ..outer })
    }

    fn widen(&self, value: Var, class: Class) -> Expr {
        match class.per_head {
            true if self.packed > 1 => call!(Helper::Spread, value, IN_GROUP),
            true if self.layout.group > 1 => call!(Helper::Splat, value.at(IN_GROUP)),
            _ => value.into(),
        }
    }

    /// As the shuffles do: neighbours, then neighbouring pairs, and so on.
    fn add_up(&self, terms: &[Term]) -> Expr {
        let mut sums = lane_sums(terms, self.most);
        while sums.len() > 1 {
            sums = sums.chunks(2).map(in_order).collect();
        }
        in_order(&sums)
    }

    fn moves_whole(&self, _: Place) -> bool {
        true
    }

    fn rotates(&self, _: Place) -> Option<Var> {
        None
    }

    fn stores_if(&self, class: Class) -> Vec<Expr> {
        (!class.per_head && self.frame.heads > 1).then(|| equal(HEAD, 0)).into_iter().collect()
    }

    fn in_slot(&self, slot: Expr, field: Var) -> Expr {
        let whole = SLOTS.at(slot * self.groups() + GROUP).field(field);
        if field.base == Base::Wide { whole.at(VECTOR) } else { whole }
    }
}
