//! Random programs. Any list of steps is a valid program, so a failing one shrinks by dropping steps.

use sunstar::{DType, Edges, Init, Scope, Value, Vertices, concat};

pub const RELATIONS: usize = 3;

#[derive(Clone, Debug)]
pub struct Recipe {
    pub seed: u64,
    pub dtype: DType,
    pub heads: usize,
    pub width: usize,
    pub steps: Vec<Step>,
}

/// An operation, and the seed of its choices.
#[derive(Clone, Copy, Debug)]
pub struct Step(pub Kind, pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unary,
    Binary,
    Gather,
    Aggregate,
    Attend,
    Reduce,
    Rearrange,
    Concat,
    Matmul,
    Lookup,
    Total,
    Dropout,
    Grad,
}

/// The kinds of row that a value can have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rows {
    Shared,
    Vertices,
    /// A prefix of the vertices.
    Targets,
    /// The edges of `graph`, or `block`, or `graph` with its loops changed.
    Graph,
    Block,
    Looped,
    Loopless,
}

/// What the trace declared.
#[derive(Default)]
pub struct Declared {
    pub inputs: Vec<(String, Rows, Vec<usize>)>,
    pub params: Vec<String>,
    pub outputs: Vec<String>,
    /// Whether its gradients differ from its slopes on purpose.
    pub detaches: bool,
}

impl Recipe {
    pub fn random(seed: u64) -> Self {
        use Kind::*;
        let mut rng = fastrand::Rng::with_seed(seed);
        let kinds = [
            Unary, Unary, Binary, Binary, Binary, Binary, Gather, Gather, Aggregate, Aggregate, Aggregate, Attend,
            Reduce, Rearrange, Concat, Matmul, Matmul, Lookup, Total, Dropout, Grad,
        ];
        let length = if rng.u8(..10) == 0 { rng.usize(8..16) } else { rng.usize(2..7) };
        Self {
            seed,
            dtype: if rng.u8(..4) == 0 { DType::F64 } else { DType::F32 },
            heads: [1, 1, 2, 3, 4, 8, 11][rng.usize(..7)],
            width: [1, 2, 3, 4, 5, 8, 8, 12, 17, 40][rng.usize(..10)],
            steps: (0..length).map(|_| Step(kinds[rng.usize(..kinds.len())], rng.u64(..))).collect(),
        }
    }

    /// Each step's result passes through `disturb`.
    pub fn trace<'t>(&self, t: Scope<'t>, mut disturb: impl FnMut(Value<'t>) -> Value<'t>) -> Declared {
        let t = t.with_dtype(self.dtype);
        let vertices = t.vertices("vertices");
        let targets = vertices.prefix("targets");
        let (graph, block) = (t.edges("graph", vertices, vertices), t.edges("block", vertices, targets));
        let (kinds, classes) = (graph.ids("kinds", RELATIONS), vertices.ids("classes", RELATIONS));
        let (rng, declared) = (fastrand::Rng::with_seed(self.seed), Declared::default());
        let mut b = Builder {
            t,
            vertices,
            targets,
            graph,
            block,
            kinds,
            classes,
            rng,
            declared,
            values: vec![],
            leaves: vec![],
        };
        let first = b.fresh(Rows::Vertices, &[self.heads, self.width]);
        b.values.push(first);
        for &Step(kind, seed) in &self.steps {
            b.rng.seed(seed);
            let x =
                if b.rng.u8(..5) == 0 { b.values[b.rng.usize(..b.values.len())] } else { b.values[b.values.len() - 1] };
            let next = b.step(kind, x).map(|(value, rows)| (disturb(value), rows));
            b.values.extend(next.filter(|(value, _)| value.shape().iter().product::<usize>() <= 2000));
        }
        let extra = self.seed.is_multiple_of(3).then(|| b.values[b.values.len() / 2]);
        for (number, (value, _)) in b.values.last().into_iter().chain(&extra).enumerate() {
            b.declared.outputs.push(format!("y{number}"));
            t.output(&format!("y{number}"), value.cast(self.dtype));
        }
        b.declared
    }
}

type Typed<'t> = (Value<'t>, Rows);

struct Builder<'t> {
    t: Scope<'t>,
    vertices: Vertices<'t>,
    targets: Vertices<'t>,
    graph: Edges<'t>,
    block: Edges<'t>,
    kinds: Value<'t>,
    classes: Value<'t>,
    rng: fastrand::Rng,
    declared: Declared,
    values: Vec<Typed<'t>>,
    leaves: Vec<Typed<'t>>,
}

impl<'t> Builder<'t> {
    fn step(&mut self, kind: Kind, (x, rows): Typed<'t>) -> Option<Typed<'t>> {
        let (shape, axis) = (x.shape(), self.rng.isize(0..2));
        let same = |value| Some((value, rows));
        match kind {
            Kind::Unary => same(self.unary(x)),
            Kind::Binary => {
                let (y, rows) = self.partner((x, rows));
                Some((self.binary(x, y), rows))
            }
            Kind::Gather => self.on_edges((x, rows)),
            Kind::Aggregate | Kind::Attend => {
                let (e, rows) = self.on_edges((x, rows))?;
                Some(self.aggregate(e, rows, kind == Kind::Attend))
            }
            Kind::Reduce => same(match self.rng.u8(..7) {
                0 => x.max(axis),
                1 => x.min(axis),
                2 => x.softmax(axis),
                3 => x.log_softmax(axis),
                4 => x.norm(axis),
                _ => x.sum(axis),
            }),
            Kind::Rearrange => same(match self.rng.u8(..4) {
                0 => x.transpose(0, 1),
                1 => x.reshape([shape[1], shape[0]]),
                2 => x.reshape([1, shape[0] * shape[1]]),
                _ => {
                    let start = self.rng.usize(..shape[axis as usize]);
                    x.slice(axis, start..self.rng.usize(start + 1..=shape[axis as usize]))
                }
            }),
            Kind::Concat => {
                let y = self.shaped(rows, &shape);
                same(if self.rng.bool() { concat([x, y], axis) } else { concat([y.slice(axis, ..1), x, y], axis) })
            }
            Kind::Matmul => {
                let width = [1, 2, 7, 16, 33][self.rng.usize(..5)];
                let scale = (shape[1] as f64).sqrt().recip();
                same(match self.rng.u8(..4) {
                    0 => x.matmul(self.fresh(Rows::Shared, &[width, shape[1]]).0.transpose(0, 1)),
                    1 if rows == Rows::Graph => {
                        x.matmul(self.fresh(Rows::Shared, &[RELATIONS, shape[1], width]).0.pick(self.kinds))
                    }
                    _ => x.matmul(self.fresh(Rows::Shared, &[shape[1], width]).0 * scale),
                })
            }
            Kind::Lookup => {
                let table = self.fresh(Rows::Shared, &[RELATIONS, shape[0], shape[1]]).0;
                let (graph, classes) = (self.graph, self.classes);
                same(match rows {
                    Rows::Vertices => x * table.pick(classes),
                    Rows::Targets => x + table.pick(self.targets.get(classes)),
                    Rows::Graph if self.rng.bool() => x * graph.map(|u, _| table.pick(u.get(classes))),
                    Rows::Graph => x + table.pick(self.kinds),
                    _ => x * table.pick(x.flatten().slice(0, ..RELATIONS.min(shape[0] * shape[1])).argmax(0)),
                })
            }
            Kind::Total if rows == Rows::Shared => None,
            Kind::Total => {
                let each = if rows == Rows::Vertices && self.rng.bool() {
                    x.rows_where(self.classes.ne(1.0))
                } else {
                    x.rows()
                };
                Some(match self.rng.u8(..5) {
                    0 => (each.max(), Rows::Shared),
                    1 => (each.softmax().per_edge(), rows),
                    2 => (x - each.mean(), rows),
                    _ => (each.mean(), Rows::Shared),
                })
            }
            Kind::Dropout => same(x.dropout(0.3)),
            Kind::Grad => {
                let total = x.sin().flatten().sum(0);
                let all = if self.rng.bool() { &self.leaves } else { &self.values };
                let (wrt, own) = Some(all[self.rng.usize(..all.len())]).filter(|(wrt, _)| wrt.shape().len() == 2)?;
                Some((if rows == Rows::Shared { total } else { total.rows().sum() }.grad(wrt), own))
            }
        }
    }

    fn unary(&mut self, x: Value<'t>) -> Value<'t> {
        match self.rng.u8(..18) {
            0 => -x,
            1 => x.abs(),
            2 => x.tanh().exp(),
            3 => (x.square() + 0.5).ln(),
            4 => x.sigmoid(),
            5 => x.relu(),
            6 => x.leaky_relu(0.2),
            7 => x.elu(),
            8 => x.softplus(),
            9 => x.cos(),
            10 => x.gelu(),
            11 => (x.abs() + 0.5).pow([-0.5, 0.5, 1.5, -1.0][self.rng.usize(..4)]),
            12 => x.pow(2.0),
            13 => x * 0.7 + 0.1,
            14 => x.abs().ln_1p(),
            15 => x.clamp(-0.3, 0.6),
            16 => {
                self.declared.detaches = true;
                x.detach() * x
            }
            _ => x.tanh(),
        }
    }

    fn binary(&mut self, x: Value<'t>, y: Value<'t>) -> Value<'t> {
        let (x, y) = if self.rng.bool() { (x, y) } else { (y, x) };
        match self.rng.u8(..12) {
            0 | 1 => x + y,
            2 => x - y,
            3 | 4 => x / (y.square() + 1.0),
            5 => x.maximum(y),
            6 => x.lt(y).select(x, y * 2.0),
            7 => (x.square() + 1.0).pow(y.tanh()),
            _ => x * y,
        }
    }

    /// Something that `x` can be combined with, and the rows of the result.
    fn partner(&mut self, (x, rows): Typed<'t>) -> Typed<'t> {
        let shape: Vec<usize> = x.shape().into_iter().map(|dim| if self.rng.u8(..3) == 0 { 1 } else { dim }).collect();
        let wider = if rows == Rows::Shared && self.rng.bool() { Rows::Vertices } else { rows };
        if self.rng.u8(..5) == 0 {
            (self.shaped(Rows::Shared, &shape), rows)
        } else {
            (self.shaped(wider, &shape), wider)
        }
    }

    /// A value with these rows and this shape: an earlier one, one read at an edge's end, or a new input.
    fn shaped(&mut self, rows: Rows, shape: &[usize]) -> Value<'t> {
        let earlier: Vec<_> =
            self.values.iter().filter(|(value, own)| *own == rows && value.shape() == shape).collect();
        if !earlier.is_empty() && self.rng.u8(..3) > 0 {
            return earlier[self.rng.usize(..earlier.len())].0;
        }
        match (self.edges(rows), rows) {
            (Some(edges), _) if self.rng.u8(..4) > 0 => {
                let (table, at_source) = (self.shaped(Rows::Vertices, shape), self.rng.bool());
                edges.map(|u, v| if at_source { u.get(table) } else { v.get(table) })
            }
            (Some(edges), Rows::Looped | Rows::Loopless) => {
                let table = self.fresh(Rows::Graph, shape).0;
                edges.map(|u, _| u.edge_or(table, 0.5))
            }
            (_, Rows::Targets) if self.rng.bool() => self.targets.get(self.shaped(Rows::Vertices, shape)),
            _ => self.fresh(rows, shape).0,
        }
    }

    fn fresh(&mut self, rows: Rows, shape: &[usize]) -> Typed<'t> {
        let name = format!("x{}", self.leaves.len());
        let value = match rows {
            Rows::Shared => self.t.param(&name, shape, Init::Uniform(1.0)),
            Rows::Vertices => self.vertices.input(&name, shape),
            Rows::Targets => self.targets.input(&name, shape),
            Rows::Block => self.block.input(&name, shape),
            _ => self.graph.input(&name, shape),
        };
        match rows {
            Rows::Shared => self.declared.params.push(name),
            _ => self.declared.inputs.push((name, rows, shape.to_vec())),
        }
        self.leaves.push((value, rows));
        (value, rows)
    }

    fn edges(&self, rows: Rows) -> Option<Edges<'t>> {
        match rows {
            Rows::Graph => Some(self.graph),
            Rows::Block => Some(self.block),
            Rows::Looped => Some(self.graph.with_self_loops()),
            Rows::Loopless => Some(self.graph.without_self_loops()),
            _ => None,
        }
    }

    fn on_edges(&mut self, (x, rows): Typed<'t>) -> Option<Typed<'t>> {
        let choices = [Rows::Graph, Rows::Graph, Rows::Graph, Rows::Block, Rows::Looped, Rows::Loopless];
        let onto = if rows == Rows::Targets { Rows::Block } else { choices[self.rng.usize(..choices.len())] };
        let at_source = rows != Rows::Targets && self.rng.u8(..4) > 0;
        match self.edges(rows) {
            Some(_) => Some((x, rows)),
            None => Some((self.edges(onto)?.map(|u, v| if at_source { u.get(x) } else { v.get(x) }), onto)),
        }
    }

    fn aggregate(&mut self, e: Value<'t>, rows: Rows, attends: bool) -> Typed<'t> {
        let (forward, reversed) = (self.edges(rows).unwrap(), self.rng.u8(..4) == 0);
        let (edges, how) = (if reversed { forward.reversed() } else { forward }, self.rng.u8(..12));
        let score = attends.then(|| self.partner((e, rows)).0);
        let result = edges.update(|v| {
            let mut each = v.in_neighbors().map(|u| u.edge(e));
            if let Some(score) = score {
                let weights = v.in_neighbors().map(|u| u.edge(score) * 9.0).softmax();
                each = each.zip(weights).map(|(message, weight)| message * weight);
            }
            match how {
                0 => each.max(),
                1 => each.min(),
                2 => each.var(),
                3 if !attends => each.std(),
                4 | 5 => each.mean(),
                _ => each.sum(),
            }
        });
        (result, if rows == Rows::Block && !reversed { Rows::Targets } else { Rows::Vertices })
    }
}
