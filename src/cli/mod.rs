//! The command line: a file for each subcommand, and one place where failures become exit statuses.

mod crew;
mod doctor;
mod explain;
mod feed;
mod infer;
mod inspect;
mod keeper;
mod model;
mod outputs;
mod partition;
mod profile;
#[cfg(feature = "mpi")]
mod ranks;
mod source;
mod target;
mod train;

use clap::{CommandFactory, Parser, Subcommand};
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

/// An error of the library, or of writing to standard output.
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The exit status of a run that a signal stopped, as a shell gives it.
const INTERRUPTED: u8 = 130;

/// Whether another process of the same run does the talking.
static QUIET: AtomicBool = AtomicBool::new(false);

#[derive(Debug, thiserror::Error)]
#[error(
    "stopped after {steps} steps; --checkpoint and --save, if given, hold the run so far, and --resume goes on from the checkpoint"
)]
struct Interrupted {
    steps: u64,
}

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train a vertex classifier
    Train(Box<train::Train>),
    /// Write a trained classifier's logits for every vertex
    Infer(infer::Infer),
    /// Show how a training step is compiled
    Explain(explain::Explain),
    /// Describe a graph file or data set
    Inspect(inspect::Inspect),
    /// Cut a data set into parts, for training on several machines
    Partition(partition::Split),
    /// Say which devices work here, and what the others lack
    Doctor(doctor::Doctor),
}

pub fn run() -> ExitCode {
    let out = &mut io::stdout().lock();
    let outcome = match Cli::parse().command {
        #[cfg(feature = "mpi")]
        Command::Train(train) => return ranks::train(train.checked(), out),
        #[cfg(not(feature = "mpi"))]
        Command::Train(train) => train.checked().run(&crew::Alone, out),
        Command::Infer(infer) => infer.run(out),
        Command::Explain(explain) => explain.run(out),
        Command::Inspect(inspect) => inspect.run(out),
        Command::Partition(split) => split.run(out),
        Command::Doctor(doctor) => doctor.run(out),
    };
    conclude(outcome, out)
}

fn conclude(outcome: Outcome, out: &mut dyn Write) -> ExitCode {
    match outcome.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Interrupted>() => {
            tell(error);
            INTERRUPTED.into()
        }
        Err(error) => match error.downcast_ref::<io::Error>() {
            // Whoever reads our output has seen enough, as `head` does.
            Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
            Some(cause) => fail(format_args!("cannot write the output: {cause}")),
            None => fail(error),
        },
    }
}

/// Ends as the parser does for flags that do not go together.
fn wrong_flags(message: &str) -> ! {
    Cli::command().error(clap::error::ErrorKind::ArgumentConflict, message).exit()
}

fn fail(error: impl std::fmt::Display) -> ExitCode {
    tell(format_args!("error: {error}"));
    ExitCode::FAILURE
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
fn tell(message: impl std::fmt::Display) {
    if !QUIET.load(Ordering::Relaxed) {
        _ = writeln!(io::stderr(), "{message}");
    }
}
