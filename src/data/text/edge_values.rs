//! What the edges of one table, or of several, have beside their ends: times, features, labels and a split.

use super::table::{Row, Table};
use super::times::Times;
use super::vertex_columns::mask_of;
use super::vertex_table::splits;
use crate::base::Result;
use crate::data::edges::Edges;
use crate::data::entry::Entry;
use crate::data::features::Features;
use crate::data::ids::{Id, Numbering};
use crate::data::labels::Labels;
use crate::data::limits;
use crate::data::reader::Column;
use crate::data::split::Split;

/// Only the user gives a column one of these roles.
pub struct ValueColumns {
    time: Option<usize>,
    label: Option<usize>,
    pub features: Vec<usize>,
    splits: Vec<(usize, Option<usize>)>,
}

impl ValueColumns {
    pub fn of(table: &Table) -> Result<Self> {
        let splits = table.all_chosen(Column::EdgeSplit)?.unwrap_or_default();
        Ok(Self {
            time: table.chosen(Column::Time)?.flatten(),
            label: table.chosen(Column::EdgeLabel)?.flatten(),
            features: table.all_chosen(Column::EdgeFeature)?.unwrap_or_default(),
            splits: splits.into_iter().map(|column| (column, mask_of(table, column))).collect(),
        })
    }

    pub fn all(&self) -> Vec<usize> {
        let splits = self.splits.iter().map(|split| &split.0);
        self.time.iter().chain(&self.label).chain(&self.features).chain(splits).copied().collect()
    }

    /// Those whose commas and points may be decimal.
    pub fn numbers(&self, table: &Table) -> Vec<usize> {
        let is_number =
            |&column: &usize| table.layout.values(column).all(|text| super::cell::any_number(text).is_some());
        let scalars = self.features.iter().filter(|_| !table.entry.options().has_vector_cells);
        self.time.iter().chain(scalars).copied().filter(is_number).collect()
    }
}

#[derive(Default)]
pub struct EdgeValues {
    count: usize,
    times: Times,
    /// For each table with features: its first edge, its width and its values.
    features: Vec<(usize, usize, Vec<f32>)>,
    feature_names: Vec<String>,
    /// The distinct labels, where each first came, and which of them each edge has.
    texts: Numbering,
    origins: Vec<(Entry, u64)>,
    labels: Vec<Option<u32>>,
    splits: Vec<Split>,
}

impl EdgeValues {
    pub fn begin(&mut self, table: &Table, columns: &ValueColumns) {
        if !columns.features.is_empty() {
            self.features.push((self.count, 0, Vec::new()));
        }
        for name in columns.features.iter().filter_map(|&column| table.name(column)) {
            self.feature_names.extend((!self.feature_names.iter().any(|known| known == name)).then(|| name.into()));
        }
    }

    pub fn push(&mut self, row: &Row, columns: &ValueColumns) -> Result<()> {
        let edge = self.count;
        self.count += 1;
        columns.time.map_or(Ok(()), |column| self.times.push(edge, row, column))?;
        if let Some((first, width, values)) = self.features.last_mut().filter(|_| !columns.features.is_empty()) {
            let before = values.len();
            for &column in &columns.features {
                match row.entry.options().has_vector_cells || row.text(column).starts_with('[') {
                    true => row.push_vector(column, values)?,
                    false => values.push(row.finite(column)?),
                }
            }
            let found = values.len() - before;
            if edge > *first && found != *width {
                return Err(row.error(format!("it has {found} features, and the rows above have {width}")));
            }
            *width = found;
        }
        if let Some(column) = columns.label {
            let (label, is_new) = self.texts.insert(Id::Text(row.text(column)));
            limits::check(label as usize, limits::CLASSES, "classes").map_err(|error| row.entry.blame(error))?;
            self.origins.extend(is_new.then(|| (row.entry.clone(), row.line)));
            self.labels.resize(edge, None);
            self.labels.push(Some(label));
        }
        if let Some((split, _)) = Split::ALL.into_iter().zip(splits(row, &columns.splits)?).rfind(|part| part.1) {
            self.splits.resize(edge, Split::Train);
            self.splits.push(split);
        }
        Ok(())
    }

    pub fn finish(mut self, edges: &mut Edges) -> Result<()> {
        let count = edges.len();
        edges.times = self.times.finish(count)?;
        let widest = self.features.iter().map(|table| table.1).max().unwrap_or(0);
        let mut all = limits::expanded(count, widest)?;
        for (first, width, values) in self.features.into_iter().filter(|table| table.1 > 0) {
            let rows = all[first * widest..].chunks_mut(widest).zip(values.chunks(width));
            rows.for_each(|(padded, row)| padded[..width].copy_from_slice(row));
        }
        edges.features = Features::new(all, widest).map(|features| features.named(self.feature_names));
        if let Some((entry, _)) = self.origins.first() {
            let texts: Vec<String> = self.texts.list().iter().map(|text| text.to_string()).collect();
            let error = |label: usize, cause| self.origins[label].0.error_at(self.origins[label].1, cause);
            let distinct = Labels::written(entry, &texts, true, error)?;
            self.labels.resize(count, None);
            let classes = self.labels.iter().map(|&label| distinct.get(label? as usize));
            edges.labels = Some(Labels::new(classes, distinct.names.clone())).filter(|all| all.known.contains(&true));
            edges.labels.is_none().then(|| entry.note("its column of labels has none"));
        }
        if !self.splits.is_empty() {
            self.splits.resize(count, Split::Train);
            edges.splits = Some(self.splits);
        }
        Ok(())
    }
}
