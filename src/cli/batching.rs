//! The flags that say how targets are drawn.

use super::architecture::{Architecture, Kind, Task};
use super::job::Batching;
use super::metadata::{self, FANOUT, Metadata};
use super::recipe::probability;
use super::report::wrong_flags;
use clap::value_parser;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Batches")]
pub struct BatchFlags {
    /// Train on sampled batches, keeping this many in-edges a vertex in each layer; -1 keeps all [default: for links, 10]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', allow_hyphen_values = true, value_parser = fanout)]
    pub fanout: Vec<usize>,
    /// Targets in a batch [default: 1024; 32 graphs; all links for rgcn and lightgcn]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    batch_size: Option<u32>,
    /// Links that are not there, for each that is [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    negatives: Option<u16>,
    /// The share of links without a split that is for validation and the test [default: 0.1]
    #[arg(long, value_name = "SHARE", value_parser = probability)]
    held_out: Option<f64>,
    /// The best links that recall and NDCG look at; with 0, only lightgcn has those figures [default: 20]
    #[arg(long, value_name = "K")]
    top: Option<u32>,
}

fn fanout(text: &str) -> Result<usize, &'static str> {
    if text == "-1" {
        Ok(usize::MAX)
    } else {
        text.parse().ok().filter(|&edges| edges > 0).ok_or("give a number above 0, or -1")
    }
}

impl BatchFlags {
    /// Ends the command if the flags do not suit the model.
    pub fn check(&self, architecture: &Architecture) {
        let (given, layers) = (self.fanout.len(), architecture.layers());
        if given > 0 && architecture.model() == Kind::Appnp {
            wrong_flags("appnp reaches ten hops, and cannot be trained with --fanout");
        } else if given > 0 && given != layers && Self::samples(architecture) {
            wrong_flags(&format!("--fanout needs a number for each of the {layers} layers, and has {given}"));
        } else if given == 0 && self.batch_size.is_some() && architecture.task() == Task::Vertices {
            wrong_flags("batches of vertices are sampled, so --batch-size needs --fanout");
        }
    }

    fn samples(architecture: &Architecture) -> bool {
        architecture.task() == Task::Vertices || architecture.samples_links()
    }

    pub fn batching(&self, architecture: &Architecture) -> Batching {
        let samples = Self::samples(architecture);
        let usual = if architecture.is_of_graphs() {
            32
        } else if samples {
            1024
        } else {
            u32::MAX
        };
        let fanouts = match &self.fanout[..] {
            [] if architecture.samples_links() => vec![10; architecture.layers()],
            given => {
                if samples {
                    given.to_vec()
                } else {
                    Vec::new()
                }
            }
        };
        Batching {
            fanouts,
            size: self.batch_size.unwrap_or(usual) as usize,
            negatives: self.negatives.unwrap_or(1).into(),
            held_out: self.held_out.unwrap_or(0.1),
            top: self.top.filter(|&top| top > 0 || samples).unwrap_or(20) as usize,
        }
    }

    pub fn notes(&self, architecture: &Architecture) -> Metadata {
        let Batching { fanouts, size, negatives, held_out, top } = self.batching(architecture);
        let edges = |&edges: &usize| if edges == usize::MAX { "-1".into() } else { edges.to_string() };
        let fanout = Some(fanouts.iter().map(edges).collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty());
        let has_batches = fanout.is_some() || architecture.task() != Task::Vertices;
        let mut notes = metadata::of([
            ("batch-size", metadata::optional(has_batches.then_some(size))),
            (FANOUT, metadata::optional(fanout)),
        ]);
        if architecture.task() == Task::Links {
            notes.extend(metadata::of([
                ("negatives", negatives.to_string()),
                ("held-out", format!("{held_out:?}")),
                ("top", top.to_string()),
            ]));
        }
        notes
    }

    /// As [`Architecture::uses`]. Links may `have_classes`.
    pub fn uses(architecture: &Architecture, have_classes: bool) -> [(&'static str, bool); 4] {
        let is_links = architecture.task() == Task::Links;
        [
            (FANOUT, Self::samples(architecture)),
            ("negatives", is_links && !have_classes),
            ("held-out", is_links),
            ("top", is_links && !have_classes && architecture.model() != Kind::Rgcn),
        ]
    }
}
