//! Shares pieces of work among threads. Which thread takes a piece never changes its result.

use crate::backend::lock;
use rayon::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

/// The vector operations below which waking another thread takes longer than the work.
const WORTH_SHARING: usize = 1 << 17;

pub(super) struct Team {
    size: usize,
    /// Started on first need. If that fails, the caller's thread does everything.
    threads: OnceLock<Option<rayon::ThreadPool>>,
}

impl Team {
    pub fn new(size: Option<usize>) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Self { size: size.unwrap_or_else(cores).max(1), threads: OnceLock::new() }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    fn threads(&self, cost: usize) -> Option<&rayon::ThreadPool> {
        let start = || {
            rayon::ThreadPoolBuilder::new()
                .num_threads(self.size)
                .thread_name(|at| format!("sunstar-{at}"))
                .build()
                .ok()
        };
        (self.size > 1 && cost >= WORTH_SHARING).then(|| self.threads.get_or_init(start).as_ref()).flatten()
    }

    /// Runs a whole step on one of the team's threads, if its dearest launch will be shared: one hand-over, not many.
    pub fn enter<T: Send>(&self, cost: usize, step: impl FnOnce() -> T + Send) -> T {
        match self.threads(cost) {
            Some(threads) => threads.install(step),
            None => step(),
        }
    }

    /// Calls `work(worker, piece)` for each piece. If `timed` and shared, gives the busiest thread's time over the mean.
    pub fn share(&self, pieces: usize, cost: usize, timed: bool, work: impl Fn(usize, usize) + Sync) -> Option<f64> {
        let Some(threads) = self.threads(cost).filter(|_| pieces > 1) else {
            (0..pieces).for_each(|piece| work(0, piece));
            return None;
        };
        let (next, workers, busy) = (AtomicUsize::new(0), self.size.min(pieces), Mutex::new(Vec::new()));
        let worker = |worker: usize| {
            let start = timed.then(Instant::now);
            // Long runs at first keep a thread's reads and writes consecutive; short ones at the end keep all busy.
            let run = |taken: usize| ((pieces - taken) / (4 * workers)).clamp(1, 16);
            let take = |taken: usize| (taken < pieces).then(|| taken + run(taken));
            while let Ok(first) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
                (first..first + run(first)).for_each(|piece| work(worker, piece));
            }
            if let Some(start) = start {
                lock(&busy).push(start.elapsed().as_secs_f64());
            }
        };
        threads.install(|| (0..workers).into_par_iter().with_max_len(1).for_each(worker));
        let busy = lock(&busy);
        timed.then(|| busy.iter().copied().fold(0.0, f64::max) * workers as f64 / busy.iter().sum::<f64>())
    }
}
