//! Long pieces of work on threads that last only as long as the work.
//!
//! A pool's threads would not do: the caller may be one of them, holding a lock, and a forked child has none.

use super::fork::{Lock, Once};
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many threads this process can run at once.
pub(crate) fn cores() -> usize {
    static CORES: Once<usize> = Once::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, usize::from))
}

/// Maps on at most `threads` threads, the caller's among them. After a failure no more work is begun.
pub(crate) fn in_parallel<I: Sync, O: Send, E: Send>(
    threads: usize,
    inputs: &[I],
    work: impl Fn(&I) -> Result<O, E> + Sync,
) -> Result<Vec<O>, E> {
    let (next, outputs) = (AtomicUsize::new(0), Lock::new(Vec::new()));
    let worker = || {
        while let at = next.fetch_add(1, Ordering::Relaxed)
            && let Some(input) = inputs.get(at)
        {
            let output = work(input).inspect_err(|_| next.store(inputs.len(), Ordering::Relaxed));
            outputs.lock().push((at, output));
        }
    };
    std::thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        for _ in 1..threads.min(inputs.len()) {
            _ = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, worker);
        }
        worker();
    });
    let mut outputs = std::mem::take(&mut *outputs.lock());
    outputs.sort_by_key(|(at, _)| *at);
    outputs.into_iter().map(|(_, output)| output).collect()
}
