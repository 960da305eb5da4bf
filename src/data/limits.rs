//! What a file may claim. `docs/data.md` lists these limits.

use crate::base::{Error, ErrorKind, Result};
use crate::graph::MAX_ROWS;

pub const CLASSES: usize = 1 << 20;
pub const FEATURE_WIDTH: usize = 1 << 24;
/// Elements of a feature table that is stored sparsely, so that the file's size does not bound it.
pub const EXPANDED_ELEMENTS: usize = 1 << 32;
/// Vertices beyond two an edge, where only a header or a large id says that they exist.
pub const BARE_VERTICES: usize = 1 << 26;
pub const LINE_BYTES: usize = 1 << 26;
pub const DESCRIPTION_BYTES: usize = 1 << 20;
pub const QUOTED_LINES: usize = 256;
pub const NPY_HEADER_BYTES: usize = 1 << 16;
/// A pickle, which is held whole while it is parsed.
pub const WHOLE_FILE_BYTES: u64 = 1 << 30;
pub const ARCHIVE_DEPTH: usize = 3;
pub const FOLDER_DEPTH: usize = 4;
pub const FOLDER_FILES: usize = 10_000;
/// The most that deflate can expand its input.
pub const DEFLATE_RATIO: u64 = 1032;

/// Refuses a `count` of `what` above `limit`.
pub fn check(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit {
        return Err(Error::new(ErrorKind::Format, format!("{count} {what} are more than the limit of {limit}")));
    }
    Ok(())
}

/// Checks a number of vertices that no table of the file bears out.
pub fn check_vertices(vertices: usize, edges: usize) -> Result<()> {
    let limit = edges.saturating_mul(2).saturating_add(BARE_VERTICES).min(MAX_ROWS);
    check(vertices, limit, &format!("vertices for {edges} edges"))
}

/// The zeroed table for features that are stored sparsely.
pub fn expanded(rows: usize, width: usize) -> Result<Vec<f32>> {
    check(width, FEATURE_WIDTH, "features a vertex")?;
    check(rows.saturating_mul(width), EXPANDED_ELEMENTS, "feature values")?;
    zeros(rows * width)
}

/// A zeroed buffer, or an error where `vec!` would abort. Its pages cost nothing until they are written.
pub fn zeros<T: bytemuck::Zeroable>(length: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(length).map_err(|()| {
        let bytes = length.saturating_mul(size_of::<T>());
        Error::new(ErrorKind::OutOfMemory, format!("there is not enough memory for {bytes} bytes"))
    })
}
