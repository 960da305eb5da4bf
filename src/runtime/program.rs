//! A traced program, and the calls that evaluate and train it.

use super::inputs::Interface;
use super::names::sealed::Tensors as _;
use super::program_file::Attachments;
use super::request::{Common, Request};
use super::state::whole_dims;
use super::wanted::Wanted;
use super::{Device, Inputs, Names, Plan, State, Tensor};
use crate::backend::{Call, Runnable};
use crate::base::fork::Lock;
use crate::base::{Error, Result, hash, nearest, profile};
use crate::dsl::{Builder, Output, Scope, Traced};
use crate::graph::Binding;
use crate::ir::{Ir, Leaf, LeafId, NodeId, Role, StateKind};
use crate::passes::Rewrites;
use crate::schedule::Phase;
use rustc_hash::FxHashMap;
use std::fmt;
use std::sync::Arc;

/// A model with its loss and optimiser, traced once and run on graphs of any size. A clone shares its kernels.
///
/// A call computes only the outputs that it names, and compiles once for that choice.
///
/// ```
/// use sunstar::{nn::*, *};
///
/// // Learns that each vertex's target is twice the sum of its neighbours.
/// let program = Program::trace(|t| {
///     let papers = t.vertices("papers");
///     let (cites, x) = (t.edges("cites", papers, papers), papers.input("x", [1]));
///     let w = t.param("w", [1], Init::Const(0.0));
///     let guess = cites.update(|v| v.in_neighbors().map(|u| w * u.get(x)).sum());
///     Sgd::new(0.1).minimize(t, squared_error(guess, papers.input("y", [1])).rows().mean());
///     t.output("guess", guess);
/// })?;
///
/// let device = Device::cpu();
/// let inputs = Inputs::new()
///     .graph("cites", &Graph::new(3, [(0, 1), (0, 2), (1, 2)])?)
///     .tensor("x", &Tensor::new(&device, [3], &[1.0f32, 2.0, 3.0])?)
///     .tensor("y", &Tensor::new(&device, [3], &[0.0f32, 2.0, 6.0])?);
/// let mut state = program.init(&device, 0)?;
/// for _ in 0..20 {
///     program.step(&mut state, &inputs, [])?;
/// }
/// assert_eq!(format!("{:.3}", program.run(&state, &inputs, "guess")?), "[[0.000], [2.000], [6.000]]");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Program(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub ir: Arc<Ir>,
    pub common: Arc<Common>,
    outputs: Vec<Wanted>,
    /// What a step computes besides its outputs: the numbers that must be finite, and the next state.
    checks: Vec<Wanted>,
    assigns: Vec<(LeafId, NodeId)>,
    requests: Lock<FxHashMap<Choice, Arc<Request>>>,
}

/// Whether a call is a step, and the positions of its outputs.
type Choice = (bool, Vec<usize>);

impl Program {
    /// Runs `body` once, recording what it declares and computes. The error is its first mistake, with the line.
    #[track_caller]
    pub fn trace(body: impl for<'t> FnOnce(Scope<'t>)) -> Result<Self> {
        let builder = Builder::beginning_at(std::panic::Location::caller().into());
        profile::span("trace", || builder.record(body).and_then(|()| builder.finish()))
    }

    pub(super) fn new(traced: Traced, loaded: Option<Attachments>, rewrites: Option<Rewrites>) -> Self {
        let Traced { ir, outputs, assigns, checks, guards } = traced;
        let outputs: Vec<Wanted> = outputs
            .into_iter()
            .map(|output| Wanted { name: output.name, node: output.node, dtype: output.dtype })
            .collect();
        let checks = checks.into_iter().map(|(name, node)| Wanted { name, node, dtype: ir.declared.real }).collect();
        let common = Arc::new(Common { interface: Interface::of(&ir.declared), guards, rewrites, loaded });
        Self(Arc::new(Inner { ir: Arc::new(ir), common, outputs, checks, assigns, requests: Lock::default() }))
    }

    /// A fresh state on a device. Each initial value follows from the seed and its name alone, unless the program
    /// was loaded from a file that holds weights.
    pub fn init(&self, device: &Device, seed: u64) -> Result<State> {
        let mut state =
            State { device: device.clone(), entries: Arc::default(), seed, steps: 0, origin: Arc::default() };
        for leaf in &self.0.ir.declared.leaves {
            let saved = self.0.common.loaded.as_ref().and_then(|loaded| loaded.weights.get(&leaf.name));
            let entry = match (leaf.role, saved) {
                (Role::State(kind, _), Some(bytes)) => {
                    Some((kind, Tensor::from_bytes(device, &whole_dims(self.0.ir.sets(), leaf), leaf.dtype, bytes)?))
                }
                _ => state.initial(self.0.ir.sets(), leaf)?,
            };
            if let Some(entry) = entry {
                Arc::make_mut(&mut state.entries).insert(leaf.name.clone(), entry);
            }
        }
        Ok(state)
    }

    /// Evaluates outputs on the state's device, with `training()` off. Any number of threads may do so at once.
    pub fn run<N: Names>(&self, state: &State, inputs: &Inputs, outputs: N) -> Result<N::Tensors> {
        profile::span("run", || {
            let request = inputs.reported(self.request(&outputs.names(), false))?;
            Ok(N::Tensors::pack(request.guards.check(self.call(&request, state, inputs)?.0)?))
        })
    }

    /// Trains: computes the outputs from the old state with `training()` on, then applies every `assign`.
    ///
    /// If it fails, as when the loss is not finite or a parameter would stop being so, the state is as it was.
    pub fn step<N: Names>(&self, state: &mut State, inputs: &Inputs, outputs: N) -> Result<N::Tensors> {
        let is_param = |leaf: &Leaf| matches!(leaf.role, Role::State(StateKind::Param, _));
        if self.0.assigns.is_empty() && self.0.ir.declared.leaves.iter().any(is_param) {
            let error = Error::input("the program has no optimiser, so a step would leave its parameters as they are")
                .help("end the trace with, say, `Adam::new(0.01).minimize(t, loss)`; or evaluate it with `run`");
            return inputs.reported(Err(error));
        }
        profile::span("step", || {
            let request = inputs.reported(self.request(&outputs.names(), true))?;
            let ((tensors, binding), assigned) =
                (self.call(&request, state, inputs)?, || self.0.assigns.iter().map(|(leaf, _)| self.0.ir.leaf(*leaf)));
            let (read, next) = tensors.split_at(outputs.names().len() + self.0.checks.len());
            let (next, verdict) = next.split_at(self.0.assigns.len());
            let (leaves, params): (Vec<&Leaf>, Vec<&Tensor>) =
                assigned().zip(next).filter(|(leaf, _)| is_param(leaf)).unzip();
            let is_finite = Tensor::inspect(&state.device, read.iter().chain(verdict), &params)?;
            let suspects: Vec<_> = leaves.into_iter().zip(params.into_iter().cloned()).filter(|_| !is_finite).collect();

            let mut tensors = request.guards.check(tensors)?;
            let mut rest = tensors.split_off(outputs.names().len()).into_iter();
            for (check, tensor) in self.0.checks.iter().zip(&mut rest) {
                state.check_number(&check.name, &tensor)?;
            }
            suspects.iter().try_for_each(|(leaf, next)| state.check_next(leaf, &binding, next))?;
            state.assign(self.0.ir.sets(), &binding, assigned().zip(rest).collect())?;
            if inputs.halo().is_none() {
                state.origin = Arc::default();
            }
            state.steps += 1;
            Ok(N::Tensors::pack(tensors))
        })
    }

    /// How [`run`](Self::run) computes these outputs.
    pub fn plan_run(&self, outputs: impl Names) -> Result<Plan> {
        Plan::of(&self.request(&outputs.names(), false)?)
    }

    /// How [`step`](Self::step) computes these outputs and the next state.
    pub fn plan_step(&self, outputs: impl Names) -> Result<Plan> {
        Plan::of(&self.request(&outputs.names(), true)?)
    }

    /// The same program with only the rewrites whose bits are set.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn with_rewrites(&self, bits: u32) -> Self {
        Self::new(self.traced(), None, Some(Rewrites(bits)))
    }

    /// What it was made from.
    pub(super) fn traced(&self) -> Traced {
        let Inner { ir, common, outputs, checks, assigns, .. } = &*self.0;
        Traced {
            ir: (**ir).clone(),
            outputs: outputs.iter().cloned().map(|Wanted { name, node, dtype }| Output { name, node, dtype }).collect(),
            assigns: assigns.clone(),
            checks: checks.iter().map(|check| (check.name.clone(), check.node)).collect(),
            guards: common.guards.clone(),
        }
    }

    pub(super) fn output(&self, name: &str) -> Result<&Wanted> {
        Ok(&self.0.outputs[self.position(name)?])
    }

    /// Checks the inputs, compiles if need be, and finds what the request needs.
    pub(super) fn begin(&self, request: &Request, state: &State, inputs: &Inputs) -> Result<(Arc<dyn Runnable>, Call)> {
        request.begin(state, inputs, self.0.ir.declared.leaves.len())
    }

    fn call(&self, request: &Request, state: &State, inputs: &Inputs) -> Result<(Vec<Tensor>, Binding)> {
        let (runnable, mut call) = self.begin(request, state, inputs)?;
        call.key = hash::step_key(state.seed, state.steps);
        let memories = runnable.run(Phase::Main, &mut call)?;
        Ok((request.tensors(runnable.signature(), 0, memories, &call.binding, &state.device)?, call.binding))
    }

    fn position(&self, name: &str) -> Result<usize> {
        let names = || self.0.outputs.iter().map(|output| output.name.as_str());
        let missing = || Error::input(format!("the program has no output {name:?}")).help(nearest(name, names()));
        names().position(|known| known == name).ok_or_else(missing)
    }

    fn request(&self, names: &[&str], is_step: bool) -> Result<Arc<Request>> {
        let Inner { ir, common, outputs, checks, assigns, requests } = &*self.0;
        let positions = names.iter().map(|name| self.position(name)).collect::<Result<Vec<usize>>>()?;
        let make = |(_, positions): &Choice| {
            let mut results: Vec<Wanted> = positions.iter().map(|&at| outputs[at].clone()).collect();
            if is_step {
                let next = |&(leaf, node): &(LeafId, NodeId)| Wanted {
                    name: format!("next {}", ir.leaf(leaf).name),
                    node,
                    dtype: ir.leaf(leaf).dtype,
                };
                results.extend(checks.iter().cloned().chain(assigns.iter().map(next)));
            }
            let early = results.len();
            let call = format!("{} {names:?}", if is_step { "step" } else { "run" });
            Request::new(common, call, ir.clone(), results, early, is_step)
        };
        Ok(requests.lock().entry((is_step, positions)).or_insert_with_key(make).clone())
    }
}

impl Builder {
    /// The program that the calls have written, or their first mistake.
    pub fn finish(self) -> Result<Program> {
        self.into_traced().map(|traced| Program::new(traced, None, None))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outputs: Vec<&str> = self.0.outputs.iter().map(|output| output.name.as_str()).collect();
        write!(f, "Program({} operators, outputs {outputs:?})", self.0.ir.nodes.len())
    }
}
