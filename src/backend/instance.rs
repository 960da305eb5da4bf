//! An artifact that is loaded on a device: finds each phase's buffers, and runs its steps.
//!
//! Everything that can be refused, memory included, is obtained before the first launch.

use super::budget::Footprint;
use super::device::{Call, Runnable};
use super::engine::{Batch, Engine, Launch, Timing};
use super::exchange::exchange;
use super::loan::Loan;
use super::memory::{Memory, Pool};
use super::renumber;
use super::resolve::{Resolver, Totals};
use crate::artifact::{Action, Artifact, Signature, Step};
use crate::base::fork::Lock;
use crate::base::profile::{self, Work};
use crate::base::{Error, ErrorKind, Recent, Result};
use crate::graph::Binding;
use crate::schedule::{BufferId, BufferKind, Phase};
use std::sync::Arc;
use std::time::Instant;

/// How many graphs' static values are remembered.
const REMEMBERED: usize = 4;

type Buffers = Vec<Option<Memory>>;

pub(super) struct Instance<E: Engine> {
    // The history may refer to the kernels, and so is dropped first.
    history: E::History,
    kernels: Vec<Arc<E::Kernel>>,
    engine: Arc<E>,
    artifact: Artifact,
    /// The constant tables, by buffer.
    constants: Buffers,
    statics: Lock<Recent<(Vec<u64>, Buffers), REMEMBERED>>,
    totals: Totals,
}

/// A phase's launches, and the memory that they work in: slots for partial states, and then the device's own.
struct Resolved<'a, E: Engine> {
    launches: Vec<Launch<'a, E::Kernel>>,
    slot_bytes: usize,
    bytes: usize,
}

impl<E: Engine> Instance<E> {
    pub fn load(engine: Arc<E>, mut artifact: Artifact) -> Result<Box<dyn Runnable>> {
        let kernels = profile::span("build kernels", || engine.load_kernels(&artifact))?;
        // The device has these now.
        artifact.kernels = Vec::new();
        let mut constants = vec![None; artifact.buffers.len()];
        for (buffer, bytes) in std::mem::take(&mut artifact.constants) {
            constants[buffer.index()] = Some(engine.upload(bytes.len(), &mut |copy| copy.copy_from_slice(&bytes))?);
        }
        let (history, statics, totals) = Default::default();
        Ok(Box::new(Self { history, kernels, engine, artifact, constants, statics, totals }))
    }

    /// The constants, and what the static phase leaves, which is computed only for graphs not seen lately.
    fn statics(&self, call: &Call) -> Result<Buffers> {
        if self.artifact.phases[Phase::Static as usize].is_empty() {
            return Ok(self.constants.clone());
        }
        let (sets, (counted, maps), mut identity) = (&self.signature().sets, &self.artifact.static_inputs, Vec::new());
        for &set in counted {
            identity.push(call.binding.count(sets, set)? as u64);
        }
        for &map in maps {
            identity.push(call.binding.map(sets, map)?.id());
        }
        identity.extend(call.binding.part().ok().map(|graph| graph.src().id()));
        if let Some((_, buffers)) = self.statics.lock().find(|(known, _)| *known == identity) {
            return Ok(buffers.clone());
        }
        // Made without the lock, so that threads on different graphs do not wait for each other.
        let mut buffers = self.constants.clone();
        self.run_phase(Phase::Static, call, &call.loan.without_allocator(), &mut buffers)?;
        self.statics.lock().push((identity, buffers.clone()));
        Ok(buffers)
    }

    fn run_phase(&self, phase: Phase, call: &Call, loan: &Loan, buffers: &mut Buffers) -> Result<()> {
        let (scratch, pool) = (self.scratch_bytes(call)?, self.engine.pool());
        let footprint = Footprint::of(&self.artifact, &call.binding, scratch, call.limits, pool)?;
        let mut run = || {
            if phase == Phase::Main && !loan.has_allocator() {
                pool.check_room(footprint.least() - footprint.kept)?;
            }
            let misaligned = self.find_buffers(phase, call, loan, buffers)?;
            let scratch = Some(scratch[phase as usize]).filter(|&bytes| bytes > 0);
            let scratch = scratch.map(|bytes| loan.allocate(pool, bytes)).transpose()?;
            for shared in footprint.stored.iter().filter(|shared| shared.tables[0].first.0 == phase) {
                // Without it, its tables are computed again.
                let Ok(memory) = loan.allocate(pool, shared.bytes) else { break };
                shared.tables.iter().for_each(|table| buffers[table.buffer.index()] = Some(memory.clone()));
            }
            self.launch_phase(phase, call, loan, buffers, &misaligned, scratch.as_ref().map_or(0, Memory::address))
        };
        run().map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => error.context(format_args!(
                "this call needs {} MiB beside its inputs and state, even if it stores the least",
                footprint.least().div_ceil(1 << 20)
            )),
            _ => error,
        })?;
        for table in self.artifact.optional.iter().filter(|table| table.first.0 == phase && table.last.0 == phase) {
            buffers[table.buffer.index()] = None;
        }
        for (buffer, memory) in self.artifact.buffers.iter().zip(buffers) {
            memory.take_if(|_| buffer.kind == BufferKind::Temporary(phase));
        }
        Ok(())
    }

    /// Runs a phase that has its tables.
    fn launch_phase(
        &self,
        phase: Phase,
        call: &Call,
        loan: &Loan,
        buffers: &Buffers,
        misaligned: &[(Memory, Memory)],
        scratch: u64,
    ) -> Result<()> {
        let (steps, mut resolver) = (&self.artifact.phases[phase as usize], self.resolver(call, buffers));
        resolver.scratch = scratch;
        let Resolved { launches, slot_bytes, bytes } = self.resolve(steps, &mut resolver, loan)?;
        let working = loan.allocate(self.engine.pool(), bytes)?;
        let batch = Batch {
            history: &self.history,
            matmul: call.limits.matmul,
            choices: &self.artifact.choices,
            loan,
            slots: working.address(),
            working: working.address() + slot_bytes as u64,
            key: resolver.draws.then_some(call.key),
            timed: profile::is_on(),
        };

        self.engine.follow(loan)?;
        // SAFETY: each buffer was allocated, or checked, to hold its set's rows; the maps come from one binding, whose
        // counts agree with them; and `buffers`, `working` and the resolver keep all of it alive meanwhile.
        let timings = unsafe {
            let copied = misaligned.iter().try_for_each(|(from, to)| self.engine.copy(from, to));
            copied.and_then(|()| self.execute(steps, &launches, &batch, &call.binding, buffers))
        };
        // After a failure too: the caller's memory is about to go back, and work on it may be queued.
        self.engine.precede(loan)?;
        drop(resolver);

        steps.iter().zip(timings?).for_each(|(step, timing)| self.report(step, timing, &call.binding));
        Ok(())
    }

    /// Tells the profiler of a step, or of its own steps if their times are known.
    fn report(&self, step: &Step, Timing { mut start, time, shares }: Timing, binding: &Binding) {
        let report = |timed: &Step, title: &[String], start, time| {
            let [bytes, flops] = timed.traffic.total(|set| binding.count(&self.signature().sets, set).unwrap_or(0));
            let frames: Vec<&str> = step.frames.iter().chain(title).map(String::as_str).collect();
            profile::kernel(&frames, start, time, Work { bytes, flops, imbalance: shares.imbalance });
        };
        if shares.parts.is_empty() {
            return report(step, &[], start, time);
        }
        // Threads that wait, and waves that are too large for tiles, count towards each step alike.
        let all: f64 = shares.parts.iter().map(|(_, own)| own.as_secs_f64()).sum();
        for &(place, own) in &shares.parts {
            let (part, own) = (&step.parts()[place], time.mul_f64(own.as_secs_f64() / all.max(f64::MIN_POSITIVE)));
            report(part, &[format!("{}. {}", place + 1, part.frames[part.frames.len() - 1])], start, own);
            start += own;
        }
    }

    fn resolve<'a>(
        &'a self,
        steps: &'a [Step],
        resolver: &mut Resolver<'a, E>,
        loan: &Loan,
    ) -> Result<Resolved<'a, E>> {
        let launch = |step: &'a Step| match &step.action {
            Action::Exchange(_) => None,
            Action::Waves(pass) => Some(resolver.pass(pass)),
            action => Some(resolver.whole(action)),
        };
        let launches = steps.iter().filter_map(launch).collect::<Result<Vec<_>>>()?;
        let working = launches.iter().map(|launch| self.engine.working_bytes(launch, &self.artifact.choices, loan));
        let (working, slot_bytes) = (working.max().unwrap_or(0), resolver.slot_bytes.div_ceil(64).saturating_mul(64));
        Ok(Resolved { launches, slot_bytes, bytes: slot_bytes.saturating_add(working) })
    }

    /// For each phase, the most that one of its passes needs.
    fn scratch_bytes(&self, call: &Call) -> Result<[usize; 3]> {
        let (resolver, mut most) = (self.resolver(call, &self.constants), [0; 3]);
        for (most, steps) in most.iter_mut().zip(&self.artifact.phases) {
            for step in steps {
                if let Action::Waves(pass) = &step.action {
                    *most = resolver.scratch_bytes(pass)?.max(*most);
                }
            }
        }
        Ok(most)
    }

    /// Allocates what the phase writes, and takes its leaves from the call. A leaf that kernels cannot read where it
    /// lies gets a buffer too, and is returned with it to be copied.
    fn find_buffers(
        &self,
        phase: Phase,
        call: &Call,
        loan: &Loan,
        buffers: &mut Buffers,
    ) -> Result<Vec<(Memory, Memory)>> {
        let (Artifact { signature, results, .. }, pool, mut misaligned) =
            (&self.artifact, self.engine.pool(), Vec::new());
        // The next state is last among the results. Served first, it alternates between two sets of blocks from the
        // start, so a step's addresses soon repeat.
        for at in results.iter().rev().map(|buffer| buffer.index()).chain(0..buffers.len()) {
            let (buffer, memory) = (&self.artifact.buffers[at], &mut buffers[at]);
            let bytes = || self.artifact.bytes(BufferId::new(at), &call.binding);
            match buffer.kind {
                _ if memory.is_some() => {}
                BufferKind::LiveOut(own) | BufferKind::Temporary(own) if own == phase => {
                    *memory = Some(loan.allocate(pool, bytes()?)?);
                }
                BufferKind::Leaf(leaf) if phase != Phase::Static => {
                    let Some(given) = call.leaves[leaf.index()].clone() else { continue };
                    if bytes()? != given.len() || !given.is_reachable_from(pool) {
                        return Err(Error::internal(format!("{:?} was not checked", signature.leaf(leaf).name)));
                    } else if let Some(tour) = call.binding.tour_of(buffer.set) {
                        *memory = Some(renumber::onto(&*self.engine, tour, &given)?);
                    } else if given.address().is_multiple_of(E::ALIGNMENT) {
                        *memory = Some(given);
                    } else {
                        let aligned = memory.insert(loan.allocate(pool, given.len())?).clone();
                        misaligned.push((given, aligned));
                    }
                }
                _ => {}
            }
        }
        Ok(misaligned)
    }

    /// Makes the launches, with the exchanges between them. Each step but an exchange has a launch.
    ///
    /// # Safety
    /// As for [`Engine::execute`]. Also, only this call may use the buffers that the steps write.
    unsafe fn execute(
        &self,
        steps: &[Step],
        mut launches: &[Launch<'_, E::Kernel>],
        batch: &Batch<'_, E::History>,
        binding: &Binding,
        buffers: &Buffers,
    ) -> Result<Vec<Timing>> {
        let mut timings = Vec::new();
        for run in steps.split_inclusive(|step| matches!(step.action, Action::Exchange(_))) {
            let exchanges = if let Action::Exchange(all) = &run[run.len() - 1].action { Some(all) } else { None };
            let before;
            (before, launches) = launches.split_at(run.len() - usize::from(exchanges.is_some()));
            // SAFETY: the caller vouches for every launch.
            timings.extend(unsafe { self.engine.execute(before, batch) }?);
            if let Some(exchanges) = exchanges {
                let start = Instant::now();
                // SAFETY: passed on to the caller.
                unsafe { exchange(&*self.engine, exchanges, &self.signature().sets, binding, buffers) }?;
                timings.extend(batch.timed.then(|| Timing {
                    start,
                    time: start.elapsed(),
                    shares: Default::default(),
                }));
            }
        }
        Ok(timings)
    }

    fn resolver<'a>(&'a self, call: &'a Call, buffers: &'a Buffers) -> Resolver<'a, E> {
        Resolver::new(&*self.engine, &self.kernels, &self.artifact, &self.totals, &call.binding, buffers, call.limits)
    }
}

impl<E: Engine> Runnable for Instance<E> {
    fn signature(&self) -> &Signature {
        &self.artifact.signature
    }

    fn rehearse(&self, call: &Call) -> Result<Option<usize>> {
        let (Artifact { buffers, phases, .. }, mut call) = (&self.artifact, call.clone());
        call.binding.tour = renumber::choose(&self.artifact, &call);
        let call = &call;
        let footprint =
            Footprint::of(&self.artifact, &call.binding, self.scratch_bytes(call)?, call.limits, self.engine.pool())?;
        // These launches are never made, so any address will do.
        let nothing = Memory::borrowed([0u8; 0], |bytes| bytes);
        let mut buffers: Buffers =
            buffers.iter().map(|buffer| (buffer.kind != BufferKind::Scratch).then(|| nothing.clone())).collect();
        for table in footprint.stored.iter().flat_map(|shared| &shared.tables) {
            buffers[table.buffer.index()] = Some(nothing.clone());
        }
        let mut peak = 0;
        for (phase, steps) in [Phase::Static, Phase::Main, Phase::Late].into_iter().zip(phases) {
            let working = self.resolve(steps, &mut self.resolver(call, &buffers), &call.loan)?.bytes;
            peak = footprint.during(phase).saturating_add(Pool::block_size(working)).max(peak);
        }
        Ok(Some(peak))
    }

    fn run(&self, phase: Phase, call: &mut Call) -> Result<Vec<Memory>> {
        call.binding.tour = renumber::choose(&self.artifact, call);
        let mut buffers = if phase == Phase::Main { self.statics(call)? } else { std::mem::take(&mut call.buffers) };
        self.run_phase(phase, call, &call.loan, &mut buffers)?;
        let (early, late) = self.artifact.results.split_at(self.signature().early);
        let result = |buffer: &BufferId| {
            let memory = buffers[buffer.index()].clone().ok_or_else(|| Error::internal("a result has no buffer"))?;
            let tour = call.binding.tour_of(self.artifact.buffers[buffer.index()].set);
            tour.map_or(Ok(memory.clone()), |tour| renumber::back(&*self.engine, tour, &memory))
        };
        let results = if phase == Phase::Main { early } else { late }.iter().map(result).collect();
        call.buffers = buffers;
        results
    }
}
