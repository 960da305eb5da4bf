//! Where time goes: nested spans, as folded stacks in `SUNSTAR_PROFILE` and as events for a recording.
//!
//! Spans are opened on the thread that called Sunstar, so work on other threads counts as wall time. When nothing
//! listens, a span costs two loads.

use super::fork::Once;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// One finished span.
#[derive(Clone, Debug)]
pub(crate) struct Event {
    /// Its frames from the outermost, joined by `;`.
    pub stack: String,
    pub start: Instant,
    pub time: Duration,
    /// Its time less that of the spans inside.
    pub own_time: Duration,
    pub work: Option<Work>,
}

/// What a kernel did in its span.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub bytes: f64,
    pub flops: f64,
    /// The busiest thread's time over the mean.
    pub imbalance: Option<f64>,
}

#[derive(Default)]
struct Thread {
    /// The open spans, each with its stack and the time of the spans finished inside it.
    open: Vec<(String, Duration)>,
    unwritten: BTreeMap<String, Duration>,
    recording: Option<Vec<Event>>,
}

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

fn file() -> Option<&'static PathBuf> {
    static FILE: Once<Option<PathBuf>> = Once::new();
    FILE.get_or_init(|| std::env::var_os("SUNSTAR_PROFILE").filter(|path| !path.is_empty()).map(Into::into)).as_ref()
}

pub(crate) fn is_on() -> bool {
    file().is_some() || THREAD.with_borrow(|thread| thread.recording.is_some())
}

/// Runs `work` as a span.
pub(crate) fn span<T>(name: &str, work: impl FnOnce() -> T) -> T {
    if !is_on() {
        return work();
    }
    let _span = Span::open(&[name]);
    work()
}

/// Reports a kernel that was timed by its device.
pub(crate) fn kernel(frames: &[&str], start: Instant, time: Duration, work: Work) {
    push(frames);
    pop(start, time, Some(work));
}

/// Runs `work` and returns the spans that ended on this thread meanwhile.
pub(crate) fn record<T>(work: impl FnOnce() -> T) -> (T, Vec<Event>) {
    let outer = THREAD.with_borrow_mut(|thread| thread.recording.replace(Vec::new()));
    let result = work();
    (result, THREAD.with_borrow_mut(|thread| std::mem::replace(&mut thread.recording, outer)).unwrap_or_default())
}

struct Span(Instant);

impl Span {
    fn open(frames: &[&str]) -> Self {
        push(frames);
        Self(Instant::now())
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        pop(self.0, self.0.elapsed(), None);
    }
}

fn push(frames: &[&str]) {
    THREAD.with_borrow_mut(|thread| {
        let mut stack = thread.open.last().map_or("sunstar", |(stack, _)| stack).to_owned();
        for frame in frames {
            // A user's name must not end its frame or its line.
            stack.push(';');
            stack.extend(frame.chars().map(|c| if c == ';' || c.is_control() { '_' } else { c }));
        }
        thread.open.push((stack, Duration::ZERO));
    });
}

fn pop(start: Instant, time: Duration, work: Option<Work>) {
    THREAD.with_borrow_mut(|thread| {
        let Some((stack, inner)) = thread.open.pop() else { return };
        let own_time = time.saturating_sub(inner);
        if file().is_some() {
            *thread.unwritten.entry(stack.clone()).or_default() += own_time;
        }
        if let Some(events) = &mut thread.recording {
            events.push(Event { stack, start, time, own_time, work });
        }
        match (thread.open.last_mut(), file()) {
            (Some((_, inner)), _) => *inner += time,
            (None, Some(path)) => append(path, &std::mem::take(&mut thread.unwritten)),
            (None, None) => {}
        }
    });
}

/// Lines of `stack microseconds`, in one write so that threads and processes do not interleave.
fn append(path: &PathBuf, stacks: &BTreeMap<String, Duration>) {
    static WARNED: Once<()> = Once::new();
    let file = std::fs::File::options().create(true).append(true).open(path);
    if let Err(cause) = file.and_then(|mut file| file.write_all(folded(stacks).as_bytes())) {
        WARNED.get_or_init(|| eprintln!("sunstar: cannot write the profile {}: {cause}", path.display()));
    }
}

fn folded(stacks: &BTreeMap<String, Duration>) -> String {
    stacks.iter().map(|(stack, time)| format!("{stack} {}\n", (time.as_nanos() + 500) / 1000)).collect()
}
