//! Keeps a run from being lost: checkpoints, what they must agree with, and the best weights so far.

use super::keys::Keys;
use super::metadata::{CLASSES, DATA, MODEL, Metadata, ModelFile, RUN, TUNING};
use super::outputs;
use super::recipe::{BEST, BEST_SCORE};
use super::report::{Outcome, tell};
use super::source::Source;
use clap::value_parser;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use sunstar::{Result, State, Tensor};

/// Without `--checkpoint-every`, checkpoints are at least this far apart, and take at most a twentieth of the time.
const LEAST_INTERVAL: Duration = Duration::from_millis(500);

/// The notes that each kind of file is written with.
#[derive(Default)]
pub struct FileMetadata {
    pub weights: Metadata,
    pub checkpoint: Metadata,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Saving")]
pub struct Checkpoints {
    /// Start from these weights
    #[arg(long, value_name = "FILE")]
    init: Option<PathBuf>,
    #[command(flatten)]
    keys: Keys,
    /// Write the final weights, as safetensors under PyG's names
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Keep the weights, the optimiser's state, the seed and the step here, as the run goes and on Ctrl-C
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Epochs between checkpoints [default: as often as costs little time]
    #[arg(long, value_name = "N", requires = "checkpoint", value_parser = value_parser!(u64).range(1..))]
    checkpoint_every: Option<u64>,
    /// Go on from the checkpoint, up to --epochs in all; it gives the flags of the model and the run that are left out
    #[arg(long, requires = "checkpoint")]
    resume: bool,
    /// Stop after this many epochs without a better figure on validation, and keep the best weights
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub patience: Option<u64>,
    #[arg(skip)]
    next_checkpoint: Option<Instant>,
    #[arg(skip)]
    notes: FileMetadata,
    /// Whether the checkpoint is known to be of this very run, which may then replace it.
    #[arg(skip)]
    goes_on: bool,
    /// Whether another process of the same run does the writing.
    #[arg(skip)]
    pub is_silent: bool,
}

impl Checkpoints {
    /// Finds out now, and not after the run, that a file cannot be written.
    pub fn check_paths(&self, source: &Source) -> Outcome {
        let backup = self.backup();
        let written = self.save.iter().chain(&self.checkpoint).chain(&backup).filter(|_| !self.is_silent);
        outputs::check(written, source.paths().chain(&self.init))
    }

    /// A free name for the checkpoint of an earlier run, which whoever forgets --resume or changes a flag should not lose.
    fn backup(&self) -> Option<PathBuf> {
        let is_in_use = |path: &&PathBuf| path.metadata().is_ok_and(|old| old.is_file() && old.len() > 0);
        let path = self.checkpoint.as_ref().filter(|_| !self.goes_on).filter(is_in_use)?;
        let name = |number: u32| {
            let mut name = path.clone().into_os_string();
            name.push(if number == 1 { ".old".into() } else { format!(".old{number}") });
            PathBuf::from(name)
        };
        (1..).map(name).find(|name| name.symlink_metadata().is_err())
    }

    /// The file that the run starts from, and the flags that it stands in for.
    pub fn earlier(&self) -> Outcome<Option<(ModelFile, Vec<&'static str>)>> {
        Ok(match (self.checkpoint.as_ref().filter(|_| self.resume), &self.init) {
            (Some(path), _) => Some((ModelFile::checkpoint(path)?, [MODEL, RUN, TUNING].concat())),
            (None, Some(path)) => Some((ModelFile::weights(path)?, MODEL.to_vec())),
            (None, None) => None,
        })
    }

    pub fn has_checkpoint(&self) -> bool {
        self.checkpoint.is_some()
    }

    /// Loads what a run of `steps` starts from, and refuses the checkpoint of another run.
    pub fn start(&mut self, earlier: Option<ModelFile>, notes: FileMetadata, state: &mut State, steps: u64) -> Outcome {
        self.notes = notes;
        let (Some(earlier), now) = (earlier, &self.notes.checkpoint) else { return Ok(()) };
        let path = earlier.path.display();
        if !self.resume {
            self.keys.load(&earlier, state)?;
            earlier.changes(now, MODEL).iter().for_each(|changes| tell(format_args!("note: {changes}")));
            if earlier.differs(now, CLASSES) {
                tell(format_args!("note: {path} was trained on classes with other names"));
            }
            return Ok(());
        }
        let refuse = |cause: &str, help: &str| {
            Err(format!("cannot resume: {cause}\nhelp: {help}; or start a new run from its weights with --init").into())
        };
        if let Some(changes) = earlier.changes(now, &[MODEL, RUN].concat()) {
            return refuse(&changes, "flags that are left out come from the file");
        } else if [CLASSES, DATA].iter().any(|name| earlier.differs(now, name)) {
            let help = "give the same --data, and the same flags for reading it, such as --undirected and --split-seed";
            return refuse(&format!("{path} was trained on other data"), help);
        }
        self.keys.load(&earlier, state)?;
        let unsaid = || match earlier.content.seed() {
            Some(_) => format!("{path} does not say which flags and data made it, so give the same ones"),
            None => format!("{path} holds only weights, so the run starts from them with a new optimiser"),
        };
        let is_checked = earlier.content.seed().is_some() && earlier.notes.contains_key(DATA);
        let doubt = if is_checked { earlier.changes(now, TUNING) } else { Some(unsaid()) };
        doubt.iter().for_each(|doubt| tell(format_args!("note: {doubt}")));
        self.goes_on = doubt.is_none();
        tell(format_args!("resuming at step {} of {steps}", state.steps()));
        Ok(())
    }

    /// The best merit on validation and its epoch, once there is one.
    pub fn best(&self, state: &State) -> Result<Option<(f32, u64)>> {
        let score = self.patience.map(|_| state.get(BEST_SCORE)?.to_vec::<f32>()).transpose()?;
        Ok(score.filter(|score| score[0] >= 0.0).map(|score| (score[0], score[1] as u64)))
    }

    pub fn is_out_of_patience(&self, state: &State, epochs_done: u64) -> Result<bool> {
        Ok(self
            .best(state)?
            .zip(self.patience)
            .is_some_and(|((_, best), patience)| epochs_done.saturating_sub(best) >= patience))
    }

    /// Remembers the weights if they are the best so far. They are slots, so a checkpoint has them too.
    pub fn record_if_best(&self, state: &mut State, epoch: u64, merit: f64) -> Result<()> {
        if self.patience.is_none() || self.best(state)?.is_some_and(|(best, _)| best >= merit as f32) {
            return Ok(());
        }
        let now = state.clone();
        now.names()
            .filter_map(|slot| Some((slot, slot.strip_prefix(BEST)?)))
            .try_for_each(|(slot, name)| state.set(slot, now.get(name)?))?;
        state.set(BEST_SCORE, &Tensor::new(now.device(), [2], &[merit as f32, epoch as f32])?)
    }

    pub fn after_epoch(&mut self, state: &State, epoch: u64) -> Outcome {
        let is_due = match self.checkpoint_every {
            Some(every) => epoch.is_multiple_of(every),
            None => self.next_checkpoint.is_none_or(|next| Instant::now() >= next),
        };
        if is_due { self.write_checkpoint(state) } else { Ok(()) }
    }

    /// Puts the best weights back, and saves them.
    pub fn finish(&mut self, state: &mut State) -> Outcome {
        if self.best(state)?.is_some() {
            let last = state.clone();
            last.names()
                .filter_map(|slot| Some((slot, slot.strip_prefix(BEST)?)))
                .try_for_each(|(slot, name)| state.set(name, last.get(slot)?))?;
        }
        check_finite(state)?;
        Ok(self
            .save
            .iter()
            .filter(|_| !self.is_silent)
            .try_for_each(|path| state.save_with(path, &self.notes.weights))?)
    }

    pub fn write_checkpoint(&mut self, state: &State) -> Outcome {
        let Some(path) = self.checkpoint.as_ref().filter(|_| !self.is_silent) else { return Ok(()) };
        let began = Instant::now();
        check_finite(state)?;
        if self.next_checkpoint.is_none()
            && let Some(backup) = self.backup()
        {
            let old = path.canonicalize()?;
            let linked = std::fs::hard_link(&old, &backup).or_else(|_| std::fs::copy(&old, &backup).map(drop));
            linked.map_err(|cause| format!("cannot write {}: {cause}", backup.display()))?;
            let why =
                if self.resume { "the run may not go on as it began" } else { "without --resume this is a new run" };
            tell(format_args!("note: {why}; the earlier checkpoint is now {}", backup.display()));
        }
        state.checkpoint_with(path, &self.notes.checkpoint)?;
        self.next_checkpoint = Some(Instant::now() + LEAST_INTERVAL.max(began.elapsed() * 20));
        Ok(())
    }
}

/// A finite loss can have a gradient that is not, and such a state must not replace a good file.
fn check_finite(state: &State) -> Outcome {
    for name in state.names() {
        if let Some(number) = state.get(name)?.to_vec::<f64>()?.into_iter().find(|number| !number.is_finite()) {
            let steps = state.steps();
            return Err(format!(
                "{name:?} holds {number} after step {steps}, and is not saved\nhelp: try a lower --lr"
            )
            .into());
        }
    }
    Ok(())
}
