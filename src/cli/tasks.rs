//! What each task does for each subcommand.

use super::architecture::{Architecture, Task};
use super::job::{Job, Setup};
use super::keys::Keys;
use super::metadata::ModelFile;
use super::report::{Outcome, tell};
use super::{graphs, links, vertices};
use sunstar::data::Dataset;
use sunstar::{DType, Device, Program, State};

pub fn job(setup: &Setup) -> Outcome<Job> {
    if setup.data.edge_weights().is_some() {
        tell("note: these models do not use the edges' weights");
    }
    match setup.architecture.task() {
        Task::Vertices => vertices::job(setup),
        Task::Links => links::job(setup),
        Task::Graphs | Task::Regression => graphs::job(setup),
    }
}

/// The program that some weights are for, with them.
pub fn trained(
    (file, keys): (&ModelFile, &Keys),
    architecture: &Architecture,
    data: Option<&Dataset>,
    dtype: DType,
    device: &Device,
) -> Outcome<(Program, State)> {
    let program = match architecture.task() {
        Task::Vertices => vertices::model_of(file, keys, architecture, data, dtype).on_graph(None),
        Task::Links => links::program(&file.schema(links::Schema::check_itself)?, architecture, None),
        Task::Graphs | Task::Regression => file.schema(|_: &graphs::Schema| Ok(()))?.program(architecture, None),
    }?;
    let mut state = program.init(device, 0)?;
    keys.load(file, &mut state)?;
    Ok((program, state))
}

/// The outputs that `infer` asks for, each in a call of its own.
pub fn served_outputs<C>(file: &ModelFile<C>, architecture: &Architecture) -> Outcome<&'static [&'static str]> {
    Ok(match architecture.task() {
        Task::Vertices => &["logits"],
        Task::Links => links::served_outputs(&file.schema(links::Schema::check_itself)?, architecture),
        Task::Graphs | Task::Regression => &[graphs::OUTPUT],
    })
}
