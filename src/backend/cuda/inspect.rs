//! Brings back all that a step must know, its loss and whether its next weights are finite, in one copy.

use super::driver::{Context, Module, check};
use crate::backend::device::{Inspection, Typed};
use crate::backend::memory::{Memory, Pool};
use crate::base::{DType, Result};
use cudarc::driver::sys;
use std::sync::Arc;

/// As many as a kernel's 4 KiB of parameters hold.
const ENTRIES: usize = 120;
const BLOCK: usize = 256;
/// Enough to fill a card. Each takes more elements of a larger table.
const THREADS: usize = 1 << 18;

pub(super) fn source() -> String {
    format!("#define SS_ENTRIES {ENTRIES}\n{}", include_str!("../../../kernels/inspect.cu"))
}

pub(super) struct Inspector {
    context: Arc<Context>,
    kernel: Arc<Module>,
    report: Option<Memory>,
    /// New for each inspection, so that the report needs no clearing.
    mark: u64,
}

impl Inspector {
    pub fn new(context: &Arc<Context>, kernel: Arc<Module>) -> Self {
        Self { context: context.clone(), kernel, report: None, mark: 0 }
    }

    /// The context must be current, and the stream locked.
    pub fn inspect(&mut self, pool: &Arc<Pool>, numbers: &[Typed<'_>], tables: &[Typed<'_>]) -> Result<Inspection> {
        assert!(numbers.iter().all(|(memory, dtype)| memory.len() == dtype.size()));
        assert!(numbers.iter().chain(tables).all(|(memory, _)| memory.is_reachable_from(pool)));
        let mut words = vec![0u64; 1 + numbers.len()];
        let report = self.report(pool, size_of_val(&words[..]))?;
        self.mark += 1;

        let number = |(place, (memory, dtype)): (u64, &Typed<'_>)| [memory.address(), dtype.size() as u64, 0, place];
        let table = |(memory, dtype): &Typed<'_>| {
            Some([memory.address(), dtype.size() as u64, exponent(*dtype)?, (memory.len() / dtype.size()) as u64])
        };
        let entries: Vec<[u64; 4]> = (1..).zip(numbers).map(number).chain(tables.iter().filter_map(table)).collect();
        for some in entries.chunks(ENTRIES) {
            let mut request = [&[report, self.mark, some.len() as u64], some.as_flattened()].concat();
            request.resize(3 + 4 * ENTRIES, 0);
            let threads = some.iter().map(|entry| entry[3] as usize).max().unwrap_or(0).clamp(1, THREADS);
            // SAFETY: these words are the kernel's one parameter, and each entry describes live memory.
            unsafe { self.kernel.launch(threads, BLOCK, &mut request) }?;
        }
        let (to, bytes) = (words.as_mut_ptr().cast(), size_of_val(&words[..]));
        // SAFETY: both sides have that many bytes, and the copy ends before the words are read.
        check(unsafe { sys::cuMemcpyDtoHAsync_v2(to, report, bytes, self.context.stream.0) }, "copy from the GPU")?;
        self.context.synchronize()?;
        let read = |((_, dtype), word): (&Typed<'_>, &u64)| dtype.read(&word.to_ne_bytes()[..dtype.size()]);
        Ok(Inspection {
            numbers: numbers.iter().zip(&words[1..]).map(read).collect(),
            is_finite: words[0] != self.mark,
        })
    }

    fn report(&mut self, pool: &Arc<Pool>, bytes: usize) -> Result<u64> {
        if let Some(report) = self.report.as_ref().filter(|report| report.len() >= bytes) {
            return Ok(report.address());
        }
        let report = pool.allocate(bytes.next_multiple_of(256))?;
        // SAFETY: the block is new, and this long.
        let cleared = unsafe { sys::cuMemsetD8Async(report.address(), 0, report.len(), self.context.stream.0) };
        check(cleared, "clear a table").map(|()| self.report.insert(report).address())
    }
}

/// The bits that are all set in a number that is not finite.
fn exponent(dtype: DType) -> Option<u64> {
    let mut infinity = [0; 8];
    dtype.write(f64::INFINITY, &mut infinity[..dtype.size()]);
    dtype.is_float().then_some(u64::from_ne_bytes(infinity))
}
