//! `sunstar infer`.

use super::feed::{argmax, features};
use super::keys::Keys;
use super::metadata::{self, CLASSES, MODEL, ModelFile, SHAPING};
use super::model::{Architecture, Model};
use super::report::{Outcome, tell, wrong_flags};
use super::source::Source;
use super::target::{Target, kind_of};
use super::{outputs, signals};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use sunstar::data::{Dataset, Features, write_npy};
use sunstar::{Inputs, Program, State};

#[derive(clap::Args)]
pub struct Infer {
    /// The model's weights, as safetensors under PyG's names; those that `train` saved give the model's flags
    #[arg(long, value_name = "FILE", required_unless_present = "program")]
    weights: Option<PathBuf>,
    /// In place of weights, a program that `export` wrote. It holds code, so run only one that you trust
    #[arg(long, value_name = "FILE", conflicts_with_all = ["weights", "rename"])]
    program: Option<PathBuf>,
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
        outputs::check([&self.out], self.source.paths().chain(&self.weights).chain(&self.program))?;
        if ["gz", "zip", "npz", "tsv", "txt", "json"].iter().any(|other| self.writes(other)) {
            wrong_flags("--out is written as an .npy or a .csv, and names another format");
        }
        let flags = [MODEL, &["dtype"]].concat();
        if let Some(path) = &self.program {
            let file = ModelFile::program(path)?;
            return file.complete::<Self>(&flags)?.run_program(&file, &flags, out);
        }
        let file = ModelFile::weights(self.weights.as_ref().ok_or("give --weights or --program")?)?;
        file.complete::<Self>(&flags)?.run_weights(&file, out)
    }

    fn writes(&self, extension: &str) -> bool {
        self.out.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }

    fn run_program(&self, file: &ModelFile<Program>, flags: &[&str], out: &mut dyn Write) -> Outcome {
        file.check_flags(&self.architecture.notes().into_iter().chain(self.target.storage.notes()).collect(), flags)?;
        let (device, data) = (self.target.open_for(&file.content.plan_run("logits")?)?, self.load(file)?);
        self.infer(file, &file.content, &file.content.init(&device, 0)?, &data, out)
    }

    fn run_weights(&self, file: &ModelFile, out: &mut dyn Write) -> Outcome {
        file.check_flags(&self.architecture.notes(), MODEL)?;
        let (device, data) = (self.target.open(0, false)?, self.load(file)?);
        let classes = file.names(CLASSES).map(|names| names.len());
        let classes = classes.or_else(|| self.keys.classes(file, self.architecture.layers()));
        let model = Model {
            architecture: self.architecture.clone(),
            features: features_of(&data)?.width(),
            classes: classes.unwrap_or(data.class_count().max(1)),
            dtype: self.target.storage.dtype(),
        };
        let program = model.on_graph(None, false)?;
        let mut state = program.init(&device, 0)?;
        self.keys.load(file, &mut state)?;
        self.infer(file, &program, &state, &data, out)
    }

    /// The data, if it is like that of training.
    fn load<C>(&self, file: &ModelFile<C>) -> Outcome<Dataset> {
        let is_dropped =
            |flag: &&str| file.notes.contains_key(*flag) && metadata::shaping(&self.source).all(|on| on != *flag);
        for flag in SHAPING.into_iter().filter(is_dropped) {
            tell(format_args!("note: {} was trained with --{flag}, which this command lacks", file.path.display()));
        }
        let data = self.source.load()?;
        file.check_features(features_of(&data)?)?;
        Ok(data)
    }

    fn infer<C>(
        &self,
        file: &ModelFile<C>,
        program: &Program,
        state: &State,
        data: &Dataset,
        out: &mut dyn Write,
    ) -> Outcome {
        let (x, device) = (features_of(data)?, state.device());
        let inputs = Inputs::new().graph("graph", data.graph()).matmul(self.target.matmul());
        let inputs = inputs.tensor("x", &features(x, self.target.storage.dtype(), device)?);
        signals::defer();
        let logits = program.run(state, &inputs, "logits")?;
        let classes = match *logits.shape() {
            [rows, classes] if rows == x.rows() => classes,
            ref shape => return Err(format!("the logits' shape is {shape:?}, and not a row for each vertex").into()),
        };
        let (logits, names) = (logits.to_vec::<f32>()?, file.names(CLASSES).filter(|names| names.len() == classes));
        signals::check()?;
        if let Some(at) = logits.iter().position(|logit| !logit.is_finite()) {
            let (vertex, weights) = (data.id(at / classes).unwrap_or_default(), file.path.display());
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
            true => {
                Ok(writeln!(out, "{}", json!({ "device": kind_of(device), "vertices": x.rows(), "classes": classes }))?)
            }
            false => {
                Ok(writeln!(out, "wrote {classes} logits for each of {} vertices to {}", x.rows(), self.out.display())?)
            }
        }
    }
}

fn features_of(data: &Dataset) -> Outcome<&Features> {
    Ok(data.features().ok_or("this data has no features; give them with --vertices or --features")?)
}
