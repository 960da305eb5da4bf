//! A device's memory, and the pool that lets each step reuse the last one's.

use crate::base::fork::{Lock, Once};
use crate::base::{Error, ErrorKind, Result};
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Free blocks are given back when the pool holds this much more than was ever in use at once.
const SPARE_SHARE: usize = 2;
const SPARE_BYTES: usize = 8 << 20;
/// Asking the system what is left takes longer than a small call, so a pool may grow by this much unasked.
const UNASKED_BYTES: usize = 64 << 20;
const LARGEST_BYTES: usize = isize::MAX as usize / 4;

/// Where a pool gets its blocks.
pub(super) trait Heap: Send + Sync {
    fn is_host(&self) -> bool;

    /// The bytes that could be had now, or 0 if that is not known.
    fn free_bytes(&self) -> usize;

    /// The bytes that are really left, if it would grant more and end the process once they are used.
    fn overcommits_beyond(&self) -> Option<usize> {
        None
    }

    /// A block's address, aligned as [`Pool::alignment`] says, and what frees it when dropped. Host blocks are initialised.
    fn allocate(&self, bytes: usize) -> Result<(u64, Box<dyn Any + Send + Sync>)>;
}

struct Block {
    address: u64,
    /// Its size and its serial number.
    key: (usize, u64),
    _owner: Box<dyn Any + Send + Sync>,
}

pub(crate) struct Pool {
    heap: Box<dyn Heap>,
    state: Lock<PoolState>,
    free_at_first: Once<usize>,
}

#[derive(Default)]
struct PoolState {
    /// Each with the time at which it was freed. Taking the oldest block of a size makes addresses repeat from step
    /// to step, which a CUDA graph needs.
    free: BTreeMap<(usize, u64), (Block, u64)>,
    clock: u64,
    held: usize,
    in_use: usize,
    peak: usize,
    allocations: u64,
    is_closed: bool,
}

/// Bytes on a device, written once by whoever allocated them and then only read, unless one owner is left. A clone shares them.
#[derive(Clone)]
pub(crate) struct Memory(Arc<Span>);

struct Span {
    address: u64,
    bytes: usize,
    owner: Owner,
    /// The same rows in the last other order that was asked for, with that order's id.
    moved: Lock<Option<(u64, Memory)>>,
}

enum Owner {
    Pool(Arc<Pool>, Option<Block>),
    /// Memory of the caller's: on the host, or else on the device that has this pool.
    Caller {
        device: Option<Arc<Pool>>,
        _owner: Arc<dyn Any + Send + Sync>,
    },
}

impl Pool {
    pub(super) fn new(heap: impl Heap + 'static) -> Arc<Self> {
        Arc::new(Self { heap: Box::new(heap), state: Lock::default(), free_at_first: Once::new() })
    }

    pub fn is_host(&self) -> bool {
        self.heap.is_host()
    }

    /// What each block's address is a multiple of.
    pub(super) fn alignment(&self) -> usize {
        if self.is_host() { 64 } else { 256 }
    }

    pub fn free_bytes(&self) -> usize {
        self.heap.free_bytes()
    }

    /// The bytes that were free when this was first asked. So a step's choices, and its addresses, repeat.
    pub(super) fn free_at_first(&self) -> usize {
        *self.free_at_first.get_or_init(|| self.heap.free_bytes())
    }

    /// There are sixteen sizes to each doubling, so that batches of nearly the same size share blocks.
    pub(super) fn block_size(bytes: usize) -> usize {
        let bytes = bytes.clamp(1, LARGEST_BYTES);
        bytes.next_multiple_of((bytes.next_power_of_two() / 32).max(256))
    }

    /// Refuses so many more bytes, if the system would grant them and could not keep its word.
    pub(super) fn check_room(&self, bytes: usize) -> Result<()> {
        let idle = {
            let state = self.state.lock();
            state.held.saturating_sub(state.in_use)
        };
        let left = (bytes > idle + UNASKED_BYTES).then(|| self.heap.overcommits_beyond()).flatten();
        match left.map(|left| left + idle).filter(|&left| left < bytes) {
            Some(left) => Err(Error::new(ErrorKind::OutOfMemory, format!("only {} MiB are free", left >> 20))
                .help("use a smaller graph or model, or train in mini-batches")),
            None => Ok(()),
        }
    }

    /// The most bytes in use at once, and how many blocks have been asked of the device.
    pub fn usage(&self) -> (usize, u64) {
        let state = self.state.lock();
        (state.peak, state.allocations)
    }

    /// Gives back all free blocks, now and from now on.
    #[cfg(feature = "cuda")]
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.trim(0);
    }

    pub(super) fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Memory> {
        if bytes > LARGEST_BYTES {
            return Err(Error::new(ErrorKind::OutOfMemory, format!("no device has room for {bytes} bytes")));
        }
        let (size, mut state) = (Self::block_size(bytes), self.state.lock());
        let fitting = state.free.range((size, 0)..=(size + size / 4, u64::MAX)).next().map(|(key, _)| *key);
        let block = match fitting.and_then(|key| state.free.remove(&key)) {
            Some((block, _)) => block,
            None => self.grow(&mut state, size)?,
        };
        state.in_use += block.key.0;
        state.peak = state.peak.max(state.in_use);
        Ok(Memory::of(block.address, bytes, Owner::Pool(self.clone(), Some(block))))
    }

    fn grow(&self, state: &mut PoolState, size: usize) -> Result<Block> {
        let peak = state.peak.max(state.in_use + size);
        state.trim((peak + peak / SPARE_SHARE + SPARE_BYTES) - size);
        let (address, owner) = match self.heap.allocate(size) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && !state.free.is_empty() => {
                state.trim(0);
                self.heap.allocate(size)
            }
            result => result,
        }?;
        state.held += size;
        state.allocations += 1;
        Ok(Block { address, key: (size, state.allocations), _owner: owner })
    }
}

impl PoolState {
    /// Gives back the blocks that have been free longest, until at most `limit` bytes are held.
    fn trim(&mut self, limit: usize) {
        while self.held > limit
            && let Some((&key, _)) = self.free.iter().min_by_key(|(_, (_, freed))| *freed)
        {
            self.free.remove(&key);
            self.held = self.held.saturating_sub(key.0);
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Owner::Pool(pool, block) = &mut self.owner
            && let Some(block) = block.take()
        {
            let state = &mut *pool.state.lock();
            // A forked child that started its counts anew may still give back blocks of the parent's.
            state.in_use = state.in_use.saturating_sub(block.key.0);
            state.clock += 1;
            state.free.insert(block.key, (block, state.clock));
            if state.is_closed {
                state.trim(0);
            }
        }
    }
}

impl Memory {
    /// The host memory that `view` finds in `owner`, without a copy.
    pub fn borrowed<O: Any + Send + Sync>(owner: O, view: impl FnOnce(&O) -> &[u8]) -> Self {
        let owner = Arc::new(owner);
        let bytes = view(&owner);
        Self::of(bytes.as_ptr() as u64, bytes.len(), Owner::Caller { device: None, _owner: owner })
    }

    /// The memory of a `Block`, on the device that has this pool.
    pub(super) fn lent(pool: &Arc<Pool>, address: u64, bytes: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        // An empty table may come with no address, which a slice must have.
        let address = if bytes == 0 { address.max(pool.alignment() as u64) } else { address };
        let owner = Owner::Caller { device: (!pool.is_host()).then(|| pool.clone()), _owner: owner };
        Self::of(address, bytes, owner)
    }

    fn of(address: u64, bytes: usize, owner: Owner) -> Self {
        Self(Arc::new(Span { address, bytes, owner, moved: Lock::default() }))
    }

    /// What `make` gives for this order, which is kept for as long as these bytes are, since they never change.
    pub(super) fn moved(&self, order: u64, make: impl FnOnce() -> Result<Self>) -> Result<Self> {
        let mut moved = self.0.moved.lock();
        if let Some((_, known)) = moved.as_ref().filter(|(known, _)| *known == order) {
            return Ok(known.clone());
        }
        *moved = None;
        Ok(moved.insert((order, make()?)).1.clone())
    }

    pub fn len(&self) -> usize {
        self.0.bytes
    }

    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// The pool of the device that it is on, unless that is the host.
    fn device(&self) -> Option<&Arc<Pool>> {
        match &self.0.owner {
            Owner::Pool(pool, _) => Some(pool).filter(|pool| !pool.is_host()),
            Owner::Caller { device, .. } => device.as_ref(),
        }
    }

    /// Whether it is a pool's, and nobody else has it, so that it may be written again.
    pub fn is_own(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && matches!(self.0.owner, Owner::Pool(..))
    }

    pub fn is_on_host(&self) -> bool {
        self.device().is_none()
    }

    /// Whether a kernel whose device has this pool can read it.
    pub fn is_reachable_from(&self, pool: &Arc<Pool>) -> bool {
        self.device().map_or(pool.is_host(), |own| Arc::ptr_eq(own, pool))
    }

    pub(super) fn on_host(&self) -> &[u8] {
        assert!(self.is_on_host());
        // SAFETY: the owner keeps these initialised bytes alive and in place. A borrowed slice is in effect still
        // borrowed, so no safe code can change it; a pool's block is not written once it has been handed out.
        unsafe { std::slice::from_raw_parts(self.0.address as *const u8, self.0.bytes) }
    }
}
