//! Writing results.

use super::dataset::Dataset;
use crate::base::files::write_atomically;
use crate::base::{Error, Result};
use npyz::WriterBuilder;
use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;

/// Writes `values` as a row-major `.npy` array of that `shape`. The file is replaced whole or not at all.
pub fn write_npy(path: impl AsRef<Path>, shape: &[usize], values: &[f32]) -> Result<()> {
    const MOST_AXES: usize = 32;
    let is_exact = ndarray::ArrayView::from_shape(shape, values).is_ok_and(|array| array.len() == values.len());
    if !is_exact || shape.len() > MOST_AXES {
        return Err(Error::input(format!("{} values cannot be written with the shape {shape:?}", values.len())));
    }
    let shape: Vec<u64> = shape.iter().map(|&axis| axis as u64).collect();
    write_atomically(path.as_ref(), |out| {
        let mut writer = npyz::WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
        writer.extend(values.iter().copied())?;
        writer.finish()
    })
}

impl Dataset {
    /// As [`write_csv`], with a row for each vertex: its [id](Dataset::id), and its share of `values` under `columns`.
    pub fn write_csv(
        &self,
        path: impl AsRef<Path>,
        columns: &[impl AsRef<str>],
        values: &[impl Display],
    ) -> Result<()> {
        let (rows, width) = (self.vertex_count(), columns.len());
        if rows.checked_mul(width) != Some(values.len()) {
            return Err(Error::input(format!(
                "{} values do not fill {width} columns of {rows} vertices",
                values.len()
            )));
        }
        let header: Vec<&str> = ["id"].into_iter().chain(columns.iter().map(AsRef::as_ref)).collect();
        let row = |vertex: usize| {
            let cells = values[vertex * width..][..width].iter().map(ToString::to_string);
            [self.parts.ids.get(vertex).to_string()].into_iter().chain(cells)
        };
        write_csv(path, &header, (0..rows).map(row))
    }
}

/// Writes CSV with these rows, each as long as the `header`.
///
/// Text that a spreadsheet would run as a formula gets an apostrophe in front. The file is replaced whole or not at all.
pub fn write_csv(
    path: impl AsRef<Path>,
    header: &[impl AsRef<str>],
    rows: impl IntoIterator<Item: IntoIterator<Item: Display>>,
) -> Result<()> {
    write_atomically(path.as_ref(), |out| {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(header.iter().map(|name| defused(name.as_ref()).into_owned()))?;
        for row in rows {
            writer.write_record(row.into_iter().map(|cell| defused(&cell.to_string()).into_owned()))?;
        }
        writer.flush()
    })
}

/// A cell that no spreadsheet takes for a formula. Negative numbers are safe as they are.
fn defused(cell: &str) -> Cow<'_, str> {
    let is_number = cell.starts_with('-') && cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !is_number { format!("'{cell}").into() } else { cell.into() }
}
