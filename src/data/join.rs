//! Joins to a graph the vertex table and the features that the user gave beside it.

use super::arrays::npy;
use super::entry::Entry;
use super::features::Features;
use super::ids::{Id, Ids};
use super::labels::Labels;
use super::parts::Parts;
use super::reader::Reading;
use super::text::json;
use super::text::known::Known;
use super::text::vertex_table::VertexTable;
use crate::base::Result;

/// These are read before the graph, since they may hold vertices that no edge names.
#[derive(Default)]
pub struct VertexData {
    pub table: Option<VertexTable>,
    /// The features of an `.npy`.
    pub array: Option<Features>,
    features_file: Option<Entry>,
}

impl VertexData {
    pub fn read(table: Option<Entry>, features: Option<Entry>) -> Result<Self> {
        let mut data = Self {
            table: table.map(|entry| VertexTable::read(&entry, &mut Known::default())).transpose()?,
            ..Self::default()
        };
        if let Some(entry) = features {
            if entry.head(8)?.starts_with(npy::MAGIC) {
                let features = npy::features(&entry)?;
                data.array = Some(features.ok_or_else(|| entry.error("the table has no columns"))?);
            } else if !json::is_object(&entry)? {
                return Err(entry
                    .error("it is neither an .npy nor a JSON object")
                    .help("a table of text goes in --vertices"));
            }
            data.features_file = Some(entry);
        }
        Ok(data)
    }

    pub fn join(self, parts: &mut Parts, reading: &Reading) -> Result<()> {
        if let Some(table) = self.table {
            join_table(table, parts)?;
        }
        match (self.features_file, self.array) {
            (Some(entry), Some(features)) => join_array(&entry, features, parts)?,
            (Some(entry), None) => parts.features = json::features(&entry, parts)?,
            (None, _) => {}
        }
        if reading.options.memory_map && !parts.features.as_ref().is_some_and(Features::is_mapped) {
            reading.note("nothing is memory-mapped, since no features come from an .npy".into());
        }
        Ok(())
    }
}

fn join_table(table: VertexTable, parts: &mut Parts) -> Result<()> {
    let rows: Vec<Option<u32>> = (0..parts.vertices).map(|vertex| table.ids.find(parts.ids.get(vertex))).collect();
    let mut matched = vec![false; table.ids.list().len()];
    if let Some(&row) = rows.iter().flatten().find(|&&row| std::mem::replace(&mut matched[row as usize], true)) {
        let id = table.ids.list().get(row as usize);
        return Err(table.entry.error(format!("it cannot be joined by id, since two vertices have the id {id}")));
    }
    let mismatch = |cause: &str, id: Id| table.entry.error(format!("{cause} {id}")).help(table.id_help());
    if let Some(row) = matched.iter().position(|matched| !matched) {
        table.refuse_doubtful_rows(&matched)?;
        return Err(mismatch("the graph has no vertex with the id", table.ids.list().get(row)));
    }
    if let Some(features) = &table.features {
        if let Some(vertex) = rows.iter().position(Option::is_none) {
            return Err(mismatch("it has no features for the id", parts.ids.get(vertex)));
        }
        let is_in_order = rows.iter().zip(0..).all(|(&row, vertex)| row == Some(vertex));
        let order = rows.iter().flatten().map(|&row| row as usize);
        parts.features = if is_in_order { Some(features.clone()) } else { features.take(order) };
    }
    if let Some(labels) = table.labels {
        let classes = rows.iter().map(|&row| labels.get(row? as usize));
        parts.labels = Some(Labels::new(classes, labels.names.clone()));
        // The two kinds of label cannot share one list of classes.
        parts.collection.iter_mut().for_each(|set| (set.labels, set.values, set.masks) = (None, None, None));
    }
    if let Some(masks) = table.masks {
        parts.masks =
            Some(masks.map(|mask| rows.iter().map(|row| row.is_some_and(|row| mask[row as usize])).collect()));
    }
    Ok(())
}

/// Row `i` belongs to vertex `i`. In a bare edge list, that is the vertex whose id is `i`, counting from 0 or 1.
fn join_array(entry: &Entry, features: Features, parts: &mut Parts) -> Result<()> {
    const HELP: &str = "list the ids of the rows, in their order, in a table given by --vertices";
    let rows = features.rows();
    let numbers: Option<Vec<u64>> = (0..parts.vertices).map(|vertex| parts.ids.get(vertex).number()).collect();
    if parts.only_ends {
        let numbers =
            numbers.ok_or_else(|| entry.error("its rows cannot be matched to ids that are text").help(HELP))?;
        let (least, most) = (numbers.first().copied().unwrap_or(0), numbers.last().copied().unwrap_or(0));
        let first = u64::from(least > 0 && most == rows as u64);
        if most - first >= rows as u64 {
            return Err(entry.error(format!("it has {rows} rows, but the edges have the id {most}")).help(HELP));
        }
        if first == 0 && least > 0 {
            let cause = format!("its {rows} rows may count from 0 or 1, since the ids only span {least} to {most}");
            return Err(entry.error(cause).help(HELP));
        }
        if first == 1 {
            entry.note(format!("its first row is taken as that of the id 1; otherwise {HELP}"));
        }
        parts.edges.renumber(|vertex| (numbers[vertex as usize] - first) as u32);
        (parts.vertices, parts.ids) = (rows, Ids::From(first));
    } else if rows != parts.vertices {
        return Err(entry.error(format!("it has {rows} rows, but there are {} vertices", parts.vertices)));
    } else if numbers.is_some_and(|numbers| !numbers.is_sorted()) {
        entry.note(format!("its rows are taken in the order of the vertices, not of their ids; otherwise {HELP}"));
    }
    parts.features = Some(features);
    Ok(())
}
