//! What a vertex classifier is fed: the whole graph at every step, or sampled batches.

use super::model::{Model, first_input, labels, vocabulary, warn_of_overflow};
use super::serve::check_data;
use crate::cli::architecture::Kind;
use crate::cli::figures::{Figure, Figures, argmax};
use crate::cli::job::{Batch, Batches, Feed, Job, Setup};
use crate::cli::metadata::{self, Digest};
use crate::cli::report::{Outcome, tell};
use crate::cli::target::kind_of;
use crate::cli::vocabulary::Vocabulary;
use serde_json::json;
use std::ops::Range;
use sunstar::data::{Dataset, Split};
use sunstar::{DType, Device, Graph, Inputs, Plan, Program, Result, Sample, Sampler, State, Tensor};

/// The targets in one call of a layer-by-layer evaluation, and the most edges that they may bring.
const EVALUATED_AT_ONCE: usize = 8192;
const EVALUATED_EDGES: usize = 1 << 18;

pub fn job(setup: &Setup) -> Outcome<Job> {
    let Setup { data, device, .. } = *setup;
    labels(data)?;
    setup.earlier.map_or(Ok(()), |file| check_data(file, data))?;
    let new = || data.features().is_none().then(|| Vocabulary::new(data, 0..data.vertex_count()));
    let ids = setup.earlier.and_then(vocabulary).or_else(new);
    let mut notes = match data.features().filter(|_| ids.is_none()) {
        Some(x) => metadata::of([
            (metadata::FEATURES, x.width().to_string()),
            (metadata::COLUMNS, json!(x.columns()).to_string()),
        ]),
        None => {
            tell("note: in place of features, each vertex has a learned embedding");
            metadata::of([(metadata::IDS, json!(ids).to_string())])
        }
    };
    notes.insert(metadata::CLASSES.into(), json!(data.class_names()).to_string());
    let model = Model::new(setup.architecture, data, ids.as_ref(), setup.dtype);
    let has_split = [Split::Valid, Split::Test].map(|split| data.mask(split).contains(&true));
    if setup.batching.fanouts.is_empty() {
        let (program, x) =
            (model.on_graph(Some(setup.learning))?, first_input(data, ids.as_ref(), model.dtype, device)?);
        return Ok(Job { feed: Box::new(Whole::new(&program, data, &x)?), program, has_split, notes });
    }
    let feed = Box::new(Sampled::new(&model, setup, first_input(data, ids.as_ref(), DType::F32, &Device::cpu())?)?);
    Ok(Job { feed, program: model.on_blocks(setup.learning)?, has_split, notes })
}

/// A wrapping sum over vertices, of each one's id, in-degree, label and split, and a training vertex's features.
fn fingerprint(data: &Dataset) -> u64 {
    let (y, mut degrees) = (data.labels().unwrap_or_default(), vec![0u32; data.vertex_count()]);
    data.graph().edges().for_each(|(_, destination)| degrees[destination] += 1);
    let of_vertex = |vertex: usize| {
        let splits = [Split::Train, Split::Valid, Split::Test].map(|split| u8::from(data.mask(split)[vertex]));
        let row = data
            .features()
            .map_or(&[][..], |x| &x.as_slice()[vertex * x.width()..][..x.width() * usize::from(splits[0])]);
        let digest = Digest::default().and(&[degrees[vertex]]).and(&[y[vertex]]).and(&splits).and(row);
        digest.and(data.id(vertex).unwrap_or_default().as_bytes()).finish()
    };
    (0..y.len()).map(of_vertex).fold(0, u64::wrapping_add)
}

fn accuracies(shares: [f64; 2]) -> [Figures; 2] {
    shares.map(|share| vec![Figure::new("accuracy", share)])
}

struct Whole {
    program: Program,
    inputs: Inputs,
    device: Device,
    data: Dataset,
}

impl Whole {
    fn new(program: &Program, data: &Dataset, x: &Tensor) -> Result<Self> {
        let (y, device) = (labels(data)?, x.device());
        let mut inputs = Inputs::new().graph("graph", data.graph()).tensor("x", x);
        inputs = inputs.tensor("y", &Tensor::new(device, [y.len()], y)?);
        for (name, split) in [("train", Split::Train), ("val", Split::Valid), ("test", Split::Test)] {
            inputs = inputs.tensor(name, &Tensor::new(device, [y.len()], data.mask(split))?);
        }
        Ok(Self { program: program.clone(), inputs, device: device.clone(), data: data.clone() })
    }
}

impl Feed for Whole {
    fn steps_per_epoch(&self) -> u64 {
        1
    }

    fn batches(&self, plan: &Plan, _: u64, steps: Range<u64>) -> Result<Batches> {
        let inputs = self.inputs.clone();
        plan.prepare(&self.device, &inputs)?;
        Ok(Box::new(steps.map(move |_| Ok(Batch { inputs: inputs.clone(), share: 1.0 }))))
    }

    fn figures(&self, state: &State, _: bool) -> Result<[Figures; 2]> {
        let [val, test] = self.program.run(state, &self.inputs, ["val", "test"])?;
        Ok(accuracies([val.scalar()?, test.scalar()?]))
    }

    fn fingerprint(&self) -> u64 {
        fingerprint(&self.data)
    }
}

/// Sampled batches. The features stay on the host, where they may be a mapped file, unless a GPU has room to spare.
#[derive(Clone)]
struct Sampled {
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
    fn new(model: &Model, setup: &Setup, x: Tensor) -> Result<Self> {
        let (&Setup { data, device, threads, .. }, fanouts) = (setup, setup.batching.fanouts.clone());
        let (y, host, is_gcn) = (labels(data)?, Device::cpu(), model.architecture.model() == Kind::Gcn);
        warn_of_overflow(data, model.dtype);
        let graph = if is_gcn { data.graph().with_self_loops()? } else { data.graph().clone() };
        let mut degrees = vec![0; graph.destination_count()];
        graph.edges().for_each(|(_, destination)| degrees[destination] += 1);
        Ok(Self {
            data: data.clone(),
            graph,
            degrees: degrees.into(),
            is_gcn,
            x,
            resident: data
                .features()
                .filter(|_| model.embedded.is_none())
                .map_or(Ok(None), |x| resident(x, model.dtype, device))?,
            y: Tensor::new(&host, [y.len()], y)?,
            dtype: model.dtype,
            device: device.clone(),
            layers: (0..fanouts.len()).map(|layer| model.one_layer(layer)).collect::<Result<_>>()?,
            fanouts,
            threads,
            batch_size: setup.batching.size,
        })
    }

    fn sampler(&self, fanouts: &[usize]) -> Sampler {
        self.threads.into_iter().fold(Sampler::new(&self.graph, fanouts), Sampler::threads)
    }

    fn vertices_in(&self, split: Split) -> Vec<usize> {
        self.data.mask(split).iter().enumerate().filter_map(|(vertex, &is_in)| is_in.then_some(vertex)).collect()
    }

    fn inputs(&self, sample: &Sample, x: &Tensor) -> Result<Inputs> {
        // A list is of embeddings' rows.
        let rows = |rows: Tensor| if rows.shape().len() == 1 { rows } else { rows.cast(self.dtype)? }.to(&self.device);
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

    fn batches(&self, plan: &Plan, seed: u64, steps: Range<u64>) -> Result<Batches> {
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

    fn figures(&self, state: &State, _: bool) -> Result<[Figures; 2]> {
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
        Ok(accuracies([accuracy(Split::Valid)?, accuracy(Split::Test)?]))
    }

    fn fingerprint(&self) -> u64 {
        fingerprint(&self.data)
    }
}
