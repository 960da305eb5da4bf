//! A NumPy array as a stream of elements, of any width, byte order and layout.
//!
//! Invariant: the shape has been checked against the bytes that can follow, so it is safe to allocate by.

use crate::base::{Error, Result};
use crate::data::entry::Entry;
use crate::data::limits;
use npyz::{DType, Deserialize, Endianness, TypeChar, TypeRead, TypeStr};
use std::fmt::Display;
use std::io::Read;
use std::ops::Range;

/// Small enough that a piece is still in the cache when it is checked.
const PIECE_BYTES: usize = 1 << 17;

pub struct Array<'a> {
    pub entry: &'a Entry,
    pub element: TypeStr,
    pub shape: Vec<usize>,
    pub fortran: bool,
    content: Box<dyn Read + 'a>,
}

impl<'a> Array<'a> {
    /// An array whose elements are in `content`, which is no longer than `most_bytes`.
    pub fn new(
        entry: &'a Entry,
        (element, shape, fortran): (TypeStr, Vec<usize>, bool),
        content: Box<dyn Read + 'a>,
        most_bytes: u64,
    ) -> Result<Self> {
        let size = element_bytes(&element);
        limits::check(size, limits::LINE_BYTES, "bytes an element").map_err(|error| entry.blame(error))?;
        // An empty axis must not excuse the others, which callers allocate by.
        let claimed = shape.iter().try_fold(size as u64, |bytes, &axis| bytes.checked_mul(axis.max(1) as u64));
        let most_bytes = if shape.contains(&0) { limits::BARE_VERTICES as u64 * 8 } else { most_bytes };
        if claimed.is_none_or(|claimed| claimed > most_bytes) {
            return Err(entry.error(format!("the shape {shape:?} needs more bytes than the file holds")));
        }
        Ok(Self { entry, element, shape, fortran, content })
    }

    /// Whether the stored bytes are already those of a row-major `[f32]`.
    pub fn is_plain_f32(&self) -> bool {
        let element = (self.element.type_char(), self.element.size_field(), self.element.endianness());
        element == (TypeChar::Float, 4, Endianness::of_machine()) && !self.fortran
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn wrong_shape(&self, wanted: impl Display) -> Error {
        self.entry.error(format!("the shape is {:?}, but {wanted}", self.shape))
    }

    /// Refuses anything but one value for each of `count` things.
    pub fn one_each(self, count: usize, things: &str) -> Result<Self> {
        if self.len() != count || self.shape.iter().filter(|&&axis| axis != 1).count() > 1 {
            return Err(self.wrong_shape(format!("there are {count} {things}")));
        }
        Ok(self)
    }

    /// The rows and columns of a table. A list is one column.
    pub fn table_shape(&self) -> Result<(usize, usize)> {
        match self.shape[..] {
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
        for start in (0..self.len()).step_by(PIECE_BYTES / 8) {
            let places = start..self.len().min(start + PIECE_BYTES / 8);
            let numbers = match (self.element.type_char(), self.element.size_field()) {
                (TypeChar::Bool, _) => self.read(places, |x: bool| x.into()),
                (TypeChar::Uint, 1) => self.read(places, |x: u8| x.into()),
                (TypeChar::Uint, 2) => self.read(places, |x: u16| x.into()),
                (TypeChar::Uint, 4) => self.read(places, |x: u32| x.into()),
                (TypeChar::Uint, _) => self.read(places, |x: u64| x as f64),
                (TypeChar::Int, 1) => self.read(places, |x: i8| x.into()),
                (TypeChar::Int, 2) => self.read(places, |x: i16| x.into()),
                (TypeChar::Int, 4) => self.read(places, |x: i32| x.into()),
                (TypeChar::Int, _) => self.read(places, |x: i64| x as f64),
                (TypeChar::Float, 2) => self.read(places, |x: half::f16| x.into()),
                (TypeChar::Float, 4) => self.read(places, |x: f32| x.into()),
                _ => self.read(places, |x: f64| x),
            };
            numbers?.into_iter().zip(start..).try_for_each(|(number, place)| visit(place, number))?;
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
        if self.is_plain_f32() {
            for (piece, start) in values.chunks_mut(PIECE_BYTES / 4).zip((0..).step_by(PIECE_BYTES / 4)) {
                self.fill_finite(piece, start, width)?;
            }
            return self.finish().map(|()| values);
        }
        let fortran = self.fortran;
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
        matches!(self.element.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr)
    }

    /// The elements of an array of text.
    pub fn texts(mut self) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for place in 0..self.len() {
            texts.extend(self.read(place..place + 1, |text: String| text)?);
        }
        self.finish().map(|()| texts)
    }

    /// The next elements, which are those at `places`.
    fn read<T: Deserialize, U>(&mut self, places: Range<usize>, convert: impl Fn(T) -> U) -> Result<Vec<U>> {
        let reader = T::reader(&DType::Plain(self.element.clone())).map_err(|_| {
            let cause = format!("elements of type {} cannot be read here", self.element);
            self.entry.error(cause).help("save a plain array of integers, floats or booleans")
        })?;
        let size = element_bytes(&self.element);
        let mut bytes: Vec<u8> = self.zeros(places.len() * size)?;
        self.content.read_exact(&mut bytes).map_err(|cause| self.entry.unreadable(cause))?;
        let elements = bytes
            .chunks_exact(size)
            .zip(places)
            .map(|(bytes, place)| reader.read_one(bytes).map(&convert).or(Err(place)));
        let wanted = if self.is_text() { "Unicode" } else { "a boolean" };
        elements.collect::<Result<_, _>>().map_err(|place| self.entry.error(format!("element {place} is not {wanted}")))
    }

    fn fill_finite(&mut self, piece: &mut [f32], start: usize, width: usize) -> Result<()> {
        self.content.read_exact(bytemuck::cast_slice_mut(piece)).map_err(|cause| self.entry.unreadable(cause))?;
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

/// At least 1, even for Python objects, which have no fixed size.
fn element_bytes(element: &TypeStr) -> usize {
    element.num_bytes().unwrap_or(1).max(1)
}

fn not_finite(entry: &Entry, place: usize, width: usize, number: f64) -> Error {
    entry.error(format!("row {}, column {} is {number:e}, which is not a finite f32", place / width, place % width))
}
