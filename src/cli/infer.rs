//! `sunstar infer`.

use super::feed::{argmax, features};
use super::keys::Keys;
use super::model::{Architecture, Model};
use super::notes::{self, CLASSES, Earlier, MODEL, SHAPING};
use super::source::Source;
use super::target::{Target, kind_of};
use super::{Outcome, outputs, signals, tell, wrong_flags};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use sunstar::Inputs;
use sunstar::data::write_npy;

#[derive(clap::Args)]
pub struct Infer {
    /// The model's weights, as safetensors under PyG's names; those that `train` saved give the model's flags
    #[arg(long, value_name = "FILE")]
    weights: PathBuf,
    #[command(flatten)]
    keys: Keys,
    /// Where the logits go: an .npy in the data's order, or a .csv under its ids with the predicted class
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    architecture: Architecture,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    source: Source,
}

impl Infer {
    pub fn run(self, out: &mut dyn Write) -> Outcome {
        outputs::check([&self.out], self.source.paths().chain([&self.weights]))?;
        if ["gz", "zip", "npz", "tsv", "txt", "json"].iter().any(|other| self.writes(other)) {
            wrong_flags("--out is written as an .npy or a .csv, and names another format");
        }
        let file = Earlier::weights(&self.weights)?;
        file.complete::<Self>(&[MODEL, &["dtype"]].concat())?.infer(&file, out)
    }

    fn writes(&self, extension: &str) -> bool {
        self.out.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }

    fn infer(&self, file: &Earlier, out: &mut dyn Write) -> Outcome {
        if let Some(changes) = file.changes(&self.architecture.notes(), MODEL) {
            return Err(format!("{changes}\nhelp: flags that are left out come from the file").into());
        }
        let is_dropped =
            |flag: &&str| file.notes.contains_key(*flag) && notes::shaping(&self.source).all(|on| on != *flag);
        for flag in SHAPING.into_iter().filter(is_dropped) {
            tell(format_args!("note: {} was trained with --{flag}, which this command lacks", self.weights.display()));
        }
        let (device, data) = (self.target.open(0, false)?, self.source.load()?);
        let x = data.features().ok_or("this data has no features; give them with --vertices or --features")?;
        file.check_features(x)?;
        let names = file.names(CLASSES);
        let classes =
            names.as_ref().map(Vec::len).or_else(|| self.last_width(file)).unwrap_or(data.class_count().max(1));
        let model =
            Model { architecture: self.architecture.clone(), features: x.width(), classes, dtype: self.target.dtype() };
        let program = model.on_graph(None, false)?;
        let mut state = program.init(&device, 0)?;
        self.keys.load(file, &mut state)?;
        let inputs = Inputs::new().graph("graph", data.graph()).tensor("x", &features(x, model.dtype, &device)?);
        signals::defer();
        let logits = program.run(&state, &inputs, "logits")?.to_vec::<f32>()?;
        signals::check()?;
        if let Some(at) = logits.iter().position(|logit| !logit.is_finite()) {
            let (vertex, weights) = (data.id(at / classes).unwrap_or_default(), self.weights.display());
            return Err(
                format!("vertex {vertex:?} gets the logit {}: check that {weights} is finite", logits[at]).into()
            );
        }

        if self.writes("csv") {
            // For weights that hold no names, these are known only if this data has as many classes.
            let (heading, names) = if let Some(names) = names {
                ("prediction", names)
            } else if data.class_count() == classes {
                ("prediction", data.class_names().to_vec())
            } else {
                tell("note: this data lacks some classes, so they are numbered from 0 in the training data's order");
                ("class_index", (0..classes).map(|class| class.to_string()).collect())
            };
            let columns: Vec<String> =
                [heading.into()].into_iter().chain(names.iter().map(|name| format!("logit_{name}"))).collect();
            let cells = |row: &[f32]| {
                [names[argmax(row)].clone()].into_iter().chain(row.iter().map(f32::to_string)).collect::<Vec<_>>()
            };
            data.write_csv(&self.out, &columns, &logits.chunks(classes).flat_map(cells).collect::<Vec<_>>())?;
        } else {
            write_npy(&self.out, &[x.rows(), classes], &logits)?;
        }
        match self.json {
            true => Ok(writeln!(
                out,
                "{}",
                json!({ "device": kind_of(&device), "vertices": x.rows(), "classes": classes })
            )?),
            false => {
                Ok(writeln!(out, "wrote {classes} logits for each of {} vertices to {}", x.rows(), self.out.display())?)
            }
        }
    }

    /// The length of the last layer's bias: data that is only to be classified may lack labels, or some classes.
    fn last_width(&self, file: &Earlier) -> Option<usize> {
        let last = self.architecture.layers() - 1;
        let biases = ["bias", "lin_l.bias", "lin_skip.bias", "nn.2.bias"].map(|bias| format!("convs.{last}.{bias}"));
        let is_bias = |name: String| biases.contains(&name) || name == format!("lins.{last}.bias");
        let (_, shape) = file.saved.shapes().find(|(key, _)| is_bias(self.keys.name(key)))?;
        shape.first().copied().filter(|&classes| classes > 0)
    }
}
