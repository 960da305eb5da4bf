//! Launching a kernel within the card's limits.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::memory::check_host;
use super::module::Function;
use super::state::current;
use super::stream::submit;
use super::{Handle, driver_status, export};
use crate::card::{MAX_BLOCK, MAX_GRID};
use crate::error::{Result, ensure, fail};
use crate::ledger::{self, Record};
use crate::machine::code::Kernel;
use crate::machine::{self, Launch};
use crate::memory::Buffer;

export! { driver_status;
    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        dynamic_shared: u32,
        stream: Handle,
        arguments: *const *const u8,
        extra: usize,
    ) {
        let function = current()?.context.functions.get(function)?.clone();
        ensure!(extra == 0, NotSupported, "arguments passed through `extra` are not modelled");
        let launch = Launch {
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            dynamic_shared: dynamic_shared as usize,
            // SAFETY: the caller passes a pointer to each of the kernel's arguments.
            parameters: unsafe { copy_arguments(&function.kernel, arguments) }?,
        };
        check_limits(&function, &launch)
            .map_err(|error| error.within(format_args!("kernel `{}`", function.kernel.name)))?;
        inject_failure()?;
        ledger::with(|ledger| ledger.calls.kernel_launches += 1);
        // A graph does not keep its kernels' modules loaded.
        let function = Arc::downgrade(&function);
        submit(stream, move || {
            let Some(function) = function.upgrade() else {
                fail!(InvalidHandle, "the kernel's module has been unloaded");
            };
            run(&function.kernel, &launch)
        })
    }
}

pub fn inject_failure() -> Result {
    ensure!(!ledger::with(|ledger| ledger.failing_launch.is_due()), OutOfResources, "this launch fails on request");
    Ok(())
}

/// # Safety
/// `arguments` is null, or has for each parameter a pointer that is null or good for the parameter's size.
unsafe fn copy_arguments(kernel: &Kernel, arguments: *const *const u8) -> Result<Vec<Buffer>> {
    ensure!(kernel.parameters.is_empty() || !arguments.is_null(), InvalidValue, "the arguments are missing");
    let copy = |(index, size)| {
        // SAFETY: the caller's promise, and the list is not null.
        let argument = unsafe { *arguments.add(index) };
        check_host(argument as usize)?;
        let buffer = Buffer::new(size);
        // SAFETY: the caller's promise, and the buffer is new. A raw copy allows for a struct's padding.
        unsafe { buffer.pointer(0, size).copy_from_nonoverlapping(argument, size) };
        Ok(buffer)
    };
    kernel.parameters.iter().filter_map(|slot| slot.size).enumerate().map(copy).collect()
}

fn check_limits(function: &Function, launch: &Launch) -> Result {
    for (what, extents, limits) in [("grid", launch.grid, MAX_GRID), ("block", launch.block, MAX_BLOCK)] {
        let fits = extents.iter().zip(limits).all(|(extent, limit)| (1..=limit).contains(extent));
        ensure!(fits, InvalidValue, "the {what} {extents:?} is empty or over the limit of {limits:?}");
    }
    let (threads, limit) = (launch.block.iter().product::<u32>(), function.max_threads());
    ensure!(threads <= limit, InvalidValue, "{threads} threads in a block are over the limit of {limit}");
    let required = function.kernel.required_block.unwrap_or(launch.block);
    ensure!(launch.block == required, InvalidValue, "the block must be {required:?}");
    let (shared, limit) = (launch.dynamic_shared, function.max_dynamic_shared.load(Relaxed));
    ensure!(shared <= limit, InvalidValue, "{shared} bytes of dynamic shared memory are over the limit of {limit}");
    Ok(())
}

fn run(kernel: &Kernel, launch: &Launch) -> Result {
    let recording = ledger::with(|ledger| ledger.recording);
    let blocks = machine::run(kernel, launch, recording)?;
    if recording {
        let kernel = CString::new(&*kernel.name).unwrap_or_default();
        ledger::with(|ledger| ledger.launches.push(Record { kernel, grid: launch.grid, block: launch.block, blocks }));
    }
    Ok(())
}
