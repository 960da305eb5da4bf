//! The transport between threads of one process: for a job of one rank, and for testing exchanges without MPI.
#![cfg_attr(feature = "mpi", allow(dead_code))]

use super::transport::Transport;
use std::sync::mpsc::{Receiver, Sender, channel};

/// A channel to each rank, and one from each.
pub(crate) struct Channels {
    rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
}

/// The ends of a job of `size` ranks, in rank order.
pub(crate) fn connect(size: usize) -> Vec<Channels> {
    let mut ends: Vec<Channels> = (0..size).map(|rank| Channels { rank, to: Vec::new(), from: Vec::new() }).collect();
    for sender in 0..size {
        for receiver in 0..size {
            let (to, from) = channel();
            ends[sender].to.push(to);
            ends[receiver].from.push(from);
        }
    }
    ends
}

impl Transport for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.to.len()
    }

    fn machine(&self) -> String {
        String::new()
    }

    fn transfer(&self, sends: Vec<(usize, &[u8])>, receives: Vec<(usize, &mut [u8])>) {
        for (peer, bytes) in sends.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            self.to[peer].send(bytes.to_vec()).expect("another rank has panicked");
        }
        for (peer, bytes) in receives.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            bytes.copy_from_slice(&self.from[peer].recv().expect("another rank has panicked"));
        }
    }

    fn all_gather(&self, words: &[u64], all: &mut [u64]) {
        let sends = (0..self.size()).map(|peer| (peer, bytemuck::cast_slice(words)));
        self.transfer(sends.collect(), all.chunks_mut(words.len()).map(bytemuck::cast_slice_mut).enumerate().collect());
    }

    /// Dropping the channels is enough.
    fn abort(&self) {}
}
