//! The `.npy` format: a Python dictionary that describes an array, and then its elements.

use super::array::{Array, Layout};
use crate::backend::mapped;
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::{Features, limits};
use ndarray_npy::npy::header::Header;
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

/// The library that parses the header has no limits of its own, so its length and nesting are checked first.
fn read_header(entry: &Entry, content: &mut dyn Read) -> Result<(Layout, usize)> {
    let mut bytes = vec![0; 12];
    content.read_exact(&mut bytes).map_err(|cause| entry.unreadable(cause))?;
    if !bytes.starts_with(MAGIC) {
        return Err(entry.error("it is not an .npy file"));
    }
    let start = if bytes[6] == 1 { 10 } else { 12 };
    let length = bytes[8..start].iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    limits::check(length, limits::NPY_HEADER_BYTES, "bytes of header").map_err(|error| entry.blame(error))?;
    bytes.resize(12.max(start + length), 0);
    content.read_exact(&mut bytes[12..]).map_err(|cause| entry.unreadable(cause))?;
    // Python 2 wrote an L after some integers.
    bytes[start..].iter_mut().filter(|byte| **byte == b'L').for_each(|byte| *byte = b' ');
    let is_flat = bytes[start..].iter().filter(|byte| b"{[(".contains(byte)).count() <= 2;
    let wrong = || entry.error("the header does not describe a plain array");
    let header = is_flat.then(|| Header::from_reader(&mut &bytes[..]).ok()).flatten().ok_or_else(wrong)?;
    let descr = header.type_descriptor.as_string().ok_or_else(wrong)?.clone();
    Ok((Layout { descr, shape: header.shape, fortran: header.layout.is_fortran() }, bytes.len()))
}
