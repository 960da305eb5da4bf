//! What weights and checkpoints say of the model and the run that made them, and what a later command makes of that.
//!
//! A flag's note has the flag's name, and its value as one would type it.

use super::report::{Outcome, tell};
use super::source::Source;
use clap::parser::ValueSource;
use clap::{Args, Command, ValueEnum};
use sha2::{Digest as _, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use sunstar::data::{Dataset, Features};
use sunstar::{Program, Saved};

pub type Metadata = BTreeMap<String, String>;

/// The flags that make a model what it is.
pub const MODEL: &[&str] = &["task", "model", "layers", "hidden", "heads", "activation", "pool", "predict", "embed"];
/// Those that give a checkpoint's slots and its count of steps their meaning.
pub const RUN: &[&str] = &["optimizer", "seed", FANOUT, "batch-size", "held-out"];
/// Those that a run may change on its way.
pub const TUNING: &[&str] = &["dtype", "lr", "weight-decay", "dropout", "patience", "eval-every", "negatives", "top"];
pub const FANOUT: &str = "fanout";
/// Those that change the graph. They have no value, and a note only if they were given.
pub const SHAPING: [&str; 2] = ["undirected", "no-self-loops"];
/// The notes of the data: its width, its columns' and classes' names in JSON, and a fingerprint.
pub const FEATURES: &str = "features";
pub const COLUMNS: &str = "columns";
pub const CLASSES: &str = "classes";
pub const DATA: &str = "data";
/// For a vertex classifier with embeddings, their vocabulary in JSON.
pub const IDS: &str = "ids";
/// For a model of links or of whole graphs, all that it knows of its data, in JSON.
const SCHEMA: &str = "schema";
/// The note of a flag that was not in use.
const UNUSED: &str = "none";

pub fn of<const N: usize>(pairs: [(&str, String); N]) -> Metadata {
    pairs.into_iter().map(|(name, text)| (name.into(), text)).collect()
}

pub fn of_schema(schema: &impl serde::Serialize) -> Outcome<Metadata> {
    Ok(of([(SCHEMA, serde_json::to_string(schema)?)]))
}

pub fn choice(value: impl ValueEnum) -> String {
    optional(value.to_possible_value().as_ref().map(|value| value.get_name()))
}

pub fn optional(value: Option<impl ToString>) -> String {
    value.map_or(UNUSED.into(), |value| value.to_string())
}

/// The flags in use that change the graph which a model sees.
pub fn shaping(source: &Source) -> impl Iterator<Item = &'static str> + use<> {
    SHAPING.into_iter().zip([source.undirected, source.no_self_loops]).filter_map(|(flag, is_on)| is_on.then_some(flag))
}

/// A file that a command starts from. Files of format 1 and of other tools have no notes.
pub struct ModelFile<C = Saved> {
    pub path: PathBuf,
    pub content: C,
    pub notes: Metadata,
}

impl ModelFile {
    pub fn weights(path: &Path) -> Outcome<Self> {
        let content = Saved::open(path)?.only_weights();
        Ok(Self { path: path.into(), notes: content.notes().clone(), content })
    }

    /// A checkpoint, or weights that stand for the start of a run.
    pub fn checkpoint(path: &Path) -> Outcome<Self> {
        let (content, mut notes) = (Saved::open(path)?, Metadata::new());
        if let Some(seed) = content.seed() {
            // Every checkpoint shows these two.
            let is_adam = content.shapes().any(|(key, _)| key == "slot:adam.step");
            notes = of([("seed", seed.to_string()), ("optimizer", if is_adam { "adam" } else { "sgd" }.into())]);
        }
        notes.extend(content.notes().clone());
        Ok(Self { path: path.into(), content, notes })
    }
}

impl ModelFile<Program> {
    pub fn program(path: &Path) -> Outcome<Self> {
        let content = Program::load(path)?;
        Ok(Self { path: path.into(), notes: content.notes().clone(), content })
    }
}

impl<C> ModelFile<C> {
    /// This process's subcommand, with the file's values for those of `flags` that were not given.
    pub fn complete<T: Args>(&self, flags: &[&str]) -> Outcome<T> {
        let parse = |words: &[_]| T::augment_args(Command::new("sunstar")).try_get_matches_from(&words[1..]).ok();
        let invalid = || format!("{} has notes that are no flags of this Sunstar's", self.path.display());
        let mut words: Vec<_> = std::env::args_os().collect();
        let given = parse(&words).ok_or_else(invalid)?;
        let is_open = |flag: &&&str| given.value_source(&flag.replace('-', "_")) != Some(ValueSource::CommandLine);
        let word = |flag: &&str| Some(format!("--{flag}={}", self.notes.get(*flag).filter(|text| *text != UNUSED)?));
        words.splice(2..2, flags.iter().filter(is_open).filter_map(word).map(Into::into));
        Ok(T::from_arg_matches(&parse(&words).ok_or_else(invalid)?)?)
    }

    pub fn without_content(self) -> ModelFile<()> {
        ModelFile { path: self.path, content: (), notes: self.notes }
    }

    pub fn has_schema(&self) -> bool {
        self.notes.contains_key(SCHEMA)
    }

    /// What [`of_schema`] noted, if it passes a `check`.
    pub fn schema<T: serde::de::DeserializeOwned>(&self, check: impl Fn(&T) -> Outcome) -> Outcome<T> {
        let (path, schema) =
            (self.path.display(), self.notes.get(SCHEMA).and_then(|text| serde_json::from_str(text).ok()));
        let schema = schema.ok_or_else(|| format!("{path} was not saved by `sunstar train` for this --task"))?;
        check(&schema).map_err(|cause| format!("{path}: {cause}"))?;
        Ok(schema)
    }

    pub fn differs(&self, now: &Metadata, name: &str) -> bool {
        self.notes.get(name).is_some_and(|then| now.get(name) != Some(then))
    }

    /// A sentence about those of `flags` that differ from the file's, if any does.
    pub fn changes(&self, now: &Metadata, flags: &[&str]) -> Option<String> {
        let list = |notes: &Metadata| {
            let word = |flag: &&str| match notes.get(*flag).filter(|text| *text != UNUSED) {
                Some(text) => format!("--{flag} {}", text.escape_debug()),
                None => format!("no --{flag}"),
            };
            flags.iter().filter(|flag| self.differs(now, flag)).map(word).collect::<Vec<_>>().join(" and ")
        };
        let (path, then) = (self.path.display(), list(&self.notes));
        (!then.is_empty()).then(|| format!("{path} was trained with {then}, but this command has {}", list(now)))
    }

    /// Refuses those of `flags` that were given otherwise than the file has them.
    pub fn check_flags(&self, now: &Metadata, flags: &[&str]) -> Outcome {
        match self.changes(now, flags) {
            Some(changes) => Err(format!("{changes}\nhelp: flags that are left out come from the file").into()),
            None => Ok(()),
        }
    }

    /// The names under [`CLASSES`] or [`COLUMNS`], if there are any.
    pub fn names(&self, note: &str) -> Option<Vec<String>> {
        serde_json::from_str(self.notes.get(note)?).ok().filter(|names: &Vec<String>| !names.is_empty())
    }

    /// Refuses features that the first layer cannot take, or would take for each other.
    pub fn check_features(&self, x: &Features) -> Outcome {
        let (path, width) = (self.path.display(), x.width());
        if let Some(then) = self.notes.get(FEATURES).filter(|then| **then != width.to_string()) {
            let (then, help) = (then.escape_debug(), "check --data, --features and --feature-columns");
            return Err(
                format!("{path} was trained on {then} features, but this data has {width}\nhelp: {help}").into()
            );
        }
        let trained = self.names(COLUMNS).unwrap_or_default();
        let changed = || trained.iter().zip(x.columns()).filter(|(then, now)| then != now);
        let change = |(then, now)| format!("{path} was trained with the column {then:?} where this data has {now:?}");
        let known: BTreeSet<&String> = trained.iter().collect();
        if let Some(moved) = changed().find(|(_, now)| known.contains(now)) {
            let help = format!("give them in the order of training, with --feature-columns {:?}", trained.join(","));
            return Err(format!("{}\nhelp: {help}", change(moved)).into());
        }
        // A column may only have been renamed.
        changed().take(1).for_each(|renamed| tell(format_args!("note: {}", change(renamed))));
        Ok(())
    }
}

/// A hash of lists of numbers.
#[derive(Default)]
pub struct Digest(Sha256);

impl Digest {
    /// That of the edges and of all features, to go on from.
    pub fn of(data: &Dataset) -> Self {
        let ends = data.graph().edges().fold(Self::default(), |digest, ends| digest.and(&<[usize; 2]>::from(ends)));
        let features = [data.features(), data.edge_features()].map(|all| all.map_or(&[][..], Features::as_slice));
        let columns = [data.relations(), data.edge_times(), data.membership()].map(Option::unwrap_or_default);
        columns.into_iter().fold(features.into_iter().fold(ends, Self::and), Self::and)
    }

    pub fn and<T: bytemuck::Pod>(self, numbers: &[T]) -> Self {
        Self(self.0.chain_update(bytemuck::cast_slice::<T, u8>(numbers)))
    }

    pub fn finish(self) -> u64 {
        bytemuck::pod_read_unaligned(&self.0.finalize()[..8])
    }
}
