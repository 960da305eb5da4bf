//! Memory on the host, for the CPU and the reference.

use super::memory::{Heap, Memory, Pool};
use crate::base::{Error, ErrorKind, Result};
use std::any::Any;
use std::sync::Arc;

const HUGE_PAGE: usize = 2 << 20;
/// Rows are moved in pieces of this size, and fetched this far ahead.
const PIECE_BYTES: usize = 256 << 10;
const ROWS_AHEAD: usize = 12;
/// So many bytes of rows would not stay in a core's cache anyway.
const STREAMED_BYTES: usize = 8 << 20;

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

/// Calls a function once for each of so many pieces of work, in any order and on any threads.
pub(super) type Share<'a> = &'a dyn Fn(usize, &(dyn Fn(usize) + Sync));

pub(super) fn in_turn(pieces: usize, work: &(dyn Fn(usize) + Sync)) {
    (0..pieces).for_each(work);
}

pub(super) fn take_rows(
    pool: &Arc<Pool>,
    table: &Memory,
    row_bytes: usize,
    rows: &[usize],
    share: Share,
) -> Result<Memory> {
    let taken = pool.allocate(row_bytes.saturating_mul(rows.len()))?;
    // SAFETY: nobody else has the new block yet.
    unsafe { move_rows::<false>([table, &taken], row_bytes, rows, share) };
    Ok(taken)
}

/// The rows must rise.
pub(super) fn put_rows(table: &mut Memory, rows: &[usize], from: &Memory, share: Share) {
    assert!(table.is_own() && rows.is_sorted_by(|a, b| a < b));
    // SAFETY: nobody else has the table, and no row of it comes twice.
    unsafe { move_rows::<true>([table, from], from.len() / rows.len().max(1), rows, share) };
}

/// Copies some rows of a table to a list of them, or if it `PUTS`, back.
///
/// # Safety
/// Nobody else uses the rows that are written, and none is written twice.
unsafe fn move_rows<const PUTS: bool>([table, list]: [&Memory; 2], row_bytes: usize, rows: &[usize], share: Share) {
    assert!(table.is_on_host() && list.is_on_host() && rows.len() * row_bytes <= list.len());
    assert!(rows.iter().all(|row| (row + 1) * row_bytes <= table.len()));
    let ([table, list], piece) = ([table, list].map(Memory::address), PIECE_BYTES.div_ceil(row_bytes.max(1)));
    let place = |start: u64, row: usize| (start as usize + row * row_bytes) as *mut u8;
    let streams = rows.len() * row_bytes >= STREAMED_BYTES && (table | list | row_bytes as u64).is_multiple_of(64);
    share(rows.len().div_ceil(piece), &|number| {
        for at in number * piece..rows.len().min((number + 1) * piece) {
            if !(PUTS && streams) {
                lines::fetch(place(table, rows[(at + ROWS_AHEAD).min(rows.len() - 1)]), row_bytes.min(512));
            }
            let (listed, in_table) = (place(list, at), place(table, rows[at]));
            let (from, to) = if PUTS { (listed, in_table) } else { (in_table, listed) };
            // SAFETY: both rows are within their blocks, and the caller vouches for the one that is written. Streamed
            // rows are whole lines, and the fence follows.
            unsafe {
                if streams {
                    lines::stream(from, to, row_bytes)
                } else {
                    std::ptr::copy_nonoverlapping(from, to, row_bytes)
                }
            }
        }
        lines::fence();
    });
}

/// Control of the cache's lines.
#[cfg(target_arch = "x86_64")]
mod lines {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_load_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128};

    pub fn fetch(start: *const u8, bytes: usize) {
        // SAFETY: every such processor has the instruction, which reads nothing.
        (0..bytes).step_by(64).for_each(|at| unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(at).cast()) });
    }

    /// Copies past the cache, so the lines that are overwritten are not read first.
    ///
    /// # Safety
    /// As for a copy, of whole lines. The thread calls [`fence`] before anyone uses what was written.
    pub unsafe fn stream(from: *const u8, to: *mut u8, bytes: usize) {
        for at in (0..bytes).step_by(16) {
            // SAFETY: the caller vouches for both addresses.
            unsafe { _mm_stream_si128(to.add(at).cast(), _mm_load_si128(from.add(at).cast())) };
        }
    }

    pub fn fence() {
        // SAFETY: every such processor has the instruction.
        unsafe { _mm_sfence() };
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod lines {
    pub use std::ptr::copy_nonoverlapping as stream;
    pub fn fetch(_: *const u8, _: usize) {}
    pub fn fence() {}
}
