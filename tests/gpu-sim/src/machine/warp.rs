//! Steps one warp, splitting its lanes at branches and joining them again.
//!
//! Of the paths that can run, the one of lowest rank does. The others wait further on, where it will find them.

use std::array::from_fn;

use super::access::{Memory, local_stride};
use super::code::{Action, CollectiveKind, Kernel, Special};
use super::lanes::{Lanes, Mask, Registers, Row, first_lane, lanes};
use super::{Launch, collective, coordinates};
use crate::error::{Error, Result, error};
use crate::memory::Buffer;

/// Lanes that are at the same step.
#[derive(Clone, Copy)]
pub struct Path {
    pub step: usize,
    pub lanes: Mask,
}

pub struct Warp {
    pub index: u32,
    pub registers: Registers,
    /// Each local variable, for all 32 lanes.
    pub locals: Vec<Buffer>,
    /// The lanes that exist and have not exited.
    pub live: Mask,
    pub at_barrier: Vec<Path>,
    ready: Vec<Path>,
    /// Paths that wait at a collective for the rest of their members.
    parked: Vec<Path>,
    /// The mask that each lane gave its last collective.
    members: Lanes<Mask>,
}

impl Warp {
    pub fn new(kernel: &Kernel) -> Warp {
        // A NaN, and a wild index, in any register that is read before it is written.
        let mut rows = vec![Row([0x7ff7_dead | 1 << 31; 32]); kernel.rows as usize];
        for &(row, value) in &kernel.constants {
            rows[row as usize] = Row([value; 32]);
        }
        Warp {
            index: 0,
            registers: Registers(rows),
            locals: kernel.locals.iter().map(|slot| Buffer::new(32 * local_stride(slot))).collect(),
            live: 0,
            at_barrier: Vec::new(),
            ready: Vec::new(),
            parked: Vec::new(),
            members: [0; 32],
        }
    }

    pub fn start(&mut self, kernel: &Kernel, launch: &Launch, block: [u32; 3], index: u32) {
        let first = index * 32;
        let threads: u32 = launch.block.iter().product();
        self.index = index;
        self.live = Mask::MAX >> (32 - (threads - first).min(32));
        self.ready.push(Path { step: 0, lanes: self.live });
        for &(row, special) in &kernel.specials {
            self.registers.0[row as usize].0 = match special {
                Special::Thread(0) if threads == launch.block[0] => from_fn(|lane| first + lane as u32),
                Special::Thread(axis) => {
                    from_fn(|lane| coordinates(u64::from(first) + lane as u64, launch.block)[axis])
                }
                Special::BlockSize(axis) => [launch.block[axis]; 32],
                Special::Block(axis) => [block[axis]; 32],
                Special::GridSize(axis) => [launch.grid[axis]; 32],
                Special::Lane => from_fn(|lane| lane as u32),
            };
        }
        for (buffer, slot) in self.locals.iter().zip(&kernel.locals) {
            if !slot.may_be_unwritten {
                buffer.forget();
            }
        }
    }

    pub fn leave_barrier(&mut self, step: usize) {
        self.at_barrier.clear();
        self.ready.push(Path { step: step + 1, lanes: self.live });
    }

    /// Runs until every lane has exited or is at a barrier.
    pub fn run(&mut self, kernel: &Kernel, memory: &mut Memory) -> Result {
        loop {
            while let Some(next) = (0..self.ready.len()).min_by_key(|&index| kernel.ranks[self.ready[index].step]) {
                let mut path = self.ready.swap_remove(next);
                self.follow(&mut path, kernel, memory).map_err(|error| locate(error, kernel, path.step))?;
            }
            let Some(&stuck) = self.parked.first() else { return Ok(()) };
            // The missing members may have exited since.
            for step in self.parked.iter().map(|path| path.step).collect::<Vec<_>>() {
                self.release(step, kernel, memory).map_err(|error| locate(error, kernel, step))?;
            }
            if self.ready.is_empty() {
                let members = self.members[first_lane(stuck.lanes)];
                let (warp, absent) = (self.index, members & self.live & !stuck.lanes);
                let error = error!(
                    IllegalInstruction,
                    "wrong mask: {members:#010x} in warp {warp} names lanes {absent:#010x}, which never arrive"
                );
                return Err(locate(error, kernel, stuck.step));
            }
        }
    }

    /// Runs one path until it ends or another should go first. After a fault, `path` is at the step that failed.
    fn follow(&mut self, path: &mut Path, kernel: &Kernel, memory: &mut Memory) -> Result {
        loop {
            let step = &kernel.steps[path.step];
            let active = match step.guard {
                None => path.lanes,
                Some((predicate, false)) => path.lanes & self.registers.mask(predicate),
                Some((predicate, true)) => path.lanes & !self.registers.mask(predicate),
            };
            let skipping = Path { step: path.step + 1, lanes: path.lanes & !active };
            match &step.action {
                Action::Join if self.ready.is_empty() => {
                    path.step += 1;
                    continue;
                }
                Action::Join => {
                    add(&mut self.ready, Path { step: path.step + 1, lanes: path.lanes });
                    return Ok(());
                }
                // Every lane on the path takes part in deciding a branch.
                Action::Branch(_) => memory.counter.instruction(path.lanes),
                _ => memory.counter.instruction(active),
            }
            match &step.action {
                Action::Compute(compute) => compute(&mut self.registers, active),
                Action::Branch(target) if self.ready.is_empty() && skipping.lanes == 0 => {
                    path.step = *target;
                    continue;
                }
                Action::Branch(target) if !self.ready.is_empty() || active != 0 => {
                    add(&mut self.ready, Path { step: *target, lanes: active });
                    add(&mut self.ready, skipping);
                    return Ok(());
                }
                Action::Branch(_) | Action::Join => {}
                _ if active == 0 => {}
                Action::Access(access) => memory.access(access, self, active)?,
                Action::Fence => memory.races.fence(),
                Action::Trap => return Err(error!(LaunchFailed, "thread {} trapped", self.thread(first_lane(active)))),
                Action::Collective(collective) => {
                    let members = self.registers.row(collective.members);
                    self.members = from_fn(|lane| if active >> lane & 1 != 0 { members } else { &self.members }[lane]);
                    add(&mut self.parked, Path { step: path.step, lanes: active });
                    add(&mut self.ready, skipping);
                    return self.release(path.step, kernel, memory);
                }
                Action::Barrier(_) => {
                    add(&mut self.at_barrier, Path { step: path.step, lanes: active });
                    add(&mut self.ready, skipping);
                    return Ok(());
                }
                Action::Exit => {
                    self.live &= !active;
                    add(&mut self.ready, skipping);
                    return Ok(());
                }
            }
            path.step += 1;
        }
    }

    /// Executes the collective at `step` for each group whose members have all arrived.
    fn release(&mut self, step: usize, kernel: &Kernel, memory: &mut Memory) -> Result {
        let kind = |step: usize| match &kernel.steps[step].action {
            Action::Collective(collective) => &collective.kind,
            _ => unreachable!("paths park at collectives only"),
        };
        // Lanes may meet at different `__syncwarp` calls, as in the two arms of an `if`.
        let is_sync = |step| matches!(kind(step), CollectiveKind::Sync);
        let meets = |path: &&Path| path.step == step || is_sync(step) && is_sync(path.step);
        let arrived = self.parked.iter().filter(meets).fold(0, |arrived, path| arrived | path.lanes);
        let in_warp = |error: Error| error.within(format_args!("warp {}", self.index));
        let complete = collective::complete_groups(&self.members, arrived, self.live).map_err(in_warp)?;
        collective::execute(kind(step), &mut self.registers, &self.members, complete).map_err(in_warp)?;
        if is_sync(step) {
            let leaders = lanes(complete).filter(|&lane| lane == first_lane(self.members[lane] & complete));
            leaders.for_each(|lane| memory.races.sync_lanes(self.index, self.members[lane] & complete));
        }
        self.parked.retain_mut(|path| {
            add(&mut self.ready, Path { step: path.step + 1, lanes: path.lanes & complete });
            path.lanes &= !complete;
            path.lanes != 0
        });
        Ok(())
    }

    /// A lane's number within its block.
    pub fn thread(&self, lane: usize) -> u32 {
        self.index * 32 + lane as u32
    }
}

fn add(paths: &mut Vec<Path>, new: Path) {
    if new.lanes != 0 {
        match paths.iter_mut().find(|path| path.step == new.step) {
            Some(path) => path.lanes |= new.lanes,
            None => paths.push(new),
        }
    }
}

fn locate(error: Error, kernel: &Kernel, step: usize) -> Error {
    let (line, opcode) = &kernel.origins[step];
    error.within(format_args!("`{opcode}` on PTX line {line}"))
}
