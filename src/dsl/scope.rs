//! Declaring what a program takes, keeps and gives.

use super::kind::Kind;
use super::operand::Operand;
use super::place::Place;
use super::reach;
use super::tape::Namespace;
use super::trace::Trace;
use super::value::Value;
use crate::base::{DType, Error, ErrorKind, Init, Shape};
use crate::ir::{Leaf, LeafId, Op, Role, SetId, SetKind, StateKind, Type};
use std::fmt;
use std::ops::Div;

/// A place in the tree of names, from which sets, inputs, state and outputs are declared.
///
/// `p / "convs" / 0` extends the name, so that its parameter `"bias"` is `convs.0.bias`.
///
/// ```
/// # use sunstar::*;
/// let program = Program::trace(|t| {
///     let x = t.vertices("papers").input("x", [8]);
///     t.output("y", (0..2).fold(x, |h, layer| h.linear(t / "lins" / layer, 8).relu()));
/// })?;
/// let state = program.init(&Device::cpu(), 0)?;
/// assert!(state.names().eq(["lins.0.bias", "lins.0.weight", "lins.1.bias", "lins.1.weight"]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Scope<'t> {
    pub(super) trace: Trace<'t>,
    pub(super) name: usize,
    pub(super) tied: bool,
    pub(super) dtype: DType,
}

impl<'t> Scope<'t> {
    pub(super) fn root(trace: Trace<'t>) -> Self {
        Self { trace, name: 0, tied: false, dtype: DType::F32 }
    }

    /// An input of one shared row, such as a learning rate.
    #[track_caller]
    pub fn input(self, name: &str, shape: impl AsRef<[usize]>) -> Value<'t> {
        self.input_of(SetId::SHARED, name, shape.as_ref())
    }

    /// An input of one whole number below `bound`.
    #[track_caller]
    pub fn ids(self, name: &str, bound: usize) -> Value<'t> {
        self.ids_of(SetId::SHARED, name, bound)
    }

    /// An input of one `bool`.
    #[track_caller]
    pub fn mask(self, name: &str) -> Value<'t> {
        self.mask_of(SetId::SHARED, name)
    }

    /// Makes `value` something that a call can ask for.
    #[track_caller]
    pub fn output(self, name: &str, value: Value<'t>) {
        let name = self.path(name);
        self.trace.declare(Namespace::Outputs, &name, None);
        if value.place != Place::Table {
            let help = "return it from `update` or `map`, and make that table the output";
            self.trace.fail(format!("the output {name:?} is one row inside a closure"), help);
        }
        self.trace.tape(|tape| tape.outputs.push((name, value.node, value.kind)));
    }

    /// A shared row of fixed numbers.
    #[track_caller]
    pub fn constant(self, numbers: impl IntoIterator<Item = f64>) -> Value<'t> {
        let numbers: Vec<f64> = numbers.into_iter().collect();
        if self.trace.shape(&[numbers.len()]).size() == 1 {
            return Value::literal(self.trace, numbers.first().copied().unwrap_or_default());
        }
        let table = self.trace.tape(|tape| {
            // Equal tables are one, so that the work on them is shared too.
            let tables = &mut tape.ir.declared.tables;
            let is_equal = |table: &[f64]| table.iter().map(|x| x.to_bits()).eq(numbers.iter().map(|x| x.to_bits()));
            tables.iter().position(|table| is_equal(table)).unwrap_or_else(|| {
                tables.push(numbers.into());
                tables.len() - 1
            }) as u32
        });
        Value::table(self.trace, self.trace.push(Op::Table(table), &[], None), Kind::Loose)
    }

    /// A trained weight.
    #[track_caller]
    pub fn param(self, name: &str, shape: impl AsRef<[usize]>, init: Init) -> Value<'t> {
        self.state(StateKind::Param, name, SetId::SHARED, shape.as_ref(), init)
    }

    /// State that is saved with the weights but not trained, such as a running mean.
    #[track_caller]
    pub fn buffer(self, name: &str, shape: impl AsRef<[usize]>, init: Init) -> Value<'t> {
        self.state(StateKind::Buffer, name, SetId::SHARED, shape.as_ref(), init)
    }

    /// An optimiser's state, which only a checkpoint saves.
    #[track_caller]
    pub fn slot(self, name: &str, shape: impl AsRef<[usize]>, init: Init) -> Value<'t> {
        self.state(StateKind::Slot, name, SetId::SHARED, shape.as_ref(), init)
    }

    /// A trained table of `rows` rows of this shape, such as embeddings, of which a call reads only those that its ids
    /// name. The value holds just those rows: [`pick`](Value::pick) from it by ids that are an input, and train it with
    /// [`SparseAdam`](crate::nn::SparseAdam) or [`Adagrad`](crate::nn::Adagrad). The state holds it whole.
    #[track_caller]
    pub fn table(self, name: &str, rows: usize, shape: impl AsRef<[usize]>, init: Init) -> Value<'t> {
        if !(1..=Shape::MAX_SIZE).contains(&rows) {
            self.trace.fail(format!("the table {name:?} has {rows} rows"), "a table has from 1 to 2^31 - 1");
        }
        let used = SetKind::Used { name: self.path(name), rows };
        self.state(StateKind::Param, name, self.trace.sets(|sets| sets.intern_set(used)), shape.as_ref(), init)
    }

    /// A [`slot`](Self::slot) with a number for each of a parameter's. For a table, a call has the same rows of both.
    #[track_caller]
    pub fn slot_like(self, name: &str, weight: Value<'t>, init: Init) -> Value<'t> {
        let set = if weight.is_table() { weight.ty().set } else { SetId::SHARED };
        self.state(StateKind::Slot, name, set, &weight.shape(), init)
    }

    /// The [tables](Self::table) declared so far under this scope that nothing trains yet, with their names relative to it.
    pub fn untrained_tables(self) -> Vec<(String, Value<'t>)> {
        let is_assigned =
            |node| self.trace.tape(|tape| tape.assigns.iter().any(|&(leaf, _)| Some(leaf) == tape.state(node)));
        self.trained().into_iter().filter(|(_, weight)| weight.is_table() && !is_assigned(weight.node)).collect()
    }

    /// The parameters declared so far under this scope, but for tables, with their names relative to it.
    pub fn params(self) -> Vec<(String, Value<'t>)> {
        self.trained().into_iter().filter(|(_, weight)| !weight.is_table()).collect()
    }

    fn trained(self) -> Vec<(String, Value<'t>)> {
        let prefix = self.path("");
        self.trace.tape(|tape| {
            let params =
                tape.ir.declared.leaves.iter().filter(|leaf| matches!(leaf.role, Role::State(StateKind::Param, _)));
            let relative = |leaf: &Leaf| {
                let node = (*tape.names.get(&(Namespace::Data, leaf.name.clone()))?)?;
                Some((leaf.name.strip_prefix(&prefix)?.into(), Value::table(self.trace, node, Kind::of(leaf.dtype))))
            };
            params.filter_map(relative).collect()
        })
    }

    /// Those of [`params`](Self::params) that `loss` has no gradient by in a step, as when they are unused or
    /// detached. An optimiser leaves them as they are, with no decay and no momentum.
    pub fn frozen_params(self, loss: Value<'t>) -> Vec<(String, Value<'t>)> {
        let reached = self.trace.tape(|tape| reach::differentiated(&tape.ir, loss.node));
        self.params().into_iter().filter(|(_, weight)| !reached[weight.node.index()]).collect()
    }

    /// Each of [`params`](Self::params) with the gradient of `loss`, which is 0 for the
    /// [frozen](Self::frozen_params) ones: what an optimiser starts from.
    ///
    /// It refuses a loss that no parameter of the program can change, and makes a step fail if the loss is not finite.
    ///
    /// ```
    /// # use sunstar::*;
    /// let program = Program::trace(|t| {
    ///     let loss = (t.param("w", [1], Init::Const(0.0)) - 3.0).square();
    ///     for (_name, weight, gradient) in t.gradients(loss) {
    ///         t.assign(weight, weight - 0.25 * gradient.sign());
    ///     }
    /// })?;
    /// let mut state = program.init(&Device::reference(), 0)?;
    /// program.step(&mut state, &Inputs::new(), [])?;
    /// assert_eq!(state.get("w")?.scalar()?, 0.25);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn gradients(self, loss: Value<'t>) -> Vec<(String, Value<'t>, Value<'t>)> {
        self.require_finite("the loss", loss);
        let (params, root) = (self.params(), Self::root(self.trace));
        if params.is_empty() {
            let help = "call the optimiser after the layers, with a scope that holds them";
            self.trace.fail("there is no parameter to train under this scope", help);
        } else if root.frozen_params(loss).len() == root.params().len()
            && !root.trained().iter().any(|(_, weight)| weight.is_table() && loss.has_gradient_by(*weight))
        {
            let help = "compute it from the layers' results; `argmax`, comparisons and `detach` pass no gradient";
            self.trace.fail("no gradient flows from the loss to any parameter", help);
        }
        params.into_iter().map(|(name, weight)| (name, weight, loss.grad(weight))).collect()
    }

    /// Gives a parameter, buffer or slot its next value. A step reads the old state, then applies all of these.
    #[track_caller]
    pub fn assign(self, state: Value<'t>, next: impl Operand<'t>) {
        let next = next.beside(state);
        let Some(leaf) = self.trace.tape(|tape| tape.state(state.node)) else {
            let help = "pass the value that `param`, `buffer` or `slot` returned";
            return self.trace.fail(format!("cannot assign to {}", state.describe()), help);
        };
        let shape = state.ty().shape;
        let has_its_rows = next.is_free() || next.ty().set == state.ty().set && next.place == Place::Table;
        if !has_its_rows || next.ty().shape.size() > 1 && next.ty().shape.broadcast(shape) != Some(shape) {
            let help = "state is one shared row: reduce a table with `rows()`, and `reshape` to fit";
            return self.trace.fail(format!("cannot assign {} to {}", next.describe(), state.describe()), help);
        }
        if self.trace.tape(|tape| tape.assigns.iter().any(|(assigned, _)| *assigned == leaf)) {
            let help = "work out one next value, and give each optimiser its own scope of parameters";
            return self.trace.fail(format!("{} is assigned twice", state.describe()), help);
        }
        let next = next.expand(state.ty());
        self.trace.tape(|tape| tape.assigns.push((leaf, next.node)));
    }

    /// As [`assign`](Self::assign), but it may follow others: `change` is given the next value so far. So a layer
    /// that is applied twice updates its statistics twice.
    #[track_caller]
    pub fn assign_with(self, state: Value<'t>, change: impl FnOnce(Value<'t>) -> Value<'t>) {
        let earlier = self.trace.tape(|tape| {
            let at = tape.assigns.iter().position(|&(leaf, _)| Some(leaf) == tape.state(state.node))?;
            Some(tape.assigns.remove(at).1)
        });
        let next = self.trace.call_back(|| change(earlier.map_or(state, |node| Value { node, ..state })));
        self.assign(state, next);
    }

    /// Makes a step fail, and leave the state as it was, unless this shared number is finite.
    ///
    /// `what` names the number in the error. The optimisers do this for their loss.
    #[track_caller]
    pub fn require_finite(self, what: &str, value: Value<'t>) {
        if !value.is_free() || value.ty().shape.size() != 1 {
            let message = format!("{what} must be one shared number, but it is {}", value.describe());
            return self.trace.fail(message, "reduce it first, as in `x.mean(-1).rows().mean()`");
        }
        self.trace.tape(|tape| tape.checks.push((what.into(), value.node)));
    }

    /// True in a step and false in a run. A `select` on it costs nothing: only the chosen side is compiled.
    #[track_caller]
    pub fn training(self) -> Value<'t> {
        Value::table(self.trace, self.trace.push(Op::Training, &[], None), Kind::Bool)
    }

    /// A scope in which declaring the same state again shares it.
    pub fn tied(self) -> Self {
        Self { tied: true, ..self }
    }

    /// A scope whose inputs and state, and those of the sets it declares, have this element type.
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Makes tracing fail with this message: how a layer refuses its arguments.
    #[track_caller]
    pub fn fail(self, message: impl Into<String>) {
        self.trace.report(Error::new(ErrorKind::Trace, message));
    }

    pub(super) fn path(self, name: &str) -> String {
        self.trace.tape(|tape| format!("{}{name}", tape.scopes[self.name]))
    }

    #[track_caller]
    pub(super) fn input_of(self, set: SetId, name: &str, shape: &[usize]) -> Value<'t> {
        let ty = Type { set, shape: self.trace.shape(shape) };
        self.leaf(Leaf { name: self.path(name), ty, dtype: self.dtype, role: Role::Input })
    }

    #[track_caller]
    pub(super) fn ids_of(self, set: SetId, name: &str, bound: usize) -> Value<'t> {
        let (name, ty) = (self.path(name), Type { set, shape: Shape::ONE });
        if !(1..=Shape::MAX_SIZE).contains(&bound) {
            self.trace.fail(format!("the ids {name:?} have the bound {bound}"), "a bound is from 1 to 2^31 - 1");
        }
        let bound = bound.clamp(1, Shape::MAX_SIZE);
        self.leaf(Leaf { name, ty, dtype: DType::I64, role: Role::Ids(bound) }).with_kind(Kind::Whole(Some(bound)))
    }

    #[track_caller]
    pub(super) fn mask_of(self, set: SetId, name: &str) -> Value<'t> {
        self.with_dtype(DType::Bool).input_of(set, name, &[1])
    }

    #[track_caller]
    fn state(self, state_kind: StateKind, name: &str, set: SetId, shape: &[usize], init: Init) -> Value<'t> {
        let (name, ty) = (self.path(name), Type { set, shape: self.trace.shape(shape) });
        if state_kind == StateKind::Param && !self.dtype.is_float() {
            let message = format!("the parameter {name:?} is {}, which has no gradient", self.dtype);
            self.trace.fail(message, "use a floating-point type, or make it a `buffer`");
        }
        if matches!(init, Init::Uniform(scale) | Init::Normal(scale) if !(0.0..f64::INFINITY).contains(&scale)) {
            self.trace.fail(format!("{name:?} would start as {init:?}"), "its scale is finite and not negative");
        }
        let earlier = self.trace.tape(|tape| {
            let node = (*tape.names.get(&(Namespace::Data, name.clone()))?)?;
            let Op::Leaf(leaf) = tape.ir[node].op else { return None };
            Some((node, tape.ir.leaf(leaf).clone()))
        });
        match earlier {
            Some((node, leaf)) if self.tied && matches!(leaf.role, Role::State(theirs, _) if theirs == state_kind) => {
                if (leaf.ty, leaf.dtype) != (ty, self.dtype) {
                    let (first, now) = (leaf.ty.shape, ty.shape);
                    let message = format!("{name:?} is tied to {} {first:?}, not {} {now:?}", leaf.dtype, self.dtype);
                    self.trace.fail(message, "tied weights have one shape and type");
                }
                Value::table(self.trace, node, Kind::of(leaf.dtype))
            }
            _ => self.leaf(Leaf { name, ty, dtype: self.dtype, role: Role::State(state_kind, init) }),
        }
    }

    #[track_caller]
    fn leaf(self, leaf: Leaf) -> Value<'t> {
        let (name, kind) = (leaf.name.clone(), Kind::of(leaf.dtype));
        let id = self.trace.tape(|tape| {
            let id = LeafId::new(tape.ir.declared.leaves.len());
            if matches!(leaf.role, Role::State(..)) {
                tape.last_param = Some(id);
            }
            tape.ir.declared.leaves.push(leaf);
            id
        });
        let node = self.trace.push(Op::Leaf(id), &[], None);
        self.trace.declare(Namespace::Data, &name, Some(node));
        Value::table(self.trace, node, kind)
    }
}

impl Value<'_> {
    /// Whether a step's gradient of this value reaches `x`, which it does not if `x` is unused or detached.
    pub fn has_gradient_by(self, x: Self) -> bool {
        self.trace.tape(|tape| reach::differentiated(&tape.ir, self.node).get(x.node.index()) == Some(&true))
    }
}

impl Div<&str> for Scope<'_> {
    type Output = Self;

    #[track_caller]
    fn div(self, name: &str) -> Self {
        self.trace.here();
        let (path, name) = (format!("{}.", self.path(name)), self.trace.tape(|tape| tape.scopes.len()));
        self.trace.tape(|tape| tape.scopes.push(path));
        Self { name, ..self }
    }
}

impl Div<&String> for Scope<'_> {
    type Output = Self;

    #[track_caller]
    fn div(self, name: &String) -> Self {
        self / name.as_str()
    }
}

impl Div<String> for Scope<'_> {
    type Output = Self;

    #[track_caller]
    fn div(self, name: String) -> Self {
        self / name.as_str()
    }
}

impl Div<usize> for Scope<'_> {
    type Output = Self;

    #[track_caller]
    fn div(self, index: usize) -> Self {
        self / index.to_string()
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scope({:?})", self.path("").trim_end_matches('.'))
    }
}
