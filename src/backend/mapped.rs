//! Files mapped into memory.

use memmap2::Mmap;
use std::fs::File;
use std::io;

/// Maps all of `file`, read-only. The public function that leads here must say that the file may not change.
pub(crate) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: we never write through the map, and our own writers replace a file by renaming, which leaves the
    // mapped one intact. No program can stop another from changing it, so that is a stated duty of the user.
    unsafe { Mmap::map(file) }
}
