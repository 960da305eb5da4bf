//! Ctrl-C and its like. A signal ends the command at once, until the command has something to lose or to clear away.

use super::report::Outcome;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Instant;

/// The exit status of a command that a signal stopped, as a shell gives it.
pub const STATUS: u8 = 130;
/// Signals within this many milliseconds are one: `timeout`, for one, signals its child and then the whole group.
const ECHO: u64 = 500;
const STOPPED: &str = "stopped by a signal";

static IS_DEFERRED: AtomicBool = AtomicBool::new(false);
static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);
/// The milliseconds from then to the first signal, or `u64::MAX`.
static FIRST: AtomicU64 = AtomicU64::new(u64::MAX);

#[derive(Debug, thiserror::Error)]
pub enum Interrupted {
    #[error("{STOPPED}")]
    Plainly,
    #[error(
        "stopped after {0} steps; --checkpoint and --save, if given, hold the run so far, and --resume goes on from the checkpoint"
    )]
    After(u64),
}

/// It needs no thread, so a signal to the group is noted before the death of a compiler in that group can be.
#[expect(unsafe_code, reason = "the standard library has no signals")]
pub fn listen() {
    extern "C" fn note(_: libc::c_int) {
        let now = BEGAN.elapsed().as_millis() as u64;
        // A second Ctrl-C does not wait. Files are replaced whole, so that is safe too.
        if now.saturating_sub(FIRST.fetch_min(now, SeqCst)) > ECHO || !IS_DEFERRED.load(SeqCst) {
            super::report::exit_now(STATUS, format_args!("{STOPPED}"));
        }
    }
    LazyLock::force(&BEGAN);
    let handler = note as extern "C" fn(libc::c_int) as libc::sighandler_t;
    // SAFETY: the handler reads the clock and atomics, and calls `exit_now`, all of which a handler may do.
    unsafe {
        libc::signal(libc::SIGINT, handler);
        libc::signal(libc::SIGTERM, handler);
        // Under `nohup` a hang-up stays ignored.
        #[cfg(unix)]
        if libc::signal(libc::SIGHUP, libc::SIG_IGN) != libc::SIG_IGN {
            libc::signal(libc::SIGHUP, handler);
        }
    }
}

/// From now on a signal is only noted, and the command must look for it.
pub fn defer() {
    IS_DEFERRED.store(true, SeqCst);
}

/// Holds a signal back until `work` is done, and then lets it do what it would have done.
pub fn after<T>(work: impl FnOnce() -> T) -> T {
    let was_deferred = IS_DEFERRED.swap(true, SeqCst);
    let done = work();
    IS_DEFERRED.store(was_deferred, SeqCst);
    if came() && !was_deferred {
        super::report::exit_now(STATUS, format_args!("{STOPPED}"));
    }
    done
}

pub fn came() -> bool {
    FIRST.load(SeqCst) != u64::MAX
}

pub fn check() -> Outcome {
    if came() { Err(Interrupted::Plainly.into()) } else { Ok(()) }
}

/// What a signal makes of an outcome. It reaches the C compiler too, whose failure is then no news; others' are.
pub fn settle(outcome: Outcome) -> Outcome {
    let is_of_device = |error: &sunstar::Error| error.kind() == sunstar::ErrorKind::Device;
    match outcome {
        Err(error) if !error.downcast_ref().is_some_and(is_of_device) => Err(error),
        other => check().and(other),
    }
}
