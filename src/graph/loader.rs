//! Prepares mini-batches in the background.

use super::{Sample, Sampler};
use crate::base::fork::Uninherited;
use crate::base::hash::Stream;
use crate::base::{Error, Result};
use std::ops::Range;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

/// How many finished batches may wait.
const AHEAD: usize = 2;

/// Batches that another thread samples and prepares while the caller trains. Dropping it stops that thread.
///
/// Each pass over the targets shuffles them anew. Batch `n` follows from the seed and `n` alone, so a run can resume
/// at any batch.
///
/// ```
/// # use sunstar::*;
/// let ring = Graph::new(10, (0..10).map(|v| (v, (v + 1) % 10)))?;
/// let x = Tensor::new(&Device::cpu(), [10, 4], &[0.0f32; 40])?;
/// let prepare = move |_targets: &[usize], sample: Sample| {
///     Ok(Inputs::new().graph("block", &sample.blocks[0]).tensor("x", &x.take_rows(&sample.vertices)?))
/// };
/// // Two passes over six targets, in batches of three.
/// for inputs in Sampler::new(&ring, [5]).loader(&[0, 1, 2, 3, 4, 5], 3, 42, 0..4, prepare)? {
///     let inputs: Inputs = inputs?;
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Loader<T> {
    background: Option<Uninherited<Background<T>>>,
}

#[derive(Debug)]
struct Background<T> {
    batches: Option<Receiver<Result<T>>>,
    worker: Option<JoinHandle<()>>,
}

impl Sampler {
    /// Starts loading the batches with these `numbers`. A pass has `targets.len().div_ceil(batch_size)` of them.
    ///
    /// `prepare` runs in the background on each batch's targets and sample: gather features and call
    /// [`Plan::prepare`](crate::Plan::prepare) there.
    pub fn loader<T: Send + 'static>(
        &self,
        targets: &[usize],
        batch_size: usize,
        seed: u64,
        numbers: Range<u64>,
        prepare: impl Fn(&[usize], Sample) -> Result<T> + Send + 'static,
    ) -> Result<Loader<T>> {
        let sampler = self.clone();
        Loader::new(targets, batch_size, seed, numbers, move |batch, seed| prepare(batch, sampler.sample(batch, seed)?))
    }
}

impl<T: Send + 'static> Loader<T> {
    /// As [`Sampler::loader`], for batches of any kind, such as links. `prepare` is given some of the `targets`, which
    /// may number anything, and a seed for what it draws.
    pub fn new(
        targets: &[usize],
        batch_size: usize,
        seed: u64,
        numbers: Range<u64>,
        prepare: impl Fn(&[usize], u64) -> Result<T> + Send + 'static,
    ) -> Result<Self> {
        if batch_size == 0 || targets.is_empty() {
            return Err(Error::input(format!("cannot make batches of {batch_size} from {} targets", targets.len())));
        }
        let (targets, (sender, batches)) = (targets.to_vec(), sync_channel(AHEAD));
        let work = move || {
            let (per_pass, mut shuffled) = (targets.len().div_ceil(batch_size) as u64, Vec::new());
            for number in numbers {
                if shuffled.is_empty() || number % per_pass == 0 {
                    shuffled.clone_from(&targets);
                    Stream::new(seed, "shuffle").fork(number / per_pass).shuffle(&mut shuffled);
                }
                let batch = shuffled.chunks(batch_size).nth((number % per_pass) as usize).unwrap_or_default();
                if sender.send(prepare(batch, Stream::new(seed, "batch").fork(number).bits())).is_err() {
                    return;
                }
            }
        };
        let worker = std::thread::Builder::new().name("sunstar-loader".into()).spawn(work);
        let worker = worker.map_err(|cause| Error::device(format!("cannot start the loader's thread: {cause}")))?;
        Ok(Loader { background: Some(Uninherited::new(Background { batches: Some(batches), worker: Some(worker) })) })
    }
}

impl<T> Iterator for Loader<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let Some(Background { batches, worker }) = self.background.as_mut()?.get_mut() else {
            self.background = None;
            let error = Error::input("this loader's thread is in the process that this one was forked from");
            return Some(Err(error.help("start a loader after the fork, at the batch that comes next")));
        };
        let next = batches.as_ref()?.recv().ok();
        // A panic in the caller's `prepare` must not look like the end of the data.
        if let Some(Err(panic)) = worker.take_if(|_| next.is_none()).map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
        next
    }
}

impl<T> Drop for Loader<T> {
    fn drop(&mut self) {
        if let Some(Background { batches, worker }) = self.background.as_mut().and_then(Uninherited::get_mut) {
            *batches = None;
            _ = worker.take().map(JoinHandle::join);
        }
    }
}
