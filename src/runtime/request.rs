//! One choice of results, compiled once for each device.

use super::device::Device;
use super::guards::Guards;
use super::inputs::{Inputs, Interface};
use super::program_file::Attachments;
use super::state::State;
use super::tensor::Tensor;
use super::wanted::Wanted;
use super::{call, ranks};
use crate::artifact::{self, Artifact, Output, Signature};
use crate::backend::{self, Call, Memory, Runnable, Source, tuned};
use crate::base::fork::Lock;
use crate::base::{DType, ErrorKind, Recent, Result, profile};
use crate::dsl::Guard;
use crate::graph::Binding;
use crate::ir::{Ir, NodeId, SetId, Type};
use crate::passes::{self, Goal, Rewrites};
use crate::schedule::{self, Schedule};
use crate::target::{Choices, Fusion, Target, Trial};
use std::sync::Arc;

/// How many devices a request stays ready on. Each holds threads and memory, which must not pile up.
const DEVICES: usize = 16;

/// What all requests of one program share.
pub(super) struct Common {
    pub interface: Interface,
    pub guards: Vec<Guard>,
    /// A test's choice, which holds on the reference too.
    pub rewrites: Option<Rewrites>,
    /// What else its file held, if it was loaded from one.
    pub loaded: Option<Attachments>,
}

/// Results of a traced graph that are asked for together.
pub(super) struct Request {
    pub common: Arc<Common>,
    /// What kind of call it is, which is also the name of its saved artifacts.
    pub call: String,
    ir: Arc<Ir>,
    pub results: Vec<Wanted>,
    /// How many of them a forward call gives.
    pub early: usize,
    /// If there are any, their verdict is the last of the early results.
    pub guards: Guards,
    training: bool,
    schedules: Lock<Vec<(Divided, Fusion, Arc<Schedule>)>>,
    prepared: Lock<Recent<Prepared, DEVICES>>,
}

/// The set of vertices that ranks divide among them, if they do.
type Divided = Option<SetId>;

type Prepared = (Divided, Device, Arc<dyn Runnable>);

/// A request in the form that one process, or one of several ranks, runs.
struct Form<'a> {
    request: &'a Request,
    divided: Divided,
    choosing: Choosing<'a>,
}

/// Where a form's choices come from.
#[derive(Clone, Copy)]
enum Choosing<'a> {
    Defaults,
    /// The tuner's last word on this device, if it has had one.
    Remembered(&'a Device),
    Trying(&'a Trial),
}

impl Request {
    pub fn new(
        common: &Arc<Common>,
        call: String,
        mut ir: Arc<Ir>,
        mut results: Vec<Wanted>,
        mut early: usize,
        training: bool,
    ) -> Arc<Self> {
        let guards = Guards::among(&common.guards, &ir, &results[..early], training);
        if let Some(verdict) = guards.add_verdict(&mut ir) {
            results.insert(early, verdict);
            early += 1;
        }
        let (schedules, prepared) = Default::default();
        Arc::new(Self { common: common.clone(), call, ir, results, early, guards, training, schedules, prepared })
    }

    /// Checks the inputs, compiles if need be, and finds what is needed. Leaves from `given` on are the caller's job.
    pub fn begin(&self, state: &State, inputs: &Inputs, given: usize) -> Result<(Arc<dyn Runnable>, Call)> {
        let begin = || {
            let (binding, runnable) = self.bind(&state.device, inputs)?;
            let call = call::gather(runnable.signature(), binding, inputs, state, given)?;
            inputs.halo().map_or(Ok(()), |halo| ranks::agree_on(state, halo))?;
            Ok((runnable, call))
        };
        inputs.reported(begin())
    }

    /// Does ahead what a call would, as far as that needs no state and no other rank, and gives its peak bytes.
    pub fn rehearse(&self, device: &Device, inputs: &Inputs) -> Result<Option<usize>> {
        let (binding, runnable) = self.bind(device, inputs)?;
        runnable.rehearse(&call::without_leaves(runnable.signature(), binding, inputs)?)
    }

    pub fn compile(&self, device: &Device) -> Result<()> {
        self.prepared(device, None).map(drop)
    }

    /// The artifact of one process for a target, with that target's full name.
    pub fn compile_ahead(&self, target: &str) -> Result<(String, Artifact)> {
        backend::compile_ahead(&Form { request: self, divided: None, choosing: Choosing::Defaults }, target)
    }

    /// The request compiled under other choices, apart from what calls use.
    pub fn trying(&self, device: &Device, trial: &Trial) -> Result<Arc<dyn Runnable>> {
        Ok(device.0.clone().prepare(&Form { request: self, divided: None, choosing: Choosing::Trying(trial) })?.into())
    }

    /// Makes this what one process's calls on the device use.
    pub fn adopt(&self, device: &Device, runnable: &Arc<dyn Runnable>) {
        if let Some(entry) = self.prepared.lock().find(|(divided, on, _)| divided.is_none() && on.is(device)) {
            entry.2 = runnable.clone();
        }
    }

    /// The schedule of one process.
    pub fn schedule(&self, target: Target) -> Result<Arc<Schedule>> {
        Form { request: self, divided: None, choosing: Choosing::Defaults }.schedule(&Choices::of(&target).fusion)
    }

    /// Wraps the memory of the results from `first` on. Two results that are one number are one tensor.
    pub fn tensors(
        &self,
        signature: &Signature,
        first: usize,
        memories: Vec<Memory>,
        binding: &Binding,
        device: &Device,
    ) -> Result<Vec<Tensor>> {
        let mut tensors: Vec<Tensor> = Vec::with_capacity(memories.len());
        for (result, memory) in (first..).zip(memories) {
            let Output { ty: Type { set, shape }, dtype } = signature.results[result];
            let is_same = |other: &Wanted| (other.node, other.dtype) == (self.results[result].node, dtype);
            let earlier = if shape.size() == 1 { self.results[first..result].iter().position(is_same) } else { None };
            let rows = if set == SetId::SHARED { None } else { Some(binding.count(&signature.sets, set)?) };
            tensors.push(match earlier {
                Some(earlier) => tensors[earlier].clone(),
                None => Tensor::of(device, rows.into_iter().chain(shape.dims()).collect(), dtype, memory),
            });
        }
        Ok(tensors)
    }

    fn bind(&self, device: &Device, inputs: &Inputs) -> Result<(Binding, Arc<dyn Runnable>)> {
        // Checking ids reads them.
        device.0.follow(&inputs.loan)?;
        let binding = self.common.interface.bind(&self.ir.declared, inputs, device)?;
        let divided = inputs.halo().map(|_| ranks::divided_vertices(self.ir.sets(), &binding)).transpose()?;
        Ok((binding, self.prepared(device, divided)?))
    }

    fn prepared(&self, device: &Device, divided: Divided) -> Result<Arc<dyn Runnable>> {
        let mut all = self.prepared.lock();
        if let Some((.., runnable)) = all.find(|(known, on, _)| *known == divided && on.is(device)) {
            return Ok(runnable.clone());
        }
        let runnable = profile::span("compile", || self.prepare(device, divided))?;
        let runnable: Arc<dyn Runnable> =
            if divided.is_some() { Arc::new(ranks::InStep(runnable)) } else { runnable.into() };
        all.push((divided, device.clone(), runnable.clone()));
        Ok(runnable)
    }

    /// Loads a saved artifact if one suits the device, and otherwise compiles.
    fn prepare(&self, device: &Device, divided: Divided) -> Result<Box<dyn Runnable>> {
        let compile =
            || device.0.clone().prepare(&Form { request: self, divided, choosing: Choosing::Remembered(device) });
        let Some(loaded) = self.common.loaded.as_ref().filter(|_| divided.is_none()) else { return compile() };
        let why = match loaded.artifact(&self.call, &device.0.targets()?).map(|found| device.0.clone().load(found)) {
            // The machine that saved them may have had a later C library, or a later NVRTC than this driver knows.
            Ok(Err(error)) if error.kind() == ErrorKind::Device => {
                format!("the saved kernels do not load here ({})", error.to_string().replace("\nhelp: ", "; "))
            }
            Ok(outcome) => return outcome,
            Err(why) => why,
        };
        compile().map_err(|error| if error.kind() == ErrorKind::Device { error.context(why) } else { error })
    }
}

impl Form<'_> {
    fn goal(&self, rewrites: Rewrites) -> Result<Goal> {
        let Request { common, ir, results, training, .. } = self.request;
        let (nodes, dtypes): (Vec<NodeId>, Vec<DType>) =
            results.iter().map(|wanted| (wanted.node, wanted.dtype)).unzip();
        let goal = passes::optimize(ir, &nodes, &dtypes, *training, common.rewrites.unwrap_or(rewrites))?;
        match self.divided {
            Some(vertices) => profile::span("distribute", || passes::distribute(&goal, vertices)),
            None => Ok(goal),
        }
    }

    fn schedule(&self, choices: &Fusion) -> Result<Arc<Schedule>> {
        let mut all = self.request.schedules.lock();
        if let Some((.., known)) = all.iter().find(|(divided, known, _)| *divided == self.divided && known == choices) {
            return Ok(known.clone());
        }
        let schedule = Arc::new(schedule::schedule(self.goal(Rewrites::ALL)?, self.request.early, choices));
        all.push((self.divided, *choices, schedule.clone()));
        Ok(schedule)
    }

    fn signature(&self, ir: &Ir, roots: &[NodeId]) -> Signature {
        let Request { ir: traced, results, early, .. } = self.request;
        Signature::of(
            ir,
            roots,
            results.iter().map(|wanted| Output { ty: traced[wanted.node].ty, dtype: wanted.dtype }).collect(),
            *early,
        )
    }
}

impl Source for Form<'_> {
    fn unoptimized(&self) -> Result<(Goal, Signature)> {
        let goal = self.goal(Rewrites::NONE)?;
        let signature = self.signature(&goal.ir, &goal.results);
        Ok((goal, signature))
    }

    fn artifact(&self, target: Target) -> Result<Artifact> {
        let defaults = Choices::of(&target);
        let schedule = self.schedule(&defaults.fusion)?;
        let signature = self.signature(&schedule.ir, &schedule.results);
        let choices = match self.choosing {
            Choosing::Defaults => defaults,
            Choosing::Remembered(device) => {
                tuned::recall(&*device.0, &signature).unwrap_or_default().applied_to(defaults)
            }
            Choosing::Trying(trial) => trial.applied_to(defaults),
        };
        Ok(profile::span("generate kernels", || artifact::from_schedule(&schedule, signature, target, choices)))
    }
}
