//! Streams. Work is done at once, unless the stream is capturing it.

use std::sync::Arc;

use super::graph::Capture;
use super::state::{Context, current};
use super::{Handle, Out, driver_status, export};
use crate::error::{Code, Error, Result, ensure};
use crate::ledger;

pub const LEGACY: Handle = 0;

pub type Work = Arc<dyn Fn() -> Result + Send + Sync>;

pub struct Stream {
    /// Whether the legacy stream waits for this one.
    is_blocking: bool,
    pub capture: Option<Capture>,
}

export! { driver_status;
    fn cuStreamCreate(stream: Out<Handle>, flags: u32) {
        ensure!(flags <= 1, InvalidValue, "{flags} is not a stream's flag");
        stream.set(current()?.context.streams.add(Stream { is_blocking: flags == 0, capture: None }))
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        current()?.context.streams.remove(stream).map(drop)
    }

    fn cuStreamSynchronize(stream: Handle) {
        ledger::with(|ledger| ledger.calls.host_waits += 1);
        current()?.context.forbid_capture(stream, Code::CaptureUnsupported, "waiting for the stream")
    }

    fn cuStreamQuery(stream: Handle) {
        current()?.context.forbid_capture(stream, Code::CaptureUnsupported, "querying the stream")
    }
}

pub fn submit(stream: Handle, work: impl Fn() -> Result + Send + Sync + 'static) -> Result {
    if let Some(capture) = current()?.context.capture(stream)? {
        capture.work.push(Arc::new(work));
        return Ok(());
    }
    work()
}

/// The null stream and `CU_STREAM_LEGACY`.
pub fn is_legacy(stream: Handle) -> bool {
    stream <= 1
}

impl Context {
    /// The capture that work on `stream` belongs to, if any. Fails if the stream cannot take work now.
    pub fn capture(&mut self, stream: Handle) -> Result<Option<&mut Capture>> {
        if is_legacy(stream) {
            let what = "using the legacy stream, which waits for blocking streams,";
            return self.forbid_captures(|blocking, _| blocking, Code::CaptureImplicit, what).map(|()| None);
        }
        let capture = self.streams.get(stream)?.capture.as_mut();
        let is_invalid = capture.as_ref().is_some_and(|capture| capture.is_invalid);
        ensure!(!is_invalid, CaptureInvalidated, "an earlier error invalidated the capture");
        Ok(capture)
    }

    /// Fails, and invalidates the capture, if `stream` is capturing.
    pub fn forbid_capture(&mut self, stream: Handle, code: Code, what: &str) -> Result {
        self.capture(stream)?.map_or(Ok(()), |capture| Err(capture.invalidate(code, what)))
    }

    /// The same for every capture that `affects` picks. It is told whether the capture's stream is blocking.
    pub fn forbid_captures(&mut self, affects: impl Fn(bool, &Capture) -> bool, code: Code, what: &str) -> Result {
        let mut error: Option<Error> = None;
        for stream in self.streams.0.values_mut() {
            if let Some(capture) = stream.capture.as_mut().filter(|capture| affects(stream.is_blocking, capture)) {
                error = Some(capture.invalidate(code, what));
            }
        }
        error.map_or(Ok(()), Err)
    }
}
