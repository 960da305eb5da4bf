//! The primary context, and which threads have it current.

use super::device::check_device;
use super::state::{CURRENT, Context, PRIMARY, current, driver};
use super::{Handle, Out, driver_status, export};
use crate::error::{Code, ensure};

export! { driver_status;
    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) {
        check_device(device)?;
        context.set(PRIMARY)?;
        driver()?.retained += 1;
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        check_device(device)?;
        let mut driver = driver()?;
        ensure!(driver.retained > 0, InvalidContext, "the context is not retained");
        driver.retained -= 1;
        if driver.retained == 0 {
            driver.context = Context::default();
        }
        Ok(())
    }

    fn cuCtxSetCurrent(context: Handle) {
        drop(driver()?);
        ensure!(context == 0 || context == PRIMARY, InvalidContext, "{context:#x} is not a context");
        CURRENT.set(context);
        Ok(())
    }

    fn cuCtxGetCurrent(context: Out<Handle>) {
        drop(driver()?);
        context.set(CURRENT.get())
    }

    fn cuCtxGetDevice(device: Out<i32>) {
        drop(current()?);
        device.set(0)
    }

    fn cuCtxSynchronize() {
        current()?.context.forbid_captures(|_, _| true, Code::CaptureUnsupported, "waiting for the whole context")
    }
}
