//! The simulator's side of `probe.rs`. Everything here concerns the calling thread only.

use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

use crate::ledger::{self, Calls, Countdown, Ledger};
use crate::machine::BlockCounts;

/// Laid out as in `probe.rs`. The pointers last until the thread's next reset.
#[repr(C)]
struct LaunchView {
    kernel: *const c_char,
    grid: [u32; 3],
    block: [u32; 3],
    blocks: *const BlockCounts,
    block_count: usize,
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_reset() {
    ledger::with(|ledger| {
        *ledger = Ledger { live: ledger.live.clone(), recording: ledger.recording, ..Ledger::default() }
    });
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_fail_allocation(nth: u64) {
    ledger::with(|ledger| ledger.failing_allocation = Countdown(nth));
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_fail_launch(nth: u64) {
    ledger::with(|ledger| ledger.failing_launch = Countdown(nth));
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_fail_capture(nth: u64) {
    ledger::with(|ledger| ledger.failing_capture = Countdown(nth));
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_calls() -> Calls {
    ledger::with(|ledger| ledger.calls)
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_live_bytes() -> u64 {
    ledger::with(|ledger| ledger.live.bytes.load(Relaxed))
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_live_modules() -> u64 {
    ledger::with(|ledger| ledger.live.modules.load(Relaxed))
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_wait(index: usize, wait: &mut [u64; 3]) -> bool {
    ledger::with(|ledger| ledger.waits.get(index).map(|found| *wait = *found).is_some())
}

/// The text lasts until the thread's next call.
#[unsafe(no_mangle)]
extern "C" fn gpu_sim_last_error() -> *const c_char {
    ledger::with(|ledger| ledger.last_error.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_record(on: bool) {
    ledger::with(|ledger| ledger.recording = on);
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_launch_count() -> usize {
    ledger::with(|ledger| ledger.launches.len())
}

#[unsafe(no_mangle)]
extern "C" fn gpu_sim_launch(index: usize) -> LaunchView {
    ledger::with(|ledger| {
        let launch = &ledger.launches[index];
        let (kernel, blocks) = (launch.kernel.as_ptr(), launch.blocks.as_ptr());
        LaunchView { kernel, grid: launch.grid, block: launch.block, blocks, block_count: launch.blocks.len() }
    })
}
