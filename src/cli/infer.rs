//! `sunstar infer`.

use super::architecture::{Architecture, Task};
use super::keys::Keys;
use super::links::Questions;
use super::metadata::{self, CLASSES, MODEL, ModelFile, SHAPING};
use super::outputs::{self, has_extension};
use super::report::{Outcome, tell, warn_of_unused, wrong_flags};
use super::served::{Served, Written};
use super::source::Source;
use super::target::{Target, kind_of};
use super::{graphs, tasks, vertices};
use std::io::Write;
use std::path::PathBuf;
use sunstar::Program;
use sunstar::data::Dataset;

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
    /// Where the answers go: an .npy in the data's order, or a .csv under its ids with the predicted class
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    questions: Questions,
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
        if ["gz", "zip", "npz", "tsv", "txt", "json"].iter().any(|other| has_extension(&self.out, other)) {
            wrong_flags("--out is written as an .npy or a .csv, and names another format");
        }
        let flags = [MODEL, &["dtype"]].concat();
        if let Some(path) = &self.program {
            let file = ModelFile::program(path)?;
            return file.complete::<Self>(&flags)?.run_program(file, &flags, out);
        }
        let file = ModelFile::weights(self.weights.as_ref().ok_or("give --weights or --program")?)?;
        file.complete::<Self>(&flags)?.run_weights(file, out)
    }

    fn run_program(&self, file: ModelFile<Program>, flags: &[&str], out: &mut dyn Write) -> Outcome {
        file.check_flags(&self.architecture.notes().into_iter().chain(self.target.storage.notes()).collect(), flags)?;
        let first = file.content.plan_run(tasks::served_outputs(&file, &self.architecture)?[0])?;
        let (device, data) = (self.target.open_for(&first)?, self.load(&file)?);
        let (program, state) = (file.content.clone(), file.content.init(&device, 0)?);
        self.infer(&Served { file: file.without_content(), program, state, matmul: self.target.matmul() }, &data, out)
    }

    fn run_weights(&self, file: ModelFile, out: &mut dyn Write) -> Outcome {
        file.check_flags(&self.architecture.notes(), MODEL)?;
        self.architecture.check();
        let (device, data, dtype) = (self.target.open(0, false)?, self.load(&file)?, self.target.storage.dtype());
        let (program, state) = tasks::trained((&file, &self.keys), &self.architecture, Some(&data), dtype, &device)?;
        self.infer(&Served { file: file.without_content(), program, state, matmul: self.target.matmul() }, &data, out)
    }

    /// The data, if it is like that of training.
    fn load<C>(&self, file: &ModelFile<C>) -> Outcome<Dataset> {
        let is_dropped =
            |flag: &&str| file.notes.contains_key(*flag) && metadata::shaping(&self.source).all(|on| on != *flag);
        for flag in SHAPING.into_iter().filter(is_dropped) {
            tell(format_args!("note: {} was trained with --{flag}, which this command lacks", file.path.display()));
        }
        let (data, files) = self.source.load_with_files()?;
        outputs::check([&self.out], &files)?;
        if self.architecture.task() == Task::Vertices {
            vertices::check_data(file, &data)?;
        }
        Ok(data)
    }

    fn infer(&self, served: &Served, data: &Dataset, out: &mut dyn Write) -> Outcome {
        let ranks = self.architecture.task() == Task::Links && served.file.names(CLASSES).is_none();
        warn_of_unused(self.architecture.uses().into_iter().chain(Questions::FLAGS.map(|flag| (flag, ranks))));
        let Written { what, mut counts } = match self.architecture.task() {
            Task::Vertices => vertices::write_logits(served, data, self.target.storage.dtype(), &self.out),
            Task::Links => self.questions.answer(served, &self.architecture, data, &self.out),
            Task::Graphs | Task::Regression => graphs::write_answers(served, data, &self.out),
        }?;
        counts["device"] = kind_of(served.state.device()).into();
        Ok(if self.json { writeln!(out, "{counts}") } else { writeln!(out, "wrote {what} to {}", self.out.display()) }?)
    }
}
