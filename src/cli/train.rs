//! `sunstar train`.

use super::crew::Crew;
use super::feed::{Feed, Sampled, Whole};
use super::keeper::{FileNotes, Keeper};
use super::model::{Architecture, Kind, Model, Recipe};
use super::notes::{self, Earlier};
use super::signals::{self, Interrupted};
use super::source::Source;
use super::target::{Target, kind_of};
use super::{Outcome, profile, tell, wrong_flags};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;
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
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    architecture: Architecture,
    #[command(flatten)]
    recipe: Recipe,
    #[command(flatten)]
    keeper: Keeper,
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
    judged: Option<u64>,
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

/// The validation accuracy. If a signal ended the compiler on the way, there is another try: the steps so far are not
/// saved yet, and the best weights must be those of an unbroken run.
fn validate(crew: &dyn Crew, feed: &dyn Feed, state: &State) -> Outcome<f64> {
    let [val, _] = match feed.accuracy(state) {
        Err(_) if crew.any(signals::came()).unwrap_or(false) => feed.accuracy(state),
        outcome => outcome,
    }?;
    Ok(val)
}

impl Train {
    pub fn run(mut self, crew: &dyn Crew, out: &mut dyn Write) -> Outcome {
        let earlier = self.keeper.earlier()?;
        if let Some((file, flags)) = &earlier {
            self = file.complete::<Self>(flags)?.checked();
        }
        let earlier = earlier.map(|(file, _)| file);
        if crew.divides() && !self.fanout.is_empty() {
            return Err("--fanout samples batches in one process, and cannot train across ranks".into());
        }
        self.keeper.is_silent = !crew.leads();
        self.keeper.check_paths(&self.source)?;
        let device = crew.open(&mut self.target)?;
        let Some(folder) = self.profile.clone().filter(|_| crew.leads()) else {
            return self.train(earlier, crew, &device, out);
        };
        std::fs::create_dir_all(&folder).map_err(|cause| format!("cannot make {}: {cause}", folder.display()))?;
        let (outcome, recorded) = Profile::record(|| self.train(earlier, crew, &device, out));
        outcome?;
        profile::write(&recorded, &device, &folder)
    }

    pub fn checked(self) -> Self {
        let (given, layers) = (self.fanout.len(), self.architecture.layers());
        if given > 0 && self.architecture.model == Kind::Appnp {
            wrong_flags("appnp reaches ten hops, and cannot be trained with --fanout");
        } else if given > 0 && given != layers {
            wrong_flags(&format!("--fanout needs a number for each of the {layers} layers, and has {given}"));
        } else if self.keeper.patience.is_some() && self.eval_every == Some(0) {
            wrong_flags("--patience needs evaluations, which --eval-every 0 turns off");
        }
        self
    }

    fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(1024) as usize
    }

    fn eval_every(&self) -> u64 {
        self.eval_every.unwrap_or(if self.keeper.patience.is_some() { 1 } else { 20 })
    }

    /// Weights say what is needed to use them, and a checkpoint also what is needed to go on.
    fn notes(&self, data: &Dataset, crew: &dyn Crew) -> Outcome<FileNotes> {
        let (x, _) = data.check_trainable()?;
        let mut weights = notes::of([
            (notes::FEATURES, x.width().to_string()),
            (notes::COLUMNS, json!(x.columns()).to_string()),
            (notes::CLASSES, json!(data.class_names()).to_string()),
        ]);
        weights.extend(self.architecture.notes().into_iter().chain(self.target.notes()));
        let edges = |&edges: &usize| if edges == usize::MAX { "-1".into() } else { edges.to_string() };
        let fanout = Some(self.fanout.iter().map(edges).collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty());
        let mut checkpoint = notes::of([
            ("seed", self.seed.to_string()),
            ("batch-size", notes::optional(fanout.as_ref().map(|_| self.batch_size()))),
            ("fanout", notes::optional(fanout)),
            ("patience", notes::optional(self.keeper.patience)),
            ("eval-every", notes::optional(self.keeper.patience.map(|_| self.eval_every()))),
        ]);
        checkpoint.extend(self.recipe.notes(&self.architecture).into_iter().chain(weights.clone()));
        if crew.any(self.keeper.has_checkpoint())? {
            checkpoint.insert(notes::DATA.into(), notes::fingerprint(data, crew)?);
        }
        for notes in [&mut weights, &mut checkpoint] {
            notes.extend(notes::shaping(&self.source).map(|flag| (flag.into(), "yes".into())));
        }
        Ok(FileNotes { weights, checkpoint })
    }

    fn job(&self, data: Dataset, crew: &dyn Crew, device: &Device) -> Outcome<Job> {
        let features = data.check_trainable()?.0.width();
        if data.edge_weights().is_some() {
            tell("note: these models do not use the edges' weights");
        }
        let model = Model {
            architecture: self.architecture.clone(),
            features,
            classes: data.class_count(),
            dtype: self.target.dtype(),
        };
        let has = |split| crew.any(data.mask(split).contains(&true));
        let has_split = [has(Split::Valid)?, has(Split::Test)?];
        let keeps_best = self.keeper.patience.is_some();
        if self.fanout.is_empty() {
            let program = model.on_graph(Some(&self.recipe), keeps_best)?;
            return Ok(Job { feed: Box::new(Whole::new(&program, &data, model.dtype, device)?), program, has_split });
        }
        let (batch_size, threads) = (self.batch_size(), self.target.threads.map(usize::from));
        let feed = Sampled::new(&model, &data, device, self.fanout.clone(), batch_size, threads)?;
        Ok(Job { program: model.on_blocks(&self.recipe, keeps_best)?, feed: Box::new(feed), has_split })
    }

    fn train(&mut self, earlier: Option<Earlier>, crew: &dyn Crew, device: &Device, out: &mut dyn Write) -> Outcome {
        let data = crew.load(&self.source)?;
        if let Some(file) = &earlier {
            file.check_features(data.check_trainable()?.0)?;
        }
        let (notes, job) = (self.notes(&data, crew)?, self.job(data, crew, device)?);
        if self.keeper.patience.is_some() && !job.has_split[0] {
            return Err("--patience needs validation vertices, and this data has none".into());
        }
        let mut state = job.program.init(device, self.seed)?;
        let per_epoch = job.feed.steps_per_epoch();
        self.keeper.start(earlier, notes, &mut state, u64::from(self.epochs) * per_epoch)?;
        signals::defer();
        let (first, history) = (state.steps(), self.epochs(crew, &job, &mut state)?);
        // A run that has done nothing must not replace the files of one that has.
        if state.steps() == first && crew.any(signals::came())? {
            return Err(Interrupted::Plainly.into());
        }
        self.keeper.write_checkpoint(&state)?;
        // The epochs since the last evaluation get their chance, which a resumed run must not know of.
        let epoch = state.steps() / per_epoch;
        if self.keeper.patience.is_some() && !history.was_interrupted && history.judged != Some(epoch) {
            let val = validate(crew, &*job.feed, &state)?;
            self.keeper.judge(&mut state, epoch, val)?;
        }
        self.keeper.finish(&mut state)?;
        if history.was_interrupted {
            return Err(Interrupted::After(state.steps()).into());
        }

        let accuracy = job.feed.accuracy(&state)?;
        let [val, test] = [0, 1].map(|split| job.has_split[split].then_some(accuracy[split]));
        let (History { loss, epoch_ms, compile_ms, prepare_ms, .. }, best) = (history, self.keeper.best(&state)?);
        let ranks = crew.report()?;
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
        crew: &dyn Crew,
        Job { program, feed, has_split }: &Job,
        state: &mut State,
    ) -> Outcome<History> {
        let (mut history, began) = (History::default(), Instant::now());
        let plan = program.plan_step("loss")?;
        // A part needs other kernels than a whole graph, which are built as its inputs are made ready.
        if !crew.divides() {
            plan.compile(state.device())?;
        }
        history.compile_ms = milliseconds(began);
        let (per_epoch, began) = (feed.steps_per_epoch(), Instant::now());
        let steps = state.steps()..u64::from(self.epochs) * per_epoch;
        let mut batches = feed.batches(&plan, state.seed(), steps.clone())?;
        history.prepare_ms = milliseconds(began);

        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}")?;
        let bar = if crew.leads() { ProgressBar::new(steps.end) } else { ProgressBar::hidden() };
        let bar = bar.with_style(style).with_position(steps.start);
        let eval_every = self.eval_every();
        let (mut loss, mut seen, mut began) = (0.0, 0.0, Instant::now());
        while state.steps() < steps.end {
            let was_judged = state.steps().is_multiple_of(per_epoch.saturating_mul(eval_every));
            if crew.any(was_judged && self.keeper.is_out_of_patience(state, state.steps() / per_epoch)?)? {
                break;
            }
            history.was_interrupted = crew.any(signals::came())?;
            let Some(batch) = batches.next().filter(|_| !history.was_interrupted).transpose()? else { break };
            loss += crew.step(&mut || program.step(state, &batch.inputs, "loss")?.scalar())? * batch.share;
            seen += batch.share;
            bar.inc(1);
            if !state.steps().is_multiple_of(per_epoch) {
                continue;
            }
            state.device().synchronize()?;
            history.epoch_ms.push(milliseconds(began));
            history.loss.push(loss / seen);
            let (epoch, mut line) = (state.steps() / per_epoch, format!("loss {:.4}", loss / seen));
            bar.set_message(line.clone());
            if epoch.is_multiple_of(eval_every) && has_split[0] && (!self.json || self.keeper.patience.is_some()) {
                let val = validate(crew, &**feed, state)?;
                self.keeper.judge(state, epoch, val)?;
                history.judged = Some(epoch);
                line += &format!(", validation accuracy {:.1}%", val * 100.0);
                if !self.json {
                    bar.suspend(|| tell(format_args!("epoch {epoch}: {line}")));
                }
            }
            self.keeper.after_epoch(state, epoch)?;
            (loss, seen, began) = (0.0, 0.0, Instant::now());
        }
        bar.finish_and_clear();
        Ok(history)
    }
}
