//! Memory on the host, for the CPU and the reference.

use super::memory::{Heap, Memory, Pool};
use crate::base::{Error, ErrorKind, Result};
use std::any::Any;
use std::sync::Arc;

const HUGE_PAGE: usize = 2 << 20;

pub(super) struct HostHeap;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "reached by address")] [u8; 64]);

impl Heap for HostHeap {
    fn is_host(&self) -> bool {
        true
    }

    fn free_bytes(&self) -> usize {
        free_memory_and_swap().0
    }

    fn overcommits_beyond(&self) -> Option<usize> {
        let (memory, swap) = free_memory_and_swap();
        (cfg!(target_os = "linux") && memory > 0).then_some(memory + swap)
    }

    fn allocate(&self, bytes: usize) -> Result<(u64, Box<dyn Any + Send + Sync>)> {
        let refused = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {} MiB: {cause}", bytes >> 20))
                .help("use a smaller graph or model, or train in mini-batches")
        };
        if bytes < HUGE_PAGE {
            let mut lines = Vec::new();
            lines.try_reserve_exact(bytes.div_ceil(64)).map_err(|cause| refused(&cause))?;
            lines.resize(bytes.div_ceil(64), CacheLine([0; 64]));
            return Ok((lines.as_mut_ptr() as u64, Box::new(lines)));
        }
        // Sweeps read rows at random, and on small pages nearly every read would miss the TLB.
        let mut map = memmap2::MmapMut::map_anon(bytes + HUGE_PAGE).map_err(|cause| refused(&cause))?;
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(((map.as_mut_ptr() as u64).next_multiple_of(HUGE_PAGE as u64), Box::new(map)))
    }
}

fn free_memory_and_swap() -> (usize, usize) {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // A container's own count of free bytes leaves out its cached files, which it would give up.
    let in_container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    (system.available_memory().min(in_container) as usize, system.free_swap() as usize)
}

pub(super) fn filled(pool: &Arc<Pool>, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<Memory> {
    let memory = pool.allocate(bytes)?;
    assert!(memory.is_on_host());
    // SAFETY: the block is initialised host memory of at least `bytes` bytes, which nobody else has yet.
    fill(unsafe { std::slice::from_raw_parts_mut(memory.address() as *mut u8, bytes) });
    Ok(memory)
}

pub(super) fn take_rows(pool: &Arc<Pool>, table: &Memory, row_bytes: usize, rows: &[usize]) -> Result<Memory> {
    let table = table.on_host();
    filled(pool, row_bytes.saturating_mul(rows.len()), &mut |taken| {
        for (target, &row) in taken.chunks_mut(row_bytes.max(1)).zip(rows) {
            target.copy_from_slice(&table[row * row_bytes..][..row_bytes]);
        }
    })
}
