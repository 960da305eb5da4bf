//! Shares pieces of work among threads. Which thread takes a piece never changes its result.

use crate::backend::loan::Threads;
use crate::base::fork::Lock;
use crate::target::Work;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

/// The threads of one call.
pub(super) struct Workers<'a> {
    threads: &'a dyn Threads,
    pub count: usize,
    pub choices: &'a Work,
    pub timed: bool,
}

impl<'a> Workers<'a> {
    pub fn new(threads: &'a dyn Threads, choices: &'a Work, timed: bool) -> Self {
        Self { threads, count: threads.count().max(1), choices, timed }
    }

    /// Calls `work(worker, piece)` for each piece. If timed and shared, gives the busiest thread's time over the mean.
    pub fn share(&self, pieces: usize, cost: usize, work: impl Fn(usize, usize) + Sync) -> Option<f64> {
        let workers = self.count.min(pieces);
        if workers <= 1 || cost < self.choices.shared_cost {
            (0..pieces).for_each(|piece| work(0, piece));
            return None;
        }
        let (arrived, next, busy) = (AtomicUsize::new(0), AtomicUsize::new(0), Lock::new(Vec::new()));
        // Workers number themselves, so lent threads cannot give two the same scratch, whatever they do.
        let worker = || {
            let (worker, start) = (arrived.fetch_add(1, Ordering::Relaxed), self.timed.then(Instant::now));
            // Long runs at first keep a thread's reads and writes consecutive; short ones at the end keep all busy.
            let run = |taken: usize| ((pieces - taken) / (4 * workers)).clamp(1, 16);
            let take = |taken: usize| (worker < workers && taken < pieces).then(|| taken + run(taken));
            while let Ok(first) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
                (first..first + run(first)).for_each(|piece| work(worker, piece));
            }
            if let Some(start) = start {
                busy.lock().push(start.elapsed().as_secs_f64());
            }
        };
        self.threads.run(workers, &worker);
        if arrived.load(Ordering::Relaxed) == 0 {
            worker();
        }
        let busy = busy.lock();
        self.timed.then(|| busy.iter().copied().fold(0.0, f64::max) * workers as f64 / busy.iter().sum::<f64>())
    }
}
