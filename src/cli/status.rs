//! The one place where failures become exit statuses.

use super::report::{Outcome, tell};
use super::signals::{self, Interrupted};
use std::io::{self, Write};
use std::process::ExitCode;

pub fn conclude(outcome: Outcome, out: &mut dyn Write) -> ExitCode {
    match signals::settle(outcome.and_then(|()| Ok(out.flush()?))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Interrupted>() => {
            tell(error);
            signals::STATUS.into()
        }
        Err(error) => match error.downcast_ref::<io::Error>() {
            // Whoever reads our output has seen enough, as `head` does.
            Some(cause) if cause.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
            Some(cause) => fail(format_args!("cannot write the output: {cause}")),
            None => fail(error),
        },
    }
}

pub fn fail(error: impl std::fmt::Display) -> ExitCode {
    tell(format_args!("error: {error}"));
    ExitCode::FAILURE
}
