//! The files of numbers that TU and OGB folders are made of.

use super::cell;
use super::table::{Row, Table};
use crate::base::Result;
use crate::data::entry::Entry;
use std::ops::Range;

/// How many rows a file must have, and what they stand for.
#[derive(Clone, Copy)]
pub struct Each(pub usize, pub &'static str);

/// A column of whole numbers in `range`, which messages call `what`.
pub fn indices(entry: &Entry, range: Range<usize>, what: &str) -> Result<Vec<usize>> {
    let (mut table, mut indices) = (Table::of_numbers(entry, Some(1))?, Vec::new());
    while let Some(row) = table.next()? {
        indices.push(row.index(0, range.clone(), what)?);
    }
    Ok(indices)
}

/// Finite values, row after row, and the width of a row.
pub fn features(entry: &Entry, each: Each) -> Result<(Vec<f32>, usize)> {
    table(entry, each, |row, column| row.finite(column))
}

/// Numbers in which NaN stands for a missing one, row after row, and the width of a row.
pub fn labels(entry: &Entry, each: Each) -> Result<(Vec<f64>, usize)> {
    table(entry, each, |row, column| if cell::is_missing(row.text(column)) { Ok(f64::NAN) } else { row.number(column) })
}

/// Visits each row, of which there must be as many as `each` says.
pub fn for_each(table: &mut Table, Each(count, things): Each, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
    let entry = table.entry;
    for done in 0..count {
        let cut_short = || entry.error(format!("it ends after {done} rows, but there are {count} {things}"));
        visit(&table.next()?.ok_or_else(cut_short)?)?;
    }
    table.next()?.map_or(Ok(()), |row| Err(row.error(format!("this row is one too many for {count} {things}"))))
}

fn table<T>(entry: &Entry, each: Each, read: impl Fn(&Row, usize) -> Result<T>) -> Result<(Vec<T>, usize)> {
    let (mut table, mut values) = (Table::of_numbers(entry, None)?, Vec::new());
    let width = table.width();
    table.read_numbers_in(&[], &Vec::from_iter(0..width), false)?;
    for_each(&mut table, each, |row| {
        (0..width).try_for_each(|column| read(row, column).map(|value| values.push(value)))
    })?;
    Ok((values, width))
}
