//! SciPy's compressed sparse rows.

use super::array::Array;
use crate::base::Result;
use crate::data::edges::Edges;
use crate::data::limits;
use crate::graph::MAX_ROWS;

/// Invariant: `offsets` rises from 0 to the number of entries, and each column is below `width`.
pub struct Sparse {
    pub width: usize,
    offsets: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<f32>,
}

impl Sparse {
    pub fn new([rows, width]: [usize; 2], indptr: Array, indices: Array, data: Array) -> Result<Self> {
        let (entry, entries) = (indptr.entry, indices.len());
        limits::check(rows.max(width).max(entries), MAX_ROWS, "rows, columns or entries")
            .map_err(|error| entry.blame(error))?;
        let offsets = indptr.one_each(rows + 1, "row offsets by the matrix's shape")?.indices(entries + 1)?;
        if offsets[0] != 0 || offsets[rows] as usize != entries || !offsets.is_sorted() {
            return Err(entry.error(format!("the row offsets do not rise from 0 to {entries}, the number of entries")));
        }
        let values = data.one_each(entries, "column indices")?.table()?;
        Ok(Self { width, offsets, columns: indices.indices(width)?, values })
    }

    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Adds `scale` times a row to `dense`, and says whether that stayed finite. Repeated columns add up, as in SciPy.
    pub fn add_row(&self, row: usize, dense: &mut [f32], scale: f32) -> bool {
        self.span(row).all(|entry| {
            let value = &mut dense[self.columns[entry] as usize];
            *value += self.values[entry] * scale;
            value.is_finite()
        })
    }

    pub fn row_sum(&self, row: usize) -> f32 {
        self.values[self.span(row)].iter().sum()
    }

    /// An edge from each entry's row to its column.
    pub fn into_edges(mut self) -> Edges {
        let values = std::mem::take(&mut self.values);
        let weights = values.iter().any(|&value| value != 1.0).then_some(values);
        let mut src = Vec::with_capacity(self.columns.len());
        (0..self.rows()).for_each(|row| src.extend(self.span(row).map(|_| row as u32)));
        Edges { src, dst: self.columns, weights, ..Edges::default() }
    }

    fn span(&self, row: usize) -> std::ops::Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }
}
