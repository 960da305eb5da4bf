//! Small uploads wait in pinned memory, and travel together when the stream next needs any of them. So a sampled
//! batch, with its lists and the rows that it takes from tables on the card, is one copy and no wait.

use super::driver::{Context, Event, Module, Pinned, check};
use crate::backend::memory::{Heap, Memory};
use crate::base::Result;
use cudarc::driver::sys;
use std::any::Any;
use std::sync::Arc;

/// The bytes of one upload. A table of more than half of that goes alone.
const ROOM: usize = 16 << 20;
pub(super) const LARGEST: usize = ROOM / 2;

/// As in `kernels/deliver.cu`.
type Parcel = [u64; 7];

pub(super) struct Uploads {
    context: Arc<Context>,
    deliver: Arc<Module>,
    block: usize,
    /// One is filled while the other may still be on its way, until its event.
    buffers: [(Pinned, Option<Event>); 2],
    /// Where an upload lands.
    landing: (u64, Box<dyn Any + Send + Sync>),
    parcels: Vec<Parcel>,
    /// What the parcels write, and what they read.
    written: Vec<Memory>,
    read: Vec<Memory>,
    bytes: usize,
    threads: usize,
}

impl Uploads {
    pub fn new(context: &Arc<Context>, deliver: Arc<Module>, block: usize) -> Result<Self> {
        let buffers = [(Pinned::new(context, ROOM)?, None), (Pinned::new(context, ROOM)?, None)];
        let (parcels, written, read) = Default::default();
        let (context, landing) = (context.clone(), context.allocate(ROOM)?);
        Ok(Self { context, deliver, block, buffers, landing, parcels, written, read, bytes: 0, threads: 0 })
    }

    /// Has `to` filled, with up to [`LARGEST`] bytes.
    pub fn copy(&mut self, to: &Memory, fill: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        fill(self.room_for(to.len())?);
        self.add([to.address(), 0, 0], to.len(), to.len(), to.len());
        self.written.push(to.clone());
        Ok(())
    }

    /// Has `to` filled with these rows of `table`, each of which must be within it.
    pub fn take_rows(&mut self, to: &Memory, table: &Memory, row_bytes: usize, rows: &[usize]) -> Result<()> {
        self.send_if_waiting(table)?;
        let mut next = to.address();
        for rows in rows.chunks(LARGEST / size_of::<usize>()) {
            self.room_for(size_of_val(rows))?.copy_from_slice(bytemuck::cast_slice(rows));
            self.add([next, table.address(), 0], size_of_val(rows), row_bytes, rows.len() * row_bytes);
            self.written.push(to.clone());
            self.read.push(table.clone());
            next += (rows.len() * row_bytes) as u64;
        }
        Ok(())
    }

    /// The other way: has the rows of `from` written to these distinct rows of `table`.
    pub fn put_rows(&mut self, table: &Memory, from: &Memory, row_bytes: usize, rows: &[usize]) -> Result<()> {
        self.send_if_waiting(table)?;
        self.send_if_waiting(from)?;
        let mut next = from.address();
        for rows in rows.chunks(LARGEST / size_of::<usize>()) {
            self.room_for(size_of_val(rows))?.copy_from_slice(bytemuck::cast_slice(rows));
            self.add([table.address(), next, 1], size_of_val(rows), row_bytes, rows.len() * row_bytes);
            self.written.push(table.clone());
            self.read.push(from.clone());
            next += (rows.len() * row_bytes) as u64;
        }
        Ok(())
    }

    pub fn send_if_waiting(&mut self, memory: &Memory) -> Result<()> {
        let is_in = |written: &Memory| memory.address().wrapping_sub(written.address()) < written.len() as u64;
        if self.written.iter().any(is_in) { self.send() } else { Ok(()) }
    }

    /// Puts all that waits in the stream. If that fails, it waits on.
    pub fn send(&mut self) -> Result<()> {
        if self.parcels.is_empty() {
            return Ok(());
        }
        let (list, (buffer, sent)) = (bytemuck::cast_slice(&self.parcels), &mut self.buffers[0]);
        let upload = &mut buffer.bytes()[..self.bytes + list.len()];
        upload[self.bytes..].copy_from_slice(list);
        let mut words = [self.landing.0, self.bytes as u64, self.parcels.len() as u64, self.threads as u64];
        // SAFETY: the landing is as long as a buffer, which is left alone until its event. These are the kernel's
        // parameters, and each parcel lies within tables that are held.
        unsafe {
            let copied =
                sys::cuMemcpyHtoDAsync_v2(words[0], upload.as_ptr().cast(), upload.len(), self.context.stream.0);
            check(copied, "copy to the GPU")?;
            *sent = Some(Event::now(&self.context)?);
            self.deliver.launch(self.threads, self.block, &mut words)?;
        }
        self.buffers.swap(0, 1);
        (self.parcels, self.written, self.read, self.bytes, self.threads) = Default::default();
        Ok(())
    }

    fn room_for(&mut self, bytes: usize) -> Result<&mut [u8]> {
        if self.bytes + bytes.next_multiple_of(16) + (self.parcels.len() + 1) * size_of::<Parcel>() > ROOM {
            self.send()?;
        }
        let (buffer, sent) = &mut self.buffers[0];
        sent.take().map_or(Ok(()), |sent| sent.wait())?;
        Ok(&mut buffer.bytes()[self.bytes..][..bytes])
    }

    /// Lists the `brought` bytes that were last given room, from which `written` bytes follow.
    fn add(&mut self, [to, table, puts]: [u64; 3], brought: usize, row_bytes: usize, written: usize) {
        let unit = [16, 4].into_iter().find(|unit| (row_bytes | table as usize).is_multiple_of(*unit)).unwrap_or(1);
        self.parcels.push([self.threads as u64, self.bytes as u64, to, table, row_bytes as u64, unit as u64, puts]);
        self.bytes += brought.next_multiple_of(16);
        self.threads += written / unit;
    }
}

impl Drop for Uploads {
    /// The kernel is unloaded next, and the buffers freed.
    fn drop(&mut self) {
        if self.context.may_free() {
            _ = self.context.synchronize();
        }
    }
}
