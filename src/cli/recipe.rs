//! The flags that say how a model learns, and the part of a program that they make.

use super::architecture::{Architecture, Kind, Task};
use super::metadata::{self, Metadata};
use clap::ValueEnum;
use sunstar::nn::{Adagrad, Adam, Sgd, SparseAdam};
use sunstar::{Init, Scope, Value};

/// The slots in which a run that may stop early keeps its best weights, its best score, and the epoch of that.
pub const BEST: &str = "best.";
pub const BEST_SCORE: &str = "best_score";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Optimizer {
    Adam,
    Sgd,
    Adagrad,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Optimiser")]
pub struct Recipe {
    /// The learning rate [default: 0.001 for whole graphs, 0.005 for attention and sampled links, or 0.01]
    #[arg(long, value_name = "RATE", value_parser = not_negative)]
    lr: Option<f64>,
    /// Added to each gradient, times the weight [default: 5e-4 for vertices, or 0]
    #[arg(long, value_name = "RATE", value_parser = not_negative)]
    weight_decay: Option<f64>,
    /// Before each layer and on attention weights [default: for vertices 0.5, or 0.6 with attention; or 0]
    #[arg(long, value_name = "RATE", value_parser = probability)]
    dropout: Option<f64>,
    /// Each touches only the embeddings that a batch uses
    #[arg(long, value_enum, default_value = "adam")]
    optimizer: Optimizer,
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or("give a finite number, 0 or more")
}

pub fn probability(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..1.0).contains(number)).ok_or("give a number from 0 to less than 1")
}

/// A recipe with all its defaults.
#[derive(Clone, Copy)]
pub struct Learning {
    rate: f64,
    weight_decay: f64,
    pub dropout: f64,
    optimizer: Optimizer,
    keeps_best: bool,
}

impl Recipe {
    pub fn learning(&self, architecture: &Architecture, keeps_best: bool) -> Learning {
        // Those for vertices are each paper's for Cora.
        let (rate, weight_decay, dropout) = match architecture.task() {
            Task::Vertices if architecture.attends() => (0.005, 5e-4, 0.6),
            Task::Vertices => (0.01, 5e-4, 0.5),
            Task::Links => (if architecture.samples_links() { 0.005 } else { 0.01 }, 0.0, 0.0),
            Task::Graphs | Task::Regression => (0.001, 0.0, 0.0),
        };
        Learning {
            rate: self.lr.unwrap_or(rate),
            weight_decay: self.weight_decay.unwrap_or(weight_decay),
            dropout: self.dropout.unwrap_or(dropout),
            optimizer: self.optimizer,
            keeps_best,
        }
    }

    /// As [`Architecture::uses`].
    pub fn uses(&self, architecture: &Architecture) -> [(&'static str, bool); 2] {
        [("weight-decay", self.optimizer != Optimizer::Adagrad), ("dropout", architecture.model() != Kind::Lightgcn)]
    }
}

impl Learning {
    pub fn notes(&self) -> Metadata {
        metadata::of([
            ("lr", format!("{:?}", self.rate)),
            ("weight-decay", format!("{:?}", self.weight_decay)),
            ("dropout", format!("{:?}", self.dropout)),
            ("optimizer", metadata::choice(self.optimizer)),
        ])
    }

    /// Makes each step lower `loss`. The best weights include the `buffers`, given by their names and widths.
    pub fn minimize<'t>(&self, t: Scope<'t>, loss: Value<'t>, buffers: &[(String, usize)]) {
        let (Self { rate, weight_decay, .. }, tables) = (*self, t.untrained_tables());
        match self.optimizer {
            Optimizer::Adagrad => Adagrad::new(rate).minimize(t, loss),
            Optimizer::Adam => {
                (!tables.is_empty()).then(|| SparseAdam::new(rate).minimize(t, loss));
                Adam::new(rate).weight_decay(weight_decay).minimize(t, loss);
            }
            Optimizer::Sgd => {
                let learns = tables.iter().filter(|&&(_, rows)| loss.has_gradient_by(rows));
                learns.for_each(|&(_, rows)| t.assign(rows, rows - loss.grad(rows) * rate));
                Sgd::new(rate).weight_decay(weight_decay).minimize(t, loss);
            }
        }
        if self.keeps_best {
            for (name, weight) in t.params().into_iter().chain(tables) {
                _ = t.with_dtype(weight.dtype()).slot_like(&format!("{BEST}{name}"), weight, Init::Const(0.0));
            }
            buffers.iter().for_each(|(name, width)| _ = t.slot(&format!("{BEST}{name}"), [*width], Init::Const(0.0)));
            _ = t.slot(BEST_SCORE, [2], Init::Const(-1.0));
        }
    }
}
