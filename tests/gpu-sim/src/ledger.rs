//! What each host thread has asked of the device, and the failures that it has ordered.
//!
//! Kept by thread, so that tests which share a process do not see each other.

use std::cell::RefCell;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::machine::BlockCounts;

#[derive(Default)]
pub struct Ledger {
    pub calls: Calls,
    pub live: Arc<Live>,
    pub failing_allocation: Countdown,
    pub failing_launch: Countdown,
    pub failing_capture: Countdown,
    pub recording: bool,
    pub launches: Vec<Record>,
    /// The stream that waits, the one that it waits for, and the launches until then.
    pub waits: Vec<[u64; 3]>,
    pub last_error: CString,
}

/// Laid out as in `probe.rs`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Calls {
    pub allocations: u64,
    pub frees: u64,
    pub kernel_launches: u64,
    pub graph_launches: u64,
    pub gemms: u64,
    pub copies_to_device: u64,
    pub bytes_to_device: u64,
    pub copies_to_host: u64,
    pub bytes_to_host: u64,
    /// The host's waits for a stream or an event.
    pub host_waits: u64,
}

/// What a thread has created and no thread has yet released.
#[derive(Default)]
pub struct Live {
    pub bytes: AtomicU64,
    pub modules: AtomicU64,
}

pub struct Record {
    pub kernel: CString,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub blocks: Vec<BlockCounts>,
}

/// The number of calls up to and including the one that is to fail, or 0 for none.
#[derive(Default)]
pub struct Countdown(pub u64);

impl Countdown {
    pub fn is_due(&mut self) -> bool {
        let due = self.0 == 1;
        self.0 = self.0.saturating_sub(1);
        due
    }
}

thread_local!(static LEDGER: RefCell<Ledger> = RefCell::default());

pub fn with<T>(action: impl FnOnce(&mut Ledger) -> T) -> T {
    // A caller's thread-local destructor may free memory after the ledger has gone.
    match LEDGER.try_with(|_| ()) {
        Ok(()) => LEDGER.with_borrow_mut(action),
        Err(_) => action(&mut Ledger::default()),
    }
}
