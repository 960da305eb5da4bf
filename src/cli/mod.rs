//! The command line, with a file for each subcommand.

mod checkpoints;
mod doctor;
mod explain;
mod export;
mod feed;
mod group;
mod infer;
mod inspect;
mod keys;
mod memory;
mod metadata;
mod model;
mod outputs;
mod partition;
mod profile;
mod ranks;
mod report;
mod signals;
mod source;
mod status;
mod target;
mod train;

use clap::{Parser, Subcommand};
use std::io;
use std::process::ExitCode;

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
    /// Write a trained classifier as a program, which runs without a compiler
    Export(export::Export),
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
        Command::Train(train) => return ranks::train(train.checked(), out),
        Command::Export(export) => export.run(out),
        Command::Infer(infer) => infer.run(out),
        Command::Explain(explain) => explain.run(out),
        Command::Inspect(inspect) => inspect.run(out),
        Command::Partition(split) => split.run(out),
        Command::Doctor(doctor) => doctor.run(out),
    };
    status::conclude(outcome, out)
}
