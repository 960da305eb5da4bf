//! Runs a phase's exchanges between its launches: in place on the host, and through a copy there for a GPU.

use super::executable::{Batch, Engine, Launch, Timing};
use super::{Call, Memory};
use crate::base::{DType, Error, Result};
use crate::graph::Traffic;
use crate::ir::{Exchange, NodeId};
use crate::schedule::{Exchanges, Schedule, Step};
use std::time::Instant;

/// As [`Engine::execute`], for `steps` that may include exchanges. Each other step has a launch.
///
/// # Safety
/// As for [`Engine::execute`]. Also, only this call may use the buffers that the steps write.
pub(super) unsafe fn execute<E: Engine>(
    engine: &E,
    schedule: &Schedule,
    steps: &[Step],
    buffers: &[Option<Memory>],
    call: &Call,
    mut launches: &[Launch<'_, E::Kernel>],
    batch: Batch<'_, E::Notes>,
) -> Result<Vec<Timing>> {
    let mut timings = Vec::new();
    for run in steps.split_inclusive(|step| matches!(step, Step::Exchange(_))) {
        let exchanges = if let Some(Step::Exchange(exchanges)) = run.last() { Some(exchanges) } else { None };
        let before;
        (before, launches) = launches.split_at(run.len() - usize::from(exchanges.is_some()));
        // SAFETY: the caller vouches for every launch.
        timings.extend(unsafe { engine.execute(before, Batch { ..batch }) }?);
        if let Some(exchanges) = exchanges {
            let start = Instant::now();
            // SAFETY: passed on to the caller.
            unsafe { exchange(engine, schedule, exchanges, buffers, call) }?;
            timings.extend(batch.timed.then(|| Timing { start, time: start.elapsed(), imbalance: None }));
        }
    }
    Ok(timings)
}

/// Where one exchange reads and writes. Each length is in bytes, and may be less than its buffer's.
struct Ends<'a> {
    kind: Exchange,
    dtype: DType,
    row_bytes: usize,
    operand: (&'a Memory, usize),
    result: (&'a Memory, usize),
}

/// # Safety
/// As for [`execute`].
unsafe fn exchange<E: Engine>(
    engine: &E,
    schedule: &Schedule,
    exchanges: &Exchanges,
    buffers: &[Option<Memory>],
    call: &Call,
) -> Result<()> {
    let (ir, halo, mut all) = (&schedule.ir, call.binding.halo()?, Vec::new());
    for ((kind, &node), &operand) in exchanges.kinds(ir).zip(&exchanges.nodes).zip(&exchanges.operands) {
        let dtype = ir.storage(node);
        let row_bytes = ir[node].ty.shape.size() * dtype.size();
        let end = |stored: NodeId, table: NodeId| {
            let bytes = call.binding.count(ir.sets(), ir[table].ty.set)? * row_bytes;
            let memory = buffers[schedule.buffer(stored).index()].as_ref().filter(|memory| memory.len() >= bytes);
            memory.map(|memory| (memory, bytes)).ok_or_else(|| Error::internal("an exchange has no buffer"))
        };
        all.push(Ends { kind, dtype, row_bytes, operand: end(operand, ir[node].args[0])?, result: end(node, node)? });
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
        tables.push(ends.traffic(own, halo));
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

    fn traffic<'t>(&self, own: &'t mut [u8], halo: &'t mut [u8]) -> Traffic<'t> {
        Traffic { kind: self.kind, dtype: self.dtype, row_bytes: self.row_bytes, own, halo }
    }

    /// The result's memory, with the operand's own rows in it, and the halo of whichever has one.
    ///
    /// # Safety
    /// Both are on the host. While the slices live, nothing else may use the result, nor the operand of a `Return`.
    unsafe fn in_place(&self) -> Traffic<'a> {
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
            self.traffic(std::slice::from_raw_parts_mut(result, own), halo)
        }
    }
}

/// An exchange for the reference, whose result has `rows` rows of `width` numbers.
pub(super) fn interpret<'a>(
    kind: Exchange,
    operand: impl Iterator<Item = &'a f64>,
    width: usize,
    rows: usize,
    call: &Call,
) -> Result<Vec<f64>> {
    let mut numbers: Vec<f64> = operand.copied().collect();
    let own = numbers.len().min(rows * width);
    numbers.resize(numbers.len().max(rows * width), 0.0);
    let (own, halo) = bytemuck::cast_slice_mut(&mut numbers).split_at_mut(own * 8);
    call.binding.halo()?.exchange(vec![Traffic { kind, dtype: DType::F64, row_bytes: width * 8, own, halo }])?;
    numbers.truncate(rows * width);
    Ok(numbers)
}
