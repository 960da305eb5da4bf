//! A program's graphs and inputs, with the values that are hard for floating point.

use crate::program::{Declared, Input, MASKED, RELATIONS, Rows};
use crate::recipe::{Fault, Recipe};
use crate::support::{numbers, random, typed};
use fastrand::Rng;
use sunstar::{DType, Device, Graph, Inputs, Mode, Program, Result, Tensor, Vjp};

pub struct Case {
    pub program: Program,
    pub declared: Declared,
    seed: u64,
    graph: Graph,
    block: Graph,
    kinds: Vec<usize>,
    classes: Vec<usize>,
    /// The shape and the elements of each input.
    pub tables: Vec<(Vec<usize>, Vec<f64>)>,
    /// Which gradients are asked for changes what is fused, so mostly it is only some.
    pub wrt: Vec<usize>,
    pub budget: usize,
}

/// The elements of one output or gradient.
pub struct Found {
    pub dtype: DType,
    pub numbers: Vec<f64>,
}

impl Case {
    pub fn new(recipe: &Recipe, fault: Option<Fault>) -> Self {
        let (seed, mut declared) = (recipe.seed, Declared::default());
        let program = Program::trace(|t| declared = recipe.trace(t, fault)).unwrap();
        let mut rng = Rng::with_seed(seed);
        let size: usize = recipe.shape.iter().product();
        let (vertices, targets) =
            (if size <= 64 && rng.u8(..8) == 0 { 150 } else { rng.usize(3..20) }, rng.usize(1..3));
        // No edge touches the last vertex. A hub's list is long enough to be cut, on a GPU or on the CPU too.
        let hub = [0, 0, 0, 0, 0, 0, 200, 1100][rng.usize(..if size <= 64 { 8 } else { 6 + usize::from(size < 500) })];
        let (edges, sides) =
            ([0, 3, vertices, vertices].get(rng.usize(..16)).map_or(3 * vertices, |&few| few), rng.u8(1..4));
        let mut any = |is_hub: bool| if is_hub { 0 } else { rng.usize(..vertices - 1) };
        let mut pairs: Vec<_> = (0..edges).map(|_| (any(false), any(false))).collect();
        pairs.extend((0..hub).map(|_| (any(sides & 1 > 0), any(sides & 2 > 0))));
        rng.shuffle(&mut pairs);
        let kinds: Vec<usize> = pairs.iter().map(|_| rng.usize(..RELATIONS)).collect();
        let classes = (0..vertices).map(|_| rng.usize(..RELATIONS)).collect();
        let sampled = (0..vertices).map(|_| (rng.usize(..vertices - 1), rng.usize(..targets)));
        let block = Graph::bipartite(vertices, targets, sampled).unwrap();

        let table = |(number, input): (u64, &Input)| {
            let rows = match input.rows {
                Rows::Shared => None,
                Rows::Targets => Some(targets),
                Rows::Graph => Some(kinds.len()),
                _ => Some(vertices),
            };
            let (size, mut rng) = (input.shape.iter().product(), Rng::with_seed(seed ^ (number + 1) << 32));
            let mut values = draw(&mut rng, input.dtype, recipe.is_hard, rows.unwrap_or(1), size);
            // Seconds since 1970.
            if input.rows == Rows::Vertices && recipe.is_hard && input.dtype == DType::I64 {
                values.iter_mut().for_each(|time| *time += 1.7e9);
            }
            // What no edge reads must stay harmless, whatever it holds.
            if input.rows == Rows::Vertices && recipe.is_hard && seed % 5 == 1 && input.dtype == recipe.dtype {
                values[(vertices - 1) * size..].fill(f64::NAN);
            }
            (rows.into_iter().chain(input.shape.iter().copied()).collect(), values)
        };
        let tables = (0..).zip(&declared.inputs).map(table).collect();
        let mut wrt = declared.differentiable();
        if !seed.is_multiple_of(3) {
            rng.shuffle(&mut wrt);
            wrt.truncate(2);
        }
        Self {
            program,
            declared,
            seed,
            graph: Graph::new(vertices, pairs).unwrap(),
            block,
            kinds,
            classes,
            tables,
            wrt,
            budget: 0,
        }
    }

    /// Fills the rows that a mask leaves out with what would spoil any sum. No result may change.
    pub fn poisoned(mut self) -> Self {
        for ((_, values), _) in self.tables.iter_mut().zip(&self.declared.inputs).filter(|(_, input)| input.is_masked) {
            let size = values.len() / self.classes.len();
            for (vertex, _) in self.classes.iter().enumerate().filter(|(_, class)| **class == MASKED) {
                values[vertex * size..][..size].fill([f64::NAN, f64::INFINITY][vertex % 2]);
            }
        }
        self
    }

    pub fn vjp(&self, program: &Program) -> Result<Vjp> {
        let wrt: Vec<&str> = self.wrt.iter().map(|&input| self.declared.inputs[input].name.as_str()).collect();
        program.vjp(&self.declared.outputs.iter().map(String::as_str).collect::<Vec<_>>(), &wrt)
    }

    /// The outputs and then the gradients. The cotangent of an output is `random` with its number as the seed.
    pub fn evaluate(&self, vjp: &Vjp, device: &Device) -> Result<Vec<Found>> {
        let ids = |ids: &[usize]| Tensor::new(device, [ids.len()], ids);
        let mut inputs = Inputs::new()
            .memory_budget(self.budget)
            .waves_of([4, 9, 30, 100_000][(self.seed / 4 % 4) as usize])
            .graph("graph", &self.graph)
            .graph("block", &self.block)
            .tensor("kinds", &ids(&self.kinds)?)
            .tensor("classes", &ids(&self.classes)?);
        for (input, (shape, values)) in self.declared.inputs.iter().zip(&self.tables) {
            inputs = inputs.tensor(&input.name, &typed(device, input.dtype, shape, values));
        }
        let (outputs, pullback) =
            vjp.forward(&self.program.init(device, 0)?, &inputs, Mode::Train { seed: self.seed })?;
        let cotangent = |(number, output): (u64, &Tensor)| {
            typed(device, output.dtype(), output.shape(), &random(output.shape().iter().product(), number))
        };
        let gradients = pullback.backward(&(0..).zip(&outputs).map(cotangent).collect::<Vec<_>>())?;
        Ok(outputs
            .iter()
            .chain(&gradients)
            .map(|found| Found { dtype: found.dtype(), numbers: numbers(found) })
            .collect())
    }
}

fn draw(rng: &mut Rng, dtype: DType, is_hard: bool, rows: usize, size: usize) -> Vec<f64> {
    let (style, far) = (if is_hard { rng.u8(..12) } else { u8::MAX }, if dtype == DType::F16 { 3.0 } else { 6.0 });
    let scales: Vec<f64> = (0..size).map(|_| 10f64.powf(far * (2.0 * rng.f64() - 1.0))).collect();
    let mut element = |at: usize| {
        let (x, scale) = (2.0 * rng.f64() - 1.0, scales[at % size]);
        match style {
            _ if dtype == DType::I64 => (x * 5.0).round(),
            _ if dtype == DType::Bool => f64::from(x < 0.4),
            // Such as map coordinates: a large offset for each column.
            0 | 1 => scale.max(scale.recip()) + x,
            // Enough to saturate a softmax.
            2 | 3 => x * 300.0,
            // Ties, zeros, and columns or tables of unlike scales.
            4 => (x * 2.0).round() * 0.3,
            5 => x * f64::from(rng.u8(..4) == 0),
            6 => x * scale,
            7 => x * scales[0],
            _ => x,
        }
    };
    (0..rows * size).map(&mut element).collect()
}
