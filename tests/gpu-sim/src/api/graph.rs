//! Capturing a stream's work as a graph, and replaying it.

use std::cell::Cell;
use std::thread::{self, ThreadId};

use super::launch::inject_failure;
use super::state::{Context, current, driver};
use super::stream::{Work, is_legacy};
use super::{Handle, Out, driver_status, export};
use crate::error::{Code, Error, Result, ensure, fail};
use crate::ledger;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

pub struct Capture {
    pub work: Vec<Work>,
    pub is_invalid: bool,
    mode: u32,
    thread: ThreadId,
}

impl Capture {
    pub fn invalidate(&mut self, code: Code, what: &str) -> Error {
        self.is_invalid = true;
        Error { code, message: format!("{what} is refused during a capture") }
    }
}

thread_local!(static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) });

impl Context {
    /// For calls such as allocation, which a replay would not repeat. The modes say whose captures forbid them.
    pub fn check_unsafe_call(&mut self, what: &str) -> Result {
        let (thread, mode) = (thread::current().id(), THREAD_MODE.get());
        let forbids = |_, capture: &Capture| {
            if capture.thread == thread {
                mode != RELAXED && capture.mode != RELAXED
            } else {
                mode == GLOBAL && capture.mode == GLOBAL
            }
        };
        self.forbid_captures(forbids, Code::CaptureUnsupported, what)
    }
}

export! { driver_status;
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) {
        // SAFETY: the caller passes null or a mode that it owns.
        match unsafe { mode.as_mut() } {
            Some(mode) if *mode <= RELAXED => *mode = THREAD_MODE.replace(*mode),
            _ => fail!(InvalidValue, "this is not a capture mode"),
        }
        Ok(())
    }

    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) {
        let mut driver = current()?;
        ensure!(mode <= RELAXED, InvalidValue, "{mode} is not a capture mode");
        ensure!(!is_legacy(stream), CaptureUnsupported, "the legacy stream cannot be captured");
        let capture = &mut driver.context.streams.get(stream)?.capture;
        ensure!(capture.is_none(), IllegalState, "the stream is already capturing");
        let is_invalid = ledger::with(|ledger| ledger.failing_capture.is_due());
        *capture = Some(Capture { work: Vec::new(), is_invalid, mode, thread: thread::current().id() });
        Ok(())
    }

    fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) {
        let mut driver = current()?;
        if is_legacy(stream) {
            return status.set(0);
        }
        let capture = driver.context.streams.get(stream)?.capture.as_ref();
        status.set(capture.map_or(0, |capture| if capture.is_invalid { 2 } else { 1 }))
    }

    fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) {
        let mut driver = current()?;
        graph.set(0)?;
        let capture = if is_legacy(stream) { None } else { driver.context.streams.get(stream)?.capture.take() };
        let Some(capture) = capture else { fail!(IllegalState, "the stream is not capturing") };
        let may_end = capture.mode == RELAXED || capture.thread == thread::current().id();
        ensure!(may_end, CaptureWrongThread, "another thread began this capture");
        ensure!(!capture.is_invalid, CaptureInvalidated, "an earlier error invalidated the capture");
        graph.set(driver.graphs.add(capture.work))
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, flags: u64) {
        let mut driver = current()?;
        // Freeing a graph's allocations (1) and using its priorities (8) change nothing here.
        ensure!(flags & !(1 | 8) == 0, NotSupported, "the flags {flags:#x} are not modelled");
        let work = driver.graphs.get(graph)?.clone();
        executable.set(driver.context.executables.add(work))
    }

    fn cuGraphUpload(executable: Handle, stream: Handle) {
        runnable(executable, stream).map(drop)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let work = runnable(executable, stream)?;
        inject_failure()?;
        ledger::with(|ledger| ledger.calls.graph_launches += 1);
        work.iter().try_for_each(|work| work())
    }

    fn cuGraphExecDestroy(executable: Handle) {
        driver()?.context.executables.remove(executable).map(drop)
    }

    fn cuGraphDestroy(graph: Handle) {
        driver()?.graphs.remove(graph).map(drop)
    }
}

fn runnable(executable: Handle, stream: Handle) -> Result<Vec<Work>> {
    let context = &mut current()?.context;
    context.forbid_capture(stream, Code::CaptureUnsupported, "launching a graph")?;
    context.executables.get(executable).cloned()
}
