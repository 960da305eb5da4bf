//! Loops over a vertex's neighbours or a table's rows, and the reductions that end them.

use super::items::{Items, Values};
use super::kind::Kind;
use super::place::{Closure, Loop, Place, WHOLE_TABLE};
use super::trace::Trace;
use super::value::Value;
use super::vertex::Neighbor;
use crate::ir::{Fold, MapKind, Op, Reduction, SetId, SetKind};
use std::fmt;

/// A loop that has not run: one `T` for each neighbour of a vertex, or for each row of a table.
///
/// Every reduction over nothing gives 0, with gradient 0.
///
/// ```
/// # use sunstar::*;
/// let program = Program::trace(|t| {
///     let papers = t.vertices("papers");
///     let (cites, x) = (t.edges("cites", papers, papers), papers.input("x", [1]));
///     let spread = cites.update(|v| {
///         let rows = v.in_neighbors().map(|u| u.get(x));
///         rows.max() - rows.min()
///     });
///     t.output("spread", spread);
///     t.output("widest", spread.rows().max());
/// })?;
/// let device = Device::reference();
/// let x = Tensor::new(&device, [3], &[1.0f32, 2.0, 5.0])?;
/// let inputs = Inputs::new().graph("cites", &Graph::new(3, [(0, 1), (2, 1)])?).tensor("x", &x);
/// let [spread, widest] = program.run(&program.init(&device, 0)?, &inputs, ["spread", "widest"])?;
/// assert_eq!((spread.to_vec::<f32>()?, widest.scalar()?), (vec![0.0, 4.0, 0.0], 4.0));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Each<'t, T> {
    pub(super) trace: Trace<'t>,
    pub(super) each: Loop,
    /// Which rows count, if not all.
    pub(super) mask: Option<Value<'t>>,
    pub(super) items: T,
}

impl<'t> Value<'t> {
    /// A loop over the rows of this table. Its reductions give one shared row.
    #[track_caller]
    pub fn rows(self) -> Each<'t, Self> {
        let trace = self.trace;
        if self.is_shared() {
            let message = format!("`rows` needs a table, but this is {}", self.describe());
            trace.fail(message, "reduce along an axis of a shared value, as in `x.sum(0)`");
        } else if self.place != Place::Table {
            let help =
                "reduce over neighbours with `v.in_neighbors().map(..).sum()`, and over a table outside the closure";
            trace.fail("`rows` needs a whole table, but this is one row inside a closure", help);
        }
        trace.here();
        let each = Loop { closure: WHOLE_TABLE, map: trace.map(MapKind::All(self.ty().set)), tag: trace.tag() };
        Each::new(trace, each, self.placed(Place::Item(each)))
    }

    /// A loop over the rows for which `mask` is true.
    #[track_caller]
    pub fn rows_where(self, mask: Self) -> Each<'t, Self> {
        let rows = self.rows();
        if mask.ty().set != self.ty().set || mask.ty().shape.size() != 1 {
            let message = format!("cannot choose the rows of {} by {}", self.describe(), mask.describe());
            self.trace.fail(message, "a mask has one element for each row of the same set");
            return rows;
        }
        Each { mask: Some(mask.placed(Place::Table)), ..rows }
    }

    /// As [`rows`](Self::rows), but it works on one row in a closure too, and then loops over every row that the
    /// closure is run for: all edges, say, and not one vertex's. This is how a layer finds the statistics of its batch.
    #[track_caller]
    pub fn all_rows(self) -> Each<'t, Self> {
        let Some((row, closure)) = self.in_closure() else { return self.rows() };
        let table = row.placed(Place::Table);
        closure.mask.map_or(table.rows(), |mask| table.rows_where(Self::table(self.trace, mask, Kind::Bool)))
    }
}

impl<'t, T: Items<'t>> Each<'t, T> {
    pub(super) fn new(trace: Trace<'t>, each: Loop, items: T) -> Self {
        Self { trace, each, mask: None, items }
    }

    /// Applies a closure to each item.
    #[track_caller]
    pub fn map<U: Items<'t>>(self, body: impl Fn(T) -> U) -> Each<'t, U> {
        let Self { trace, each, mask, items } = begin_loop(self);
        end_loop(Each { trace, each, mask, items: () }, trace.call_back(|| body(items)))
    }

    /// Pairs each item with that of another loop over the same neighbours or rows.
    #[track_caller]
    pub fn zip<U: Items<'t>>(self, other: Each<'t, U>) -> Each<'t, (T, U)> {
        let Self { trace, each, mask, items } = self;
        if (each.closure, each.map) != (other.each.closure, other.each.map) {
            trace
                .fail("`zip` pairs two loops over different rows", "both must come from one vertex, or one set's rows");
        }
        let mask = match (mask, other.mask) {
            (Some(left), Some(right)) => Some(left.select(right, 0.0)),
            (left, right) => left.or(right),
        };
        Each { trace, each, mask, items: (items, other.items_in(each)) }
    }

    /// How many items there are.
    #[track_caller]
    pub fn count(self) -> Value<'t> {
        self.trace.here();
        self.group().count()
    }

    fn items_in(self, each: Loop) -> T {
        let neighbor = |mut neighbor: Neighbor<'t>| {
            neighbor.each = each;
            neighbor
        };
        self.items.rewrite(&|value| value.placed(Place::Item(each)), &neighbor)
    }

    fn group(&self) -> Group<'t> {
        Group { trace: self.trace, each: self.each, mask: self.mask.map(|mask| mask.placed(Place::Item(self.each))) }
    }
}

impl<'t, T: Values<'t>> Each<'t, T> {
    /// The sum.
    #[track_caller]
    pub fn sum(self) -> T {
        self.reduce(Group::sum)
    }

    /// The mean.
    #[track_caller]
    pub fn mean(self) -> T {
        self.reduce(Group::mean)
    }

    /// The elementwise maximum. Ties share the gradient equally, and NaN propagates.
    #[track_caller]
    pub fn max(self) -> T {
        self.reduce(|group, x| group.extreme(Fold::Max, x))
    }

    /// The elementwise minimum. Ties share the gradient equally, and NaN propagates.
    #[track_caller]
    pub fn min(self) -> T {
        self.reduce(|group, x| group.extreme(Fold::Min, x))
    }

    /// The variance, dividing by the count. It stays accurate when the mean is large.
    #[track_caller]
    pub fn var(self) -> T {
        self.reduce(Group::var)
    }

    /// The square root of [`var`](Self::var), with gradient 0 where it is 0.
    #[track_caller]
    pub fn std(self) -> T {
        self.reduce(|group, x| group.var(x).safe_sqrt())
    }

    /// Weights that add up to 1 over the loop, for each element of a row. No score overflows.
    ///
    /// A score of minus infinity gets weight 0, even if all do.
    #[track_caller]
    pub fn softmax(self) -> Self {
        let Self { trace, each, mask, .. } = self;
        Self { trace, each, mask, items: self.reduce(Group::softmax) }
    }

    /// The logarithm of the sum of the exponentials, without overflow. Over nothing, it alone is minus infinity.
    #[track_caller]
    pub fn log_sum_exp(self) -> T {
        self.reduce(Group::log_sum_exp)
    }

    /// Leaves the items unreduced: a table with a row for each edge, in the caller's order. A loop over a table's rows
    /// gives a table of that set.
    #[track_caller]
    pub fn per_edge(self) -> T {
        self.reduce(|group, x| group.masked(x, 0.0).placed(Place::Table))
    }

    #[track_caller]
    fn reduce(self, reduction: impl Fn(Group<'t>, Value<'t>) -> Value<'t>) -> T {
        self.trace.here();
        let group = self.group();
        self.items.map_values(|value| reduction(group, value))
    }
}

impl<'t> Each<'t, Value<'t>> {
    /// Replaces each id by the number of this loop's ids that equal it, itself included. For ids that are an input,
    /// the cost does not depend on their bound.
    ///
    /// ```
    /// # use sunstar::*;
    /// # Program::trace(|t| {
    /// # let things = t.vertices("things");
    /// # let (g, x) = (t.edges("facts", things, things), things.input("x", [8]));
    /// let relation = g.ids("relation", 474);
    /// // The sum over relations of each one's mean.
    /// let y = g.update(|v| {
    ///     let counts = v.in_neighbors().map(|u| u.edge(relation)).frequencies();
    ///     v.in_neighbors().zip(counts).map(|(u, count)| u.get(x) / count).sum()
    /// });
    /// # })?;
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn frequencies(self) -> Self {
        self.trace.here();
        Self { items: self.group().frequencies(self.items), ..self }
    }
}

/// What [`Each::map`] does before its closure, whose argument is the result's [`loop_item`].
#[track_caller]
pub fn begin_loop<'t, T: Items<'t>>(source: Each<'t, T>) -> Each<'t, T> {
    let (trace, mask) = (source.trace, source.mask);
    // A fresh tag tells this loop's item from that of a loop over the same neighbours around it.
    let each = Loop { tag: trace.tag(), ..source.each };
    let set = trace.sets(|sets| sets.map(each.map).from);
    trace.enter(Closure { place: Place::Item(each), set, mask: mask.map(|mask| mask.node) });
    Each { trace, each, mask, items: source.items_in(each) }
}

/// The item that a begun loop is at. That of `begun.zip(other)` has the other loop's too.
pub fn loop_item<T>(begun: Each<'_, T>) -> T {
    begun.items
}

/// What [`Each::map`] does with its closure's results.
#[track_caller]
pub fn end_loop<'t, T, U: Items<'t>>(begun: Each<'t, T>, results: U) -> Each<'t, U> {
    let Each { trace, each, mask, .. } = begun;
    trace.leave(Place::Item(each));
    let set = trace.sets(|sets| sets.map(each.map).from);
    let lift = |value: Value<'t>| match value.is_free() {
        true => value.repeated_over(set).placed(Place::Item(each)),
        false => value.moved_to(Place::Item(each)).unwrap_or(value),
    };
    let check = |neighbor: Neighbor<'t>| {
        if neighbor.each != each {
            trace.fail("this is the neighbour of another loop", "pair the two loops with `zip`");
        }
        neighbor
    };
    Each { trace, each, mask, items: results.rewrite(&lift, &check) }
}

impl<T: fmt::Debug> fmt::Debug for Each<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Each").field(&self.items).finish()
    }
}

/// The rows that one reduction covers.
#[derive(Clone, Copy)]
struct Group<'t> {
    trace: Trace<'t>,
    each: Loop,
    mask: Option<Value<'t>>,
}

impl<'t> Group<'t> {
    fn result_place(self) -> Place {
        match self.trace.sets(|sets| sets.map(self.each.map).to) {
            SetId::SHARED => Place::Table,
            _ => Place::Vertex { closure: self.each.closure },
        }
    }

    fn masked(self, x: Value<'t>, fill: f64) -> Value<'t> {
        self.mask.map_or(x, |mask| mask.select(x, fill).with_kind(x.kind))
    }

    fn aggregate(self, reduction: Reduction, x: Value<'t>) -> Value<'t> {
        x.apply(Op::Aggregate(reduction, self.each.map), None).placed(self.result_place())
    }

    fn count(self) -> Value<'t> {
        match self.mask {
            Some(mask) => self.aggregate(Reduction::SUM, mask.ne(0.0)).reshape([1]).with_kind(Kind::Whole(None)),
            None => Value::table(self.trace, self.trace.push(Op::Degree(self.each.map), &[], None), Kind::Whole(None))
                .placed(self.result_place()),
        }
    }

    fn frequencies(self, ids: Value<'t>) -> Value<'t> {
        let Some(bound) = ids.bound() else { return ids };
        let Some(by_id) = ids.as_map(bound) else {
            return self.sum(ids.one_hot()).pick(ids).with_kind(Kind::Whole(None));
        };
        let map = match self.result_place() {
            Place::Table => by_id,
            _ => self
                .trace
                .map(MapKind::ToPair(self.trace.sets(|sets| sets.intern_set(SetKind::Pairs(by_id, self.each.map))))),
        };
        let alike = Self { each: Loop { map, ..self.each }, ..self };
        alike.count().apply(Op::Gather(map), None).placed(ids.place)
    }

    fn sum(self, x: Value<'t>) -> Value<'t> {
        self.aggregate(Reduction::SUM, self.masked(x, 0.0)).with_kind(x.kind.real())
    }

    fn mean(self, x: Value<'t>) -> Value<'t> {
        self.sum(x) / self.count().maximum(1.0)
    }

    fn extreme(self, fold: Fold, x: Value<'t>) -> Value<'t> {
        let extreme = self.aggregate(Reduction::Fold(fold), self.masked(x, fold.identity()));
        self.count().gt(0.0).select(extreme, 0.0).with_kind(x.kind)
    }

    fn var(self, x: Value<'t>) -> Value<'t> {
        let (mean, top) = (self.mean(x), self.extreme(Fold::Max, x));
        // The mean of equal numbers may round away from them, and `std` would then have a gradient made of noise.
        let rounding = top.le(self.extreme(Fold::Min, x)).select(top - mean, 0.0).detach();
        self.mean((x - (mean + rounding)).square())
    }

    fn log_sum_exp(self, score: Value<'t>) -> Value<'t> {
        let score = self.masked(score, f64::NEG_INFINITY);
        let shift = self.aggregate(Reduction::Shift, score);
        let total = self.aggregate(Reduction::SUM, (score - shift).exp());
        total.eq(0.0).select(f64::NEG_INFINITY, shift + total.ln())
    }

    fn softmax(self, score: Value<'t>) -> Value<'t> {
        let score = self.masked(score, f64::NEG_INFINITY);
        let weight = (score - self.aggregate(Reduction::Shift, score)).exp();
        let total = self.aggregate(Reduction::SUM, weight);
        weight / total.eq(0.0).select(1.0, total)
    }
}
