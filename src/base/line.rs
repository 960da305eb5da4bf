//! A line of the user's source, in Rust or in the language of a binding.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

/// A file, a line and a column.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub file: Arc<str>,
    pub line: u32,
    /// From 1, or 0 if it is not known.
    pub column: u32,
    /// The same, if it is Rust code of this process: what `Error::location` gives.
    pub location: Option<&'static Location<'static>>,
}

impl Line {
    pub fn new(file: &str, line: u32, column: u32) -> Self {
        Self { file: file.into(), line, column, location: None }
    }
}

impl From<&'static Location<'static>> for Line {
    fn from(location: &'static Location<'static>) -> Self {
        Self { location: Some(location), ..Self::new(location.file(), location.line(), location.column()) }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if self.column == 0 { Ok(()) } else { write!(f, ":{}", self.column) }
    }
}
