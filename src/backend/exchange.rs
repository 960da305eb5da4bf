//! Makes exchanges between ranks: in place on the host, and through a copy there for a GPU.

use super::engine::Engine;
use super::memory::Memory;
use crate::artifact::{ExchangeStep, Table};
use crate::base::{DType, Error, Result};
use crate::graph::{Binding, Transfer};
use crate::ir::{Exchange, Sets};

/// Where one exchange reads and writes. Each length is in bytes, and may be less than its buffer's.
struct Ends<'a> {
    kind: Exchange,
    dtype: DType,
    row_bytes: usize,
    operand: (&'a Memory, usize),
    result: (&'a Memory, usize),
}

/// # Safety
/// Only this call may use the buffers that the exchanges write.
pub(super) unsafe fn exchange<E: Engine>(
    engine: &E,
    exchanges: &[ExchangeStep],
    sets: &Sets,
    binding: &Binding,
    buffers: &[Option<Memory>],
) -> Result<()> {
    let (halo, mut all) = (binding.halo()?, Vec::new());
    for &ExchangeStep { kind, dtype, row_bytes, operand, result } in exchanges {
        let end = |Table { buffer, set }| {
            let bytes = binding.count(sets, set)? * row_bytes;
            let memory = buffers[buffer.index()].as_ref().filter(|memory| memory.len() >= bytes);
            memory.map(|memory| (memory, bytes)).ok_or_else(|| Error::internal("an exchange has no buffer"))
        };
        all.push(Ends { kind, dtype, row_bytes, operand: end(operand)?, result: end(result)? });
    }
    if engine.pool().is_host() {
        // SAFETY: passed on to the caller. The buffer plan gives the exchanges of one step different buffers.
        return halo.exchange(all.iter().map(|ends| unsafe { ends.in_place() }).collect());
    }

    let mut staged: Vec<Vec<u64>> = all.iter().map(|ends| vec![0; ends.longer().div_ceil(8)]).collect();
    let mut tables = Vec::new();
    for (ends, words) in all.iter().zip(&mut staged) {
        let (bytes, (operand, length)) = (&mut bytemuck::cast_slice_mut(words)[..ends.longer()], ends.operand);
        engine.fetch(operand, &mut bytes[..length])?;
        let (own, halo) = bytes.split_at_mut(ends.shorter());
        tables.push(ends.transfer(own, halo));
    }
    halo.exchange(tables)?;
    all.iter().zip(&staged).try_for_each(|(Ends { result: (memory, length), .. }, words)| {
        // SAFETY: the caller vouches that this step's results are its own.
        unsafe { engine.overwrite(memory, &bytemuck::cast_slice(words)[..*length]) }
    })
}

impl<'a> Ends<'a> {
    fn shorter(&self) -> usize {
        self.operand.1.min(self.result.1)
    }

    fn longer(&self) -> usize {
        self.operand.1.max(self.result.1)
    }

    fn transfer<'t>(&self, own: &'t mut [u8], halo: &'t mut [u8]) -> Transfer<'t> {
        Transfer { kind: self.kind, dtype: self.dtype, row_bytes: self.row_bytes, own, halo }
    }

    /// The result's memory, with the operand's own rows in it, and the halo of whichever has one.
    ///
    /// # Safety
    /// Both are on the host. While the slices live, nothing else may use the result, nor the operand of a `Return`.
    unsafe fn in_place(&self) -> Transfer<'a> {
        let ([operand, result], own) =
            ([self.operand.0, self.result.0].map(|end| end.address() as *mut u8), self.shorter());
        let with_halo = if self.kind == Exchange::Halo { result } else { operand };
        // SAFETY: each memory was checked to have its length, and the two are the same or do not overlap. The second
        // slice lies past the first, and is empty for an all-reduce.
        unsafe {
            if operand != result {
                result.copy_from_nonoverlapping(operand, own);
            }
            let halo = std::slice::from_raw_parts_mut(with_halo.add(own), self.longer() - own);
            self.transfer(std::slice::from_raw_parts_mut(result, own), halo)
        }
    }
}

/// An exchange for the reference, whose result has `rows` rows of `width` numbers.
pub(super) fn interpret<'a>(
    kind: Exchange,
    operand: impl Iterator<Item = &'a f64>,
    width: usize,
    rows: usize,
    binding: &Binding,
) -> Result<Vec<f64>> {
    let mut numbers: Vec<f64> = operand.copied().collect();
    let own = numbers.len().min(rows * width);
    numbers.resize(numbers.len().max(rows * width), 0.0);
    let (own, halo) = bytemuck::cast_slice_mut(&mut numbers).split_at_mut(own * 8);
    binding.halo()?.exchange(vec![Transfer { kind, dtype: DType::F64, row_bytes: width * 8, own, halo }])?;
    numbers.truncate(rows * width);
    Ok(numbers)
}
