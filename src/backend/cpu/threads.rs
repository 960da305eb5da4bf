//! A CPU device's own threads.
//!
//! Invariant: the caller works on its own launch, and then waits only for helpers that have begun on it. It never waits
//! as a rayon thread does, by taking other jobs, which in a caller's pool would pile calls up on one stack.

use crate::backend::loan::Threads;
use crate::base::fork::{Lock, Uninherited};
use crate::base::parallel::cores;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::Cell;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

/// How long the caller stays awake for the helpers' last pieces, and they for its next launch. Most come sooner than a
/// thread could be woken.
const AWAKE: Duration = Duration::from_micros(200);

thread_local! {
    /// Set while a helper stays awake.
    static LAST_WORKED: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub(super) struct OwnThreads {
    pub count: usize,
    /// All threads but the caller's, started on first need in each process. If that fails, the caller does everything.
    helpers: Lock<Option<Uninherited<Option<Arc<ThreadPool>>>>>,
}

type Work<'a> = &'a (dyn Fn() + Sync);

/// A helper reads it for as long as it works. One that comes late finds nothing.
type Offer = RwLock<Option<Work<'static>>>;

impl OwnThreads {
    pub fn new(count: Option<usize>) -> Self {
        Self { count: count.unwrap_or_else(cores).max(1), helpers: Lock::default() }
    }

    fn helpers(&self) -> Option<Arc<ThreadPool>> {
        let mut helpers = self.helpers.lock();
        if let Some(started) = helpers.as_mut().and_then(Uninherited::get_mut) {
            return started.clone();
        }
        let builder = ThreadPoolBuilder::new().num_threads(self.count - 1).thread_name(|at| format!("sunstar-{at}"));
        let started = builder.build().ok().map(Arc::new);
        *helpers = Some(Uninherited::new(started.clone()));
        started
    }
}

impl Threads for OwnThreads {
    fn count(&self) -> usize {
        self.count
    }

    fn run(&self, workers: usize, work: Work<'_>) {
        let Some(helpers) = self.helpers() else { return work() };
        // SAFETY: helpers use the reference only under the offer's lock, and `Withdrawal` takes it out under that lock
        // before this function returns or unwinds.
        let offer = Arc::new(RwLock::new(Some(unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) })));
        let _withdrawal = Withdrawal(offer.clone());
        helpers.spawn(move || help(&offer, workers - 1));
        work();
    }
}

/// Works as one of `helpers`. The rest are called by halves, so that no thread has many to wake.
fn help(offer: &Arc<Offer>, helpers: usize) {
    take_part(offer, helpers);
    // The next launch is seldom far off. A job that this takes meanwhile only moves the time on.
    if LAST_WORKED.replace(Some(Instant::now())).is_none() {
        while LAST_WORKED.get().is_some_and(|last| last.elapsed() < AWAKE) {
            if rayon::yield_now() != Some(rayon::Yield::Executed) {
                std::thread::yield_now();
            }
        }
        LAST_WORKED.set(None);
    }
}

fn take_part(offer: &Arc<Offer>, mut helpers: usize) {
    let Ok(open) = offer.try_read() else { return };
    let Some(work) = *open else { return };
    while helpers > 1 {
        let (offer, called) = (offer.clone(), helpers.div_ceil(2));
        helpers -= called;
        rayon::spawn(move || help(&offer, called));
    }
    work();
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
