//! What a training run is fed: the whole graph at every step, or sampled batches.

use super::model::{Kind, Model};
use super::target::kind_of;
use std::ops::Range;
use sunstar::data::{Dataset, Split};
use sunstar::{DType, Device, Graph, Inputs, Plan, Program, Result, Sample, Sampler, State, Tensor};

/// The targets in one call of a layer-by-layer evaluation, and the most edges that they may bring.
const EVALUATED_AT_ONCE: usize = 8192;
const EVALUATED_EDGES: usize = 1 << 18;

pub trait Feed {
    fn steps_per_epoch(&self) -> u64;

    /// The inputs of these steps, made ready for `plan`.
    fn batches(&self, plan: &Plan, seed: u64, steps: Range<u64>) -> Result<Box<dyn Iterator<Item = Result<Batch>>>>;

    /// The accuracy on the validation and the test vertices.
    fn accuracy(&self, state: &State) -> Result<[f64; 2]>;
}

pub struct Batch {
    pub inputs: Inputs,
    /// Its share of the epoch's training vertices.
    pub share: f64,
}

pub struct Whole {
    pub program: Program,
    pub inputs: Inputs,
    pub device: Device,
}

/// The features as `dtype`. On the CPU, `f32` features are not copied.
pub fn features(features: &sunstar::data::Features, dtype: DType, device: &Device) -> Result<Tensor> {
    let stored = Tensor::from_owner(&Device::cpu(), [features.rows(), features.width()], features.clone())?;
    warn_of_overflow(features, dtype);
    stored.cast(dtype)?.to(device)
}

fn warn_of_overflow(features: &sunstar::data::Features, dtype: DType) {
    if dtype == DType::F16
        && let Some(at) = features.as_slice().iter().position(|x| x.abs() >= 65520.0)
    {
        super::report::tell(format_args!(
            "warning: a feature of vertex {} is too large for f16; try bf16",
            at / features.width()
        ));
    }
}

impl Whole {
    pub fn new(program: &Program, data: &Dataset, dtype: DType, device: &Device) -> Result<Self> {
        let (x, y) = data.check_trainable()?;
        let mut inputs = Inputs::new().graph("graph", data.graph()).tensor("x", &features(x, dtype, device)?);
        inputs = inputs.tensor("y", &Tensor::new(device, [y.len()], y)?);
        for (name, split) in [("train", Split::Train), ("val", Split::Valid), ("test", Split::Test)] {
            inputs = inputs.tensor(name, &Tensor::new(device, [y.len()], data.mask(split))?);
        }
        Ok(Self { program: program.clone(), inputs, device: device.clone() })
    }
}

impl Feed for Whole {
    fn steps_per_epoch(&self) -> u64 {
        1
    }

    fn batches(&self, plan: &Plan, _: u64, steps: Range<u64>) -> Result<Box<dyn Iterator<Item = Result<Batch>>>> {
        let inputs = self.inputs.clone();
        plan.prepare(&self.device, &inputs)?;
        Ok(Box::new(steps.map(move |_| Ok(Batch { inputs: inputs.clone(), share: 1.0 }))))
    }

    fn accuracy(&self, state: &State) -> Result<[f64; 2]> {
        let [val, test] = self.program.run(state, &self.inputs, ["val", "test"])?;
        Ok([val.scalar()?, test.scalar()?])
    }
}

/// Sampled batches. The features stay on the host, where they may be a mapped file, unless a GPU has room to spare.
#[derive(Clone)]
pub struct Sampled {
    data: Dataset,
    graph: Graph,
    degrees: std::sync::Arc<[u32]>,
    is_gcn: bool,
    x: Tensor,
    /// The features on the GPU, from which it gathers a batch's itself.
    resident: Option<Tensor>,
    y: Tensor,
    dtype: DType,
    device: Device,
    layers: Vec<Program>,
    fanouts: Vec<usize>,
    threads: Option<usize>,
    batch_size: usize,
}

/// The features on a GPU, if they take less than half of what is free there.
fn resident(x: &sunstar::data::Features, dtype: DType, device: &Device) -> Result<Option<Tensor>> {
    let fits = kind_of(device) == "cuda" && x.as_slice().len() * dtype.size() < device.free_bytes() / 2;
    let on_host = || Tensor::from_owner(&Device::cpu(), [x.rows(), x.width()], x.clone());
    fits.then(|| on_host()?.cast(dtype)?.to(device)).transpose()
}

impl Sampled {
    pub fn new(
        model: &Model,
        data: &Dataset,
        device: &Device,
        fanouts: Vec<usize>,
        batch_size: usize,
        threads: Option<usize>,
    ) -> Result<Self> {
        let ((x, y), host, is_gcn) = (data.check_trainable()?, Device::cpu(), model.architecture.model == Kind::Gcn);
        warn_of_overflow(x, model.dtype);
        let graph = if is_gcn { data.graph().with_self_loops()? } else { data.graph().clone() };
        let mut degrees = vec![0; graph.destination_count()];
        graph.edges().for_each(|(_, destination)| degrees[destination] += 1);
        Ok(Self {
            data: data.clone(),
            graph,
            degrees: degrees.into(),
            is_gcn,
            x: features(x, DType::F32, &host)?,
            resident: resident(x, model.dtype, device)?,
            y: Tensor::new(&host, [y.len()], y)?,
            dtype: model.dtype,
            device: device.clone(),
            layers: (0..fanouts.len()).map(|layer| model.one_layer(layer)).collect::<Result<_>>()?,
            fanouts,
            threads,
            batch_size,
        })
    }

    fn sampler(&self, fanouts: &[usize]) -> Sampler {
        self.threads.into_iter().fold(Sampler::new(&self.graph, fanouts), Sampler::threads)
    }

    fn vertices_in(&self, split: Split) -> Vec<usize> {
        self.data.mask(split).iter().enumerate().filter_map(|(vertex, &is_in)| is_in.then_some(vertex)).collect()
    }

    fn inputs(&self, sample: &Sample, x: &Tensor) -> Result<Inputs> {
        let rows = |rows: Tensor| rows.cast(self.dtype)?.to(&self.device);
        let mut inputs = Inputs::new().tensor("x", &rows(x.take_rows(&sample.vertices)?)?);
        for (number, block) in sample.blocks.iter().enumerate() {
            inputs = inputs.graph(&format!("block{number}"), block);
            if self.is_gcn {
                let weights =
                    Tensor::new(&Device::cpu(), [block.edge_count()], &self.gcn_weights(block, &sample.vertices))?;
                inputs = inputs.tensor(&format!("weight{number}"), &weights.cast(DType::F32)?.to(&self.device)?);
            }
        }
        Ok(inputs)
    }

    /// The whole graph's `1 / sqrt(d_u d_v)`, scaled up by the share of `v`'s edges that were left out.
    fn gcn_weights(&self, block: &Graph, vertices: &[usize]) -> Vec<f64> {
        let mut drawn = vec![0.0; block.destination_count()];
        block.edges().for_each(|(_, v)| drawn[v] += 1.0);
        let degree = |vertex: usize| f64::from(self.degrees[vertices[vertex]]);
        block.edges().map(|(u, v)| (degree(v) / degree(u)).sqrt() / drawn[v]).collect()
    }

    /// One layer's output for all vertices, from all their edges.
    fn evaluate(&self, layer: &Program, state: &State, x: &Tensor) -> Result<Tensor> {
        let (sampler, count) = (self.sampler(&[usize::MAX]), self.degrees.len());
        let (mut rows, mut first): (Vec<f32>, _) = (Vec::new(), 0);
        while first < count {
            let mut edges = 0;
            let fits = |&vertex: &usize| {
                edges += self.degrees[vertex] as usize;
                vertex == first || edges <= EVALUATED_EDGES
            };
            let targets: Vec<usize> = (first..count).take(EVALUATED_AT_ONCE).take_while(fits).collect();
            let h = layer.run(state, &self.inputs(&sampler.sample(&targets, 0)?, x)?, "h")?;
            rows.reserve_exact((count - first) * h.shape()[1]);
            rows.extend(h.to_vec::<f32>()?);
            first += targets.len();
        }
        Tensor::from_owner(&Device::cpu(), [count, rows.len() / count], rows)
    }
}

impl Feed for Sampled {
    fn steps_per_epoch(&self) -> u64 {
        self.vertices_in(Split::Train).len().div_ceil(self.batch_size) as u64
    }

    fn batches(&self, plan: &Plan, seed: u64, steps: Range<u64>) -> Result<Box<dyn Iterator<Item = Result<Batch>>>> {
        let (this, plan, train) = (self.clone(), plan.clone(), self.vertices_in(Split::Train));
        let total = train.len() as f64;
        let prepare = move |targets: &[usize], sample: Sample| {
            let x = this.resident.as_ref().unwrap_or(&this.x);
            let inputs = this.inputs(&sample, x)?.tensor("y", &this.y.take_rows(targets)?.to(&this.device)?);
            plan.prepare(&this.device, &inputs)?;
            Ok(Batch { inputs, share: targets.len() as f64 / total })
        };
        Ok(Box::new(self.sampler(&self.fanouts).loader(&train, self.batch_size, seed, steps, prepare)?))
    }

    fn accuracy(&self, state: &State) -> Result<[f64; 2]> {
        let logits = self.layers.iter().try_fold(self.x.clone(), |h, layer| self.evaluate(layer, state, &h))?;
        let labels = self.y.to_vec::<usize>()?;
        let accuracy = |split| {
            let (vertices, mut right) = (self.vertices_in(split), 0);
            for chunk in vertices.chunks(EVALUATED_AT_ONCE) {
                let rows = logits.take_rows(chunk)?.to_vec::<f32>()?;
                right += rows
                    .chunks(logits.shape()[1])
                    .zip(chunk)
                    .filter(|(row, vertex)| argmax(row) == labels[**vertex])
                    .count();
            }
            Ok(right as f64 / vertices.len().max(1) as f64)
        };
        Ok([accuracy(Split::Valid)?, accuracy(Split::Test)?])
    }
}

/// The place of the first maximum.
pub fn argmax(row: &[f32]) -> usize {
    (0..row.len()).fold(0, |best, at| if row[at] > row[best] { at } else { best })
}
