//! The `.npy` format: a Python dictionary that describes an array, and then its elements.
//!
//! The header is parsed here because its length and shape must be checked before anything acts on them.

use super::array::{Array, Layout};
use crate::backend::mapped;
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::{Features, limits};
use std::io::Read;

pub const MAGIC: &[u8] = b"\x93NUMPY";

pub(super) fn open(entry: &Entry) -> Result<Array<'_>> {
    Ok(open_at(entry)?.0)
}

/// The layout alone, even of elements that cannot be read.
pub(super) fn layout(entry: &Entry) -> Result<Layout> {
    Ok(read_header(entry, &mut entry.open()?)?.0)
}

/// Reads a table of features, or with `--memory-map` checks it and leaves it in the file.
pub fn features(entry: &Entry) -> Result<Option<Features>> {
    let (array, start) = open_at(entry)?;
    let (rows, width) = array.table_shape()?;
    limits::check(width, limits::FEATURE_WIDTH, "features a vertex").map_err(|error| entry.blame(error))?;
    if !entry.options().memory_map {
        return Ok(Features::new(array.table()?, width));
    }
    let unfit = || {
        entry
            .error("only an uncompressed table of float32 in C order can be memory-mapped")
            .help("save it with numpy.save(path, numpy.ascontiguousarray(x, 'float32')), or leave out --memory-map")
    };
    let file = entry.plain_file()?.filter(|_| array.layout.is_plain_f32()).ok_or_else(unfit)?;
    // Checking through the map would make every page resident.
    array.check_table()?;
    let map = mapped::map(&file).map_err(|cause| entry.unreadable(cause))?;
    Features::mapped(map, start, rows, width).map(Some).ok_or_else(unfit)
}

/// The array, and where its elements start.
fn open_at(entry: &Entry) -> Result<(Array<'_>, usize)> {
    let mut content = entry.open()?;
    let (layout, start) = read_header(entry, &mut content)?;
    Ok((Array::new(entry, layout, content, entry.most_bytes()?.saturating_sub(start as u64))?, start))
}

fn read_header(entry: &Entry, content: &mut dyn Read) -> Result<(Layout, usize)> {
    let mut take = |length: usize| {
        let mut bytes = vec![0; length];
        content.read_exact(&mut bytes).map(|()| bytes).map_err(|cause| entry.unreadable(cause))
    };
    let length_bytes = match take(8)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        _ => return Err(entry.error("it is not an .npy file of version 1, 2 or 3")),
    };
    let length = take(length_bytes)?.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    limits::check(length, limits::NPY_HEADER_BYTES, "bytes of header").map_err(|error| entry.blame(error))?;
    let layout = parse_header(&String::from_utf8_lossy(&take(length)?));
    Ok((layout.ok_or_else(|| entry.error("the header does not describe a plain array"))?, 8 + length_bytes + length))
}

fn parse_header(header: &str) -> Option<Layout> {
    let header: String = header.replace('"', "'").split_whitespace().collect();
    let value = |key: &str| Some(header.split_once(&format!("'{key}':"))?.1);
    let descr = value("descr")?.strip_prefix('\'')?.split_once('\'')?.0.to_owned();
    let fortran = match value("fortran_order")?.split([',', '}']).next()? {
        "True" => true,
        "False" => false,
        _ => return None,
    };
    let axes = value("shape")?.strip_prefix('(')?.split_once(')')?.0.split_terminator(',');
    // Python 2 wrote an L after some integers.
    let shape = axes.map(|axis| axis.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    Some(Layout { descr, shape, fortran })
}
