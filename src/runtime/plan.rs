//! One choice of results, compiled once for each device, and the ways to look at it.

use super::guards::Guards;
use super::inputs::{Interface, check_tensor};
use super::{Device, Inputs, State, Tensor};
use crate::backend::cpu::Processor;
use crate::backend::{Call, Memory, Runnable, Source};
use crate::base::fork::Lock;
use crate::base::{DType, Error, Recent, Result, nearest, profile};
use crate::codegen;
use crate::dsl::Guard;
use crate::graph::Binding;
use crate::ir::{Ir, LeafId, MapKind, NodeId, Op, Role, SetId, StateKind, Type};
use crate::passes::{self, Goal, Rewrites};
use crate::schedule::{self, Kernel, Schedule, Step};
use crate::target::{Choices, Fusion, Target};
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

/// How many devices a request stays ready on. Each holds threads and memory, which must not pile up.
pub(super) const DEVICES: usize = 16;

/// How one kind of call is computed. It prints as a list of kernels: what each fuses, how it is launched, and what it
/// stores and why. None of this needs a GPU.
///
/// | in the text | meaning |
/// |---|---|
/// | `sweep 8x16`, `rows`, `total`, `shared` | A loop over each vertex's edges, with rows of 8 heads by 16; work on each row; a reduction over a whole table; work on shared values |
/// | `matmul`, `outer` | A table times a matrix, and that matrix's gradient |
/// | `V:`, `E:`, `P:` | An operator on vertices, on edges, or on shared values such as parameters |
/// | `S`, `D`, `A:` | A read from an edge's source or destination, and a reduction over edges |
/// | `keep`, `shift` | Dropout's draw, and the number that a softmax subtracts from its scores |
///
/// The texts are for people, and may change between releases.
///
/// ```
/// # use sunstar::{nn::*, *};
/// let program = Program::trace(|t| {
///     let papers = t.vertices("papers");
///     t.output("y", GatConv::new(8).heads(8).apply(t, t.edges("cites", papers, papers), papers.input("x", [64])));
/// })?;
/// let plan = program.plan_run("y")?;
/// println!("{plan}");
/// assert_eq!((plan.sweep_count(), plan.bytes_per_edge()), (1, 0));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Plan {
    request: Arc<Request>,
    /// The processor's, which the counts and texts describe.
    schedule: Arc<Schedule>,
    on_cuda: Arc<Schedule>,
}

/// Results of a traced graph that are asked for together.
pub(super) struct Request {
    pub ir: Arc<Ir>,
    pub interface: Arc<Interface>,
    pub results: Vec<Wanted>,
    /// How many of them a forward call gives.
    pub early: usize,
    /// If there are any, their verdict is the last of the early results.
    pub guards: Guards,
    training: bool,
    pub rewrites: Option<Rewrites>,
    schedules: Lock<Vec<(Fusion, Arc<Schedule>)>>,
    prepared: Lock<Recent<(Device, Arc<Prepared>), DEVICES>>,
    pub spread: super::spread::Compiled,
}

#[derive(Clone)]
pub(super) struct Wanted {
    pub name: String,
    pub node: NodeId,
    pub dtype: DType,
}

/// A request that is ready on one device, with what it must be given.
pub(super) struct Prepared {
    pub runnable: Box<dyn Runnable>,
    leaves: Vec<LeafId>,
    /// Inputs that serve as index maps, each with the size of the table that it picks from.
    ids: BTreeSet<(LeafId, usize)>,
    sets: BTreeSet<SetId>,
    graphs: BTreeSet<SetId>,
}

impl Request {
    pub fn new(
        mut ir: Arc<Ir>,
        interface: Arc<Interface>,
        mut results: Vec<Wanted>,
        mut early: usize,
        guards: &[Guard],
        training: bool,
        rewrites: Option<Rewrites>,
    ) -> Arc<Self> {
        let guards = Guards::among(guards, &ir, &results[..early], training);
        if let Some(verdict) = guards.add_verdict(&mut ir) {
            results.insert(early, verdict);
            early += 1;
        }
        Arc::new(Self {
            ir,
            interface,
            results,
            early,
            guards,
            training,
            rewrites,
            schedules: Lock::default(),
            prepared: Lock::default(),
            spread: Lock::default(),
        })
    }

    pub fn plan(self: &Arc<Self>) -> Result<Plan> {
        let [schedule, on_cuda] = [host(), Target::CUDA].map(|target| self.schedule(&Choices::of(&target).fusion));
        Ok(Plan { request: self.clone(), schedule: schedule?, on_cuda: on_cuda? })
    }

    pub fn prepared(&self, device: &Device) -> Result<Arc<Prepared>> {
        let mut all = self.prepared.lock();
        if let Some((_, prepared)) = all.find(|(known, _)| known.is(device)) {
            return Ok(prepared.clone());
        }
        let prepared = Arc::new(Prepared::new(profile::span("compile", || device.0.clone().prepare(self))?));
        all.push((device.clone(), prepared.clone()));
        Ok(prepared)
    }

    pub fn ty(&self, result: usize) -> Type {
        self.ir[self.results[result].node].ty
    }

    /// Wraps the memory of the results from `first` on. Two results that are one value are one tensor.
    pub fn tensors(
        &self,
        first: usize,
        memories: Vec<Memory>,
        binding: &Binding,
        device: &Device,
    ) -> Result<Vec<Tensor>> {
        let mut tensors: Vec<Tensor> = Vec::with_capacity(memories.len());
        for (result, memory) in (first..).zip(memories) {
            let (Type { set, shape }, wanted) = (self.ty(result), &self.results[result]);
            let is_same = |other: &Wanted| (other.node, other.dtype) == (wanted.node, wanted.dtype);
            let earlier = if shape.size() == 1 { self.results[first..result].iter().position(is_same) } else { None };
            let rows = if set == SetId::SHARED { None } else { Some(binding.count(self.ir.sets(), set)?) };
            tensors.push(match earlier {
                Some(earlier) => tensors[earlier].clone(),
                None => Tensor::of(device, rows.into_iter().chain(shape.dims()).collect(), wanted.dtype, memory),
            });
        }
        Ok(tensors)
    }

    pub fn optimized(&self, rewrites: Rewrites) -> Result<Goal> {
        let (nodes, dtypes): (Vec<NodeId>, Vec<DType>) =
            self.results.iter().map(|wanted| (wanted.node, wanted.dtype)).unzip();
        passes::optimize(&self.ir, &nodes, &dtypes, self.training, rewrites)
    }
}

impl Source for Request {
    fn unoptimized(&self) -> Result<(Goal, usize)> {
        Ok((self.optimized(self.rewrites.unwrap_or(Rewrites::NONE))?, self.early))
    }

    fn schedule(&self, choices: &Fusion) -> Result<Arc<Schedule>> {
        let mut all = self.schedules.lock();
        if let Some((_, known)) = all.iter().find(|(known, _)| known == choices) {
            return Ok(known.clone());
        }
        let goal = self.optimized(self.rewrites.unwrap_or(Rewrites::ALL))?;
        let schedule = Arc::new(schedule::schedule(goal, self.early, choices));
        all.push((*choices, schedule.clone()));
        Ok(schedule)
    }
}

/// This processor, or one that any can stand in for if `SUNSTAR_CPU` names none.
fn host() -> Target {
    Processor::chosen().map_or(Target::cpu(16), |processor| processor.target)
}

fn sources(schedule: &Schedule, target: &Target) -> Vec<String> {
    let choices = Choices::of(target);
    schedule.kernels().map(|kernel| codegen::generate(&schedule.ir, kernel, target, &choices).0.text).collect()
}

impl Prepared {
    pub fn new(runnable: Box<dyn Runnable>) -> Self {
        let (ir, results) = runnable.goal();
        let live = ir.ancestors(results.iter().copied());
        let nodes = || ir.ids().filter(|node| live[node.index()]).map(|node| &ir[node]);
        let leaves = nodes().filter_map(|node| if let Op::Leaf(leaf) = node.op { Some(leaf) } else { None }).collect();
        let (mut ids, mut graphs, mut sets) =
            (BTreeSet::new(), BTreeSet::new(), nodes().map(|node| node.ty.set).collect::<BTreeSet<_>>());
        for map in
            ir.sets().with_parts(nodes().filter_map(|node| node.op.map())).into_iter().map(|map| ir.sets().map(map))
        {
            sets.extend([map.from, map.to]);
            match map.kind {
                MapKind::Ids { leaf, bound, .. } => _ = ids.insert((leaf, bound)),
                MapKind::End(edges, _) | MapKind::Origin(edges) => _ = graphs.insert(edges),
                _ => {}
            }
        }
        Self { runnable, leaves, ids, sets, graphs }
    }

    /// Finds everything that is needed among checked inputs and the state. Leaves from `given` on are the caller's job.
    pub fn call(&self, binding: Binding, inputs: &Inputs, state: &State, given: usize) -> Result<Call> {
        let ir = self.runnable.goal().0;
        let mut leaves = vec![None; ir.declared.leaves.len()];
        for &id in self.leaves.iter().filter(|leaf| leaf.index() < given) {
            let leaf = ir.leaf(id);
            let tensor = match (leaf.role, state.entries.get(&leaf.name)) {
                (Role::Input | Role::Ids(_), _) => inputs.require(&leaf.name)?.clone(),
                (_, Some((_, tensor))) => {
                    check_tensor(leaf, tensor, &state.device)
                        .map_err(|error| error.context(format_args!("the state's {:?}", leaf.name)))?;
                    tensor.clone()
                }
                // A state from a program with no optimiser can still be trained.
                (Role::State(StateKind::Slot, _), None) => {
                    state.initial(leaf)?.map(|(_, tensor)| tensor).ok_or_else(|| Error::internal("a slot is state"))?
                }
                (_, None) => {
                    let message = format!("the program needs {:?}, which the state lacks", leaf.name);
                    return Err(Error::input(message).help(nearest(&leaf.name, state.names())));
                }
            };
            leaves[id.index()] = Some(tensor.memory().clone());
        }
        Ok(Call { binding: self.complete(binding, inputs)?, leaves, ..Call::default() })
    }

    /// Adds the ids that serve as maps, and checks that each graph and count that is needed is known.
    pub fn complete(&self, mut binding: Binding, inputs: &Inputs) -> Result<Binding> {
        let ir = self.runnable.goal().0;
        for &(leaf, bound) in &self.ids {
            binding.ids.push((leaf, inputs.require(&ir.leaf(leaf).name)?.as_map(bound)?));
        }
        self.graphs.iter().try_for_each(|&edges| binding.graph(ir.sets(), edges).map(drop))?;
        self.sets.iter().try_for_each(|&set| binding.count(ir.sets(), set).map(drop))?;
        Ok(binding)
    }
}

impl Plan {
    /// Builds the kernels for a device now, rather than in the first call.
    pub fn compile(&self, device: &Device) -> Result<()> {
        self.request.prepared(device).map(drop)
    }

    /// Checks inputs, and sorts their graphs and copies them to the device as this plan's calls will need.
    ///
    /// A call does this itself, once a graph. A loader calls it ahead, while the device works on the last batch.
    pub fn prepare(&self, device: &Device, inputs: &Inputs) -> Result<()> {
        if inputs.halo().is_some() {
            return self.request.warm_spread(device, inputs);
        }
        let Request { ir, interface, .. } = &*self.request;
        let (binding, prepared) = (interface.bind(&ir.declared, inputs, device)?, self.request.prepared(device)?);
        prepared.runnable.warm(&prepared.complete(binding, inputs)?)
    }

    /// The number of generated kernels, sweeps included.
    pub fn kernel_count(&self) -> usize {
        self.schedule.kernels().count()
    }

    /// The number of passes over edges in one call, not counting those that are made once a graph.
    pub fn sweep_count(&self) -> usize {
        let is_sweep = |step: &&Step| matches!(step, Step::Kernel(kernel) if kernel.walks_groups(&self.schedule.ir));
        self.schedule.phases[1..].iter().flatten().filter(is_sweep).count()
    }

    /// The bytes of intermediate values that are written for each edge.
    pub fn bytes_per_edge(&self) -> usize {
        self.schedule.bytes_per_edge()
    }

    /// The operator graph, after differentiating and rewriting.
    pub fn ir(&self) -> String {
        self.schedule.ir.listing(&self.named_results())
    }

    /// The operator graph in Graphviz's language.
    pub fn dot(&self) -> String {
        self.schedule.ir.dot(&self.named_results())
    }

    /// The C source of each kernel, for this processor.
    pub fn c(&self) -> Result<Vec<String>> {
        Ok(sources(&self.schedule, &Processor::chosen()?.target))
    }

    /// The CUDA source of each kernel.
    pub fn cuda(&self) -> Vec<String> {
        sources(&self.on_cuda, &Target::CUDA)
    }

    /// Each kernel's loop IR under CUDA's mapping, before any transform.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn loops(&self) -> Vec<String> {
        let (schedule, choices) = (&self.on_cuda, Choices::of(&Target::CUDA));
        schedule.kernels().map(|kernel| codegen::loops(&schedule.ir, kernel, &Target::CUDA, &choices)).collect()
    }

    /// The PTX of each kernel for a compute capability such as 90, after comments with its registers and spills.
    /// This compiles each to a cubin, and so needs NVRTC.
    pub fn ptx(&self, arch: u32) -> Result<Vec<String>> {
        #[cfg(feature = "cuda")]
        {
            let sources = self.cuda();
            let images = crate::backend::cuda::nvrtc::compile_all(
                &sources.iter().map(String::as_str).collect::<Vec<_>>(),
                arch,
            )?;
            Ok(images.iter().map(crate::backend::cuda::nvrtc::Image::annotated).collect())
        }
        #[cfg(not(feature = "cuda"))]
        Err(built_without_cuda().context(format_args!("cannot compile for sm_{arch}")))
    }

    fn named_results(&self) -> Vec<(String, NodeId)> {
        self.request
            .results
            .iter()
            .map(|wanted| wanted.name.clone())
            .zip(self.schedule.results.iter().copied())
            .collect()
    }
}

#[cfg(not(feature = "cuda"))]
pub(super) fn built_without_cuda() -> Error {
    Error::device("Sunstar was built without CUDA").help("turn on its `cuda-13000` feature")
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets =
            [("cuda", Target::CUDA), ("cpu", host())].map(|(name, target)| (name, target, Choices::of(&target)));
        let launch = |kernel: &Kernel| {
            let on = |(name, target, choices)| {
                format!("{name}: {}", codegen::describe(&self.schedule.ir, kernel, &target, &choices))
            };
            targets.map(on).join("; ")
        };
        let (kernels, matmuls) = (self.kernel_count(), self.schedule.steps().count() - self.kernel_count());
        writeln!(
            f,
            "{kernels} kernels ({} sweeps) and {matmuls} matmuls; {} bytes stored an edge",
            self.sweep_count(),
            self.bytes_per_edge()
        )?;
        f.write_str(&self.schedule.text(launch))?;
        targets.iter().try_for_each(|(name, target, choices)| writeln!(f, "{name}:\n{target:?}\n{choices}"))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
