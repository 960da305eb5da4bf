//! The one error type.

use super::line::Line;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

/// The result of anything in Sunstar that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The traced closure misuses the language.
    Trace,
    /// An argument, input, graph or state does not fit what was asked of it.
    Input,
    /// A file's content is broken, ambiguous or past a limit.
    Format,
    /// A file or download could not be read or written.
    Io,
    /// A device, its driver or its compiler is missing or failed.
    Device,
    /// The device has too little memory.
    OutOfMemory,
    /// A value that must be finite, such as the loss, is not.
    NotFinite,
    /// A bug in Sunstar.
    Internal,
    /// Another rank has failed, has left, or is doing something else.
    Peer,
}

/// An error that names its cause and, where there is one, the way out.
///
/// ```
/// # use sunstar::*;
/// let error = Program::trace(|t| t.output("y", t.input("x", [8]).reshape([3, 3]))).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Trace);
/// assert!(error.to_string().contains("cannot reshape a row of [8]"));
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    line: Option<Line>,
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line of the caller's source that is at fault, for a mistake in a traced closure.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.line.as_ref()?.location
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), help: None, line: None }))
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub(crate) fn device(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Device, message)
    }

    pub(crate) fn io(action: &str, path: &std::path::Path, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message).help("this is a bug in Sunstar, not in your program")
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).help = Some(help.into());
        self
    }

    pub(crate) fn at(mut self, line: Line) -> Self {
        Arc::make_mut(&mut self.0).line = Some(line);
        self
    }

    /// Says what was being handled: `context: message`.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{context}: {}", details.message);
        self
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = &self.line {
            write!(f, "{line}: ")?;
        }
        f.write_str(&self.message)?;
        match &self.help {
            Some(help) => write!(f, "\nhelp: {help}"),
            None => Ok(()),
        }
    }
}

// `main` and `unwrap` print errors with `Debug`, and a person should be able to read that too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Help for a misspelt name: the nearest known one, or all of them if none is near.
pub(crate) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 12;
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none".into(),
        Some(best) if likeness(best) >= 0.5 => format!("did you mean {best:?}?"),
        Some(_) => {
            let names: Vec<String> = known.iter().take(LISTED).map(|name| format!("{name:?}")).collect();
            format!("the names are {}{}", names.join(", "), if known.len() > LISTED { ", ..." } else { "" })
        }
    }
}
