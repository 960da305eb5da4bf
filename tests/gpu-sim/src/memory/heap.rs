//! Global memory. Addresses are never used twice, so a stale pointer is always caught.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use super::Buffer;
use crate::card::CARD;
use crate::error::{Error, Result, ensure, error, fail};

/// Each allocation has this many bits of address to itself.
pub const SLOT_BITS: u32 = 37;
const FIRST_SLOT: u64 = 1 << (62 - SLOT_BITS);
/// In the middle of the slot, and aligned to the 256 bytes that the driver promises but to no more.
const START: u64 = (1 << (SLOT_BITS - 1)) + 256;

pub struct Allocation {
    pub address: u64,
    pub buffer: Buffer,
    pub is_constant: bool,
}

struct Heap {
    live: BTreeMap<u64, Arc<Allocation>>,
    next_slot: u64,
    used: usize,
}

static HEAP: RwLock<Heap> = RwLock::new(Heap { live: BTreeMap::new(), next_slot: FIRST_SLOT, used: 0 });

/// Frees its allocation when dropped.
pub struct Owner(pub Arc<Allocation>);

impl Drop for Owner {
    fn drop(&mut self) {
        let mut heap = HEAP.write().unwrap();
        heap.live.remove(&(self.0.address >> SLOT_BITS));
        heap.used -= self.0.buffer.size();
    }
}

pub fn allocate(size: usize, is_constant: bool) -> Result<Owner> {
    let mut heap = HEAP.write().unwrap();
    let free = CARD.memory - heap.used;
    ensure!(size <= free, OutOfMemory, "{size} bytes were asked for, and {free} are free");
    let Some(buffer) = (size < 1 << (SLOT_BITS - 2)).then(|| Buffer::try_new(size)).flatten() else {
        fail!(OutOfMemory, "the host cannot hold {size} bytes");
    };
    let slot = heap.next_slot;
    let allocation = Arc::new(Allocation { address: (slot << SLOT_BITS) + START, buffer, is_constant });
    heap.live.insert(slot, allocation.clone());
    heap.next_slot += 1;
    heap.used += size;
    Ok(Owner(allocation))
}

pub fn free_bytes() -> usize {
    CARD.memory - HEAP.read().unwrap().used
}

pub fn is_device_address(address: u64) -> bool {
    address >> SLOT_BITS >= FIRST_SLOT
}

/// The allocation that `address` is in or near.
pub fn find(address: u64) -> Result<Arc<Allocation>> {
    let heap = HEAP.read().unwrap();
    let slot = address >> SLOT_BITS;
    match heap.live.get(&slot) {
        Some(allocation) => Ok(allocation.clone()),
        None if (FIRST_SLOT..heap.next_slot).contains(&slot) => fail!(IllegalAddress, "use after free of {address:#x}"),
        None => fail!(IllegalAddress, "{address:#x} is not a device address"),
    }
}

/// The allocation that holds all `size` bytes at `address`, and their offset in it.
pub fn span(address: u64, size: usize) -> Result<(Arc<Allocation>, usize)> {
    let allocation = find(address)?;
    let offset = address.wrapping_sub(allocation.address) as usize;
    if offset.checked_add(size).is_none_or(|end| end > allocation.buffer.size()) {
        return Err(out_of_bounds(offset, size, allocation.buffer.size()));
    }
    Ok((allocation, offset))
}

pub fn out_of_bounds(offset: usize, size: usize, limit: usize) -> Error {
    error!(IllegalAddress, "out of bounds: {size} bytes at offset {} of {limit}", offset as isize)
}
