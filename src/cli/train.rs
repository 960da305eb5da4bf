//! `sunstar train`.

use super::checkpoints::{Checkpoints, FileMetadata};
use super::feed::{Feed, Sampled, Whole};
use super::group::Group;
use super::metadata::{self, ModelFile};
use super::model::{Architecture, Kind, Model, Recipe};
use super::profile;
use super::report::{Outcome, tell, wrong_flags};
use super::signals::{self, Interrupted};
use super::source::Source;
use super::target::{Target, kind_of};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use sunstar::data::{Dataset, Split};
use sunstar::{Device, Profile, Program, State};

#[derive(clap::Args)]
pub struct Train {
    /// Passes over the training vertices
    #[arg(long, value_name = "N", default_value_t = 200)]
    epochs: u32,
    /// What initial weights, dropout and batches follow from
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Epochs between evaluations, or 0 for only at the end [default: 20, or 1 with --patience]
    #[arg(long, value_name = "N")]
    eval_every: Option<u64>,
    /// Train on sampled batches, keeping this many in-edges a vertex in each layer; -1 keeps all
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', allow_hyphen_values = true, value_parser = fanout)]
    fanout: Vec<usize>,
    /// Training vertices in a batch [default: 1024]
    #[arg(long, value_name = "N", requires = "fanout", value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: Option<u32>,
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
    checkpoints: Checkpoints,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    pub source: Source,
}

fn fanout(text: &str) -> Result<usize, &'static str> {
    if text == "-1" {
        Ok(usize::MAX)
    } else {
        text.parse().ok().filter(|&edges| edges > 0).ok_or("give a number above 0, or -1")
    }
}

/// A model that is ready to train.
struct Job {
    program: Program,
    feed: Box<dyn Feed>,
    /// Whether there are validation and test vertices.
    has_split: [bool; 2],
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

/// The validation accuracy. If a signal ended the compiler on the way, there is another try: the steps so far are not
/// saved yet, and the best weights must be those of an unbroken run.
fn validate(group: &dyn Group, feed: &dyn Feed, state: &State) -> Outcome<f64> {
    let [val, _] = match feed.accuracy(state) {
        Err(_) if group.any(signals::came()).unwrap_or(false) => feed.accuracy(state),
        outcome => outcome,
    }?;
    Ok(val)
}

impl Train {
    pub fn run(mut self, group: &dyn Group, out: &mut dyn Write) -> Outcome {
        let earlier = self.checkpoints.earlier()?;
        if let Some((file, flags)) = &earlier {
            self = file.complete::<Self>(flags)?.checked();
        }
        let earlier = earlier.map(|(file, _)| file);
        if group.is_distributed() && !self.fanout.is_empty() {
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
        let (given, layers) = (self.fanout.len(), self.architecture.layers());
        if given > 0 && self.architecture.model == Kind::Appnp {
            wrong_flags("appnp reaches ten hops, and cannot be trained with --fanout");
        } else if given > 0 && given != layers {
            wrong_flags(&format!("--fanout needs a number for each of the {layers} layers, and has {given}"));
        } else if self.checkpoints.patience.is_some() && self.eval_every == Some(0) {
            wrong_flags("--patience needs evaluations, which --eval-every 0 turns off");
        }
        self
    }

    fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(1024) as usize
    }

    fn eval_every(&self) -> u64 {
        self.eval_every.unwrap_or(if self.checkpoints.patience.is_some() { 1 } else { 20 })
    }

    /// Weights say what is needed to use them, and a checkpoint also what is needed to go on.
    fn notes(&self, data: &Dataset, group: &dyn Group) -> Outcome<FileMetadata> {
        let (x, _) = data.check_trainable()?;
        let mut weights = metadata::of([
            (metadata::FEATURES, x.width().to_string()),
            (metadata::COLUMNS, json!(x.columns()).to_string()),
            (metadata::CLASSES, json!(data.class_names()).to_string()),
        ]);
        weights.extend(self.architecture.notes().into_iter().chain(self.target.storage.notes()));
        let edges = |&edges: &usize| if edges == usize::MAX { "-1".into() } else { edges.to_string() };
        let fanout = Some(self.fanout.iter().map(edges).collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty());
        let mut checkpoint = metadata::of([
            ("seed", self.seed.to_string()),
            ("batch-size", metadata::optional(fanout.as_ref().map(|_| self.batch_size()))),
            ("fanout", metadata::optional(fanout)),
            ("patience", metadata::optional(self.checkpoints.patience)),
            ("eval-every", metadata::optional(self.checkpoints.patience.map(|_| self.eval_every()))),
        ]);
        checkpoint.extend(self.recipe.notes(&self.architecture).into_iter().chain(weights.clone()));
        if group.any(self.checkpoints.has_checkpoint())? {
            checkpoint.insert(metadata::DATA.into(), format!("{:016x}", group.sum(metadata::fingerprint(data)?)?));
        }
        for notes in [&mut weights, &mut checkpoint] {
            notes.extend(metadata::shaping(&self.source).map(|flag| (flag.into(), "yes".into())));
        }
        Ok(FileMetadata { weights, checkpoint })
    }

    fn job(&self, data: Dataset, group: &dyn Group, device: &Device) -> Outcome<Job> {
        let features = data.check_trainable()?.0.width();
        if data.edge_weights().is_some() {
            tell("note: these models do not use the edges' weights");
        }
        let model = Model {
            architecture: self.architecture.clone(),
            features,
            classes: data.class_count(),
            dtype: self.target.storage.dtype(),
        };
        let has = |split| group.any(data.mask(split).contains(&true));
        let has_split = [has(Split::Valid)?, has(Split::Test)?];
        let keeps_best = self.checkpoints.patience.is_some();
        if self.fanout.is_empty() {
            let program = model.on_graph(Some(&self.recipe), keeps_best)?;
            return Ok(Job { feed: Box::new(Whole::new(&program, &data, model.dtype, device)?), program, has_split });
        }
        let (batch_size, threads) = (self.batch_size(), self.target.threads.map(usize::from));
        let feed = Sampled::new(&model, &data, device, self.fanout.clone(), batch_size, threads)?;
        Ok(Job { program: model.on_blocks(&self.recipe, keeps_best)?, feed: Box::new(feed), has_split })
    }

    fn train(
        &mut self,
        earlier: Option<ModelFile>,
        group: &dyn Group,
        device: &Device,
        out: &mut dyn Write,
    ) -> Outcome {
        let data = group.load(&self.source)?;
        if let Some(file) = &earlier {
            file.check_features(data.check_trainable()?.0)?;
        }
        let (notes, job) = (self.notes(&data, group)?, self.job(data, group, device)?);
        if self.checkpoints.patience.is_some() && !job.has_split[0] {
            return Err("--patience needs validation vertices, and this data has none".into());
        }
        let mut state = job.program.init(device, self.seed)?;
        let per_epoch = job.feed.steps_per_epoch();
        self.checkpoints.start(earlier, notes, &mut state, u64::from(self.epochs) * per_epoch)?;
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
            self.checkpoints.record_if_best(&mut state, epoch, val)?;
        }
        self.checkpoints.finish(&mut state)?;
        if history.was_interrupted {
            return Err(Interrupted::After(state.steps()).into());
        }

        let accuracy = job.feed.accuracy(&state)?;
        let [val, test] = [0, 1].map(|split| job.has_split[split].then_some(accuracy[split]));
        let (History { loss, epoch_ms, compile_ms, prepare_ms, .. }, best) = (history, self.checkpoints.best(&state)?);
        let ranks = group.report()?;
        if self.json {
            let mut object = json!({
                "device": kind_of(device), "device_name": device.to_string(), "loss": loss, "epoch_ms": epoch_ms,
                "compile_ms": compile_ms, "prepare_ms": prepare_ms, "val_accuracy": val, "test_accuracy": test,
            });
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
        let percent = |share: Option<f64>| share.map_or("none".into(), |share| format!("{:.1}%", share * 100.0));
        Ok(writeln!(out, "validation accuracy {}, test accuracy {}", percent(val), percent(test))?)
    }

    fn epochs(
        &mut self,
        group: &dyn Group,
        Job { program, feed, has_split }: &Job,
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
        let steps = state.steps()..u64::from(self.epochs) * per_epoch;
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
                self.checkpoints.record_if_best(state, epoch, val)?;
                history.evaluated = Some(epoch);
                line += &format!(", validation accuracy {:.1}%", val * 100.0);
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
