//! `sunstar train`.

use super::architecture::{Architecture, Task};
use super::batching::BatchFlags;
use super::checkpoints::{Checkpoints, FileMetadata};
use super::figures::{Figure, Figures};
use super::group::Group;
use super::job::{Feed, Job, Setup};
use super::metadata::{self, FANOUT, ModelFile};
use super::recipe::Recipe;
use super::report::{Outcome, tell, warn_of_unused, wrong_flags};
use super::signals::{self, Interrupted};
use super::source::Source;
use super::target::{Target, kind_of};
use super::{profile, tasks};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use sunstar::{Device, Profile, State};

#[derive(clap::Args)]
pub struct Train {
    /// Passes over the training targets [default: 200, or 100 for whole graphs, or 10 for sampled links]
    #[arg(long, value_name = "N")]
    epochs: Option<u32>,
    /// What initial weights, dropout and batches follow from
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Epochs between evaluations, or 0 for only at the end [default: 20, or 1 with --patience]
    #[arg(long, value_name = "N")]
    eval_every: Option<u64>,
    /// Write a flame graph, a timeline and a table of kernels to this folder
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
    /// First spend up to this long on finding faster kernels for this model and data, which later runs use too
    #[arg(long, value_name = "SECONDS")]
    tune: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    architecture: Architecture,
    #[command(flatten)]
    recipe: Recipe,
    #[command(flatten)]
    batches: BatchFlags,
    #[command(flatten)]
    checkpoints: Checkpoints,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    pub source: Source,
}

#[derive(Default)]
struct History {
    loss: Vec<f64>,
    epoch_ms: Vec<f64>,
    compile_ms: f64,
    prepare_ms: f64,
    was_interrupted: bool,
    /// The last epoch that was evaluated.
    evaluated: Option<u64>,
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// The first figure of validation. If a signal ended the compiler on the way, there is another try: the steps so far
/// are not saved yet, and the best weights must be those of an unbroken run.
fn validate(group: &dyn Group, feed: &dyn Feed, state: &State) -> Outcome<Option<Figure>> {
    let [val, _] = match feed.figures(state, false) {
        Err(_) if group.any(signals::came()).unwrap_or(false) => feed.figures(state, false),
        outcome => outcome,
    }?;
    Ok(val.into_iter().next())
}

/// As in "validation accuracy 80.0%, test accuracy none".
fn summary(figures: &[Figures; 2], has_split: [bool; 2]) -> String {
    let listed = |at: usize| match &figures[at][..] {
        [Figure { name, .. }] if !has_split[at] => format!("{name} none"),
        [] => "none".into(),
        all => Vec::from_iter(all.iter().map(Figure::to_string)).join(", "),
    };
    format!("validation {}{} test {}", listed(0), if figures[0].len() > 1 { ";" } else { "," }, listed(1))
}

impl Train {
    pub fn run(mut self, group: &dyn Group, out: &mut dyn Write) -> Outcome {
        let earlier = self.checkpoints.earlier()?;
        if let Some((file, flags)) = &earlier {
            self = file.complete::<Self>(flags)?.checked();
        }
        let earlier = earlier.map(|(file, _)| file);
        if group.is_distributed() && !self.batches.fanout.is_empty() {
            return Err("--fanout samples batches in one process, and cannot train across ranks".into());
        }
        if group.is_distributed() && self.tune.is_some() {
            return Err("--tune times one process, and cannot be used across ranks".into());
        }
        self.checkpoints.is_silent = !group.is_root();
        self.checkpoints.check_paths(&self.source)?;
        let device = group.open(&mut self.target)?;
        let Some(folder) = self.profile.clone().filter(|_| group.is_root()) else {
            return self.train(earlier, group, &device, out);
        };
        std::fs::create_dir_all(&folder).map_err(|cause| format!("cannot make {}: {cause}", folder.display()))?;
        let (outcome, recorded) = Profile::record(|| self.train(earlier, group, &device, out));
        outcome?;
        profile::write(&recorded, &device, &folder)
    }

    pub fn checked(self) -> Self {
        if self.checkpoints.patience.is_some() && self.eval_every == Some(0) {
            wrong_flags("--patience needs evaluations, which --eval-every 0 turns off");
        }
        self
    }

    fn epoch_count(&self) -> u64 {
        let shape = &self.architecture;
        self.epochs.map_or(
            if shape.samples_links() {
                10
            } else if shape.is_of_graphs() {
                100
            } else {
                200
            },
            u64::from,
        )
    }

    fn eval_every(&self) -> u64 {
        self.eval_every.unwrap_or(if self.checkpoints.patience.is_some() { 1 } else { 20 })
    }

    /// Weights say what is needed to use them, and a checkpoint also what is needed to go on.
    fn notes(&self, job: &Job, group: &dyn Group) -> Outcome<FileMetadata> {
        let (mut weights, batches) = (job.notes.clone(), self.batches.notes(&self.architecture));
        weights.extend(self.architecture.notes().into_iter().chain(self.target.storage.notes()));
        if self.architecture.samples_links() {
            weights.insert(FANOUT.into(), batches[FANOUT].clone());
        }
        let mut checkpoint = metadata::of([
            ("seed", self.seed.to_string()),
            ("patience", metadata::optional(self.checkpoints.patience)),
            ("eval-every", metadata::optional(self.checkpoints.patience.map(|_| self.eval_every()))),
        ]);
        let recipe = self.recipe.learning(&self.architecture, false).notes();
        checkpoint.extend(recipe.into_iter().chain(batches).chain(weights.clone()));
        if group.any(self.checkpoints.has_checkpoint())? {
            checkpoint.insert(metadata::DATA.into(), format!("{:016x}", group.sum(job.feed.fingerprint())?));
        }
        for notes in [&mut weights, &mut checkpoint] {
            notes.extend(metadata::shaping(&self.source).map(|flag| (flag.into(), "yes".into())));
        }
        Ok(FileMetadata { weights, checkpoint })
    }

    fn job(&mut self, earlier: Option<&ModelFile>, group: &dyn Group, device: &Device) -> Outcome<Job> {
        let data = group.load(&self.source)?;
        self.architecture.settle(&data);
        let architecture = &self.architecture;
        self.batches.check(architecture);
        if group.is_distributed() && architecture.task() != Task::Vertices {
            return Err("only vertex classifiers train across ranks".into());
        }
        let mut job = tasks::job(&Setup {
            architecture,
            learning: self.recipe.learning(architecture, self.checkpoints.patience.is_some()),
            data: &data,
            earlier,
            device,
            dtype: self.target.storage.dtype(),
            threads: self.target.threads.map(usize::from),
            batching: self.batches.batching(architecture),
            split_seed: self.source.split_seed,
        })?;
        let has_classes = job.notes.get(metadata::CLASSES).is_some_and(|names| names != "[]");
        let uses = architecture.uses().into_iter().chain(self.recipe.uses(architecture));
        warn_of_unused(
            uses.chain(BatchFlags::uses(architecture, has_classes))
                .chain([("dtype", architecture.task() == Task::Vertices)]),
        );
        job.has_split = [group.any(job.has_split[0])?, group.any(job.has_split[1])?];
        Ok(job)
    }

    fn train(
        &mut self,
        earlier: Option<ModelFile>,
        group: &dyn Group,
        device: &Device,
        out: &mut dyn Write,
    ) -> Outcome {
        let job = self.job(earlier.as_ref(), group, device)?;
        let notes = self.notes(&job, group)?;
        if self.checkpoints.patience.is_some() && !job.has_split[0] {
            return Err("--patience needs targets for validation, and this data has none".into());
        }
        let mut state = job.program.init(device, self.seed)?;
        let per_epoch = job.feed.steps_per_epoch();
        self.checkpoints.start(earlier, notes, &mut state, self.epoch_count() * per_epoch)?;
        signals::defer();
        let (first, history) = (state.steps(), self.epochs(group, &job, &mut state)?);
        // A run that has done nothing must not replace the files of one that has.
        if state.steps() == first && group.any(signals::came())? {
            return Err(Interrupted::Plainly.into());
        }
        self.checkpoints.write_checkpoint(&state)?;
        // The epochs since the last evaluation get their chance, which a resumed run must not know of.
        let epoch = state.steps() / per_epoch;
        if self.checkpoints.patience.is_some() && !history.was_interrupted && history.evaluated != Some(epoch) {
            let val = validate(group, &*job.feed, &state)?;
            self.checkpoints.record_if_best(&mut state, epoch, val.map_or(0.0, |val| val.merit()))?;
        }
        self.checkpoints.finish(&mut state)?;
        if history.was_interrupted {
            return Err(Interrupted::After(state.steps()).into());
        }

        let began = Instant::now();
        let (figures, evaluate_ms) = (job.feed.figures(&state, true)?, milliseconds(began));
        let (History { loss, epoch_ms, compile_ms, prepare_ms, .. }, best) = (history, self.checkpoints.best(&state)?);
        let ranks = group.report()?;
        if self.json {
            let mut object = json!({
                "device": kind_of(device), "device_name": device.to_string(), "loss": loss, "epoch_ms": epoch_ms,
                "compile_ms": compile_ms, "prepare_ms": prepare_ms, "evaluate_ms": evaluate_ms,
            });
            for ((split, figures), has_split) in ["val", "test"].iter().zip(&figures).zip(job.has_split) {
                figures
                    .iter()
                    .for_each(|it| object[format!("{split}_{}", it.name)] = json!(has_split.then_some(it.value)));
            }
            best.iter().for_each(|&(_, epoch)| object["best_epoch"] = epoch.into());
            ranks.into_iter().for_each(|(_, ranks)| object["ranks"] = ranks);
            return Ok(writeln!(out, "{object}")?);
        }
        let mut times = epoch_ms;
        times.sort_by(f64::total_cmp);
        if let Some(median) = times.get(times.len() / 2) {
            writeln!(
                out,
                "{} epochs of {median:.2} ms on {device}, after {compile_ms:.0} ms of compiling",
                times.len()
            )?;
        }
        if let Some((line, _)) = ranks {
            writeln!(out, "{line}")?;
        }
        if let Some((_, epoch)) = best {
            writeln!(out, "kept the weights of epoch {epoch}")?;
        }
        Ok(writeln!(out, "{}", summary(&figures, job.has_split))?)
    }

    fn epochs(
        &mut self,
        group: &dyn Group,
        Job { program, feed, has_split, .. }: &Job,
        state: &mut State,
    ) -> Outcome<History> {
        let (mut history, began) = (History::default(), Instant::now());
        let plan = program.plan_step("loss")?;
        // A part needs other kernels than a whole graph, which are built as its inputs are made ready.
        if !group.is_distributed() {
            plan.compile(state.device())?;
        }
        history.compile_ms = milliseconds(began);
        let (per_epoch, began) = (feed.steps_per_epoch(), Instant::now());
        let steps = state.steps()..self.epoch_count() * per_epoch;
        let mut batches = feed.batches(&plan, state.seed(), steps.clone())?;
        history.prepare_ms = milliseconds(began);

        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}")?;
        let bar = if group.is_root() { ProgressBar::new(steps.end) } else { ProgressBar::hidden() };
        let bar = bar.with_style(style).with_position(steps.start);
        let eval_every = self.eval_every();
        let (mut loss, mut seen, mut began) = (0.0, 0.0, Instant::now());
        while state.steps() < steps.end {
            let was_evaluated = state.steps().is_multiple_of(per_epoch.saturating_mul(eval_every));
            if group.any(was_evaluated && self.checkpoints.is_out_of_patience(state, state.steps() / per_epoch)?)? {
                break;
            }
            history.was_interrupted = group.any(signals::came())?;
            let Some(batch) = batches.next().filter(|_| !history.was_interrupted).transpose()? else { break };
            let inputs = batch.inputs.matmul(self.target.matmul());
            if let Some(seconds) = self.tune.take() {
                tell(plan.tune(state, &inputs, Duration::from_secs(seconds))?);
                began = Instant::now();
            }
            loss += group.step(&mut || program.step(state, &inputs, "loss")?.scalar())? * batch.share;
            seen += batch.share;
            bar.inc(1);
            if !state.steps().is_multiple_of(per_epoch) {
                continue;
            }
            history.epoch_ms.push(milliseconds(began));
            history.loss.push(loss / seen);
            let (epoch, mut line) = (state.steps() / per_epoch, format!("loss {:.4}", loss / seen));
            bar.set_message(line.clone());
            if epoch.is_multiple_of(eval_every) && has_split[0] && (!self.json || self.checkpoints.patience.is_some()) {
                let val = validate(group, &**feed, state)?;
                self.checkpoints.record_if_best(state, epoch, val.as_ref().map_or(0.0, Figure::merit))?;
                history.evaluated = Some(epoch);
                line.extend(val.map(|val| format!(", validation {val}")));
                if !self.json {
                    bar.suspend(|| tell(format_args!("epoch {epoch}: {line}")));
                }
            }
            self.checkpoints.after_epoch(state, epoch)?;
            (loss, seen, began) = (0.0, 0.0, Instant::now());
        }
        bar.finish_and_clear();
        Ok(history)
    }
}
