//! The command line, with a file for each subcommand.

mod architecture;
mod batching;
mod checkpoints;
mod doctor;
mod encoder;
mod explain;
mod export;
mod figures;
mod graphs;
mod group;
mod infer;
mod inspect;
mod job;
mod keys;
mod links;
mod memory;
mod metadata;
mod outputs;
mod partition;
mod profile;
mod ranks;
mod recipe;
mod report;
mod served;
mod signals;
mod source;
mod status;
mod target;
mod tasks;
mod train;
mod vertices;
mod vocabulary;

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
    /// Train a model of vertices, of links or of whole graphs
    Train(Box<train::Train>),
    /// Write a trained model's answers: classes, numbers or the best links
    Infer(Box<infer::Infer>),
    /// Write a trained model as a program, which runs without a compiler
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
