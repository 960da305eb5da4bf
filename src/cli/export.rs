//! `sunstar export`.

use super::architecture::{Architecture, Task};
use super::keys::Keys;
use super::metadata::{FEATURES, MODEL, ModelFile};
use super::report::{Outcome, warn_of_unused};
use super::target::Storage;
use super::{outputs, signals, tasks, vertices};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use sunstar::Device;

#[derive(clap::Args)]
pub struct Export {
    /// The model's weights, as for `infer`
    #[arg(long, value_name = "FILE")]
    weights: PathBuf,
    #[command(flatten)]
    keys: Keys,
    /// Where the program goes, with the weights in it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// What to compile for: avx512, avx2, baseline, or a GPU such as sm_80 [default: this processor]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    target: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    architecture: Architecture,
}

impl Export {
    pub fn run(self, out: &mut dyn Write) -> Outcome {
        outputs::check([&self.out], [&self.weights])?;
        let file = ModelFile::weights(&self.weights)?;
        file.complete::<Self>(&[MODEL, &["dtype"]].concat())?.export(&file, out)
    }

    fn export(&self, file: &ModelFile, out: &mut dyn Write) -> Outcome {
        file.check_flags(&self.architecture.notes(), MODEL)?;
        self.architecture.check();
        warn_of_unused(self.architecture.uses());
        let (shape, dtype) = (&self.architecture, self.storage.dtype());
        let (program, state) = tasks::trained((file, &self.keys), shape, None, dtype, &Device::cpu())?;
        let (mut notes, mut export) = (file.notes.clone(), sunstar::Export::new().weights(&state));
        notes.extend(shape.notes().into_iter().chain(self.storage.notes()));
        let (mut object, mut what) = (json!({ "task": notes.get("task") }), "a program".to_string());
        if shape.task() == Task::Vertices {
            let model = vertices::model_of(file, &self.keys, shape, None, dtype);
            notes.insert(FEATURES.into(), model.features.to_string());
            object = json!({ "features": model.features, "classes": model.classes });
            what += &format!(" from {} features to {} logits", model.features, model.classes);
        }
        for output in tasks::served_outputs(file, shape)? {
            export = export.plan(&program.plan_run(*output)?);
        }
        let export = notes.iter().fold(export, |export, (name, text)| export.note(name, text));
        signals::defer();
        program.save(&self.out, &self.target.iter().fold(export, |export, target| export.target(target)))?;
        Ok(if self.json { writeln!(out, "{object}") } else { writeln!(out, "wrote {what} to {}", self.out.display()) }?)
    }
}
