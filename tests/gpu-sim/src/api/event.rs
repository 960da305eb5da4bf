//! Events. Their times are the host's, and say nothing about a card.

use std::time::Instant;

use super::state::current;
use super::{Handle, Out, driver_status, export};
use crate::error::{Code, Result, ensure, fail};
use crate::ledger;

const DISABLE_TIMING: u32 = 2;

#[derive(Clone, Copy)]
pub struct Event {
    is_timed: bool,
    mark: Mark,
    stream: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unrecorded,
    At(Instant),
    CapturedOn(Handle),
}

export! { driver_status;
    fn cuEventCreate(event: Out<Handle>, flags: u32) {
        ensure!(flags <= 3, NotSupported, "the flags {flags:#x} are not modelled");
        let is_timed = flags & DISABLE_TIMING == 0;
        event.set(current()?.context.events.add(Event { is_timed, mark: Mark::Unrecorded, stream: 0 }))
    }

    fn cuEventDestroy_v2(event: Handle) {
        current()?.context.events.remove(event).map(drop)
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        let context = &mut current()?.context;
        let mark = if context.capture(stream)?.is_some() { Mark::CapturedOn(stream) } else { Mark::At(Instant::now()) };
        let event = context.events.get(event)?;
        (event.mark, event.stream) = (mark, stream as u64);
        Ok(())
    }

    fn cuEventSynchronize(event: Handle) {
        ledger::with(|ledger| ledger.calls.host_waits += 1);
        uncaptured(event).map(drop)
    }

    fn cuEventQuery(event: Handle) {
        uncaptured(event).map(drop)
    }

    fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) {
        milliseconds.set(elapsed(start, end)?)
    }

    fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: Handle, end: Handle) {
        milliseconds.set(elapsed(start, end)?)
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        ensure!(flags == 0, NotSupported, "the flags {flags:#x} are not modelled");
        let context = &mut current()?.context;
        let Event { mark, stream: awaited, .. } = *context.events.get(event)?;
        ledger::with(|ledger| ledger.waits.push([stream as u64, awaited, ledger.calls.kernel_launches]));
        match mark {
            Mark::At(_) => context.forbid_capture(stream, Code::CaptureIsolation, "waiting for uncaptured work"),
            Mark::CapturedOn(other) if other != stream => fail!(NotSupported, "forking a capture is not modelled"),
            _ => context.capture(stream).map(drop),
        }
    }
}

fn uncaptured(event: Handle) -> Result<Event> {
    let context = &mut current()?.context;
    let event = *context.events.get(event)?;
    if let Mark::CapturedOn(stream) = event.mark {
        if let Ok(Some(capture)) = context.capture(stream) {
            capture.is_invalid = true;
        }
        fail!(CapturedEvent, "the event was last recorded in a capture");
    }
    Ok(event)
}

fn elapsed(start: Handle, end: Handle) -> Result<f32> {
    let time = |event| match uncaptured(event)? {
        Event { is_timed: true, mark: Mark::At(time), .. } => Ok(time),
        _ => fail!(InvalidHandle, "the event has not been recorded, or was created without timing"),
    };
    let (start, end) = (time(start)?, time(end)?);
    // Each difference stops at zero, so this is negative if the end came first.
    Ok(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
}
