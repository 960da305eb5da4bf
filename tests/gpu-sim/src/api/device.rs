//! Starting the driver, and asking about it and its one device.

use std::ffi::{CStr, c_char};

use super::state::{driver, initialise};
use super::{Out, driver_status, export};
use crate::card::{CARD, DEFAULT_SHARED, MAX_BLOCK, MAX_CONSTANT, MAX_GRID, MAX_THREADS};
use crate::error::{Result, describe, ensure, error, fail};

export! { driver_status;
    fn cuInit(flags: u32) {
        ensure!(flags == 0, InvalidValue, "the flags must be 0");
        initialise();
        Ok(())
    }

    fn cuDriverGetVersion(version: Out<u32>) {
        version.set(CARD.driver_version)
    }

    fn cuGetErrorName(code: u32, name: Out<*const c_char>) {
        name.set(std::ptr::null())?;
        name.set(known_error(code)?.0.as_ptr())
    }

    fn cuGetErrorString(code: u32, text: Out<*const c_char>) {
        text.set(std::ptr::null())?;
        text.set(known_error(code)?.1.as_ptr())
    }

    fn cuDeviceGetCount(count: Out<i32>) {
        check_device(0)?;
        count.set(1)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) {
        check_device(ordinal)?;
        device.set(ordinal)
    }

    fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32) {
        check_device(device)?;
        ensure!(!name.is_null() && capacity > 0, InvalidValue, "there is no room for the name");
        let mut text = format!("simulated GPU (sm_{})", CARD.arch).into_bytes();
        text.truncate(capacity as usize - 1);
        text.push(0);
        // SAFETY: the caller has room for `capacity` bytes, and the text is no longer.
        unsafe { name.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
        Ok(())
    }

    fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: i32) {
        check_device(device)?;
        bytes.set(CARD.memory)
    }

    fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) {
        check_device(device)?;
        value.set(device_attribute(attribute)?)
    }
}

pub fn check_device(device: i32) -> Result {
    drop(driver()?);
    ensure!(device == 0, InvalidDevice, "there is no device {device}");
    Ok(())
}

fn known_error(code: u32) -> Result<(&'static CStr, &'static CStr)> {
    describe(code).ok_or_else(|| error!(InvalidValue, "the simulator never returns the error {code}"))
}

/// By the numbers of `CUdevice_attribute`. Sizes that no check depends on are an H100's.
fn device_attribute(attribute: u32) -> Result<u32> {
    Ok(match attribute {
        1 => MAX_THREADS,
        2..=4 => MAX_BLOCK[attribute as usize - 2],
        5..=7 => MAX_GRID[attribute as usize - 5],
        8 => DEFAULT_SHARED as u32,
        9 => MAX_CONSTANT as u32,
        10 => 32,                              // WARP_SIZE
        12 | 82 => 65536,                      // MAX_REGISTERS_PER_BLOCK, and PER_MULTIPROCESSOR
        16 => 132,                             // MULTIPROCESSOR_COUNT
        38 => 50 << 20,                        // L2_CACHE_SIZE
        39 => 2048,                            // MAX_THREADS_PER_MULTIPROCESSOR
        41 | 115 => 1,                         // UNIFIED_ADDRESSING, MEMORY_POOLS_SUPPORTED
        75 => CARD.arch / 10,                  // COMPUTE_CAPABILITY_MAJOR
        76 => CARD.arch % 10,                  // COMPUTE_CAPABILITY_MINOR
        81 => CARD.max_shared() as u32 + 1024, // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
        97 => CARD.max_shared() as u32,        // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        106 => 32,                             // MAX_BLOCKS_PER_MULTIPROCESSOR
        _ => fail!(NotSupported, "the device attribute {attribute} is not modelled"),
    })
}
