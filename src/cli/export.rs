//! `sunstar export`.

use super::keys::Keys;
use super::metadata::{CLASSES, FEATURES, MODEL, ModelFile};
use super::model::{Architecture, Model};
use super::report::Outcome;
use super::target::Storage;
use super::{outputs, signals};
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
        let classes = file.names(CLASSES).map(|names| names.len());
        let classes = classes.or_else(|| self.keys.classes(file, self.architecture.layers()));
        // Weights that show neither cannot be loaded, and that error says what to do.
        let [features, classes] = [self.keys.features(file), classes].map(|width| width.unwrap_or(1));
        let model = Model { architecture: self.architecture.clone(), features, classes, dtype: self.storage.dtype() };
        let program = model.on_graph(None, false)?;
        let mut state = program.init(&Device::cpu(), 0)?;
        self.keys.load(file, &mut state)?;

        let mut notes = file.notes.clone();
        notes.extend(self.architecture.notes().into_iter().chain(self.storage.notes()));
        notes.insert(FEATURES.into(), features.to_string());
        let export = sunstar::Export::new().plan(&program.plan_run("logits")?).weights(&state);
        let export = notes.iter().fold(export, |export, (name, text)| export.note(name, text));
        signals::defer();
        program.save(&self.out, &self.target.iter().fold(export, |export, target| export.target(target)))?;
        match self.json {
            true => Ok(writeln!(out, "{}", json!({ "features": features, "classes": classes }))?),
            false => Ok(writeln!(
                out,
                "wrote a program from {features} features to {classes} logits to {}",
                self.out.display()
            )?),
        }
    }
}
