//! Allocating, copying and filling device memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::state::{Context, current};
use super::stream::{LEGACY, submit};
use super::{Handle, Out, driver_status, export};
use crate::card::CARD;
use crate::error::{Code, Error, Result, ensure, fail};
use crate::ledger;
use crate::memory::heap::{self, Allocation};

export! { driver_status;
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        drop(current()?);
        free.set(heap::free_bytes())?;
        total.set(CARD.memory)
    }

    fn cuMemAlloc_v2(address: Out<u64>, size: usize) {
        let context = &mut current()?.context;
        context.check_unsafe_call("allocating")?;
        ensure!(size > 0, InvalidValue, "an allocation cannot be empty");
        address.set(allocate(context, size)?)
    }

    fn cuMemAllocAsync(address: Out<u64>, size: usize, stream: Handle) {
        let context = &mut current()?.context;
        context.forbid_capture(stream, Code::NotSupported, "a graph's own memory is not modelled, so allocating")?;
        address.set(if size == 0 { 0 } else { allocate(context, size)? })
    }

    fn cuMemHostAlloc(address: Out<usize>, size: usize, flags: u32) {
        let context = &mut current()?.context;
        context.check_unsafe_call("pinning memory")?;
        ensure!(size > 0 && flags == 0, InvalidValue, "pinned memory cannot be empty, and its flags are not modelled");
        let mut block = vec![0u128; size.div_ceil(16)];
        let start = block.as_mut_ptr() as usize;
        context.pinned.insert(start, block);
        address.set(start)
    }

    fn cuMemFreeHost(address: usize) {
        let context = &mut current()?.context;
        context.check_unsafe_call("freeing")?;
        ensure!(context.pinned.remove(&address).is_some(), InvalidValue, "{address:#x} is not pinned memory");
        Ok(())
    }

    fn cuMemFree_v2(address: u64) {
        let context = &mut current()?.context;
        context.check_unsafe_call("freeing")?;
        free(context, address)
    }

    fn cuMemFreeAsync(address: u64, stream: Handle) {
        let context = &mut current()?.context;
        context.forbid_capture(stream, Code::InvalidValue, "freeing memory that the graph does not own")?;
        free(context, address)
    }

    fn cuMemcpyHtoD_v2(to: u64, from: usize, size: usize) {
        copy_to_device(to, from, size, LEGACY)
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: usize, size: usize, stream: Handle) {
        copy_to_device(to, from, size, stream)
    }

    fn cuMemcpyDtoH_v2(to: usize, from: u64, size: usize) {
        copy_to_host(to, from, size, LEGACY)
    }

    fn cuMemcpyDtoHAsync_v2(to: usize, from: u64, size: usize, stream: Handle) {
        copy_to_host(to, from, size, stream)
    }

    fn cuMemcpyDtoD_v2(to: u64, from: u64, size: usize) {
        copy_within_device(to, from, size, LEGACY)
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: Handle) {
        copy_within_device(to, from, size, stream)
    }

    fn cuMemsetD8_v2(to: u64, value: u8, count: usize) {
        fill(to, [value], count, LEGACY)
    }

    fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Handle) {
        fill(to, [value], count, stream)
    }

    fn cuMemsetD32_v2(to: u64, value: u32, count: usize) {
        fill(to, value.to_le_bytes(), count, LEGACY)
    }

    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Handle) {
        fill(to, value.to_le_bytes(), count, stream)
    }
}

fn allocate(context: &mut Context, size: usize) -> Result<u64> {
    ledger::with(|ledger| {
        ensure!(!ledger.failing_allocation.is_due(), OutOfMemory, "this allocation fails on request");
        let owner = heap::allocate(size, false)?;
        let address = owner.0.address;
        context.allocations.insert(address, (owner, ledger.live.clone()));
        ledger.calls.allocations += 1;
        ledger.live.bytes.fetch_add(size as u64, Relaxed);
        Ok(address)
    })
}

fn free(context: &mut Context, address: u64) -> Result {
    if address != 0 {
        let Some((owner, live)) = context.allocations.remove(&address) else {
            fail!(InvalidValue, "{address:#x} is not the start of a live allocation");
        };
        live.bytes.fetch_sub(owner.0.buffer.size() as u64, Relaxed);
        ledger::with(|ledger| ledger.calls.frees += 1);
    }
    Ok(())
}

fn copy_to_device(to: u64, from: usize, size: usize, stream: Handle) -> Result {
    submit_bytes(stream, size, move || {
        check_host(from)?;
        let (allocation, offset) = span(to, size)?;
        // SAFETY: the caller keeps `size` bytes readable there for as long as the copy may run, replays included.
        allocation.buffer.store(offset, unsafe { std::slice::from_raw_parts(from as *const u8, size) });
        ledger::with(|ledger| {
            ledger.calls.copies_to_device += 1;
            ledger.calls.bytes_to_device += size as u64;
        });
        Ok(())
    })
}

fn copy_to_host(to: usize, from: u64, size: usize, stream: Handle) -> Result {
    submit_bytes(stream, size, move || {
        check_host(to)?;
        let (allocation, offset) = span(from, size)?;
        if let Some(byte) = allocation.buffer.first_unwritten(offset..offset + size) {
            fail!(InvalidValue, "uninitialised: byte {byte} of an allocation of {}", allocation.buffer.size());
        }
        // SAFETY: the caller keeps `size` bytes writable there for as long as the copy may run, replays included.
        unsafe { (to as *mut u8).copy_from_nonoverlapping(allocation.buffer.pointer(offset, size), size) };
        ledger::with(|ledger| {
            ledger.calls.copies_to_host += 1;
            ledger.calls.bytes_to_host += size as u64;
        });
        Ok(())
    })
}

fn copy_within_device(to: u64, from: u64, size: usize, stream: Handle) -> Result {
    submit_bytes(stream, size, move || {
        let ((target, offset), (source, source_offset)) = (span(to, size)?, span(from, size)?);
        ensure!(to.abs_diff(from) >= size as u64, InvalidValue, "the source and the destination overlap");
        target.buffer.copy_from(offset, &source.buffer, source_offset, size);
        Ok(())
    })
}

fn fill<const SIZE: usize>(to: u64, value: [u8; SIZE], count: usize, stream: Handle) -> Result {
    let size = count.saturating_mul(SIZE);
    submit_bytes(stream, size, move || {
        ensure!(to.is_multiple_of(SIZE as u64), InvalidValue, "misaligned: {to:#x} for {SIZE} bytes");
        let (allocation, offset) = span(to, size)?;
        let pattern = value.repeat(count.min(1024));
        for start in (0..size).step_by(pattern.len()) {
            allocation.buffer.store(offset + start, &pattern[..pattern.len().min(size - start)]);
        }
        Ok(())
    })
}

/// Work on no bytes succeeds whatever its pointers are.
fn submit_bytes(stream: Handle, size: usize, work: impl Fn() -> Result + Send + Sync + 'static) -> Result {
    submit(stream, move || if size == 0 { Ok(()) } else { work() })
}

/// To the driver, a bad range is a bad argument and not a fault.
fn span(address: u64, size: usize) -> Result<(Arc<Allocation>, usize)> {
    heap::span(address, size).map_err(|error| Error { code: Code::InvalidValue, ..error })
}

pub fn check_host(address: usize) -> Result {
    ensure!(
        address != 0 && !heap::is_device_address(address as u64),
        InvalidValue,
        "{address:#x} is not a host address"
    );
    Ok(())
}
