//! The connection between the ranks of a job, over any [`Transport`].
//!
//! Invariant: no rank waits for data until a roll call has shown that all are about to do the same thing, and a rank
//! that fails or leaves says so in a roll call. So a failure is an error on every rank, and never a hang.

#[cfg(feature = "mpi")]
mod mpi;
pub(crate) mod threads;
mod transport;

use crate::base::{Error, ErrorKind, Result};
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::ThreadId;
use transport::Transport;

pub(crate) struct Link {
    pub rank: usize,
    pub size: usize,
    /// `None` once this rank has left.
    transport: Mutex<Option<Box<dyn Transport>>>,
    /// Calls from several threads would pair up differently on each rank.
    thread: ThreadId,
    sent: AtomicU64,
}

/// The first word of an answer in a roll call. The second is a purpose's digest, or the length of an error's text.
const READY: u64 = 0;
const FAILED: u64 = 1;
const LEFT: u64 = 2;

/// What the launchers of MPICH, Open MPI and Slurm tell each process about the size of its job.
const LAUNCHED_SIZES: [&str; 3] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

/// A number by which ranks can tell whether they hold equal values.
pub(crate) fn digest(value: impl Hash) -> u64 {
    rustc_hash::FxBuildHasher.hash_one(value)
}

/// How many processes a launcher has started, if one has.
pub(crate) fn launched_size() -> Option<usize> {
    LAUNCHED_SIZES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

impl Link {
    /// Joins the job that this process was launched in.
    pub fn open() -> Result<Self> {
        #[cfg(feature = "mpi")]
        let (link, help) = (Self::over(mpi::Mpi::start()?), mpi::LAUNCHER_HELP);
        #[cfg(not(feature = "mpi"))]
        let (link, help) = (Self::over(threads::connect(1).remove(0)), "build Sunstar with its `mpi` feature");
        match launched_size().filter(|&launched| link.size == 1 && launched > 1) {
            Some(launched) => {
                Err(Error::device(format!("{launched} processes were launched, but MPI finds this one alone"))
                    .help(help))
            }
            None => Ok(link),
        }
    }

    /// A link for the calling thread.
    pub fn over(transport: impl Transport + 'static) -> Self {
        let (rank, size, thread) = (transport.rank(), transport.size(), std::thread::current().id());
        Self { rank, size, transport: Mutex::new(Some(Box::new(transport))), thread, sent: AtomicU64::new(0) }
    }

    /// The same number on all ranks of one machine.
    pub fn machine(&self) -> u64 {
        digest(self.transport().as_ref().map(|transport| transport.machine()))
    }

    /// The bytes that this rank has sent to others, not counting roll calls.
    pub fn bytes_sent(&self) -> u64 {
        self.sent.load(Ordering::Relaxed)
    }

    /// Succeeds on all ranks if all have come with the same `purpose`. If not, `mismatch` says what is wrong.
    pub fn roll_call(&self, purpose: impl Hash, mismatch: &str) -> Result<()> {
        let (answers, cause) = self.answer([READY, digest(purpose)], "")?;
        let first = |word| answers.iter().position(|answer| answer[0] == word);
        let message = match (first(FAILED), first(LEFT), answers.iter().position(|answer| *answer != answers[0])) {
            (Some(rank), ..) => format!("rank {rank}: {cause}"),
            (_, Some(rank), _) => format!("rank {rank} has left the job"),
            (.., Some(rank)) => format!("ranks 0 and {rank} {mismatch}"),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Peer, message))
    }

    /// A roll call for something that needs no more than that the ranks keep in step.
    pub fn meet(&self, purpose: impl Hash) -> Result<()> {
        self.roll_call(purpose, "are out of step: all ranks must make the same calls in the same order")
    }

    /// Makes the roll call that the other ranks are at, or come to next, fail with this text.
    pub fn report(&self, cause: &str) {
        _ = self.answer([FAILED, cause.len() as u64], cause);
    }

    /// Reports an error that the other ranks do not know of yet.
    pub fn reported<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| {
            if error.kind() != ErrorKind::Peer {
                self.report(&error.to_string());
            }
        })
    }

    /// Closes the transport, once the other ranks have left too. Until then, each of their roll calls fails.
    pub fn leave(&self) {
        if std::thread::panicking() && self.size > 1 {
            self.transport().take().inspect(|transport| transport.abort());
        }
        while self.answer([LEFT, 0], "").is_ok_and(|(answers, _)| answers.iter().any(|answer| answer[0] != LEFT)) {}
        self.transport().take();
    }

    /// All ranks' answers, and the text of the first that has failed.
    fn answer(&self, answer: [u64; 2], cause: &str) -> Result<(Vec<[u64; 2]>, String)> {
        if std::thread::current().id() != self.thread {
            return Err(Error::input("a partitioned graph can be used only on the thread that joined the world"));
        } else if self.transport().is_none() {
            return Err(Error::input("a partitioned graph is used after its `World` was dropped"));
        }
        let (answers, mut text) = (self.all_gather(answer), cause.as_bytes().to_vec());
        if let Some(failed) = answers.iter().position(|answer| answer[0] == FAILED) {
            text.resize(answers[failed][1] as usize, 0);
            self.broadcast(failed, &mut text);
        }
        Ok((answers, String::from_utf8_lossy(&text).into_owned()))
    }

    fn transport(&self) -> MutexGuard<'_, Option<Box<dyn Transport>>> {
        self.transport.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// These move bytes. Each must follow a roll call, with nothing between that can fail.
impl Link {
    /// Sends and receives all of these at once. Between two ranks, messages pair up in the order given.
    pub fn transfer<'a>(
        &self,
        sends: impl IntoIterator<Item = (usize, &'a [u8])>,
        receives: impl IntoIterator<Item = (usize, &'a mut [u8])>,
    ) {
        let sends: Vec<_> = sends.into_iter().collect();
        let to_others = sends.iter().filter(|(peer, _)| *peer != self.rank);
        self.sent.fetch_add(to_others.map(|(_, bytes)| bytes.len() as u64).sum(), Ordering::Relaxed);
        self.transport().as_ref().expect("a roll call came first").transfer(sends, receives.into_iter().collect());
    }

    /// Each rank's words, in rank order.
    pub fn all_gather<const N: usize>(&self, words: [u64; N]) -> Vec<[u64; N]> {
        let mut all = vec![[0; N]; self.size];
        self.transport().as_ref().expect("a roll call came first").all_gather(&words, all.as_flattened_mut());
        all
    }

    /// Gives all ranks the bytes of `root`.
    pub fn broadcast(&self, root: usize, bytes: &mut [u8]) {
        let peers = (0..self.size).filter(|&peer| peer != root);
        match self.rank == root {
            true => self.transfer(peers.map(|peer| (peer, &*bytes)), []),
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
}
