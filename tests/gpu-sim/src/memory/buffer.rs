//! Bytes that remember whether they have been written.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed};

/// Shared between host threads as a card's memory is: callers must order their conflicting accesses.
pub struct Buffer {
    /// The bytes, padded to a multiple of 16, and then one `AtomicU16` of written bits for each 16.
    start: NonNull<u8>,
    size: usize,
    /// Every byte before this one is known to be written.
    known: AtomicUsize,
}

// SAFETY: the buffer owns its allocation, which is tied to no thread.
unsafe impl Send for Buffer {}
// SAFETY: no reference to the bytes is ever made, and the driver's contract forbids unordered conflicting accesses.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn new(size: usize) -> Buffer {
        Buffer::try_new(size).unwrap_or_else(|| handle_alloc_error(layout(size)))
    }

    /// Large buffers cost nothing until they are touched, since the system hands out zeroed pages lazily.
    pub fn try_new(size: usize) -> Option<Buffer> {
        // SAFETY: the layout is never empty.
        NonNull::new(unsafe { alloc_zeroed(layout(size)) }).map(|start| Buffer {
            start,
            size,
            known: AtomicUsize::new(0),
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// A pointer that is good for `size` bytes.
    #[inline]
    pub fn pointer(&self, offset: usize, size: usize) -> *mut u8 {
        assert!(size <= self.size && offset <= self.size - size);
        self.start.as_ptr().wrapping_add(offset)
    }

    #[inline]
    pub fn read<const SIZE: usize>(&self, offset: usize) -> u64 {
        let mut bytes = [0; 8];
        // SAFETY: `pointer` checks the bounds.
        bytes[..SIZE].copy_from_slice(&unsafe { self.pointer(offset, SIZE).cast::<[u8; SIZE]>().read() });
        u64::from_le_bytes(bytes)
    }

    /// Leaves the written bits to the caller.
    #[inline]
    pub fn write<const SIZE: usize>(&self, offset: usize, value: u64) {
        // SAFETY: `pointer` checks the bounds, and the source is a local.
        unsafe { self.pointer(offset, SIZE).copy_from_nonoverlapping(value.to_le_bytes()[..SIZE].as_ptr(), SIZE) }
    }

    #[inline]
    pub fn read_words<const COUNT: usize>(&self, offset: usize) -> [u32; COUNT] {
        // SAFETY: `pointer` checks the bounds.
        unsafe { self.pointer(offset, 4 * COUNT).cast::<[u32; COUNT]>().read_unaligned() }
    }

    /// Leaves the written bits to the caller.
    #[inline]
    pub fn write_words<const COUNT: usize>(&self, offset: usize, words: [u32; COUNT]) {
        // SAFETY: `pointer` checks the bounds.
        unsafe { self.pointer(offset, 4 * COUNT).cast::<[u32; COUNT]>().write_unaligned(words) }
    }

    pub fn store(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `pointer` checks the bounds, and no slice of a buffer exists for `bytes` to overlap.
        unsafe { self.pointer(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.mark(offset..offset + bytes.len());
    }

    /// Copies bytes together with whether they have been written.
    pub fn copy_from(&self, offset: usize, source: &Buffer, from: usize, size: usize) {
        // SAFETY: `pointer` checks both bounds, and this copy allows overlap.
        unsafe { self.pointer(offset, size).copy_from(source.pointer(from, size), size) };
        self.mark(offset..offset + size);
        let mut next = from;
        while let Some(gap) = source.first_unwritten(next..from + size) {
            let byte = gap - from + offset;
            self.known.fetch_min(byte, Relaxed);
            self.written()[byte / 16].fetch_and(!(1 << (byte % 16)), Relaxed);
            next = gap + 1;
        }
    }

    /// For an access of at most 16 bytes, aligned to its size.
    #[inline]
    pub fn is_written(&self, offset: usize, size: usize) -> bool {
        let bits = bits(offset % 16, size);
        self.written()[offset / 16].load(Relaxed) & bits == bits
    }

    /// For an access of at most 16 bytes, aligned to its size.
    #[inline]
    pub fn mark_aligned(&self, offset: usize, size: usize) {
        let word = &self.written()[offset / 16];
        word.store(word.load(Relaxed) | bits(offset % 16, size), Relaxed);
    }

    pub fn mark(&self, range: Range<usize>) {
        for (_, word, bits) in self.words(range) {
            word.store(word.load(Relaxed) | bits, Relaxed);
        }
    }

    /// Looks for how much of the buffer's start is written, so that accesses there need not look at the bits.
    pub fn survey(&self) {
        self.known.store(self.first_unwritten(0..self.size).unwrap_or(self.size), Relaxed);
    }

    /// The bytes at the start that the last survey found written.
    #[inline]
    pub fn known_written(&self) -> usize {
        self.known.load(Relaxed)
    }

    pub fn first_unwritten(&self, range: Range<usize>) -> Option<usize> {
        self.words(self.known_written().clamp(range.start, range.end)..range.end).find_map(|(start, word, bits)| {
            let missing = bits & !word.load(Relaxed);
            (missing != 0).then(|| start + missing.trailing_zeros() as usize)
        })
    }

    /// Makes every byte unwritten again.
    pub fn forget(&self) {
        self.known.store(0, Relaxed);
        self.written().iter().for_each(|word| word.store(0, Relaxed));
    }

    /// For each 16 bytes that `range` meets: their offset, their written bits, and which of those are in the range.
    fn words(&self, range: Range<usize>) -> impl Iterator<Item = (usize, &AtomicU16, u16)> {
        let written = self.written();
        (range.start / 16..range.end.div_ceil(16)).map(move |index| {
            let start = index * 16;
            let first = range.start.saturating_sub(start);
            (start, &written[index], bits(first, (range.end - start).min(16) - first))
        })
    }

    #[inline]
    fn written(&self) -> &[AtomicU16] {
        let words = self.size.div_ceil(16);
        // SAFETY: `layout` leaves room for these words after the padded bytes, aligned, and they start as zero.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().add(words * 16).cast(), words) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `try_new` allocated this pointer with this layout.
        unsafe { dealloc(self.start.as_ptr(), layout(self.size)) }
    }
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size.div_ceil(16).max(1) * 18, 16).expect("sizes are checked against the card's memory")
}

#[inline]
fn bits(first: usize, count: usize) -> u16 {
    (((1u32 << count) - 1) << first) as u16
}
