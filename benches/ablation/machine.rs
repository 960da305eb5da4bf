//! What the handwritten kernels need of a GPU or a CPU, and how any variant is measured.

use crate::Outcome;
use crate::probe::{Launch, Probe};
use bytemuck::Pod;
use std::time::Duration;
use sunstar::{Device, Profile};

/// The threads in a block of any handwritten kernel.
pub const BLOCK: usize = 256;

pub enum Cost {
    /// The median of some runs.
    Time(Duration),
    /// From the simulator, which knows nothing of time.
    Counts(Vec<Launch>),
}

pub trait Machine {
    /// An array of 32-bit words.
    type Buffer;
    type Module;

    /// Where Sunstar's own kernels run.
    fn device(&self) -> &Device;

    fn probe(&self) -> Option<&Probe>;

    /// The vertices and edges of a graph that takes it a sensible time.
    fn usual_graph(&self) -> [u32; 2];

    /// How many blocks run at once, if this is a GPU.
    fn resident_blocks(&self) -> Option<usize>;

    fn upload<T: Pod>(&self, words: &[T]) -> Outcome<Self::Buffer>;

    fn zeros(&self, words: usize) -> Outcome<Self::Buffer>;

    fn download(&self, buffer: &Self::Buffer) -> Outcome<Vec<f32>>;

    fn address(&self, buffer: &Self::Buffer) -> u64;

    fn clear(&self, buffer: &Self::Buffer) -> Outcome;

    fn copy(&self, from: &Self::Buffer, to: &mut Self::Buffer) -> Outcome;

    fn compile(&self, source: &str) -> Outcome<Self::Module>;

    /// # Safety
    /// `tables` must be the kernel's `Tables`, with buffers as large as it assumes, and `threads` what it expects.
    unsafe fn launch(&self, module: &Self::Module, kernel: &str, threads: usize, tables: &[u64]) -> Outcome;

    fn time(&self, work: &mut dyn FnMut() -> Outcome) -> Outcome<Duration>;

    fn measure(&self, mut work: impl FnMut() -> Outcome) -> Outcome<Cost> {
        match self.probe() {
            // The time means nothing there, but the calls that take it are rehearsed.
            Some(probe) => count(probe, || self.time(&mut work).map(drop)),
            None => median(|| self.time(&mut work)).map(Cost::Time),
        }
    }

    /// Measures the kernels of a call to Sunstar, and returns its result too.
    fn measure_ours<T>(&self, call: impl Fn() -> sunstar::Result<T>) -> Outcome<(Cost, T)> {
        let mut result = None;
        let mut timed = || -> Outcome<Duration> {
            result = None;
            let (outcome, profile) = Profile::record(&call);
            result = Some(outcome?);
            Ok(profile.spans().iter().filter(|span| span.bytes.is_some()).map(|span| span.time).sum())
        };
        let cost = match self.probe() {
            Some(probe) => count(probe, || timed().map(drop))?,
            None => Cost::Time(median(timed)?),
        };
        Ok((cost, result.ok_or("nothing ran")?))
    }
}

fn count(probe: &Probe, work: impl FnOnce() -> Outcome) -> Outcome<Cost> {
    probe.reset();
    probe.record(true);
    work()?;
    probe.record(false);
    Ok(Cost::Counts(probe.launches()))
}

/// Of 3 to 21 runs, as a quarter of a second allows, after one that warms up.
pub fn median(mut run: impl FnMut() -> Outcome<Duration>) -> Outcome<Duration> {
    run()?;
    let mut times = Vec::new();
    while times.len() < 3 || times.len() < 21 && times.iter().sum::<Duration>().as_millis() < 250 {
        times.push(run()?);
    }
    times.sort();
    Ok(times[times.len() / 2])
}
