//! Calls whose inputs hold a partitioned graph. Such a call succeeds on all ranks or fails on all.

use super::plan::{DEVICES, Prepared, Request};
use super::{Device, Inputs, State};
use crate::backend::{Call, Memory, Runnable, Source};
use crate::base::fork::Lock;
use crate::base::{Error, Recent, Result, profile};
use crate::graph::{Binding, Graph, Halo};
use crate::ir::{End, Ir, NodeId, Op, SetId};
use crate::link::digest;
use crate::passes::{self, Goal, Rewrites};
use crate::schedule::{self, Phase, Schedule};
use crate::target::Fusion;
use std::sync::Arc;

/// A request's forms for several ranks, by device and by the set of vertices that is divided.
pub(super) type Compiled = Lock<Recent<(Device, SetId, Arc<Prepared>), DEVICES>>;

impl Inputs {
    pub(super) fn halo(&self) -> Option<&Arc<Halo>> {
        self.graphs.values().find_map(Graph::halo)
    }

    pub(super) fn is_spread(&self) -> bool {
        self.halo().is_some()
    }

    /// Tells the other ranks, if there are any, of an error.
    pub(super) fn reported<T>(&self, result: Result<T>) -> Result<T> {
        if let Some(halo) = self.halo() { halo.link.reported(result) } else { result }
    }
}

impl State {
    fn origin(&self) -> Result<u64> {
        if let Some(&known) = self.origin.get() {
            return Ok(known);
        }
        let all = self.entries.values().try_fold(0, |all, (_, tensor)| tensor.read(|bytes| digest((all, bytes))))?;
        Ok(*self.origin.get_or_init(|| all))
    }
}

impl Request {
    /// Checks the inputs, compiles if need be, and finds what is needed. Leaves from `given` on are the caller's job.
    pub fn begin_spread(
        &self,
        halo: &Halo,
        state: &State,
        inputs: &Inputs,
        given: usize,
    ) -> Result<(Arc<Prepared>, Call)> {
        let begin = || {
            let (binding, prepared) = self.bind_spread(&state.device, inputs)?;
            let call = prepared.call(binding, inputs, state, given)?;
            halo.link.meet("call")?;
            // A GPU rounds and checks a step otherwise, so the weights would drift apart.
            halo.link.roll_call(state.device.is_host(), "differ in whether they use a GPU")?;
            halo.link.roll_call(state.origin()?, "start from different weights, or have not changed them alike")?;
            Ok((prepared, call))
        };
        halo.link.reported(begin())
    }

    /// Does ahead what a call would, as far as that needs no other rank.
    pub fn warm_spread(&self, device: &Device, inputs: &Inputs) -> Result<()> {
        let (binding, prepared) = self.bind_spread(device, inputs)?;
        prepared.runnable.warm(&prepared.complete(binding, inputs)?)
    }

    fn bind_spread(&self, device: &Device, inputs: &Inputs) -> Result<(Binding, Arc<Prepared>)> {
        let binding = self.interface.bind(&self.ir.declared, inputs, device)?;
        let vertices = divided_vertices(&self.ir, &binding)?;
        let mut all = self.spread.lock();
        if let Some((.., prepared)) = all.find(|(on, divided, _)| on.is(device) && *divided == vertices) {
            return Ok((binding, prepared.clone()));
        }
        let inner = profile::span("compile", || device.0.clone().prepare(&Spread { request: self, vertices }))?;
        let (ir, results) = inner.goal();
        let program = program_digest(ir, results);
        let prepared = Arc::new(Prepared::new(Box::new(InStep { inner, program })));
        all.push((device.clone(), vertices, prepared.clone()));
        Ok((binding, prepared))
    }
}

/// The same for two programs only if they compute the same. A listing has the names, but not all of the numbers.
fn program_digest(ir: &Ir, results: &[NodeId]) -> u64 {
    let listing = ir.listing(&results.iter().map(|&node| (String::new(), node)).collect::<Vec<_>>());
    let live = ir.ancestors(results.iter().copied());
    let numbers = |node: NodeId| {
        let table = if let Op::Table(table) = ir[node].op { &ir.declared.tables[table as usize][..] } else { &[] };
        digest((ir[node].op, ir.storage(node), bytemuck::cast_slice::<f64, u64>(table)))
    };
    digest((listing, ir.ids().filter(|node| live[node.index()]).map(numbers).collect::<Vec<_>>()))
}

/// The one set of vertices that all graphs of a call are parts of.
fn divided_vertices(ir: &Ir, binding: &Binding) -> Result<SetId> {
    let sets = ir.sets();
    let part =
        binding.graphs.iter().find_map(|(edges, graph)| Some((*edges, graph.halo()?, sets.end(*edges, End::Dst)?)));
    let (first, halo, vertices) = part.ok_or_else(|| Error::internal("no graph is partitioned"))?;
    for (edges, graph) in &binding.graphs {
        let [first, name, among] = [first, *edges, vertices].map(|set| sets.name(set));
        if !graph.halo().is_some_and(|other| Arc::ptr_eq(halo, other)) {
            return Err(Error::input(format!("the graph {first} is a rank's part, and {name} is not of that part"))
                .help("across ranks, all graphs of a call must come from one `Part`"));
        } else if [End::Src, End::Dst].iter().any(|&end| sets.end(*edges, end) != Some(vertices)) {
            return Err(Error::input(format!(
                "the graph {name} is partitioned, but does not lead from {among} to {among}"
            ))
            .help("across ranks, a call has one set of vertices"));
        }
    }
    Ok(vertices)
}

struct Spread<'a> {
    request: &'a Request,
    vertices: SetId,
}

impl Spread<'_> {
    fn goal(&self, rewrites: Rewrites) -> Result<Goal> {
        let goal = self.request.optimized(self.request.rewrites.unwrap_or(rewrites))?;
        profile::span("spread", || passes::spread(&goal, self.vertices))
    }
}

impl Source for Spread<'_> {
    fn unoptimized(&self) -> Result<(Goal, usize)> {
        Ok((self.goal(Rewrites::NONE)?, self.request.early))
    }

    fn schedule(&self, choices: &Fusion) -> Result<Arc<Schedule>> {
        Ok(Arc::new(schedule::schedule(self.goal(Rewrites::ALL)?, self.request.early, choices)))
    }
}

/// Runs a program between two roll calls: that all ranks are to run the same one, and that all have.
struct InStep {
    inner: Box<dyn Runnable>,
    program: u64,
}

impl Runnable for InStep {
    fn goal(&self) -> (&Ir, &[NodeId]) {
        self.inner.goal()
    }

    fn warm(&self, binding: &Binding) -> Result<()> {
        self.inner.warm(binding)
    }

    fn run(&self, phase: Phase, call: &mut Call) -> Result<Vec<Memory>> {
        let halo = call.binding.halo()?.clone();
        let purpose = (self.program, halo.identity, phase as u8, call.key);
        halo.link.roll_call(purpose, "differ in their program, outputs, seed or step")?;
        let results = halo.link.reported(self.inner.run(phase, call))?;
        halo.link.meet("ran").map(|()| results)
    }
}
