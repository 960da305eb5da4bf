//! Asks the simulated GPU what the calling thread has done, and orders failures for it.
//!
//! Include this file with `#[path]`. It needs `libloading` and nothing else.
#![allow(dead_code, reason = "each test that includes this file uses a part of it")]

use std::ffi::{CStr, c_char};

use libloading::Library;

/// The simulator. Every method concerns the calling thread only, so tests may run side by side.
pub struct Probe(Library);

/// What the thread has done since its last reset.
///
/// Kernel launches and GEMMs count the calls, captured or not, and not a graph's replays. Copies count each time they
/// run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// One run of a kernel, launched directly or by a graph.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// In the order of their indices, x fastest.
    pub blocks: Vec<Counts>,
}

/// The work of one block, or a sum of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counts {
    /// The distinct 32-byte sectors of global memory in each of a warp's loads, added up.
    pub sectors_loaded: u64,
    /// The same for stores and atomics.
    pub sectors_stored: u64,
    /// Leaves out sectors that the block had loaded and still has in a 32 KiB cache.
    pub sectors_loaded_after_l1: u64,
    /// Leaves out sectors that the block had stored to and still has in that cache. Atomics always count.
    pub sectors_stored_after_l1: u64,
    /// One for each lane, in global or shared memory.
    pub float_atomics: u64,
    pub integer_atomics: u64,
    /// PTX instructions, one for each time a warp or a diverged part of it executes one.
    pub instructions: u64,
    /// The lanes that took part in those instructions: at most 32 for each.
    pub active_lanes: u64,
}

#[repr(C)]
struct LaunchView {
    kernel: *const c_char,
    grid: [u32; 3],
    block: [u32; 3],
    blocks: *const Counts,
    block_count: usize,
}

macro_rules! call {
    ($probe:expr, $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        // SAFETY: `find` made sure that this is the simulator, whose src/api/probe.rs has these signatures.
        unsafe {
            let function = $probe.0.get::<extern "C" fn($($type),*) -> $result>(stringify!($name));
            function.expect("the simulator is older than its probe")($($argument),*)
        }
    };
}

impl Probe {
    /// `None` if the driver is a real one, or there is none.
    pub fn find() -> Option<Probe> {
        // SAFETY: loading a CUDA driver, real or not, has no preconditions, and the symbol is only looked up.
        unsafe {
            let library = Library::new("libcuda.so").ok()?;
            library.get::<extern "C" fn()>("gpu_sim_reset").ok()?;
            Some(Probe(library))
        }
    }

    /// Makes the `nth` allocation from now fail, once, as out of memory. 1 is the next, and 0 cancels.
    pub fn fail_allocation(&self, nth: u64) {
        call!(self, gpu_sim_fail_allocation(nth: u64) -> ());
    }

    /// Makes the `nth` launch of a kernel or graph from now fail, once, before it runs. 1 is the next, and 0 cancels.
    pub fn fail_launch(&self, nth: u64) {
        call!(self, gpu_sim_fail_launch(nth: u64) -> ());
    }

    /// Invalidates the `nth` capture from now as it begins, as another thread's wait for the whole context would.
    pub fn fail_capture(&self, nth: u64) {
        call!(self, gpu_sim_fail_capture(nth: u64) -> ());
    }

    /// Forgets the calls, the launches, the last error, and any failure still to come.
    pub fn reset(&self) {
        call!(self, gpu_sim_reset() -> ());
    }

    pub fn calls(&self) -> Calls {
        call!(self, gpu_sim_calls() -> Calls)
    }

    /// Bytes that this thread allocated and no thread has freed. Releasing the context does not hide a leak.
    pub fn live_bytes(&self) -> u64 {
        call!(self, gpu_sim_live_bytes() -> u64)
    }

    /// Modules that this thread loaded and no thread has unloaded.
    pub fn live_modules(&self) -> u64 {
        call!(self, gpu_sim_live_modules() -> u64)
    }

    /// What the simulator said about the last call that failed.
    pub fn last_error(&self) -> Option<String> {
        let text = call!(self, gpu_sim_last_error() -> *const c_char);
        // SAFETY: the text lasts until this thread's next call.
        Some(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()).filter(|text| !text.is_empty())
    }

    /// Each wait since the last reset: the stream that waits, the one that it waits for, and the launches until then.
    pub fn waits(&self) -> Vec<[u64; 3]> {
        let wait = |index: usize| {
            let mut found = [0; 3];
            let wait = &mut found;
            call!(self, gpu_sim_wait(index: usize, wait: &mut [u64; 3]) -> bool).then_some(found)
        };
        (0..).map_while(wait).collect()
    }

    /// Starts or stops recording launches, which slows them a little.
    pub fn record(&self, on: bool) {
        call!(self, gpu_sim_record(on: bool) -> ());
    }

    /// The launches recorded since the last reset.
    pub fn launches(&self) -> Vec<Launch> {
        let launch = |index: usize| {
            let view = call!(self, gpu_sim_launch(index: usize) -> LaunchView);
            // SAFETY: the name and the counts last until this thread's next reset.
            let (kernel, blocks) =
                unsafe { (CStr::from_ptr(view.kernel), std::slice::from_raw_parts(view.blocks, view.block_count)) };
            Launch {
                kernel: kernel.to_string_lossy().into(),
                grid: view.grid,
                block: view.block,
                blocks: blocks.into(),
            }
        };
        (0..call!(self, gpu_sim_launch_count() -> usize)).map(launch).collect()
    }
}

impl Launch {
    pub fn total(&self) -> Counts {
        self.blocks.iter().copied().sum()
    }
}

impl Counts {
    /// The share of lanes that were active, from 0 to 1.
    pub fn lane_use(&self) -> f64 {
        self.active_lanes as f64 / (32 * self.instructions.max(1)) as f64
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Counts>>(counts: I) -> Counts {
        counts.fold(Counts::default(), |a, b| Counts {
            sectors_loaded: a.sectors_loaded + b.sectors_loaded,
            sectors_stored: a.sectors_stored + b.sectors_stored,
            sectors_loaded_after_l1: a.sectors_loaded_after_l1 + b.sectors_loaded_after_l1,
            sectors_stored_after_l1: a.sectors_stored_after_l1 + b.sectors_stored_after_l1,
            float_atomics: a.float_atomics + b.float_atomics,
            integer_atomics: a.integer_atomics + b.integer_atomics,
            instructions: a.instructions + b.instructions,
            active_lanes: a.active_lanes + b.active_lanes,
        })
    }
}
