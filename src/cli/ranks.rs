//! `sunstar train` as one of several ranks. Rank 0 alone prints and saves.

use super::group::{Group, SingleProcess};
use super::partition::peak_bytes;
use super::report::{Outcome, QUIET, tell};
use super::source::Source;
use super::target::Target;
use super::train::Train;
use serde_json::{Value, json};
use std::cell::Cell;
use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use sunstar::data::{Dataset, Partition};
use sunstar::mpi::World;
use sunstar::{Device, Result};

const COLUMNS: [&str; 6] = ["vertices", "edges", "halo", "cut_edges", "epoch_bytes_sent", "peak_bytes"];

struct Ranks<'a> {
    world: &'a World,
    /// This rank's numbers for the first four of [`COLUMNS`].
    sizes: Cell<[usize; 4]>,
    /// The bytes that the last step sent.
    step_bytes: Cell<u64>,
}

/// Joins the job and trains. A failure on any rank is a failure of all.
pub fn train(train: Train, out: &mut dyn Write) -> ExitCode {
    if !cfg!(feature = "mpi") {
        note_other_processes();
        return super::status::conclude(train.run(&SingleProcess, out), out);
    }
    let world = match World::join() {
        Ok(world) => world,
        Err(error) => return super::status::fail(error),
    };
    let ranks = Ranks { world: &world, sizes: Cell::default(), step_bytes: Cell::default() };
    QUIET.store(!ranks.is_root(), Ordering::Relaxed);
    let outcome = match world.size() {
        1 if !train.source.data.as_ref().is_some_and(Partition::is_folder) => train.run(&SingleProcess, out),
        _ if ranks.is_root() => train.run(&ranks, out),
        _ => train.run(&ranks, &mut std::io::sink()),
    };
    // The cause is printed before the world ends, since a launcher may kill all ranks as soon as one exits.
    super::status::conclude(world.agree(outcome), out)
}

/// A build that cannot join the other processes would repeat their work without a word.
fn note_other_processes() {
    let size = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    if let Some(launched @ 2..) =
        ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"].into_iter().find_map(size)
    {
        tell(format_args!(
            "note: each of the {launched} processes trains alone, as this sunstar was built without `--features mpi`"
        ));
    }
}

impl Group for Ranks<'_> {
    fn is_root(&self) -> bool {
        self.world.rank() == 0
    }

    fn is_distributed(&self) -> bool {
        true
    }

    fn open(&self, target: &mut Target) -> Result<Device> {
        target.threads.get_or_insert(self.world.threads().try_into().unwrap_or(u16::MAX));
        target.open(self.world.local_rank(), !self.is_root())
    }

    fn load(&self, source: &Source) -> Outcome<Dataset> {
        let data = match source.data.as_ref().filter(|path| Partition::is_folder(path)) {
            Some(_) if source.has_options() => {
                return Err(
                    "a partition is read as it was written: give the flags for data to `sunstar partition`".into()
                );
            }
            Some(folder) => self.world.open(folder)?.1,
            None => {
                let whole = source.load()?;
                whole.check_trainable()?;
                self.world.split(whole.graph())?.select(&whole)?
            }
        };
        let (graph, owned) = (data.graph(), data.vertex_count());
        let cut = graph.edges().filter(|&(source, _)| source >= owned).count();
        self.sizes.set([owned, graph.edge_count(), graph.source_count() - owned, cut]);
        Ok(data)
    }

    fn sum(&self, number: u64) -> Result<u64> {
        Ok(self.world.all_gather(number)?.into_iter().fold(0, u64::wrapping_add))
    }

    fn step(&self, step: &mut dyn FnMut() -> Result<f64>) -> Result<f64> {
        let before = self.world.bytes_sent();
        step().inspect(|_| self.step_bytes.set(self.world.bytes_sent() - before))
    }

    fn report(&self) -> Result<Option<(String, Value)>> {
        let [vertices, edges, halo, cut] = self.sizes.get().map(|size| size as u64);
        let own = [vertices, edges, halo, cut, self.step_bytes.get(), peak_bytes().unwrap_or(0)];
        let columns = own.into_iter().map(|number| self.world.all_gather(number)).collect::<Result<Vec<_>>>()?;
        let object =
            |rank: usize| COLUMNS.iter().zip(&columns).map(|(&name, all)| (name, json!(all[rank]))).collect::<Value>();
        let [edges, cut, sent] = [1, 3, 4].map(|column| columns[column].iter().sum::<u64>() as f64);
        let (ranks, peak) = (self.world.size(), columns[5].iter().max().unwrap_or(&0) >> 20);
        let (cut, sent) = (100.0 * cut / edges.max(1.0), sent / f64::from(1 << 20));
        let line = format!(
            "{ranks} ranks: {cut:.1}% of edges cut, {sent:.1} MiB exchanged an epoch, at most {peak} MiB on a rank"
        );
        Ok(Some((line, (0..ranks).map(object).collect())))
    }
}
