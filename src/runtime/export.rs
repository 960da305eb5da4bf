//! Saving a program with its kernels, and loading it.

use super::inputs::check_tensor;
use super::plan::Plan;
use super::program::Program;
use super::program_file::{self, Attachments};
use super::state::State;
use crate::backend::cpu::Processor;
use crate::base::{Error, Result, profile};
use crate::ir::{Role, StateKind};
use serde_bytes::ByteBuf;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// What [`Program::save`] puts in a file beside the program: kernels for some calls and targets, weights and notes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Export {
    plans: Vec<Plan>,
    targets: Vec<String>,
    weights: Option<State>,
    notes: BTreeMap<String, String>,
}

impl Export {
    /// Nothing yet. It needs at least one [`plan`](Self::plan).
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a call that is to need no compiler: from [`Program::plan_run`], [`Program::plan_step`] or
    /// [`Vjp::plan`](crate::Vjp::plan). It serves calls that name the same outputs in the same order.
    pub fn plan(mut self, plan: &Plan) -> Self {
        self.plans.push(plan.clone());
        self
    }

    /// Adds a target. `avx512`, `avx2` and `baseline` are levels of this machine's architecture and system. A compute
    /// capability such as `sm_80` serves that GPU and later ones. Without any, the target is this processor's level.
    pub fn target(mut self, name: &str) -> Self {
        self.targets.push(name.into());
        self
    }

    /// Adds the parameters and buffers of a state, which the loaded program's [`init`](Program::init) then gives.
    pub fn weights(self, state: &State) -> Self {
        Self { weights: Some(state.clone()), ..self }
    }

    /// Adds a note, such as the names of the classes. [`Program::notes`] gives it back.
    pub fn note(mut self, name: &str, text: &str) -> Self {
        self.notes.insert(name.into(), text.into());
        self
    }
}

impl Program {
    /// Writes a file that runs without the model's code and, on the export's targets, without a compiler. It is replaced
    /// whole or not at all. Saving needs each target's compiler, but not its processor or GPU.
    ///
    /// A program that was itself loaded keeps its notes and weights, unless the export has others.
    ///
    /// ```
    /// # use sunstar::*;
    /// # let (folder, device) = (tempfile::tempdir().unwrap(), Device::cpu());
    /// # let path = folder.path().join("model.sunstar");
    /// let program = Program::trace(|t| t.output("y", t.input("x", [1]) * t.param("w", [1], Init::Const(1.0))))?;
    /// let mut state = program.init(&device, 0)?;
    /// state.set("w", &Tensor::new(&device, [1], &[3.0f32])?)?;
    /// program.save(&path, &Export::new().plan(&program.plan_run("y")?).target("baseline").weights(&state))?;
    ///
    /// let served = Program::load(&path)?;
    /// let inputs = Inputs::new().tensor("x", &Tensor::new(&device, [1], &[2.0f32])?);
    /// assert_eq!(served.run(&served.init(&device, 0)?, &inputs, "y")?.scalar()?, 6.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>, export: &Export) -> Result<()> {
        if export.plans.is_empty() {
            return Err(Error::input("the export names no call to compile")
                .help("add, say, `.plan(&program.plan_run(outputs)?)`"));
        } else if export.plans.iter().any(|plan| !Arc::ptr_eq(&plan.request.common, &self.0.common)) {
            return Err(Error::input("the export has a plan of another program"));
        }
        let mut attachments = Attachments::default();
        attachments.notes = self.notes().clone().into_iter().chain(export.notes.clone()).collect();
        attachments.weights = match &export.weights {
            Some(state) => self.weights_of(state)?,
            None => self.0.common.loaded.iter().flat_map(|loaded| loaded.weights.clone()).collect(),
        };
        let own = if export.targets.is_empty() { Some(Processor::chosen()?.name) } else { None };
        for target in export.targets.iter().map(String::as_str).chain(own) {
            for Plan { request, .. } in &export.plans {
                let (target, artifact) = profile::span("compile", || request.compile_ahead(target))?;
                attachments.add(&request.call, target, &artifact)?;
            }
        }
        program_file::write(path.as_ref(), self.traced(), &attachments)
    }

    /// Reads a program that [`save`](Self::save) wrote, and refuses a file that is damaged or of another kind.
    ///
    /// **The file holds machine code, so load only one that you would run as a program.** Its checksum finds damage, not
    /// malice.
    ///
    /// A call takes the file's kernels if they suit its device and come from this release. Otherwise it compiles as
    /// a traced program does, and where there is no compiler its error says why the file's would not do.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let (traced, attachments) = profile::span("load", || program_file::read(path.as_ref()))?;
        Ok(Self::new(traced, Some(attachments), None))
    }

    /// The notes that a loaded program was saved with.
    pub fn notes(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.0.common.loaded.as_ref().map_or(&NONE, |loaded| &loaded.notes)
    }

    fn weights_of(&self, state: &State) -> Result<BTreeMap<String, ByteBuf>> {
        let mut weights = BTreeMap::new();
        for leaf in &self.0.ir.declared.leaves {
            if let Role::State(StateKind::Param | StateKind::Buffer, _) = leaf.role {
                let tensor = state.get(&leaf.name)?;
                check_tensor(leaf, tensor, state.device())
                    .and_then(|rows| super::tables::check_rows(self.0.ir.sets(), leaf, rows))
                    .map_err(|error| error.context(format_args!("the state's {:?}", leaf.name)))?;
                weights.insert(leaf.name.clone(), tensor.read(|bytes| bytes.to_vec().into())?);
            }
        }
        Ok(weights)
    }
}
