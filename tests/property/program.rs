//! Traces a recipe: each of its steps becomes operators that fit the values before it.

use crate::recipe::{Fault, Kind, Recipe, Step};
use sunstar::{DType, Edges, Scope, Value, Vertices, concat};

pub const RELATIONS: usize = 3;
pub const MASKED: usize = 1;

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
    pub inputs: Vec<Input>,
    pub outputs: Vec<String>,
    /// Whether its gradients differ from its slopes on purpose.
    pub detaches: bool,
}

impl Declared {
    /// The inputs that have a gradient.
    pub fn differentiable(&self) -> Vec<usize> {
        (0..self.inputs.len()).filter(|&at| !matches!(self.inputs[at].dtype, DType::I64 | DType::Bool)).collect()
    }
}

pub struct Input {
    pub name: String,
    pub rows: Rows,
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// Whether its rows go unused at the vertices of the class `MASKED`.
    pub is_masked: bool,
}

impl Recipe {
    pub fn trace(&self, t: Scope<'_>, fault: Option<Fault>) -> Declared {
        let t = t.with_dtype(self.dtype);
        let vertices = t.vertices("vertices");
        let targets = vertices.prefix("targets");
        let (graph, block) = (t.edges("graph", vertices, vertices), t.edges("block", vertices, targets));
        let (kinds, classes) = (graph.ids("kinds", RELATIONS), vertices.ids("classes", RELATIONS));
        let (rng, declared) = (fastrand::Rng::with_seed(self.seed), Declared::default());
        let mut b = Builder {
            t,
            dtype: self.dtype,
            fault,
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
        let first = b.fresh(Rows::Vertices, &self.shape);
        let largest = 2000.max(2 * self.shape.iter().product::<usize>());
        b.values.push(first);
        for &Step(kind, seed) in &self.steps {
            b.rng.seed(seed);
            let x =
                if b.rng.u8(..5) == 0 { b.values[b.rng.usize(..b.values.len())] } else { b.values[b.values.len() - 1] };
            let next = b.step(kind, x);
            b.values.extend(next.filter(|(value, _)| value.shape().iter().product::<usize>() <= largest));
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
    dtype: DType,
    fault: Option<Fault>,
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
        let shape = x.shape();
        let (rank, size) = (shape.len(), shape.iter().product::<usize>());
        let axis = if self.rng.bool() { rank - 1 } else { self.rng.usize(..rank) } as isize;
        let same = |value| Some((value, rows));
        match kind {
            Kind::Unary => same(self.unary(x)),
            Kind::Binary => {
                let (y, rows) = self.partner((x, rows));
                Some((self.binary(x, y), rows))
            }
            Kind::Gather => self.on_edges((x, rows)),
            Kind::Aggregate | Kind::Attend | Kind::Normalize => {
                let (e, rows) = self.on_edges((x, rows))?;
                Some(self.aggregate(e, rows, kind))
            }
            Kind::Difference if rows == Rows::Vertices => {
                let (u, v) = self.graph.map(|u, v| (u.get(x), v.get(x)));
                let (negated, matrix) = (self.rng.u8(..4) == 0, self.matrix(x));
                let product = match self.fault {
                    Some(Fault::SplitsADifference) => u.matmul(matrix) - v.matmul(matrix),
                    _ if negated => (u + -v).matmul(matrix),
                    _ => (u - v).matmul(matrix),
                };
                Some((product, Rows::Graph))
            }
            Kind::Mask if rows == Rows::Vertices => Some(self.mask(x)),
            Kind::Difference | Kind::Mask => None,
            Kind::Cast => {
                self.declared.detaches = true;
                let dtype = [DType::F16, DType::BF16, DType::F32, DType::I64, DType::Bool][self.rng.usize(..5)];
                same(match dtype {
                    DType::I64 | DType::Bool if self.rng.bool() => {
                        x * self.declare(Rows::Shared, &shape, dtype).cast(x.dtype())
                    }
                    DType::I64 | DType::Bool => x * (x.tanh() * 2.5).cast(dtype).cast(x.dtype()),
                    _ => x.cast(dtype).cast(x.dtype()),
                })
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
                0 => x.transpose(axis, self.rng.isize(0..rank as isize)),
                1 => x.reshape(shape.iter().rev().copied().collect::<Vec<_>>()),
                2 => x.reshape([1, size]),
                _ => {
                    let start = self.rng.usize(..shape[axis as usize]);
                    x.slice(axis, start..self.rng.usize(start + 1..=shape[axis as usize]))
                }
            }),
            Kind::Concat => {
                let y = self.shaped(rows, &shape);
                same(if self.rng.bool() { concat([x, y], axis) } else { concat([y.slice(axis, ..1), x, y], axis) })
            }
            Kind::Matmul => same(match self.rng.u8(..4) {
                0 => x.matmul(self.fresh(Rows::Shared, &[7, x.width()]).0.transpose(0, 1)),
                1 if rows == Rows::Graph => {
                    x.matmul(self.fresh(Rows::Shared, &[RELATIONS, x.width(), 5]).0.pick(self.kinds))
                }
                _ => x.matmul(self.matrix(x)),
            }),
            Kind::Lookup => {
                let table = self.fresh(Rows::Shared, &[&[RELATIONS], &shape[..]].concat()).0;
                let (graph, classes) = (self.graph, self.classes);
                same(match rows {
                    Rows::Vertices => x * table.pick(classes),
                    Rows::Targets => x + table.pick(self.targets.get(classes)),
                    Rows::Graph if self.rng.bool() => x * graph.map(|u, _| table.pick(u.get(classes))),
                    Rows::Graph => x + table.pick(self.kinds),
                    _ => x * table.pick(x.flatten().slice(0, ..RELATIONS.min(size)).argmax(0)),
                })
            }
            Kind::Pick => same(self.pick((x, rows))),
            Kind::Double => self.double((x, rows)),
            Kind::Network => self.network((x, rows)),
            Kind::Heads => self.heads((x, rows)),
            Kind::Total if rows == Rows::Shared => None,
            Kind::Total => {
                let each = if rows == Rows::Vertices && self.rng.bool() {
                    x.rows_where(self.classes.ne(MASKED as f64))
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
                let total = x.tanh().flatten().sum(0);
                let all = if self.rng.bool() { &self.leaves } else { &self.values };
                let (wrt, own) = Some(all[self.rng.usize(..all.len())]).filter(|(wrt, _)| wrt.shape().len() <= 4)?;
                Some((if rows == Rows::Shared { total } else { total.rows().sum() }.grad(wrt), own))
            }
        }
    }

    /// Matmuls that no rewrite can take off the edges.
    fn network(&mut self, x: Typed<'t>) -> Option<Typed<'t>> {
        let (mut e, rows) = self.on_edges(x)?;
        for _ in 0..self.rng.u8(1..3) {
            let other = self.shaped(rows, &e.shape());
            let mixed = self.binary(e, other);
            e = self.unary(mixed).matmul(self.matrix(e));
        }
        let (e, kind) = (self.unary(e), [Kind::Aggregate, Kind::Aggregate, Kind::Attend].get(self.rng.usize(..4)));
        Some(kind.map_or((e, rows), |&kind| self.aggregate(e, rows, kind)))
    }

    /// Attention whose keys and messages have a product of the edges' features in them.
    fn heads(&mut self, x: Typed<'t>) -> Option<Typed<'t>> {
        let (e, rows) = self.on_edges(x)?;
        let (features, shape) = (e.flatten(), [self.rng.usize(1..4), [2, 5, 8][self.rng.usize(..3)]]);
        let matrix = self.fresh(Rows::Shared, &[features.width(), shape[0] * shape[1]]).0;
        let own = features.matmul(matrix * (features.width() as f64).sqrt().recip()).reshape(shape);
        let [query, key, value] = [0, 1, 2].map(|_| self.shaped(Rows::Vertices, &shape));
        let result = self.edges(rows)?.update(|v| {
            let weights = v.in_neighbors().map(|u| v.get(query).dot(u.get(key) + u.edge(own))).softmax();
            v.in_neighbors().zip(weights).map(|(u, weight)| (u.get(value) + u.edge(own)) * weight).sum()
        });
        Some((result, if rows == Rows::Block { Rows::Targets } else { Rows::Vertices }))
    }

    /// `x` with the rows of a long table that computed ids name.
    fn pick(&mut self, (x, rows): Typed<'t>) -> Value<'t> {
        let (entries, mut shape) = ([17, 18, 40][self.rng.usize(..3)], x.shape());
        if shape.iter().product::<usize>() > 300 || self.rng.u8(..4) == 0 {
            shape = vec![1];
        }
        let mut table = self.fresh(Rows::Shared, &[&[entries], &shape[..]].concat()).0;
        if self.rng.bool() {
            table = self.unary(table);
        }
        let picked = match self.edges(rows) {
            Some(edges) if self.rng.bool() => {
                let [scores, other] = [0, 1].map(|_| self.shaped(Rows::Vertices, &[entries]));
                let (ids, how) = (scores.argmax(0), self.rng.u8(..3));
                edges.map(|u, v| match how {
                    0 => table.pick(u.get(ids)),
                    1 => table.pick(v.get(ids)),
                    _ => table.pick(u.get(scores).minimum(v.get(other)).argmax(0)),
                })
            }
            _ => table.pick(self.shaped(rows, &[entries]).argmax(0)),
        };
        self.binary(x, picked)
    }

    /// `x` with a side computation on times, or with some work in `f64`.
    fn double(&mut self, (x, rows): Typed<'t>) -> Option<Typed<'t>> {
        let (time, how) = (self.declare(Rows::Vertices, &[1], DType::I64), self.rng.u8(..6));
        let side = match (how, self.edges(rows)) {
            (0, _) => {
                let (other, rows) = self.partner((x, rows));
                return Some((self.binary(x.cast(DType::F64), other).cast(self.dtype), rows));
            }
            (1, _) => {
                let (e, rows) = self.on_edges((x.cast(DType::F64), rows))?;
                let kind = if self.rng.bool() { Kind::Attend } else { Kind::Aggregate };
                let (result, rows) = self.aggregate(e, rows, kind);
                return Some((result.cast(self.dtype), rows));
            }
            (2, Some(edges)) => edges.map(|u, v| u.get(time).lt(v.get(time))),
            (3, Some(edges)) => edges.map(|u, v| (v.get(time) - u.get(time)) / 7.0),
            (_, Some(edges)) => {
                let rate = self.fresh(Rows::Shared, &[1]).0.tanh();
                edges.map(|u, v| (v.get(time) * rate - u.get(time) * rate).cos())
            }
            _ if rows != Rows::Vertices => return None,
            (2, _) => time - self.graph.update(|v| v.in_neighbors().map(|u| u.get(time)).mean()).maximum(time - 9.0),
            (3, _) => time - time.rows().min(),
            _ => (time * self.fresh(Rows::Shared, &[1]).0.tanh()).sin(),
        };
        Some((self.binary(x, side.cast(self.dtype)), rows))
    }

    fn unary(&mut self, x: Value<'t>) -> Value<'t> {
        match self.rng.u8(..18) {
            0 => -x,
            1 => x.abs(),
            2 => x.tanh().exp(),
            3 => (x.square() + 0.5).ln(),
            4 if self.fault == Some(Fault::WrongSlope) => x.sigmoid() + (x - x.detach()) * 1e-4,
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
            0 | 1 if self.fault == Some(Fault::LosesFiveBits) => (x + y * 32.0) - y * 31.0,
            0 | 1 => x + y,
            2 => x - y,
            3 | 4 => x / (y.square() + 1.0),
            5 => x.maximum(y),
            6 => x.lt(y).select(x, y * 2.0),
            7 => (x.square() + 1.0).pow(y.tanh()),
            8 => x.sigmoid() * y,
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
        let value = self.declare(rows, shape, self.dtype);
        self.leaves.push((value, rows));
        (value, rows)
    }

    fn declare(&mut self, rows: Rows, shape: &[usize], dtype: DType) -> Value<'t> {
        let (name, t) = (format!("x{}", self.declared.inputs.len()), self.t.with_dtype(dtype));
        let value = match rows {
            Rows::Shared => t.input(&name, shape),
            Rows::Vertices => self.vertices.with_dtype(dtype).input(&name, shape),
            Rows::Targets => self.targets.with_dtype(dtype).input(&name, shape),
            Rows::Block => self.block.with_dtype(dtype).input(&name, shape),
            _ => self.graph.with_dtype(dtype).input(&name, shape),
        };
        self.declared.inputs.push(Input { name, rows, shape: shape.to_vec(), dtype, is_masked: false });
        value
    }

    fn matrix(&mut self, x: Value<'t>) -> Value<'t> {
        let width = [1, 2, 7, 16, 33][self.rng.usize(..5)];
        self.fresh(Rows::Shared, &[x.width(), width]).0 * (x.width() as f64).sqrt().recip()
    }

    /// Work on `x` and on an input of which some rows are then left out.
    fn mask(&mut self, x: Value<'t>) -> Typed<'t> {
        let (target, kept) = (self.declare(Rows::Vertices, &x.shape(), self.dtype), self.classes.ne(MASKED as f64));
        self.declared.inputs.last_mut().unwrap().is_masked = true;
        let mut y = self.binary(x, target);
        for _ in 0..self.rng.u8(..3) {
            let kind = [Kind::Unary, Kind::Matmul, Kind::Reduce, Kind::Rearrange][self.rng.usize(..4)];
            y = self.step(kind, (y, Rows::Vertices)).unwrap().0;
        }
        match self.rng.u8(..3) {
            0 if self.fault == Some(Fault::MasksByMultiplying) => (y * kept, Rows::Vertices),
            0 => (kept.select(y, 0.0), Rows::Vertices),
            1 => (y.rows_where(kept).max(), Rows::Shared),
            _ => (y.rows_where(kept).mean(), Rows::Shared),
        }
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

    /// A score for each element of `e`, or for each head from a product of rows at an edge's ends.
    fn score(&mut self, e: Value<'t>, rows: Rows) -> Value<'t> {
        let (mut shape, edges) = (e.shape(), self.edges(rows).unwrap());
        if self.rng.bool() {
            return self.partner((e, rows)).0 * 9.0;
        }
        let (last, is_turned) = (shape.len() - 1, self.rng.u8(..3) == 0);
        // The heads' scores may also lie along the messages' width.
        let heads = if is_turned { shape[last] } else { shape[..last].iter().product() };
        let width = if self.rng.bool() { shape[last].min(67) } else { [3, 4, 8, 16][self.rng.usize(..4)] };
        let [query, key] = [0, 1].map(|_| self.shaped(Rows::Vertices, &[heads, width]));
        if is_turned { &mut shape[..last] } else { &mut shape[last..] }.fill(1);
        edges.map(|u, v| v.get(query).dot(u.get(key)).reshape(&shape))
    }

    fn aggregate(&mut self, e: Value<'t>, rows: Rows, kind: Kind) -> Typed<'t> {
        let (forward, reversed) = (self.edges(rows).unwrap(), self.rng.u8(..4) == 0);
        let (edges, how) = (if reversed { forward.reversed() } else { forward }, self.rng.u8(..12));
        let score = (kind != Kind::Aggregate).then(|| self.score(e, rows));
        let (attends, rate, fault) = (score.is_some(), if self.rng.bool() { 0.6 } else { 0.0 }, self.fault);
        let result = edges.update(|v| {
            let mut each = v.in_neighbors().map(|u| u.edge(e));
            if let Some(score) = score {
                let mut weights = v.in_neighbors().map(|u| u.edge(score));
                if kind == Kind::Attend {
                    weights = weights.softmax().map(|weight| weight.dropout(rate));
                } else {
                    // A softmax by hand, whose weights are as large as can be until they are divided.
                    let raw = weights.map(|score| score.clamp(-80.0, 80.0).exp());
                    if fault == Some(Fault::DividesAfterTheSum) && how > 5 {
                        let total = v.in_degree().select(raw.sum(), 1.0);
                        return each.zip(raw).map(|(message, weight)| message * weight).sum() / total;
                    }
                    weights = raw.map(|weight| weight / raw.sum());
                }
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
