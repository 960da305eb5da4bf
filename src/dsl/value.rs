//! A traced table, and the rules for which values may meet.

use super::kind::Kind;
use super::place::{Closure, Loop, Place, WHOLE_TABLE};
use super::tape::Guard;
use super::trace::Trace;
use crate::base::{DType, Error, ErrorKind, Shape};
use crate::ir::{NodeId, Op, SetId, Type};
use std::fmt;

/// A table being traced: a row for each vertex, a row for each edge, or one shared row.
///
/// Operators work on a row at a time, and shapes and axes are those of one row. Rows broadcast at equal rank or from
/// one element, and reductions keep their axis.
///
/// ```
/// # use sunstar::*;
/// Program::trace(|t| {
///     let heads = t.vertices("papers").input("x", [32]).reshape([4, 8]);
///     let lengths = heads.norm(-1);
///     assert_eq!((lengths.shape(), (heads / lengths).shape()), (vec![4, 1], vec![4, 8]));
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Value<'t> {
    pub(super) trace: Trace<'t>,
    pub(super) node: NodeId,
    pub(super) kind: Kind,
    pub(super) place: Place,
}

impl<'t> Value<'t> {
    /// The shape of one row.
    pub fn shape(self) -> Vec<usize> {
        self.ty().shape.dims()
    }

    /// The length of a row's last axis.
    pub fn width(self) -> usize {
        self.ty().shape.last()
    }

    /// The element type that this value would have as an output. One made of numbers and counts alone says `F32`,
    /// but comes out as `F64` if the program computes in that.
    pub fn dtype(self) -> DType {
        self.kind.dtype(DType::F32)
    }

    /// Rounds to another element type. Gradients pass through a cast between floating-point types.
    #[track_caller]
    pub fn cast(self, dtype: DType) -> Self {
        self.apply(Op::Cast(dtype), None).with_kind(Kind::of(dtype))
    }

    /// The same numbers, with no gradient.
    #[track_caller]
    pub fn detach(self) -> Self {
        self.apply(Op::Detach, None)
    }

    /// The gradient of this value, one shared number, with respect to `x`. It can be differentiated again.
    ///
    /// ```
    /// # use sunstar::*;
    /// let program = Program::trace(|t| {
    ///     let x = t.param("x", [1], Init::Const(2.0));
    ///     t.output("curvature", x.pow(3.0).grad(x).grad(x));
    /// })?;
    /// let state = program.init(&Device::reference(), 0)?;
    /// assert_eq!(program.run(&state, &Inputs::new(), "curvature")?.scalar()?, 12.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn grad(self, x: Self) -> Self {
        if !self.is_shared() || self.ty().shape.size() != 1 {
            self.trace.fail(
                format!("`grad` needs one shared number, but this is {}", self.describe()),
                "reduce it first, as in `y.sum(-1).rows().sum()`",
            );
            return x;
        }
        if !matches!(x.kind, Kind::Float(_) | Kind::Loose) {
            let message = format!("there is no gradient with respect to {}, which is {}", x.describe(), x.dtype());
            self.trace.fail(message, "`cast` it to a floating-point type, and compute from the cast");
        }
        Self { node: self.trace.push(Op::Grad, &[self.node, x.node], None), ..x }
    }

    /// Makes tracing fail with this message: how a function with no [`Scope`](crate::Scope) refuses its arguments.
    #[track_caller]
    pub fn fail(self, message: impl Into<String>) {
        self.trace.report(Error::new(ErrorKind::Trace, message));
    }

    /// The same value, but a call that computes it fails with this message unless `condition`, one shared number, is
    /// true: how a layer refuses what only a call's inputs show. A step that fails leaves the state as it was.
    ///
    /// ```
    /// # use sunstar::*;
    /// let program = Program::trace(|t| {
    ///     let x = t.input("x", [1]);
    ///     t.output("y", x.ln().require(x.gt(0.0), "x must be positive"));
    /// })?;
    /// let device = Device::reference();
    /// let inputs = Inputs::new().tensor("x", &Tensor::new(&device, [1], &[-1.0f32])?);
    /// let error = program.run(&program.init(&device, 0)?, &inputs, "y").unwrap_err();
    /// assert!(error.to_string().ends_with("x must be positive"));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn require(self, condition: Self, message: impl Into<String>) -> Self {
        if !condition.is_free() || condition.ty().shape.size() != 1 {
            let message = format!("a requirement must be one shared number, but it is {}", condition.describe());
            self.trace.fail(message, "reduce it first, as in `holds.min(-1).rows().min()`");
            return self;
        }
        // A node of its own, so that other uses of this value are not guarded.
        let (guarded, condition) = (self.reshape(self.shape()), condition.flatten().node);
        let error = Error::input(message).at(self.trace.line());
        self.trace.tape(|tape| tape.guards.push(Guard { value: guarded.node, condition, error }));
        guarded
    }

    #[track_caller]
    pub(super) fn literal(trace: Trace<'t>, number: f64) -> Self {
        Self::table(trace, trace.push(Op::constant(number), &[], None), Kind::Loose)
    }

    pub(super) fn table(trace: Trace<'t>, node: NodeId, kind: Kind) -> Self {
        Self { trace, node, kind, place: Place::Table }
    }

    pub(super) fn ty(self) -> Type {
        self.trace.ty(self.node)
    }

    pub(super) fn is_shared(self) -> bool {
        self.ty().set == SetId::SHARED
    }

    /// Whether any closure may use it as it is.
    pub(super) fn is_free(self) -> bool {
        self.place == Place::Table && self.is_shared()
    }

    pub(super) fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub(super) fn placed(self, place: Place) -> Self {
        Self { place, ..self }
    }

    /// An operator on this value alone, with the row shape that it chooses.
    #[track_caller]
    pub(super) fn apply(self, op: Op, shape: Option<Shape>) -> Self {
        let given = shape.map(|shape| Type { shape, ..self.ty() });
        Self { node: self.trace.push(op, &[self.node], given), ..self }
    }

    /// Repeats a shared row for every row of `set`, and short axes to `shape`.
    #[track_caller]
    pub(super) fn expand(self, ty: Type) -> Self {
        if self.ty() == ty {
            return self;
        }
        Self { node: self.trace.push(Op::Expand, &[self.node], Some(ty)), ..self }
    }

    #[track_caller]
    pub(super) fn repeated_over(self, set: SetId) -> Self {
        self.expand(Type { set, ..self.ty() })
    }

    /// Brings values to the one place where they can meet, or reports why there is none.
    #[track_caller]
    pub(super) fn meet(values: &mut [Self]) -> Option<Place> {
        let rank = |value: &Self| match value.place {
            _ if value.is_free() => 0,
            Place::Table => 1,
            Place::Vertex { .. } => 2,
            Place::Item(_) => 3,
        };
        if values.iter().any(|value| rank(value) == 1) {
            values.iter_mut().for_each(|value| *value = value.for_table());
        }
        let lead = values.iter().copied().max_by_key(rank)?;
        for value in values.iter_mut().filter(|value| !value.is_free()) {
            if lead.place == Place::Table && value.ty().set != lead.ty().set {
                lead.trace.fail(
                    format!("cannot combine {} with {}", value.describe(), lead.describe()),
                    "tables of different sets meet in `update` or `map` of the edges between them",
                );
                return None;
            }
            *value = value.moved_to(lead.place)?;
        }
        Some(lead.place)
    }

    /// This value as a row of the running closure, unless there is none or this is a whole table.
    #[track_caller]
    pub(super) fn in_closure(self) -> Option<(Self, Closure)> {
        let closure = self.trace.tape(|tape| tape.closures.last().map(|open| open.closure))?;
        let row = match self.place {
            Place::Table if !self.is_shared() => return None,
            Place::Table => self.repeated_over(closure.set).placed(closure.place),
            _ => self.moved_to(closure.place)?,
        };
        Some((row, closure))
    }

    /// What to use with a whole table. A closure may compute tables, and a draw that goes into one is not its row's.
    pub(super) fn for_table(self) -> Self {
        let form = self.trace.tape(|tape| tape.shared_forms.get(&self.node).copied());
        form.map_or(self, |node| Self::table(self.trace, node, self.kind))
    }

    /// A value that is not free, as seen from `place`.
    #[track_caller]
    pub(super) fn moved_to(self, place: Place) -> Option<Self> {
        let closure = |place| match place {
            Place::Table => None,
            Place::Vertex { closure } | Place::Item(Loop { closure, .. }) => Some(closure),
        };
        let (message, help) = match (self.place, place) {
            _ if self.place == place => return Some(self),
            (Place::Vertex { closure }, Place::Item(each)) if closure == each.closure => {
                return Some(self.apply(Op::Gather(each.map), None).placed(place));
            }
            (Place::Table, _) => {
                let set = self.ty().set;
                let help = match closure(place) {
                    Some(WHOLE_TABLE) => "pair the rows of two tables with `x.rows().zip(y.rows())`",
                    _ if self.trace.sets(|sets| sets.is_edges(set)) => "read this edge's row with `u.edge(e)`",
                    _ => "read it at one end of the edge, with `u.get(h)` or `v.get(h)`",
                };
                (format!("this closure works on one row, but it uses {}", self.describe()), help)
            }
            _ if closure(self.place) != closure(place) => (
                "this value belongs to another closure".into(),
                "return it from its own `update` or `map`, and read that table with `get` or `edge`",
            ),
            _ => (
                "this value depends on the neighbour of another loop".into(),
                "reduce outside the `map`, or pair the two loops with `zip`",
            ),
        };
        self.trace.fail(message, help);
        None
    }

    /// An elementwise operator.
    #[track_caller]
    pub(super) fn combine<const N: usize>(op: Op, mut values: [Self; N], kind: Kind) -> Self {
        let first = values[0];
        let Some(place) = Self::meet(&mut values) else { return first };
        let shapes = values.map(|value| value.ty().shape);
        if shapes.into_iter().try_fold(shapes[0], Shape::broadcast).is_none() {
            let shapes: Vec<String> = shapes.iter().map(|shape| format!("{shape:?}")).collect();
            let name = first.trace.tape(|tape| tape.ir.op_name(op));
            first.trace.fail(
                format!("`{name}` cannot broadcast rows of shape {}", shapes.join(" and ")),
                "rows broadcast at equal rank, along axes of length 1, or from one element: `reshape` one of them",
            );
            return first;
        }
        let operands = values.map(|value| value.node);
        let node = match first.trace.exactly(op, &operands) {
            Some(node) => node,
            None => first.trace.push(op, &operands, None),
        };
        Self { trace: first.trace, node, kind, place }
    }

    pub(super) fn joint_kind(self, other: Self) -> Kind {
        Kind::join((self.kind, self.is_shared()), (other.kind, other.is_shared()))
    }

    /// The value in a message: its name if it has one, its rows and its shape.
    pub(super) fn describe(self) -> String {
        self.trace.tape(|tape| {
            let Type { set, shape } = tape.ir[self.node].ty;
            let name = match tape.ir[self.node].op {
                Op::Leaf(leaf) => format!("{:?}, ", tape.ir.leaf(leaf).name),
                _ => String::new(),
            };
            match set {
                SetId::SHARED => format!("{name}a shared value of shape {shape:?}"),
                _ => format!("{name}a table with a {shape:?} row for each of {}", tape.ir.sets().name(set)),
            }
        })
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe())
    }
}
