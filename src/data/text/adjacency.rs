//! Adjacency lists: on each line a vertex, and then those that it leads to.

use super::layout::{Hints, find_separator};
use super::records::{Record, Records};
use super::table::Row;
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::ids::Id;

pub fn is_one(entry: &Entry) -> bool {
    entry.options().adjacency || entry.name().ends_with(".adjlist")
}

/// Visits each line's vertex alone, and then with each of its neighbours.
pub fn read(entry: &Entry, hints: Hints, mut visit: impl FnMut(&Row, Id, Option<Id>) -> Result<()>) -> Result<()> {
    let mut records = Records::new(entry, find_separator(entry, hints)?, hints.text_ids)?;
    let mut is_header = hints.header == Some(true);
    while let Some(record) = records.advance()? {
        if !matches!(record, Record::Data) || std::mem::take(&mut is_header) {
            continue;
        }
        let row = Row::new(entry, records.line, &records.fields);
        // As in `7: 1 2 3`, `7:1,2,3` and `7: [1, 2]`. If the others have colons too, those are part of the ids.
        let is_plain = records.fields.iter().skip(1).any(|text| text.contains(':'));
        let divides = |&(own, rest): &(&str, &str)| {
            rest.is_empty() || rest.starts_with([' ', '[']) || !is_plain && Id::new(own).is_digits()
        };
        let (own, attached) =
            row.text(0).split_once(':').filter(|parts| !hints.text_ids && divides(parts)).unwrap_or((row.text(0), ""));
        let source = row.id_in(own, 0)?;
        visit(&row, source, None)?;
        let others = [attached].into_iter().chain(records.fields.iter().skip(1));
        let others =
            others.map(|text| if hints.text_ids { text } else { text.trim_matches([' ', ',', '[', ']']) }).enumerate();
        for (column, text) in others.filter(|(_, text)| !text.is_empty()) {
            visit(&row, source, Some(row.id_in(text, column)?))?;
        }
    }
    Ok(())
}
