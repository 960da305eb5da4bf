//! Runs a kernel: blocks one after another, and within a block each warp as far as its next barrier.
//!
//! Invariant: the order is fixed, so results and faults repeat. Races are found by bookkeeping, not by chance.

mod access;
pub mod code;
mod collective;
mod counts;
pub mod lanes;
mod races;
mod transfer;
mod warp;

pub use counts::BlockCounts;

use crate::error::{Result, ensure};
use crate::memory::Buffer;
use access::Memory;
use code::{Action, Kernel};
use warp::Warp;

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    pub parameters: Vec<Buffer>,
}

/// Gives the counts of each block if `record` is set.
pub fn run(kernel: &Kernel, launch: &Launch, record: bool) -> Result<Vec<BlockCounts>> {
    let mut memory = Memory::new(kernel, launch, record);
    let mut idle = Vec::new();
    let mut counts = Vec::new();
    for index in 0..launch.grid.iter().map(|&extent| u64::from(extent)).product() {
        let block = coordinates(index, launch.grid);
        run_block(kernel, launch, block, &mut memory, &mut idle)
            .map_err(|error| error.within(format_args!("kernel `{}`, block {block:?}", kernel.name)))?;
        if record {
            counts.push(memory.counter.counts);
        }
    }
    Ok(counts)
}

/// A finished warp's registers go to the next one through `idle`, which keeps them in the host's cache.
fn run_block(kernel: &Kernel, launch: &Launch, block: [u32; 3], memory: &mut Memory, idle: &mut Vec<Warp>) -> Result {
    let threads: u32 = launch.block.iter().product();
    memory.begin_block();
    let mut waiting = Vec::new();
    for index in 0..threads.div_ceil(32) {
        let mut warp = idle.pop().unwrap_or_else(|| Warp::new(kernel));
        warp.start(kernel, launch, block, index);
        warp.run(kernel, memory)?;
        if warp.at_barrier.is_empty() { idle.push(warp) } else { waiting.push(warp) }
    }
    while waiting.iter().any(|warp| !warp.at_barrier.is_empty()) {
        pass_barrier(kernel, threads, &mut waiting)?;
        memory.races.barrier();
        waiting.iter_mut().try_for_each(|warp| warp.run(kernel, memory))?;
    }
    idle.append(&mut waiting);
    Ok(())
}

fn pass_barrier(kernel: &Kernel, threads: u32, warps: &mut [Warp]) -> Result {
    let paths = || warps.iter().flat_map(|warp| &warp.at_barrier);
    let step = paths().next().expect("a warp is waiting").step;
    let arrived: u32 = paths().filter(|path| path.step == step).map(|path| path.lanes.count_ones()).sum();
    let line = kernel.origins[step].0;
    ensure!(
        arrived == threads,
        LaunchFailed,
        "divergent barrier: {arrived} of {threads} threads reach PTX line {line}"
    );

    if let Action::Barrier(Some(reduction)) = kernel.steps[step].action {
        let holds = warps.iter().map(|warp| (warp.registers.mask(reduction.predicate) & warp.live).count_ones()).sum();
        for warp in &mut *warps {
            warp.registers.set_row(reduction.result.row, warp.live, &[(reduction.tally)(holds, threads); 32]);
        }
    }
    warps.iter_mut().for_each(|warp| warp.leave_barrier(step));
    Ok(())
}

fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    [(index % x) as u32, (index / x % y) as u32, (index / x / y) as u32]
}
