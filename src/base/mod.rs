//! Errors, shapes, element types and the hash: what every other folder builds on.

mod dtype;
mod env;
mod error;
pub(crate) mod files;
pub(crate) mod fork;
pub(crate) mod hash;
mod init;
mod line;
pub(crate) mod parallel;
pub(crate) mod profile;
mod recent;
mod shape;
mod stored;

pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use init::Init;

pub(crate) use env::bytes_from_env;
pub(crate) use error::nearest;
pub(crate) use line::Line;
pub(crate) use recent::Recent;
pub(crate) use shape::Shape;
pub(crate) use stored::{StoredDType, StoredInit};
