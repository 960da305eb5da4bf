//! Shares pieces of work among threads. Which thread takes a piece never changes its result.
//!
//! Invariant: the caller works on its own launch, and then waits only for helpers that have begun on it. It never waits
//! as a rayon thread does, by taking other jobs, which in a caller's pool would pile calls up on one stack.

use crate::base::fork::{Lock, Uninherited};
use crate::base::parallel::cores;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

/// The vector operations below which waking another thread takes longer than the work.
const WORTH_SHARING: usize = 1 << 17;
/// How long the caller stays awake for the helpers' last pieces. Most end sooner than it could be woken.
const AWAKE: Duration = Duration::from_micros(200);

pub(super) struct Team {
    size: usize,
    /// All threads but the caller's, started on first need in each process. If that fails, the caller does everything.
    helpers: Lock<Option<Uninherited<Option<Arc<ThreadPool>>>>>,
}

impl Team {
    pub fn new(size: Option<usize>) -> Self {
        Self { size: size.unwrap_or_else(cores).max(1), helpers: Lock::default() }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Calls `work(worker, piece)` for each piece. If `timed` and shared, gives the busiest thread's time over the mean.
    pub fn share(&self, pieces: usize, cost: usize, timed: bool, work: impl Fn(usize, usize) + Sync) -> Option<f64> {
        let workers = self.size.min(pieces);
        let Some(helpers) = (workers > 1 && cost >= WORTH_SHARING).then(|| self.helpers()).flatten() else {
            (0..pieces).for_each(|piece| work(0, piece));
            return None;
        };
        let (next, busy) = (AtomicUsize::new(0), Lock::new(Vec::new()));
        let worker = |worker: usize| {
            let start = timed.then(Instant::now);
            // Long runs at first keep a thread's reads and writes consecutive; short ones at the end keep all busy.
            let run = |taken: usize| ((pieces - taken) / (4 * workers)).clamp(1, 16);
            let take = |taken: usize| (taken < pieces).then(|| taken + run(taken));
            while let Ok(first) = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
                (first..first + run(first)).for_each(|piece| work(worker, piece));
            }
            if let Some(start) = start {
                busy.lock().push(start.elapsed().as_secs_f64());
            }
        };
        with_help(&helpers, workers, &worker);
        let busy = busy.lock();
        timed.then(|| busy.iter().copied().fold(0.0, f64::max) * workers as f64 / busy.iter().sum::<f64>())
    }

    fn helpers(&self) -> Option<Arc<ThreadPool>> {
        let mut helpers = self.helpers.lock();
        if let Some(started) = helpers.as_mut().and_then(Uninherited::get_mut) {
            return started.clone();
        }
        let builder = ThreadPoolBuilder::new().num_threads(self.size - 1).thread_name(|at| format!("sunstar-{at}"));
        let started = builder.build().ok().map(Arc::new);
        *helpers = Some(Uninherited::new(started.clone()));
        started
    }
}

type Worker<'a> = &'a (dyn Fn(usize) + Sync);

/// A helper reads it for as long as it works. One that comes late finds nothing.
type Offer = RwLock<Option<Worker<'static>>>;

/// Calls `worker(0)`, and meanwhile has helpers that are free call it with the other numbers below `workers`.
fn with_help(helpers: &ThreadPool, workers: usize, worker: Worker<'_>) {
    // SAFETY: helpers use the reference only under the offer's lock, and `Withdrawal` takes it out under that lock
    // before this function returns or unwinds.
    let lent = unsafe { std::mem::transmute::<Worker<'_>, Worker<'static>>(worker) };
    let offer = Arc::new(RwLock::new(Some(lent)));
    let _withdrawal = Withdrawal(offer.clone());
    helpers.spawn(move || help(&offer, 1..workers));
    worker(0);
}

/// Works as the first of `workers`. The rest are called by halves, so that no thread has many to wake.
fn help(offer: &Arc<Offer>, mut workers: Range<usize>) {
    let Ok(open) = offer.try_read() else { return };
    let Some(worker) = *open else { return };
    while workers.len() > 1 {
        let (offer, upper) = (offer.clone(), workers.start.midpoint(workers.end)..workers.end);
        workers.end = upper.start;
        rayon::spawn(move || help(&offer, upper));
    }
    worker(workers.start);
}

struct Withdrawal(Arc<Offer>);

impl Drop for Withdrawal {
    fn drop(&mut self) {
        let began = Instant::now();
        while began.elapsed() < AWAKE {
            match self.0.try_write() {
                Ok(mut offer) => return *offer = None,
                Err(_) => std::thread::yield_now(),
            }
        }
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
