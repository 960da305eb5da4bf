//! Moves bytes between ranks. Each function must follow a roll call, with nothing between that can fail.

use super::Link;
use mpi::request::{self, Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// MPI counts a message's length in an `int`.
const LONGEST_MESSAGE: usize = 1 << 30;
/// A rank that has waited this long is waiting for a file or a compiler, and frees its core between looks.
const PATIENCE: Duration = Duration::from_millis(250);
const NAP: Duration = Duration::from_micros(100);

impl Link {
    /// Sends and receives all of these at once. Between two ranks, messages pair up in the order given.
    pub fn transfer<'a>(
        &self,
        sends: impl IntoIterator<Item = (usize, &'a [u8])>,
        receives: impl IntoIterator<Item = (usize, &'a mut [u8])>,
    ) {
        let world = SimpleCommunicator::world();
        request::scope(|scope| {
            let mut requests = Vec::new();
            for (peer, bytes) in receives {
                let (peer, pieces) = (world.process_at_rank(peer as i32), bytes.chunks_mut(LONGEST_MESSAGE));
                requests.extend(pieces.map(|piece| peer.immediate_receive_into(scope, piece)));
            }
            for (peer, bytes) in sends {
                self.sent.fetch_add(if peer == self.rank { 0 } else { bytes.len() as u64 }, Ordering::Relaxed);
                let (peer, pieces) = (world.process_at_rank(peer as i32), bytes.chunks(LONGEST_MESSAGE));
                requests.extend(pieces.map(|piece| peer.immediate_send(scope, piece)));
            }
            requests.into_iter().for_each(wait);
        });
    }

    /// Each rank's words, in rank order.
    pub fn all_gather<const N: usize>(&self, words: [u64; N]) -> Vec<[u64; N]> {
        let (world, mut all) = (SimpleCommunicator::world(), vec![[0; N]; self.size]);
        request::scope(|scope| wait(world.immediate_all_gather_into(scope, &words[..], all.as_flattened_mut())));
        all
    }

    /// Gives all ranks the bytes of `root`.
    pub fn broadcast(&self, root: usize, bytes: &mut [u8]) {
        match self.rank == root {
            true => self.transfer(self.peers().map(|peer| (peer, &*bytes)), []),
            false => self.transfer([], [(root, bytes)]),
        }
    }

    /// Sends each rank its list, and returns the list that each sent here.
    pub fn swap_lists(&self, lists: &[&[u32]]) -> Vec<Vec<u32>> {
        let lengths: Vec<[u8; 8]> = lists.iter().map(|list| (list.len() as u64).to_le_bytes()).collect();
        let mut theirs = vec![[0; 8]; self.size];
        self.transfer(lengths.iter().map(|x| &x[..]).enumerate(), theirs.iter_mut().map(|x| &mut x[..]).enumerate());
        let mut received: Vec<Vec<u32>> = theirs.iter().map(|&x| vec![0; u64::from_le_bytes(x) as usize]).collect();
        self.transfer(
            lists.iter().map(|list| bytemuck::cast_slice(list)).enumerate(),
            received.iter_mut().map(|list| bytemuck::cast_slice_mut(list)).enumerate(),
        );
        received
    }

    /// The other ranks, in order.
    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        (0..self.size).filter(move |&peer| peer != rank)
    }
}

/// MPI's own wait spins, and so starves the rank that it waits for if the two share a core.
fn wait<'a, D: ?Sized, S: Scope<'a>>(mut request: Request<'a, D, S>) {
    let began = Instant::now();
    while let Err(pending) = request.test() {
        request = pending;
        if began.elapsed() < PATIENCE { std::thread::yield_now() } else { std::thread::sleep(NAP) }
    }
}
