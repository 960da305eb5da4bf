//! A table of features.

use std::fmt;
use std::sync::Arc;

/// A row of finite `f32` values for each vertex or edge, in memory or in a mapped file. A clone is cheap.
#[derive(Clone)]
pub struct Features {
    values: Arc<Values>,
    rows: usize,
    width: usize,
    columns: Arc<[String]>,
}

enum Values {
    Owned(Vec<f32>),
    Mapped { map: memmap2::Mmap, start: usize },
}

impl Features {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of values in a row, at least 1.
    pub fn width(&self) -> usize {
        self.width
    }

    /// All values, row after row.
    pub fn as_slice(&self) -> &[f32] {
        match &*self.values {
            Values::Owned(values) => values,
            Values::Mapped { map, start } => bytemuck::cast_slice(&map[*start..][..self.rows * self.width * 4]),
        }
    }

    /// What a vertex table's header calls the columns that they come from, in order. Empty for any other source.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.as_slice()[row * self.width..][..self.width]
    }

    pub(super) fn take(&self, rows: impl Iterator<Item = usize>) -> Option<Self> {
        Self::new(rows.flat_map(|row| self.row(row)).copied().collect(), self.width)
            .map(|new| new.named(self.columns.clone()))
    }

    pub(super) fn named(self, columns: impl Into<Arc<[String]>>) -> Self {
        Self { columns: columns.into(), ..self }
    }

    pub(super) fn is_mapped(&self) -> bool {
        matches!(*self.values, Values::Mapped { .. })
    }

    /// `None` for a table with no columns.
    pub(super) fn new(mut values: Vec<f32>, width: usize) -> Option<Self> {
        values.shrink_to_fit();
        let rows = values.len().checked_div(width)?;
        Some(Self { values: Arc::new(Values::Owned(values)), rows, width, columns: Arc::default() })
    }

    /// `None` unless the map holds that many values from `start`, and they are aligned.
    pub(super) fn mapped(map: memmap2::Mmap, start: usize, rows: usize, width: usize) -> Option<Self> {
        bytemuck::try_cast_slice::<u8, f32>(map.get(start..)?.get(..rows * width * 4)?).ok()?;
        (width > 0).then(|| Self {
            values: Arc::new(Values::Mapped { map, start }),
            rows,
            width,
            columns: Arc::default(),
        })
    }
}

impl AsRef<[f32]> for Features {
    fn as_ref(&self) -> &[f32] {
        self.as_slice()
    }
}

impl fmt::Debug for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Features({} rows of {})", self.rows, self.width)
    }
}
