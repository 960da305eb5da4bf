//! What the runtime asks of a device, and what a device may ask of a program.

use super::budget::Limits;
use super::host;
use super::loan::Loan;
use super::memory::{Memory, Pool};
use crate::artifact::{Artifact, Signature};
use crate::base::{DType, Error, Result};
use crate::graph::Binding;
use crate::passes::Goal;
use crate::schedule::Phase;
use crate::target::Target;
use std::sync::Arc;

/// A device.
pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> String;

    /// What compiles its kernels, for a person to read.
    fn compiler(&self) -> Result<String>;

    fn pool(&self) -> &Arc<Pool>;

    /// Makes a program ready to run.
    fn prepare(self: Arc<Self>, source: &dyn Source) -> Result<Box<dyn Runnable>>;

    /// The targets whose saved artifacts it can run, the best first.
    fn targets(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Makes an artifact for one of those ready to run.
    fn load(self: Arc<Self>, _: Artifact) -> Result<Box<dyn Runnable>> {
        Err(Error::internal("an interpreter was given kernels"))
    }

    /// New memory of `bytes` bytes, all of which `fill` writes.
    fn upload(&self, bytes: usize, fill: &mut dyn FnMut(&mut [u8])) -> Result<Memory> {
        host::filled(self.pool(), bytes, fill)
    }

    /// Shows `read` the content of `memory`, once all work on it has ended.
    fn download(&self, memory: &Memory, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        read(memory.on_host());
        Ok(())
    }

    /// A table of these rows of another. Each must be within it.
    fn take_rows(&self, table: &Memory, row_bytes: usize, rows: &[usize]) -> Result<Memory> {
        host::take_rows(self.pool(), table, row_bytes, rows, &host::in_turn)
    }

    /// Writes the rows of `from` over these rising rows of a table, which must be the caller's own.
    fn put_rows(&self, table: &mut Memory, rows: &[usize], from: &Memory) -> Result<()> {
        host::put_rows(table, rows, from, &host::in_turn);
        Ok(())
    }

    /// Reads single numbers, and whether some tables are finite, with one wait for all.
    fn inspect(&self, numbers: &[Typed<'_>], tables: &[Typed<'_>]) -> Result<Inspection> {
        inspect_on_host(self, numbers, tables)
    }

    /// Waits for all work to end.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the device's next work wait for what is in the lent stream, if there is one.
    fn follow(&self, _: &Loan) -> Result<()> {
        Ok(())
    }

    /// Makes the lent stream's next work wait for the device's.
    fn precede(&self, _: &Loan) -> Result<()> {
        Ok(())
    }
}

pub(crate) type Typed<'a> = (&'a Memory, DType);

pub(crate) struct Inspection {
    pub numbers: Vec<f64>,
    pub is_finite: bool,
}

pub(super) fn inspect_on_host(
    device: &(impl Backend + ?Sized),
    numbers: &[Typed<'_>],
    tables: &[Typed<'_>],
) -> Result<Inspection> {
    let mut found = Inspection { numbers: Vec::new(), is_finite: true };
    for (memory, dtype) in numbers {
        device.download(memory, &mut |bytes| found.numbers.push(dtype.read(bytes)))?;
    }
    for (memory, dtype) in tables {
        device.download(memory, &mut |bytes| found.is_finite &= dtype.are_finite(bytes))?;
    }
    Ok(found)
}

/// The forms of a program that a device may ask for.
pub(crate) trait Source {
    /// With gradients expanded, and nothing rewritten.
    fn unoptimized(&self) -> Result<(Goal, Signature)>;

    fn artifact(&self, target: Target) -> Result<Artifact>;
}

pub(crate) trait Runnable: Send + Sync {
    fn signature(&self) -> &Signature;

    /// Does all that a call would but allocate its tables and run: builds the adjacency and work lists, on the device.
    /// Gives the most bytes that the call would take at once, unless it is interpreted. It needs no leaves.
    fn rehearse(&self, _: &Call) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Runs the main or the late phase, and returns that phase's results.
    fn run(&self, phase: Phase, call: &mut Call) -> Result<Vec<Memory>>;
}

/// One call's arguments, and what its main phase keeps for the late one.
#[derive(Clone, Default)]
pub(crate) struct Call {
    pub binding: Binding,
    /// The memory of each leaf that is needed.
    pub leaves: Vec<Option<Memory>>,
    pub key: [u32; 2],
    pub loan: Loan,
    pub limits: Limits,
    /// The buffers that outlive the main phase.
    pub buffers: Vec<Option<Memory>>,
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn built_without_cuda() -> Error {
    Error::device("Sunstar was built without CUDA").help("turn on its `cuda-13000` feature")
}
