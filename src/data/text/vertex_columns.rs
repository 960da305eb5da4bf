//! Which column of a vertex table holds what.

use super::table::Table;
use super::{cell, names};
use crate::base::Result;
use crate::data::reader::Column;
use std::collections::HashSet;

pub struct VertexColumns {
    pub id: usize,
    pub graph: Option<usize>,
    pub label: Option<usize>,
    pub features: Vec<usize>,
    /// Those of the features that hold several in a cell.
    pub vectors: Vec<usize>,
    /// The columns that give the split, as flags for one of its parts or else as their names.
    pub splits: Vec<(usize, Option<usize>)>,
}

impl VertexColumns {
    /// The user's word comes first, then the header, then what the columns hold.
    pub fn of(table: &Table) -> Result<Self> {
        let (mut used, graph) = (table.used_columns(), table.graph_column()?);
        used.retain(|&column| Some(column) != graph);
        let id = table.chosen(Column::Id)?.flatten().or_else(|| table.named(names::ID));
        let id = id.or(used.first().copied()).unwrap_or(0);
        let (chosen, splits) = (table.all_chosen(Column::Feature)?, table.all_chosen(Column::Split)?);
        let vectors = table.all_chosen(Column::Vector)?.unwrap_or_default();
        let is_chosen = |column: &usize| chosen.iter().chain(&splits).chain([&vectors]).any(|all| all.contains(column));
        let mut open: Vec<usize> = used.into_iter().filter(|column| *column != id && !is_chosen(column)).collect();

        let label = match table.chosen(Column::Label)? {
            Some(label) => label,
            None if has_names(table) => named_label(table, &open),
            None => unnamed_label(table, &open, chosen.is_some())?,
        };
        open.retain(|&column| label != Some(column) && !table.name(column).is_some_and(names::is_row_number));
        let splits = splits.map_or_else(|| named_splits(table, &open), Ok)?;
        open.retain(|column| !splits.contains(column));
        table.refuse_repeated_names(&[&[id], label.as_slice(), &splits].concat())?;

        let is_feature = |&column: &usize| {
            (chosen.is_none() && table.entry.options().features.is_none())
                && !table.name(column).is_some_and(names::is_id)
                && (table.layout.is_numeric(column) || holds_flags(table, column))
        };
        let (mut found, unused): (Vec<_>, Vec<_>) = open.into_iter().partition(is_feature);
        let mut features = chosen.unwrap_or_default();
        found.extend(vectors.iter().filter(|column| !features.contains(column)));
        found.sort_unstable();
        features.extend(found);
        if let Some(label) = label.filter(|label| *label == id || features.contains(label)) {
            return Err(table.entry.error(format!("column {} cannot be the label too", table.shown([label]))));
        }
        table.note_roles(
            &[
                ("id", &[id]),
                ("features", &features),
                ("label", label.as_slice()),
                ("split", &splits),
                ("not used", &unused),
            ],
            "--id-column, --feature-columns, --vector-columns, --label-column and --split-columns",
        );
        let splits = splits.into_iter().map(|column| (column, mask_of(table, column))).collect();
        Ok(Self { id, graph, label, features, vectors, splits })
    }

    pub fn feature_names(&self, table: &Table) -> Vec<String> {
        let names = self.features.iter().map(|&column| table.name(column).unwrap_or_default().into());
        if has_names(table) { names.collect() } else { Vec::new() }
    }
}

/// Whether a header says more than pandas' 0, 1, 2 and so on.
fn has_names(table: &Table) -> bool {
    table.layout.header.as_ref().is_some_and(|header| !names::are_numbered(header.iter().map(String::as_str)))
}

/// The part of the split that the name of `column` stands for.
pub fn mask_of(table: &Table, column: usize) -> Option<usize> {
    let name = names::plain(table.name(column)?);
    names::MASKS.iter().position(|known| known.contains(&name.as_str()))
}

/// `split` and `test_mask` say what they are. `train`, `valid` and `test` are everyday words, so they are a split only
/// if they hold flags, nothing else gives their part, and there is a training set and more.
fn named_splits(table: &Table, open: &[usize]) -> Result<Vec<usize>> {
    let named = |known| table.named(known).filter(|column| open.contains(column));
    let is_sure = |&column: &usize| table.name(column).is_some_and(|name| names::plain(name).ends_with("mask"));
    let is_flag = |text| cell::class_number(text).is_some_and(|number| number == 0.0 || number == 1.0);
    let split = named(names::SPLIT);
    let may_be_mask =
        |column: &usize| is_sure(column) || (split.is_none() && table.layout.values(*column).all(is_flag));
    match names::MASKS.map(|known| named(known).filter(may_be_mask)) {
        [Some(train), None, None] if !is_sure(&train) => {
            let name = table.shown([train]);
            let help = format!("pass --split-columns {name} or --split-columns none");
            Err(table.entry.error(format!("column {name} may be a feature or the training set")).help(help))
        }
        masks => {
            Ok(masks.into_iter().flatten().filter(|mask| masks[0].is_some() || is_sure(mask)).chain(split).collect())
        }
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
