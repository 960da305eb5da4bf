//! Owns a tape, lends it to the language for a call at a time, and finishes it.

use super::scope::Scope;
use super::tape::{Output, Tape, Traced};
use super::trace::Trace;
use crate::base::{DType, Error, ErrorKind, Line, Result};
use std::cell::RefCell;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// A program that is being written, a call at a time.
///
/// ```
/// use sunstar::binding::{Builder, Handle};
///
/// let builder = Builder::new("model.py", 1);
/// let x: Handle = builder.call("model.py", 2, 0, |t| Ok(t.vertices("papers").input("x", [8]).into()))?;
/// builder.call("model.py", 3, 0, |t| Ok(t.output("y", x.value(t)?.exp())))?;
/// assert!(builder.finish()?.plan_run("y")?.to_string().contains("model.py:3"));
/// # Ok::<(), sunstar::Error>(())
/// ```
pub struct Builder {
    tape: RefCell<Tape>,
}

impl Builder {
    /// An empty program, which begins at this line of the binding's user.
    pub fn new(file: &str, line: u32) -> Self {
        Self::beginning_at(Line::new(file, line, 0))
    }

    /// Runs `body` on the root scope. What it records, and any mistake, belongs to the given line, whose column counts
    /// from 1, or is 0 if unknown. `body` may call the builder again.
    ///
    /// The first error is final: each later call returns it, and so does `finish`.
    pub fn call<T>(
        &self,
        file: &str,
        line: u32,
        column: u32,
        body: impl for<'t> FnOnce(Scope<'t>) -> Result<T>,
    ) -> Result<T> {
        let (line, outer) = (Line::new(file, line, column), self.tape.borrow().line);
        self.tape.borrow_mut().go_to(line.clone());
        let result = self.record(body).and_then(|result| result);
        let mut tape = self.tape.borrow_mut();
        tape.line = outer;
        result.map_err(|error| tape.error.get_or_insert(error.at(line)).clone())
    }

    pub(crate) fn beginning_at(line: Line) -> Self {
        Self { tape: RefCell::new(Tape::new(line)) }
    }

    /// Runs `body` on the root scope. The error is the first mistake so far.
    pub(crate) fn record<T>(&self, body: impl for<'t> FnOnce(Scope<'t>) -> T) -> Result<T> {
        let outcome = catch_unwind(AssertUnwindSafe(|| body(Scope::root(Trace::new(&self.tape)))));
        // After a mistake, stand-ins have odd shapes that the user's own code may trip over. The mistake is the cause.
        if let Some(mistake) = &self.tape.borrow().error {
            return Err(mistake.clone());
        }
        outcome.map_err(|payload| *payload.downcast().unwrap_or_else(|theirs| resume_unwind(theirs)))
    }

    pub(crate) fn into_traced(self) -> Result<Traced> {
        let tape = self.tape.into_inner();
        if let Some(error) = tape.error {
            return Err(error);
        }
        if let Some(open) = tape.closures.last() {
            let error = Error::new(ErrorKind::Trace, "this update or loop was begun, but never ended");
            return Err(error.at(tape.ir.source_line(open.line).clone()));
        }
        let real = if tape.needs_f64() { DType::F64 } else { DType::F32 };
        let Tape { mut ir, outputs, assigns, checks, guards, .. } = tape;
        ir.declared.real = real;
        ir.verify("tracing")?;
        let outputs = outputs.into_iter().map(|(name, node, kind)| Output { name, node, dtype: kind.dtype(real) });
        Ok(Traced { ir, outputs: outputs.collect(), assigns, checks, guards })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Builder({} operators)", self.tape.borrow().ir.nodes.len())
    }
}
