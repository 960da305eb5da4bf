//! Which rows each rank needs of the others, and the exchanges that bring them.
//!
//! Invariant: rows from several ranks are folded in a fixed order, so a run keeps its bits.

use crate::base::{DType, Error, Result};
use crate::ir::{Exchange, Fold};
use crate::link::Link;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) struct Halo {
    pub link: Arc<Link>,
    /// Tells this partition from others, and is the same on all ranks.
    pub identity: u64,
    /// Whether the ranks have been seen to start from the same weights.
    pub is_state_checked: AtomicBool,
    owned: usize,
    /// For each rank, how many of the halo's rows it owns. They lie in rank order.
    borrowed: Vec<usize>,
    /// For each rank, the owned rows that are in its halo.
    lent: Vec<Vec<u32>>,
    /// Room for those rows, which is kept from step to step. Words, so that it is aligned for any element.
    staging: Mutex<Vec<u64>>,
}

/// One table in an exchange.
pub(crate) struct Traffic<'a> {
    pub kind: Exchange,
    pub dtype: DType,
    pub row_bytes: usize,
    /// The owned rows, or all of an all-reduce.
    pub own: &'a mut [u8],
    pub halo: &'a mut [u8],
}

impl Halo {
    /// Tells the owners what this rank needs. `owned` is sorted, and `borrowed` has a list of vertices for each rank.
    pub fn agree(link: &Arc<Link>, identity: u64, owned: &[u32], borrowed: &[&[u32]]) -> Result<Self> {
        link.roll_call(identity, "have parts of different graphs or partitions")?;
        let mut lent = link.swap_lists(borrowed);
        for (peer, vertices) in lent.iter_mut().enumerate() {
            for vertex in vertices {
                let missing = |_| Error::input(format!("rank {peer} needs vertex {vertex}, which this part lacks"));
                *vertex = owned.binary_search(vertex).map_err(missing)? as u32;
            }
        }
        let (borrowed, is_state_checked, staging) =
            (borrowed.iter().map(|list| list.len()).collect(), AtomicBool::new(false), Mutex::default());
        Ok(Self { link: link.clone(), identity, is_state_checked, owned: owned.len(), borrowed, lent, staging })
    }

    /// How many vertices this rank owns.
    pub fn owned(&self) -> usize {
        self.owned
    }

    /// Makes these exchanges, in place.
    pub fn exchange(&self, tables: Vec<Traffic<'_>>) -> Result<()> {
        let purpose: Vec<_> = tables.iter().map(|table| (table.kind, table.row_bytes)).collect();
        let (mut totals, mut rows): (Vec<_>, Vec<_>) =
            tables.into_iter().partition(|table| matches!(table.kind, Exchange::AllReduce(_)));
        self.link.meet((self.identity, purpose))?;
        self.exchange_rows(&mut rows);
        for fold in [Fold::Sum, Fold::Max, Fold::Min] {
            let mut alike: Vec<_> = totals.iter_mut().filter(|table| table.kind == Exchange::AllReduce(fold)).collect();
            self.all_reduce(fold, &mut alike);
        }
        Ok(())
    }

    fn exchange_rows(&self, tables: &mut [Traffic<'_>]) {
        let lent: usize = self.lent.iter().map(Vec::len).sum();
        let words = |table: &Traffic<'_>| (lent * table.row_bytes).div_ceil(8);
        let mut staging = self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        let needed = staging.len().max(tables.iter().map(words).sum());
        staging.resize(needed, 0);
        let rooms = split(&mut staging, tables.iter().map(words).collect::<Vec<_>>());
        let mut rooms: Vec<&mut [u8]> = rooms.map(bytemuck::cast_slice_mut).collect();

        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for (table, room) in tables.iter_mut().zip(&mut rooms) {
            let width = table.row_bytes;
            if table.kind == Exchange::Halo {
                for (copy, &row) in room.chunks_exact_mut(width).zip(self.lent.iter().flatten()) {
                    copy.copy_from_slice(&table.own[row as usize * width..][..width]);
                }
            }
            let ours = split(room, self.lent.iter().map(move |rows| rows.len() * width));
            let theirs = split(table.halo, self.borrowed.iter().map(move |rows| rows * width));
            for (peer, (ours, theirs)) in ours.zip(theirs).enumerate() {
                let (sent, received) = if table.kind == Exchange::Halo { (ours, theirs) } else { (theirs, ours) };
                sends.push((peer, &*sent));
                receives.push((peer, received));
            }
        }
        self.link.transfer(sends, receives);

        for (table, room) in tables.iter_mut().zip(rooms) {
            let (Exchange::Return(fold), width) = (table.kind, table.row_bytes) else { continue };
            for (returned, &row) in room.chunks_exact(width).zip(self.lent.iter().flatten()) {
                fold_into(fold, table.dtype, &mut table.own[row as usize * width..][..width], returned);
            }
        }
    }

    /// Each rank folds one slice of the tables, in rank order, and sends it to all. MPI's own all-reduce promises
    /// neither an order nor that all ranks get the same bits.
    fn all_reduce(&self, fold: Fold, tables: &mut [&mut Traffic<'_>]) {
        let Some(dtype) = tables.first().map(|table| table.dtype) else { return };
        let (link, lengths) = (&*self.link, tables.iter().map(|table| table.own.len()).collect::<Vec<_>>());
        let slice = lengths.iter().sum::<usize>().div_ceil(8 * link.size).max(1) * 8;
        let [mut all, mut copies] = [(); 2].map(|()| vec![0u64; slice / 8 * link.size]);
        let [all, copies] = [&mut all, &mut copies].map(|words| bytemuck::cast_slice_mut::<u64, u8>(words));
        split(all, lengths.clone()).zip(&*tables).for_each(|(copy, table)| copy.copy_from_slice(table.own));

        link.transfer(all.chunks(slice).enumerate(), copies.chunks_mut(slice).enumerate());
        let (folded, rest) = copies.split_at_mut(slice);
        rest.chunks(slice).for_each(|copy| fold_into(fold, dtype, folded, copy));
        link.transfer((0..link.size).map(|peer| (peer, &*folded)), all.chunks_mut(slice).enumerate());
        split(all, lengths).zip(tables).for_each(|(total, table)| table.own.copy_from_slice(total));
    }
}

/// Consecutive pieces of these lengths.
fn split<T>(mut rest: &mut [T], lengths: impl IntoIterator<Item = usize>) -> impl Iterator<Item = &mut [T]> {
    lengths.into_iter().map(move |length| {
        let piece;
        (piece, rest) = std::mem::take(&mut rest).split_at_mut(length);
        piece
    })
}

/// Both sides are aligned, and hold `f32` or `f64`.
fn fold_into(fold: Fold, dtype: DType, target: &mut [u8], other: &[u8]) {
    fn each<T: bytemuck::Pod>(target: &mut [u8], other: &[u8], f: impl Fn(T, T) -> T) {
        let pairs = bytemuck::cast_slice_mut::<u8, T>(target).iter_mut().zip(bytemuck::cast_slice(other));
        pairs.for_each(|(a, &b)| *a = f(*a, b));
    }
    match (dtype, fold) {
        (DType::F64, _) => each(target, other, |a, b| fold.binary().apply(a, b)),
        (_, Fold::Sum) => each(target, other, |a: f32, b| a + b),
        _ => each(target, other, |a: f32, b| fold.binary().apply(a.into(), b.into()) as f32),
    }
}
