//! Training one graph on several machines.
//!
//! Every rank runs the same program on its own [`Part`]. The compiler adds the exchanges, so the results are those
//! of the whole graph in one process, up to rounding, dropout included.
//!
//! ```
//! use sunstar::{mpi::World, *};
//!
//! let world = World::join()?;
//! let part = world.split(&Graph::new(3, [(0, 1), (1, 2), (2, 0)])?)?;
//! let program = Program::trace(|t| {
//!     let all = t.vertices("all");
//!     let (g, x) = (t.edges("g", all, all), all.input("x", [1]));
//!     t.output("total", g.update(|v| v.in_neighbors().map(|u| u.get(x)).sum()).rows().sum());
//! })?;
//! let x = Tensor::new(&Device::cpu(), [3], &[1.0f32, 2.0, 4.0])?.take_rows(&part.vertices())?;
//! let inputs = Inputs::new().graph("g", part.graph()).tensor("x", &x);
//! assert_eq!(program.run(&program.init(&Device::cpu(), 0)?, &inputs, "total")?.scalar()?, 7.0);
//! # Ok::<(), Error>(())
//! ```

mod part;

pub use part::Part;

use crate::base::{Error, Result};
use crate::data::partition::piece::Cutter;
use crate::data::partition::read::read;
use crate::data::{Dataset, Partition};
use crate::graph::Graph;
use crate::link::{Link, digest};
use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

/// The ranks of one job, as `mpirun` or `srun` started them. A process that was started alone is a world of one.
///
/// All ranks must call the methods that return a `Result`, and make their calls on a part's graph, in the same order
/// and from the thread that joined. Each succeeds on all ranks or fails on all; an error that began on another rank
/// has the kind [`Peer`](crate::ErrorKind::Peer). Dropping the world waits until all ranks have dropped theirs, and
/// meanwhile makes their calls fail.
pub struct World {
    link: Arc<Link>,
    local_rank: usize,
    threads: usize,
    /// MPI must be ended by the thread that started it.
    _not_send: PhantomData<*const ()>,
}

impl World {
    /// Starts MPI, which a process can do only once. Without the `mpi` feature there is only the world of one, and a
    /// process that was launched among others gets an error.
    pub fn join() -> Result<Self> {
        Link::open().map(Self::over)
    }

    /// Runs `body` on `size` threads, each as one rank of a world that needs no MPI.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn on_threads(size: usize, body: fn(Self)) {
        std::thread::scope(|scope| {
            for end in crate::link::threads::connect(size) {
                scope.spawn(move || body(Self::over(Link::over(end))));
            }
        });
    }

    fn over(link: Link) -> Self {
        let link = Arc::new(link);
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let allowed_cores = status.lines().find(|line| line.starts_with("Cpus_allowed:"));
        let places = link.all_gather([link.machine(), digest(allowed_cores)]);
        let here = places[link.rank];
        let local_rank = places[..link.rank].iter().filter(|place| place[0] == here[0]).count();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (cores / places.iter().filter(|&&place| place == here).count()).max(1);
        Self { link, local_rank, threads, _not_send: PhantomData }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.link.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.link.size
    }

    /// This rank's number among those on its machine: which GPU to take.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// This rank's share of the cores that it may run on: how many threads to take.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The bytes that this rank has sent to the others so far.
    pub fn bytes_sent(&self) -> u64 {
        self.link.bytes_sent()
    }

    /// This rank's part of a graph that all ranks hold whole. Rank 0 partitions it.
    pub fn split(&self, graph: &Graph) -> Result<Part> {
        let vertices = graph.source_count();
        self.link.roll_call(("split", vertices, graph.edge_count()), "have different graphs")?;
        let mut owners = self.together(|| match self.rank() {
            0 => Ok(Partition::new(graph, self.size())?.owners.targets().to_vec()),
            _ => Ok(vec![0; vertices]),
        })?;
        self.link.broadcast(0, bytemuck::cast_slice_mut(&mut owners));
        self.split_by(graph, &Partition::from_owners(owners.into_iter().map(|owner| owner as usize), self.size())?)
    }

    /// As [`split`](Self::split), by a partition that all ranks hold, with a part for each.
    pub fn split_by(&self, graph: &Graph, partition: &Partition) -> Result<Part> {
        self.together(|| {
            if partition.part_count() != self.size() {
                let (parts, ranks) = (partition.part_count(), self.size());
                return Err(Error::input(format!(
                    "the partition has {parts} parts, but the job's ranks number {ranks}"
                )));
            }
            let cutter = Cutter::new(graph, partition)?;
            Part::join(&self.link, cutter.whole, cutter.piece(self.rank()))
        })
    }

    /// This rank's part and its data, from a folder that [`Partition::write`] made with a part for each rank.
    ///
    /// A rank reads only the manifest and its own file.
    pub fn open(&self, folder: impl AsRef<Path>) -> Result<(Part, Dataset)> {
        self.together(|| {
            let (whole, about, piece, tables) = read(folder.as_ref(), self.rank(), self.size())?;
            let part = Part::join(&self.link, whole, piece)?;
            let data = tables.into_dataset(folder.as_ref().display().to_string(), about, part.graph().clone());
            Ok((part, data))
        })
    }

    /// Each rank's number, in rank order: for a decision that all must take alike, such as when to stop.
    pub fn all_gather(&self, number: u64) -> Result<Vec<u64>> {
        self.link.meet("gather")?;
        Ok(self.link.all_gather([number]).into_flattened())
    }

    /// Fails on all ranks if `result` is an error on any: for work that a rank does alone, such as reading a file.
    ///
    /// A rank gets its own error back. The others get its text, in this call or whichever they are making.
    ///
    /// ```
    /// let world = sunstar::mpi::World::join()?;
    /// let data = world.agree(sunstar::data::Dataset::open("absent.npz"));
    /// assert!(data.is_err());
    /// # Ok::<(), sunstar::Error>(())
    /// ```
    pub fn agree<T, E: From<Error> + fmt::Display>(&self, result: Result<T, E>) -> Result<T, E> {
        let value = result.inspect_err(|error| self.link.report(&error.to_string()))?;
        self.link.meet("agree")?;
        Ok(value)
    }

    fn together<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let value = self.link.reported(work())?;
        self.link.meet("done").map(|()| value)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.link.leave();
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}
