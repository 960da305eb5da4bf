//! The command line: a file for each subcommand, and one place where failures become exit statuses.

mod crew;
mod doctor;
mod explain;
mod feed;
mod infer;
mod inspect;
mod keeper;
mod keys;
mod memory;
mod model;
mod notes;
mod outputs;
mod partition;
mod profile;
#[cfg(feature = "mpi")]
mod ranks;
mod signals;
mod source;
mod target;
mod train;

use clap::{CommandFactory, Parser, Subcommand};
use signals::Interrupted;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

/// An error of the library, or of writing to standard output.
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Whether another process of the same run does the talking.
static QUIET: AtomicBool = AtomicBool::new(false);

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
    #[cfg(unix)]
    memory::watch();
    signals::listen();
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
    match signals::settle(outcome.and_then(|()| Ok(out.flush()?))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Interrupted>() => {
            tell(error);
            signals::STATUS.into()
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

/// Ends the process without allocating or locking, as a signal handler or the allocator must.
#[expect(unsafe_code, reason = "the standard library's ways to write and to exit take locks")]
fn exit_now(status: u8, message: std::fmt::Arguments<'_>) -> ! {
    let mut line = io::Cursor::new([0; 256]);
    _ = writeln!(line, "{message}");
    // SAFETY: the buffer is as long as the position in it, at least.
    unsafe {
        libc::write(2, line.get_ref().as_ptr().cast(), line.position() as _);
        libc::_exit(status.into())
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
fn tell(message: impl std::fmt::Display) {
    if !QUIET.load(Ordering::Relaxed) {
        _ = writeln!(io::stderr(), "{message}");
    }
}
