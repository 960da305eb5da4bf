//! Everything that the driver remembers, behind one lock.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use super::Handle;
use super::blas::Blas;
use super::event::Event;
use super::module::{Function, Module};
use super::stream::{Stream, Work};
use crate::error::{Result, ensure, error};
use crate::ledger::Live;
use crate::memory::heap::Owner;

/// The handle of the primary context, the only one there is.
pub const PRIMARY: Handle = 0x100;

#[derive(Default)]
pub struct Driver {
    pub initialised: bool,
    pub retained: usize,
    pub context: Context,
    pub graphs: Table<Vec<Work>>,
}

/// What is destroyed when the last user releases the context.
#[derive(Default)]
pub struct Context {
    pub allocations: HashMap<u64, (Owner, Arc<Live>)>,
    pub pinned: HashMap<usize, Vec<u128>>,
    pub modules: Table<Module>,
    pub functions: Table<Arc<Function>>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub executables: Table<Vec<Work>>,
    pub blas: Table<Blas>,
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);

thread_local!(pub static CURRENT: Cell<Handle> = const { Cell::new(0) });

pub fn initialise() {
    DRIVER.lock().unwrap().initialised = true;
}

pub fn driver() -> Result<MutexGuard<'static, Driver>> {
    let driver = DRIVER.lock().unwrap();
    ensure!(driver.initialised, NotInitialized, "cuInit has not been called");
    Ok(driver)
}

/// The driver, for a call that needs a context.
pub fn current() -> Result<MutexGuard<'static, Driver>> {
    let driver = driver()?;
    ensure!(CURRENT.get() == PRIMARY, InvalidContext, "no context is current on this thread");
    ensure!(driver.retained > 0, ContextDestroyed, "the current context has been released");
    Ok(driver)
}

pub struct Table<T>(pub HashMap<Handle, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(HashMap::new())
    }
}

impl<T> Table<T> {
    pub fn add(&mut self, item: T) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = NEXT.fetch_add(16, Relaxed);
        self.0.insert(handle, item);
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        self.0.get_mut(&handle).ok_or_else(|| error!(InvalidHandle, "{handle:#x} is not a live handle of this kind"))
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.get(handle)?;
        Ok(self.0.remove(&handle).expect("it was just found"))
    }
}
