//! The examples' arguments: `[PATH] [--epochs N] [--seed N]`.
#![allow(dead_code, reason = "each example uses its own part")]

use std::path::PathBuf;
use std::process::ExitCode;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub struct Args {
    /// The user's data. Without it an example generates its own.
    pub path: Option<PathBuf>,
    pub epochs: usize,
    pub seed: u64,
}

impl Args {
    /// Whether to print a line for this epoch, counted from 1: ten times in a run.
    pub fn reports(&self, epoch: usize) -> bool {
        epoch.is_multiple_of(self.epochs.div_ceil(10))
    }

    fn parse(epochs: usize) -> Option<Self> {
        let (mut args, mut words) = (Self { path: None, epochs, seed: 0 }, std::env::args_os().skip(1));
        while let Some(word) = words.next() {
            match word.to_str() {
                Some("--epochs") => args.epochs = words.next()?.to_str()?.parse().ok()?,
                Some("--seed") => args.seed = words.next()?.to_str()?.parse().ok()?,
                Some(flag) if flag.starts_with('-') => return None,
                _ if args.path.is_some() => return None,
                _ => args.path = Some(word.into()),
            }
        }
        Some(args)
    }
}

/// Runs an example, by default for this many epochs, and prints its error if it has one.
pub fn run(epochs: usize, example: fn(&Args) -> Outcome) -> ExitCode {
    let Some(args) = Args::parse(epochs) else {
        eprintln!("usage: {} [PATH] [--epochs N, by default {epochs}] [--seed N]", env!("CARGO_CRATE_NAME"));
        return ExitCode::from(2);
    };
    finish(example(&args))
}

/// Prints the error, if there is one.
pub fn finish(outcome: Outcome) -> ExitCode {
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
