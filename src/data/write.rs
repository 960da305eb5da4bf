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
    /// Writes CSV with a row for each vertex: its [id](Dataset::id), and its share of `values` under `columns`.
    ///
    /// Text that a spreadsheet would run as a formula gets an apostrophe in front. The file is replaced whole or
    /// not at all.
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
        write_atomically(path.as_ref(), |out| {
            let mut writer = csv::Writer::from_writer(out);
            writer.write_field("id")?;
            writer.write_record(columns.iter().map(|name| defused(name.as_ref()).into_owned()))?;
            for vertex in 0..rows {
                writer.write_field(&*defused(&self.parts.ids.get(vertex).to_string()))?;
                for value in &values[vertex * width..][..width] {
                    writer.write_field(&*defused(&value.to_string()))?;
                }
                writer.write_record(None::<&[u8]>)?;
            }
            writer.flush()
        })
    }
}

/// A cell that no spreadsheet takes for a formula. Negative numbers are safe as they are.
fn defused(cell: &str) -> Cow<'_, str> {
    let is_number = cell.starts_with('-') && cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !is_number { format!("'{cell}").into() } else { cell.into() }
}
