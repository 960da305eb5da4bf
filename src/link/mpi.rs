//! The transport between processes.

use super::transport::Transport;
use crate::base::{Error, Result};
use mpi::environment::{Threading, Universe};
use mpi::request::{self, Request, Scope};
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use std::time::{Duration, Instant};

pub(super) const LAUNCHER_HELP: &str = "use the `mpirun` of the MPI library that this program was built with, or `srun` \
    with `--mpi=`; `mpirun -n 1` runs one process alone";

/// MPI counts a message's length in an `int`.
const LONGEST_MESSAGE: usize = 1 << 30;
/// A rank that has waited this long is waiting for a file or a compiler, and frees its core between looks.
const PATIENCE: Duration = Duration::from_millis(250);
const NAP: Duration = Duration::from_micros(100);

/// Dropping it ends MPI.
pub(super) struct Mpi(Universe);

impl Mpi {
    pub fn start() -> Result<Self> {
        let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).ok_or_else(|| {
            Error::input("MPI has been started before in this process").help("a process can join a world only once")
        })?;
        Ok(Self(universe))
    }
}

impl Transport for Mpi {
    fn rank(&self) -> usize {
        self.0.world().rank() as usize
    }

    fn size(&self) -> usize {
        self.0.world().size() as usize
    }

    fn machine(&self) -> String {
        mpi::environment::processor_name().unwrap_or_default()
    }

    fn transfer(&self, sends: Vec<(usize, &[u8])>, receives: Vec<(usize, &mut [u8])>) {
        let world = self.0.world();
        request::scope(|scope| {
            let mut requests = Vec::new();
            for (peer, bytes) in receives {
                let (peer, pieces) = (world.process_at_rank(peer as i32), bytes.chunks_mut(LONGEST_MESSAGE));
                requests.extend(pieces.map(|piece| peer.immediate_receive_into(scope, piece)));
            }
            for (peer, bytes) in sends {
                let (peer, pieces) = (world.process_at_rank(peer as i32), bytes.chunks(LONGEST_MESSAGE));
                requests.extend(pieces.map(|piece| peer.immediate_send(scope, piece)));
            }
            requests.into_iter().for_each(wait);
        });
    }

    fn all_gather(&self, words: &[u64], all: &mut [u64]) {
        request::scope(|scope| wait(self.0.world().immediate_all_gather_into(scope, words, all)));
    }

    fn abort(&self) {
        self.0.world().abort(101);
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
