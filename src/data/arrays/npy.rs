//! The `.npy` format: a Python dictionary that describes an array, and then its elements.

use super::array::Array;
use crate::backend::mapped;
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::features::Features;
use crate::data::limits;
use npyz::{DType, NpyHeader, Order};
use std::io::Read;

pub const MAGIC: &[u8] = b"\x93NUMPY";

pub(super) fn open(entry: &Entry) -> Result<Array<'_>> {
    Ok(open_at(entry)?.0)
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
    let file = entry.plain_file()?.filter(|_| array.is_plain_f32()).ok_or_else(unfit)?;
    // Checking through the map would make every page resident.
    array.check_table()?;
    let map = mapped::map(&file).map_err(|cause| entry.unreadable(cause))?;
    Features::mapped(map, start, rows, width).map(Some).ok_or_else(unfit)
}

/// The array, and where its elements start.
fn open_at(entry: &Entry) -> Result<(Array<'_>, usize)> {
    let mut content = entry.open()?;
    let bytes = header_bytes(entry, &mut content)?;
    let wrong = || entry.error("the header does not describe a plain array");
    let header = NpyHeader::from_reader(&bytes[..]).map_err(|_| wrong())?;
    let DType::Plain(element) = header.dtype() else { return Err(wrong()) };
    let layout =
        (element, header.shape().iter().map(|&axis| axis as usize).collect(), header.order() == Order::Fortran);
    let most_bytes = entry.most_bytes()?.saturating_sub(bytes.len() as u64);
    Ok((Array::new(entry, layout, content, most_bytes)?, bytes.len()))
}

/// The header, within our limits. `npyz` has none: nested brackets stall it, and a huge shape overflows.
fn header_bytes(entry: &Entry, content: &mut dyn Read) -> Result<Vec<u8>> {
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
    let text = String::from_utf8_lossy(&bytes[start..]);
    let numbers = text.split(|letter: char| ",()[]:".contains(letter)).map(str::trim);
    let numbers = numbers.filter(|word| word.starts_with(|letter: char| matches!(letter, '0'..='9' | '+' | '-')));
    let claimed = numbers.map(str::parse::<u64>).try_fold(1, |all: u64, axis| all.checked_mul(axis.ok()?.max(1)));
    if text.matches(['{', '[', '(']).count() > 2 || claimed.is_none() {
        return Err(entry.error("the header does not describe a plain array that a file can hold"));
    }
    Ok(bytes)
}
