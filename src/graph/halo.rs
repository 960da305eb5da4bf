//! Which rows each rank needs of the others, and the exchanges that bring them.
//!
//! Invariant: rows from several ranks are folded in a fixed order, so a run keeps its bits.

use crate::base::{DType, Error, Result};
use crate::ir::{Exchange, Fold};
use crate::link::Link;
use std::slice::{Chunks, ChunksMut};
use std::sync::{Arc, Mutex, PoisonError};

/// The most that one message holds of a table, unless a row is longer. Rows that are packed, sent and used while
/// they are in the cache take little more than half the time.
const ROUND_BYTES: usize = 512 << 10;

pub(crate) struct Halo {
    pub link: Arc<Link>,
    /// Tells this partition from others, and is the same on all ranks.
    pub identity: u64,
    owned: usize,
    /// For each rank, how many of the halo's rows it owns. They lie in rank order.
    borrowed: Vec<usize>,
    /// For each rank, the owned rows that are in its halo.
    lent: Vec<Vec<u32>>,
    /// Room for one round of those rows, which is kept from step to step. Words, so that it is aligned for any element.
    staging: Mutex<Vec<u64>>,
}

/// One table in an exchange.
pub(crate) struct Transfer<'a> {
    pub kind: Exchange,
    pub dtype: DType,
    pub row_bytes: usize,
    /// The owned rows, or all of an all-reduce.
    pub own: &'a mut [u8],
    pub halo: &'a mut [u8],
}

/// What is left to move of one table between this rank and one other.
struct Route<'a> {
    table: usize,
    peer: usize,
    lent: Chunks<'a, u32>,
    halo: ChunksMut<'a, u8>,
}

impl Halo {
    /// Tells the owners what this rank needs. `owned` is sorted, and `borrowed` has a list of vertices for each rank.
    #[cfg_attr(not(feature = "partition"), expect(dead_code, reason = "only a partition has parts"))]
    pub fn agree(link: &Arc<Link>, identity: u64, owned: &[u32], borrowed: &[&[u32]]) -> Result<Self> {
        link.roll_call(identity, "have parts of different graphs or partitions")?;
        let mut lent = link.swap_lists(borrowed);
        for (peer, vertices) in lent.iter_mut().enumerate() {
            for vertex in vertices {
                let missing = |_| Error::input(format!("rank {peer} needs vertex {vertex}, which this part lacks"));
                *vertex = owned.binary_search(vertex).map_err(missing)? as u32;
            }
        }
        let (borrowed, staging) = (borrowed.iter().map(|list| list.len()).collect(), Mutex::default());
        Ok(Self { link: link.clone(), identity, owned: owned.len(), borrowed, lent, staging })
    }

    /// How many vertices this rank owns.
    pub fn owned(&self) -> usize {
        self.owned
    }

    /// Makes these exchanges, in place.
    pub fn exchange(&self, tables: Vec<Transfer<'_>>) -> Result<()> {
        let purpose: Vec<_> = tables.iter().map(|table| (table.kind, table.row_bytes)).collect();
        let (mut totals, mut rows): (Vec<_>, Vec<_>) =
            tables.into_iter().partition(|table| matches!(table.kind, Exchange::AllReduce(_)));
        if totals.iter().any(|table| !matches!(table.dtype, DType::F32 | DType::F64)) {
            return Err(Error::internal("a total over ranks is neither f32 nor f64"));
        }
        self.link.meet((self.identity, purpose))?;
        self.exchange_rows(&mut rows);
        for fold in [Fold::Sum, Fold::Max, Fold::Min] {
            for dtype in [DType::F32, DType::F64] {
                let is_alike =
                    |table: &&mut Transfer<'_>| (table.kind, table.dtype) == (Exchange::AllReduce(fold), dtype);
                self.all_reduce(fold, &mut totals.iter_mut().filter(is_alike).collect::<Vec<_>>());
            }
        }
        Ok(())
    }

    fn exchange_rows(&self, tables: &mut [Transfer<'_>]) {
        let mut routes = Vec::new();
        for (at, table) in tables.iter_mut().enumerate() {
            let (width, rows) = (table.row_bytes, (ROUND_BYTES / table.row_bytes).max(1));
            let halos = split(std::mem::take(&mut table.halo), self.borrowed.iter().map(|rows| rows * width));
            for (peer, (lent, halo)) in self.lent.iter().zip(halos).enumerate() {
                routes.push(Route { table: at, peer, lent: lent.chunks(rows), halo: halo.chunks_mut(rows * width) });
            }
        }
        let mut staging = self.staging.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            routes.retain(|route| route.lent.len() + route.halo.len() > 0);
            if routes.is_empty() {
                return;
            }
            self.round(tables, &mut routes, &mut staging);
        }
    }

    /// Moves the next rows of each route. Its two ranks cut it alike, so their messages pair up round by round.
    fn round(&self, tables: &mut [Transfer<'_>], routes: &mut [Route<'_>], staging: &mut Vec<u64>) {
        let lent: Vec<&[u32]> = routes.iter_mut().map(|route| route.lent.next().unwrap_or_default()).collect();
        let bytes = |(route, rows): (&Route<'_>, &&[u32])| rows.len() * tables[route.table].row_bytes;
        let lengths: Vec<usize> = routes.iter().zip(&lent).map(bytes).collect();
        let words = lengths.iter().map(|length| length.div_ceil(8));
        staging.resize(staging.len().max(words.clone().sum()), 0);
        let rooms = split(staging, words).zip(&lengths);
        let mut rooms: Vec<&mut [u8]> =
            rooms.map(|(room, &length)| &mut bytemuck::cast_slice_mut(room)[..length]).collect();

        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for ((route, rows), room) in routes.iter_mut().zip(&lent).zip(&mut rooms) {
            let (Transfer { kind, own, row_bytes, .. }, halo) =
                (&tables[route.table], route.halo.next().unwrap_or_default());
            let (sent, received) = if *kind == Exchange::Halo {
                for (copy, &row) in room.chunks_exact_mut(*row_bytes).zip(*rows) {
                    copy.copy_from_slice(&own[row as usize * row_bytes..][..*row_bytes]);
                }
                (&**room, halo)
            } else {
                (&*halo, &mut **room)
            };
            sends.push((route.peer, sent));
            receives.push((route.peer, received));
        }
        self.link.transfer(sends, receives);

        for ((route, rows), room) in routes.iter().zip(lent).zip(rooms) {
            if let Transfer { kind: Exchange::Return(fold), dtype, row_bytes, ref mut own, .. } = tables[route.table] {
                for (returned, &row) in room.chunks_exact(row_bytes).zip(rows) {
                    fold_into(fold, dtype, &mut own[row as usize * row_bytes..][..row_bytes], returned);
                }
            }
        }
    }

    /// Each rank folds one slice of the tables, in rank order, and sends it to all. MPI's own all-reduce promises
    /// neither an order nor that all ranks get the same bits.
    fn all_reduce(&self, fold: Fold, tables: &mut [&mut Transfer<'_>]) {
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
