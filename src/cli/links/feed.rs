//! Training on batches of links.

use super::data::{Link, Links};
use super::model::program;
use super::network::Network;
use super::schema::Schema;
use crate::cli::architecture::Kind;
use crate::cli::figures::{Figure, Figures, of_classes, roc_auc};
use crate::cli::job::{Batch, Batches, Batching, Feed, Job, Setup};
use crate::cli::metadata::{self, Digest};
use crate::cli::report::{Outcome, tell, warn_of_unused};
use std::ops::Range;
use std::sync::Arc;
use sunstar::data::Split;
use sunstar::{Graph, Inputs, Loader, Plan, Program, Result, State, Tensor};

/// With fewer, a step would see much less of the graph than an evaluation does.
const LEAST_BATCHES: usize = 8;

#[derive(Clone)]
struct Training {
    network: Arc<Network>,
    /// Each with its relation.
    targets: Arc<[(usize, Link)]>,
    /// The links of all splits, none of which is a negative in an evaluation.
    known: Graph,
    batching: Batching,
    program: Program,
}

pub fn job(setup: &Setup) -> Outcome<Job> {
    let (data, graph, mut batching) = (setup.data, setup.data.hetero_graph()?, setup.batching.clone());
    let mut schema = Schema::new(setup.architecture, data, &graph)?;
    if let Some(file) = setup.earlier.filter(|file| file.has_schema()) {
        file.check_flags(&setup.architecture.notes(), &["predict", "embed"])?;
        // The first layer goes on reading features and embeddings as it did.
        schema = Schema { classes: schema.classes, ..file.schema(|schema: &Schema| schema.check(data, &graph))? };
    }
    if !schema.classes.is_empty() {
        batching.negatives = 0;
    }
    let (program, mut notes) =
        (program(&schema, setup.architecture, Some(setup.learning))?, metadata::of_schema(&schema)?);
    notes.insert(metadata::CLASSES.into(), serde_json::to_string(&schema.classes)?);
    let mut links = Links::new(data, &graph, schema)?;
    match links.split(batching.held_out, setup.split_seed) {
        Some(how) => tell(format_args!("note: {how}")),
        None => warn_of_unused([("held-out", false)]),
    }
    if !setup.architecture.samples_links() && data.edge_times().is_some() {
        tell("note: this model uses times only to split the links; sage sees each link's past");
    }
    let of_relation = |at| links.for_training(at).map(move |link| (at, link));
    let targets: Arc<[_]> = (0..links.all.len()).flat_map(of_relation).collect();
    if targets.is_empty() {
        return Err("nothing to train on: no link is in the training set".into());
    }
    let hides_targets = setup.architecture.samples_links() && batching.negatives > 0 && !links.is_timed(targets[0].0);
    if let most = targets.len().div_ceil(LEAST_BATCHES)
        && hides_targets
        && batching.size > most
    {
        tell(format_args!("note: a batch's own links are hidden from it, so it has only {most}"));
        batching.size = most;
    }
    let has_split =
        [Split::Valid, Split::Test].map(|split| links.all.iter().flatten().any(|link| link.split == Some(split)));
    let known = links.graph(links.schema.target(), &links.all[links.schema.target()])?;
    let network = Arc::new(Network::new(links, setup.architecture, &batching.fanouts, setup.device, true)?);
    let feed = Training { network, targets, known, batching, program: program.clone() };
    Ok(Job { program, feed: Box::new(feed), has_split, notes })
}

impl Training {
    fn classes<'a>(&self, links: impl Iterator<Item = &'a Link>) -> Vec<usize> {
        links.filter_map(|link| self.network.links.data.edge_label(link.edge())).collect()
    }

    fn inputs(&self, targets: &[(usize, Link)], seed: u64) -> Result<Inputs> {
        let (count, negatives, device) = (targets.len(), self.batching.negatives, &self.network.device);
        let inputs = self.network.inputs(targets, negatives, None, seed)?;
        let y = if negatives == 0 {
            Tensor::new(device, [count], &self.classes(targets.iter().map(|target| &target.1)))
        } else {
            let flags: Vec<f32> = (0..count * (1 + negatives)).map(|at| f32::from(at < count)).collect();
            Tensor::new(device, [flags.len()], &flags)
        };
        Ok(inputs.tensor("y", &y?))
    }

    fn measure(&self, state: &State, split: Split, is_final: bool) -> Result<Figures> {
        let (Network { links, shape, .. }, run) =
            (&*self.network, &|inputs, name: &str| self.program.run(state, &inputs, name));
        let (at, top) = (links.schema.target(), self.batching.top);
        if !shape.samples_links() {
            let embeddings = self.network.embeddings(state, None, run)?;
            return Ok(if shape.model() == Kind::Rgcn {
                embeddings.ranks(links, split)
            } else {
                embeddings.recall(links, split, top)
            });
        }
        let targets = links.of_split(at, split);
        if !links.schema.classes.is_empty() {
            return Ok(of_classes(
                &self.network.scores(&targets, 0, None, run)?.concat(),
                &self.classes(targets.iter()),
            ));
        }
        let chunks = self.network.scores(&targets, 1, Some(&self.known), run)?;
        let scored =
            chunks.iter().flat_map(|all| all.iter().enumerate().map(|(at, &score)| (score, 2 * at < all.len())));
        let mut figures = Vec::from_iter(roc_auc(scored).map(|area| Figure::new("roc_auc", area)));
        if is_final && top > 0 && !targets.is_empty() {
            let first = links.times(at, &targets).and_then(|times| times.into_iter().min());
            figures.extend(self.network.embeddings(state, first, run)?.recall(links, split, top));
        }
        Ok(figures)
    }
}

impl Feed for Training {
    fn steps_per_epoch(&self) -> u64 {
        self.targets.len().div_ceil(self.batching.size) as u64
    }

    fn batches(&self, plan: &Plan, seed: u64, steps: Range<u64>) -> Result<Batches> {
        let (this, plan) = (self.clone(), plan.clone());
        let prepare = move |batch: &[usize], seed| {
            let inputs = this.inputs(&Vec::from_iter(batch.iter().map(|&at| this.targets[at])), seed)?;
            plan.prepare(&this.network.device, &inputs)?;
            Ok(Batch { inputs, share: batch.len() as f64 / this.targets.len() as f64 })
        };
        Ok(Box::new(Loader::new(&Vec::from_iter(0..self.targets.len()), self.batching.size, seed, steps, prepare)?))
    }

    fn figures(&self, state: &State, is_final: bool) -> Result<[Figures; 2]> {
        let test = is_final.then(|| self.measure(state, Split::Test, true)).transpose()?;
        Ok([self.measure(state, Split::Valid, is_final)?, test.unwrap_or_default()])
    }

    fn fingerprint(&self) -> u64 {
        let (links, edges) = (&self.network.links, self.targets.iter().map(|target| target.1.edge()));
        let features = links.sets.iter().filter_map(|set| set.features.as_ref());
        let digest = features.fold(Digest::of(&links.data), |digest, features| digest.and(features.as_slice()));
        digest.and(&Vec::from_iter(edges)).and(&self.classes(self.targets.iter().map(|target| &target.1))).finish()
    }
}
