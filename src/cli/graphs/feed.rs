//! Training on batches of whole graphs.

use super::members::Members;
use super::model::{Head, Schema, values};
use crate::cli::figures::{Figure, Figures, of_classes, roc_auc};
use crate::cli::job::{Batch, Batches, Feed, Job, Setup};
use crate::cli::metadata::{self, Digest};
use crate::cli::report::Outcome;
use std::ops::Range;
use std::sync::Arc;
use sunstar::data::Split;
use sunstar::{Device, Inputs, Loader, Plan, Program, Result, State, Tensor};

#[derive(Clone)]
struct Graphs {
    members: Arc<Members>,
    /// Each graph's class, or else its numbers.
    classes: Arc<[usize]>,
    values: Arc<[f32]>,
    /// The graphs for training, validation and the test.
    splits: Arc<[Vec<usize>; 3]>,
    batch_size: usize,
    program: Program,
    device: Device,
}

pub fn job(setup: &Setup) -> Outcome<Job> {
    let (data, mut schema) = (setup.data, Schema::new(setup.architecture, setup.data)?);
    if let Some(file) = setup.earlier.filter(|file| file.has_schema()) {
        // The first layer goes on reading features as it did.
        let then = file.schema(|then: &Schema| match (then.head.width(), schema.head.width()) {
            (old, new) if old != new => Err(format!("it has {old} outputs, but this data needs {new}").into()),
            _ => then.check(data),
        })?;
        schema = Schema { head: schema.head, ..then };
    } else {
        schema.check(data)?;
    }
    let members = |split| {
        Vec::from_iter((0..data.graph_count()).filter(|&at| data.graph_mask(split).is_some_and(|mask| mask[at])))
    };
    let (splits, notes) = ([Split::Train, Split::Valid, Split::Test].map(members), metadata::of_schema(&schema)?);
    let (program, has_split) =
        (schema.program(setup.architecture, Some(setup.learning))?, [1, 2].map(|at| !splits[at].is_empty()));
    let feed = Graphs {
        members: Arc::new(Members::new(data, schema)),
        classes: data.graph_labels().unwrap_or_default().iter().map(|&class| class as usize).collect(),
        values: values(data).unwrap_or_default().into(),
        splits: splits.into(),
        batch_size: setup.batching.size,
        program: program.clone(),
        device: setup.device.clone(),
    };
    Ok(Job { program, feed: Box::new(feed), has_split, notes })
}

impl Graphs {
    fn values_of(&self, graphs: &[usize]) -> Vec<f32> {
        let width = self.members.schema.head.width();
        graphs.iter().flat_map(|graph| &self.values[graph * width..][..width]).copied().collect()
    }

    fn with_targets(&self, inputs: Inputs, graphs: &[usize]) -> Result<Inputs> {
        let head = &self.members.schema.head;
        if let Head::Classes(_) = head {
            let classes: Vec<usize> = graphs.iter().map(|&graph| self.classes[graph]).collect();
            return Ok(inputs.tensor("target", &Tensor::new(&self.device, [graphs.len()], &classes)?));
        }
        let mut targets = self.values_of(graphs);
        if let Head::Values(scales) = head {
            targets
                .iter_mut()
                .zip(scales.iter().cycle())
                .for_each(|(y, [mean, deviation])| *y = (*y - mean) / deviation);
        }
        let share = (targets.iter().filter(|target| !target.is_nan()).count() as f32).recip();
        let known = |&target: &f32| if target.is_nan() { (0.0, 0.0) } else { (target, share) };
        let (targets, shares): (Vec<f32>, Vec<f32>) = targets.iter().map(known).unzip();
        let tensor = |all: &[f32]| Tensor::new(&self.device, [graphs.len(), head.width()], all);
        Ok(inputs.tensor("target", &tensor(&targets)?).tensor("share", &tensor(&shares)?))
    }

    fn measure(&self, state: &State, graphs: &[usize]) -> Result<Figures> {
        let found =
            self.members.answers(graphs, &self.device, |inputs, name| self.program.run(state, &inputs, name))?;
        let head = &self.members.schema.head;
        if let Head::Classes(_) = head {
            return Ok(of_classes(&found, &Vec::from_iter(graphs.iter().map(|&graph| self.classes[graph]))));
        }
        let targets = self.values_of(graphs);
        let known = |first, step| found.iter().zip(&targets).skip(first).step_by(step).filter(|pair| !pair.1.is_nan());
        let area = |column| roc_auc(known(column, head.width()).map(|(&score, &flag)| (score, flag == 1.0)));
        Ok(Vec::from_iter(match head {
            Head::Flags(width) => Figure::mean("roc_auc", (0..*width).filter_map(area)),
            _ => Figure::mean("mae", known(0, 1).map(|(found, target)| f64::from(found - target).abs())),
        }))
    }
}

impl Feed for Graphs {
    fn steps_per_epoch(&self) -> u64 {
        self.splits[0].len().div_ceil(self.batch_size) as u64
    }

    fn batches(&self, plan: &Plan, seed: u64, steps: Range<u64>) -> Result<Batches> {
        let (this, plan) = (self.clone(), plan.clone());
        let prepare = move |graphs: &[usize], _| {
            let inputs = this.with_targets(this.members.inputs(graphs, &this.device)?, graphs)?;
            plan.prepare(&this.device, &inputs)?;
            Ok(Batch { inputs, share: graphs.len() as f64 / this.splits[0].len() as f64 })
        };
        Ok(Box::new(Loader::new(&self.splits[0], self.batch_size, seed, steps, prepare)?))
    }

    fn figures(&self, state: &State, is_final: bool) -> Result<[Figures; 2]> {
        Ok([self.measure(state, &self.splits[1])?, self.measure(state, if is_final { &self.splits[2] } else { &[] })?])
    }

    fn fingerprint(&self) -> u64 {
        let digest = self.splits.iter().fold(Digest::of(&self.members.data), |digest, split| digest.and(split));
        digest.and(&self.classes).and(&self.values).finish()
    }
}
