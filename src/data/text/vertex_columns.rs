//! Which column of a vertex table holds what.

use super::table::Table;
use super::{cell, names};
use crate::base::Result;
use crate::data::{Column, Reader};
use std::collections::HashSet;

pub struct VertexColumns {
    pub id: usize,
    pub label: Option<usize>,
    pub features: Vec<usize>,
    /// A column of split names, and a column of flags for each split.
    pub split: Option<usize>,
    pub masks: [Option<usize>; 3],
}

impl VertexColumns {
    /// The user's word comes first, then the header, then what the columns hold.
    pub fn of(table: &Table, options: &Reader, notes: &mut Vec<String>) -> Result<Self> {
        let (used, header) = (table.used_columns(), table.layout.header.as_ref());
        let is_index = |column: usize| header.is_some_and(|header| names::is_row_number(&header[column]));
        let id = table.chosen(options, Column::Id)?.flatten().or_else(|| table.named(names::ID));
        let id = id.or(used.first().copied()).unwrap_or(0);
        let chosen = options.columns.iter().filter(|(role, _)| *role == Column::Feature);
        let chosen: Vec<Option<usize>> = chosen.map(|(_, name)| table.column(name)).collect::<Result<_>>()?;
        let is_open = |column: &usize| *column != id && !chosen.contains(&Some(*column));
        let open: Vec<usize> = used.iter().copied().filter(is_open).collect();

        let label = match table.chosen(options, Column::Label)? {
            Some(label) => label,
            None if header.is_some() => named_label(table, &open),
            None => unnamed_label(table, &open, !chosen.is_empty())?,
        };
        let other = |known| table.named(known).filter(|column| is_open(column) && label != Some(*column));
        let (split, masks) = (other(names::SPLIT), names::MASKS.map(other));
        let taken: Vec<usize> = masks.into_iter().chain([Some(id), label, split]).flatten().collect();
        table.refuse_repeated_names(&taken, options)?;
        let is_id = |column: usize| header.is_some_and(|header| names::is_id(&header[column]));
        let is_feature = |&column: &usize| {
            !is_id(column)
                && (table.layout.is_numeric(column) || holds_flags(table, column))
                && options.features.is_none()
        };
        let rest = open.into_iter().filter(|column| !taken.contains(column) && !is_index(*column));
        let (found, unused): (Vec<_>, Vec<_>) = rest.partition(|column| chosen.is_empty() && is_feature(column));
        notes.extend(table.unused(unused));
        let features: Vec<usize> = chosen.into_iter().flatten().chain(found).collect();
        if let Some(label) = label.filter(|label| *label == id || features.contains(label)) {
            return Err(table.entry.error(format!("column {} cannot be the label too", table.shown([label]))));
        }
        Ok(Self { id, label, features, split, masks })
    }
}

fn named_label(table: &Table, open: &[usize]) -> Option<usize> {
    const MANY: usize = 20;
    let layout = &table.layout;
    // Gephi's `Label` is a caption, and `y` beside `x` is a coordinate.
    let is_caption = |column| {
        let distinct = layout.values(column).collect::<HashSet<_>>().len();
        distinct >= MANY && distinct * 10 >= layout.sample.len() * 9 && !layout.is_numeric(column)
    };
    let candidates = names::LABEL.iter().filter(|&&name| name != "y" || table.named(&["x"]).is_none());
    let mut named = candidates.filter_map(|name| table.named(&[name]));
    let only_other = || open.first().copied().filter(|&column| open.len() == 1 && !layout.is_numeric(column));
    named.find(|&column| open.contains(&column) && !is_caption(column)).or_else(|| {
        only_other()
            .filter(|&column| !is_caption(column) && table.named(names::SPLIT).is_none() && !holds_flags(table, column))
    })
}

/// Without a header, the last column is the label if it holds words or is the only one.
fn unnamed_label(table: &Table, open: &[usize], has_chosen_features: bool) -> Result<Option<usize>> {
    let Some(&last) = open.last() else { return Ok(None) };
    let is_fraction = |text| cell::any_number(text).is_some_and(|number| number.fract() != 0.0);
    if !table.layout.is_numeric(last) {
        Ok(Some(last))
    } else if table.layout.values(last).any(is_fraction) {
        Ok(None)
    } else if open.len() == 1 {
        Ok(Some(last))
    } else if has_chosen_features {
        Ok(None)
    } else {
        let cause = format!("without a header, column {} may be a feature or the label", last + 1);
        let help = format!("pass --label-column {} or --label-column none", last + 1);
        Err(table.entry.error_at(table.first_line(), cause).help(help))
    }
}

fn holds_flags(table: &Table, column: usize) -> bool {
    let values = table.layout.values(column);
    let flags = values.clone().filter(|text| cell::flag(text).is_some()).count();
    flags > 0 && flags * 2 >= values.count()
}
