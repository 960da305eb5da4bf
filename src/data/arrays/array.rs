//! A NumPy array as a stream of elements, of any width, byte order and layout.
//!
//! Invariant: the shape has been checked against the bytes that can follow, so it is safe to allocate by.

use crate::base::{Error, Result};
use crate::data::entry::Entry;
use crate::data::limits;
use std::fmt::Display;
use std::io::Read;

/// Small enough that a piece is still in the cache when it is checked.
const PIECE_BYTES: usize = 1 << 17;

pub struct Array<'a> {
    pub entry: &'a Entry,
    pub layout: Layout,
    content: Box<dyn Read + 'a>,
}

#[derive(Clone)]
pub struct Layout {
    /// NumPy's name for the element type, such as `<f4`.
    pub descr: String,
    pub shape: Vec<usize>,
    pub fortran: bool,
}

impl Layout {
    /// NumPy's letter for the kind of element, and an element's bytes.
    pub fn element(&self) -> Option<(char, usize)> {
        let mut name = self.descr.trim_start_matches(['<', '>', '|', '=']).chars();
        match (name.next()?, name.as_str().parse::<u16>().ok()?.into()) {
            element @ (('b', 1) | ('i' | 'u', 1 | 2 | 4 | 8) | ('f', 2 | 4 | 8) | ('S', 1..)) => Some(element),
            ('U', length @ 1..) => Some(('U', length * 4)),
            _ => None,
        }
    }

    fn is_swapped(&self) -> bool {
        self.descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' })
    }

    /// Whether the stored bytes are already those of a row-major `[f32]`.
    pub fn is_plain_f32(&self) -> bool {
        self.element() == Some(('f', 4)) && !self.is_swapped() && !self.fortran
    }
}

impl<'a> Array<'a> {
    /// An array whose elements are in `content`, which is no longer than `most_bytes`.
    pub fn new(entry: &'a Entry, layout: Layout, content: Box<dyn Read + 'a>, most_bytes: u64) -> Result<Self> {
        let Some((_, size)) = layout.element() else {
            return Err(entry
                .error(format!("elements of type {:?} cannot be read", layout.descr))
                .help("save a plain array of integers, floats or booleans"));
        };
        // An empty axis must not excuse the others, which callers allocate by.
        let claimed = layout.shape.iter().try_fold(size as u64, |bytes, &axis| bytes.checked_mul(axis.max(1) as u64));
        let most_bytes = if layout.shape.contains(&0) { limits::BARE_VERTICES as u64 * 8 } else { most_bytes };
        if claimed.is_none_or(|claimed| claimed > most_bytes) {
            return Err(entry.error(format!("the shape {:?} needs more bytes than the file holds", layout.shape)));
        }
        Ok(Self { entry, layout, content })
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn wrong_shape(&self, wanted: impl Display) -> Error {
        self.entry.error(format!("the shape is {:?}, but {wanted}", self.shape()))
    }

    /// Refuses anything but one value for each of `count` things.
    pub fn one_each(self, count: usize, things: &str) -> Result<Self> {
        if self.len() != count || self.shape().iter().filter(|&&axis| axis != 1).count() > 1 {
            return Err(self.wrong_shape(format!("there are {count} {things}")));
        }
        Ok(self)
    }

    /// The rows and columns of a table. A list is one column.
    pub fn table_shape(&self) -> Result<(usize, usize)> {
        match *self.shape() {
            [rows] => Ok((rows, 1)),
            [rows, width] => Ok((rows, width)),
            _ => Err(self.wrong_shape("a table has two axes")),
        }
    }

    pub fn zeros<T: bytemuck::Zeroable>(&self, length: usize) -> Result<Vec<T>> {
        limits::zeros(length).map_err(|error| self.entry.blame(error))
    }

    /// Visits each number with its place in the stored order. An `f64` holds every integer that can be in range.
    pub fn for_each(mut self, mut visit: impl FnMut(usize, f64) -> Result<()>) -> Result<()> {
        let (kind, size) = self.layout.element().unwrap_or_default();
        let decode: fn(&[u8], &mut Vec<f64>) = match (kind, size) {
            ('b' | 'u', 1) => |bytes, out| widen(bytes, out, |x: u8| x.into()),
            ('u', 2) => |bytes, out| widen(bytes, out, |x: u16| x.into()),
            ('u', 4) => |bytes, out| widen(bytes, out, |x: u32| x.into()),
            ('u', 8) => |bytes, out| widen(bytes, out, |x: u64| x as f64),
            ('i', 1) => |bytes, out| widen(bytes, out, |x: i8| x.into()),
            ('i', 2) => |bytes, out| widen(bytes, out, |x: i16| x.into()),
            ('i', 4) => |bytes, out| widen(bytes, out, |x: i32| x.into()),
            ('i', 8) => |bytes, out| widen(bytes, out, |x: i64| x as f64),
            ('f', 2) => |bytes, out| widen(bytes, out, |x: u16| half::f16::from_bits(x).into()),
            ('f', 4) => |bytes, out| widen(bytes, out, |x: f32| x.into()),
            ('f', 8) => |bytes, out| widen(bytes, out, |x: f64| x),
            _ => return Err(self.entry.error("it holds text, where numbers are needed")),
        };
        let (length, step) = (self.len(), PIECE_BYTES / 8);
        let (mut bytes, mut numbers) = (Vec::new(), Vec::new());
        for start in (0..length).step_by(step) {
            bytes.resize(step.min(length - start) * size, 0);
            self.fill(&mut bytes)?;
            if self.layout.is_swapped() {
                bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            numbers.clear();
            decode(&bytes, &mut numbers);
            numbers.iter().zip(start..).try_for_each(|(&number, place)| visit(place, number))?;
        }
        self.finish()
    }

    pub fn numbers(self) -> Result<Vec<f64>> {
        let mut numbers = self.zeros(self.len())?;
        self.for_each(|place, number| {
            numbers[place] = number;
            Ok(())
        })?;
        Ok(numbers)
    }

    /// Whole numbers below `bound`, which is no more than 2^32.
    pub fn indices(self, bound: usize) -> Result<Vec<u32>> {
        let (entry, mut indices) = (self.entry, self.zeros(self.len())?);
        self.for_each(|place, number| {
            let wrong = || entry.error(format!("element {place} is {number}, not a whole number below {bound}"));
            indices[place] = as_index(number, bound).ok_or_else(wrong)?;
            Ok(())
        })?;
        Ok(indices)
    }

    /// The values of a table, row after row, each finite.
    pub fn table(mut self) -> Result<Vec<f32>> {
        let (entry, (rows, width)) = (self.entry, self.table_shape()?);
        let mut values: Vec<f32> = self.zeros(rows * width)?;
        if self.layout.is_plain_f32() {
            for (piece, start) in values.chunks_mut(PIECE_BYTES / 4).zip((0..).step_by(PIECE_BYTES / 4)) {
                self.fill_finite(piece, start, width)?;
            }
            return self.finish().map(|()| values);
        }
        let fortran = self.layout.fortran;
        self.for_each(|place, number| {
            let place = if fortran { place % rows * width + place / rows } else { place };
            values[place] = number as f32;
            if values[place].is_finite() { Ok(()) } else { Err(not_finite(entry, place, width, number)) }
        })?;
        Ok(values)
    }

    /// Checks a table of plain `f32` as [`Array::table`] does, and keeps none of it.
    pub fn check_table(mut self) -> Result<()> {
        let (length, (_, width)) = (self.len(), self.table_shape()?);
        let mut piece = vec![0.0; PIECE_BYTES / 4];
        for start in (0..length).step_by(piece.len()) {
            piece.truncate(length - start);
            self.fill_finite(&mut piece, start, width)?;
        }
        self.finish()
    }

    pub fn is_text(&self) -> bool {
        matches!(self.layout.element(), Some(('S' | 'U', _)))
    }

    /// Each element as text.
    pub fn texts(mut self) -> Result<Vec<String>> {
        let Some((kind @ ('S' | 'U'), size)) = self.layout.element() else {
            return Ok(self.numbers()?.iter().map(f64::to_string).collect());
        };
        let (mut bytes, mut texts) = (vec![0; size], Vec::new());
        for _ in 0..self.len() {
            self.fill(&mut bytes)?;
            let letter = |code: &[u8]| {
                let code: u32 = bytemuck::pod_read_unaligned(code);
                let code = if self.layout.is_swapped() { code.swap_bytes() } else { code };
                char::from_u32(code)
            };
            let text =
                if kind == 'U' { bytes.chunks(4).map(letter).collect() } else { String::from_utf8(bytes.clone()).ok() };
            let text: String =
                text.ok_or_else(|| self.entry.error(format!("element {} is not Unicode", texts.len())))?;
            texts.push(text.trim_end_matches('\0').to_owned());
        }
        self.finish().map(|()| texts)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.content.read_exact(bytes).map_err(|cause| self.entry.unreadable(cause))
    }

    fn fill_finite(&mut self, piece: &mut [f32], start: usize, width: usize) -> Result<()> {
        self.fill(bytemuck::cast_slice_mut(piece))?;
        // A test without an early exit is vectorised.
        if piece.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Ok(());
        }
        let place = piece.iter().take_while(|value| value.is_finite()).count();
        Err(not_finite(self.entry, start + place, width, piece[place].into()))
    }

    /// Reaching the end is what verifies an archive's checksum.
    fn finish(mut self) -> Result<()> {
        match self.content.read(&mut [0]).map_err(|cause| self.entry.unreadable(cause))? {
            0 => Ok(()),
            _ => Err(self.wrong_shape("more bytes follow")),
        }
    }
}

pub fn as_index(number: f64, bound: usize) -> Option<u32> {
    let index = number as u32;
    (f64::from(index) == number && (index as usize) < bound).then_some(index)
}

fn widen<T: bytemuck::Pod>(bytes: &[u8], numbers: &mut Vec<f64>, convert: impl Fn(T) -> f64) {
    numbers.extend(bytes.chunks_exact(size_of::<T>()).map(|bytes| convert(bytemuck::pod_read_unaligned(bytes))));
}

fn not_finite(entry: &Entry, place: usize, width: usize, number: f64) -> Error {
    entry.error(format!("row {}, column {} is {number:e}, which is not a finite f32", place / width, place % width))
}
