//! Which column of an edge list holds what.

use super::table::Table;
use super::{cell, names};
use crate::base::Result;
use crate::data::reader::Column;
use std::collections::HashSet;

#[derive(Clone, Copy)]
pub struct EdgeColumns {
    pub ends: [usize; 2],
    pub weight: Option<usize>,
    pub relation: Option<usize>,
}

const NAME_ENDS: &str =
    "name the ends with --source-column and --target-column, and perhaps --weight-column or --relation-column";

impl EdgeColumns {
    /// The user's word comes first, then the header, then what the columns hold. The `others` have roles already, and
    /// the ends may be named after their `sets`.
    pub fn of(table: &Table, of_triples: bool, others: &[usize], sets: Option<[&str; 2]>) -> Result<Self> {
        let (entry, mut used) = (table.entry, table.used_columns());
        used.retain(|column| !others.contains(column));
        let chosen = |role| table.chosen(role);
        let (source, target) = (chosen(Column::Source)?.flatten(), chosen(Column::Target)?.flatten());
        let (weight, relation) = (chosen(Column::Weight)?, chosen(Column::Relation)?);
        let is_settled = source.is_some() && target.is_some();
        let is_chosen = |column| [source, target, weight.flatten(), relation.flatten()].contains(&Some(column));
        let named = |known| table.named(known).filter(|&column| !is_chosen(column) && used.contains(&column));
        let (said_weight, said_relation) = (weight.is_some(), relation.is_some());
        let weight = weight.unwrap_or_else(|| named(names::WEIGHT));
        let relation = relation.unwrap_or_else(|| named(names::RELATION));
        if !is_settled && table.named(&["graphid"]).is_some_and(|column| used.contains(&column)) {
            return Err(entry
                .error("it has a graph_id column, so its ids may start again in each graph")
                .help("if they do not, name the ends with --source-column and --target-column"));
        }

        let is_index = |column| table.name(column).is_some_and(names::is_row_number);
        let is_free = |&column: &usize| !is_chosen(column) && ![weight, relation].contains(&Some(column));
        let mut free: Vec<usize> = used.iter().copied().filter(is_free).collect();
        if free.len() > 2 && is_index(free[0]) {
            free.remove(0);
        }
        let with_ends = |ends| Self { ends, weight, relation };
        let columns = match (source, target, named_ends(table, sets), &free[..]) {
            (Some(source), Some(target), ..) => with_ends([source, target]),
            (None, None, Some(ends), _) => with_ends(ends),
            (Some(source), None, _, &[target]) | (None, Some(target), _, &[source]) => with_ends([source, target]),
            (None, None, _, &[source, target]) => with_ends([source, target]),
            (None, None, _, &[source, target, _, ..]) if said_weight && weight.is_none() && !of_triples => {
                with_ends([source, target])
            }
            (None, None, _, &[a, b, c]) if weight.or(relation).is_none() && !said_relation && used.len() == 3 => {
                guess_three(table, [a, b, c], of_triples)?
            }
            _ if used.len() < 2 => {
                let cause = "an edge needs two fields, but the rows have one";
                return Err(entry.error_at(table.first_line(), cause).help("name the separator with --separator"));
            }
            _ => return Err(unclear(table)),
        };
        let mut taken: Vec<usize> = columns.ends.into_iter().chain(columns.weight).chain(columns.relation).collect();
        taken.sort_unstable();
        let all = [&taken, others].concat();
        if let Some(&twice) = all.iter().find(|&column| all.iter().filter(|&other| other == column).count() > 1) {
            return Err(entry.error(format!("column {} has two roles", table.shown([twice]))).help(NAME_ENDS));
        }
        table.refuse_repeated_names(&taken)?;
        let unused: Vec<usize> =
            used.into_iter().filter(|&column| !taken.contains(&column) && !is_index(column)).collect();
        let is_evident = |&column: &usize| match table.name(column) {
            // The user's "1" may be a name or a place.
            Some(name) => names::is_known(name) || (is_chosen(column) && !cell::looks_numeric(name)),
            None => is_chosen(column) || taken.len() == 2,
        };
        if !unused.is_empty() || !taken.iter().all(is_evident) {
            let (ends, weight, relation) = (&columns.ends, columns.weight.as_slice(), columns.relation.as_slice());
            table.note_roles(
                &[
                    ("source", &ends[..1]),
                    ("target", &ends[1..]),
                    ("weight", weight),
                    ("relation", relation),
                    ("not used", &unused),
                ],
                "--source-column, --target-column, --weight-column and --relation-column",
            );
        }
        Ok(columns)
    }
}

fn named_ends(table: &Table, sets: Option<[&str; 2]>) -> Option<[usize; 2]> {
    let header = table.layout.header.as_ref()?;
    let find = |end: &str| header.iter().position(|name| names::is_end(name, end));
    let of_set = |set: &str| find(&names::plain(set)).or_else(|| find(names::plain(set).strip_suffix('s')?));
    if let Some([Some(source), Some(target)]) = sets.filter(|[from, to]| from != to).map(|sets| sets.map(of_set)) {
        return Some([source, target]);
    }
    let source = names::ENDS.iter().find_map(|(source, _)| find(source));
    let target = names::ENDS.iter().find_map(|(_, target)| find(target));
    let paired = names::ENDS.iter().find_map(|(source, target)| Some([find(source)?, find(target)?]));
    paired.or(source.zip(target).map(Into::into))
}

/// Three columns without names that we know are ends and a weight, or a triple.
fn guess_three(table: &Table, [a, b, c]: [usize; 3], of_triples: bool) -> Result<EdgeColumns> {
    const RUN: usize = 16;
    let layout = &table.layout;
    let values = |column| layout.values(column).collect::<HashSet<_>>();
    let meets_first = |column| !values(a).is_disjoint(&values(column));
    let is_whole = |column| layout.values(column).all(|text| cell::any_number(text).is_none_or(|x| x.fract() == 0.0));
    let is_dictionary = layout.values(c).next().is_some_and(|text| text.starts_with('{'));
    let triple = |ends, relation| EdgeColumns { ends, weight: None, relation: Some(relation) };
    let weighted = EdgeColumns { ends: [a, b], weight: Some(c), relation: None };
    let header = layout.header.as_ref().filter(|header| !names::are_numbered(header.iter().map(String::as_str)));
    let is_numbered = layout.is_running(a) && (layout.sample.len() >= RUN || header.is_some()) && is_whole(c);
    let has_other_names = header.is_some_and(|header| !(names::is_id(&header[a]) && names::is_id(&header[b])));
    // Relations are numbered from 0 without gaps, and few weights are 0. OpenKE puts a count above its triples.
    let is_numbering = |column| {
        let values = values(column);
        values.len() > 1 && (0..values.len()).all(|number| values.contains(number.to_string().as_str()))
    };
    let is_openke = table.entry.name().contains("2id.") || (layout.counts.is_some() && values(c).contains("0"));
    let has_few = |column| values(column).len() * 2 <= values(a).len().min(values(c).len());
    let may_be_triples =
        of_triples || is_openke || is_numbering(c) || (is_numbering(b) && has_few(b) && meets_first(c));
    match [a, b, c].map(|column| layout.is_numeric(column)) {
        _ if is_dictionary => Ok(weighted),
        // The first column may count the rows.
        [true, true, _] | [true, false, false] if is_numbered => Err(unclear(table)),
        [true, true, true] if has_other_names => Err(unclear(table)),
        [true, true, true] if of_triples || (may_be_triples && is_whole(c)) => Err(table
            .entry
            .error_at(table.first_line(), "the rows may be weighted edges, or triples with numbered relations")
            .help("pass --weight-column 3, --relation-column 3 or --relation-column 2")),
        [true, false, true] => Ok(triple([a, c], b)),
        [_, _, true] => Ok(weighted),
        [false, false, false] if meets_first(b) && !meets_first(c) => Ok(triple([a, b], c)),
        [false, false, false] if of_triples || meets_first(c) || values(b).len() < values(c).len() => {
            Ok(triple([a, c], b))
        }
        _ => Err(unclear(table)),
    }
}

fn unclear(table: &Table) -> crate::Error {
    let cause = format!("it is unclear which of the columns {} are an edge's ends", table.shown(table.used_columns()));
    table.entry.error_at(table.first_line(), cause).help(NAME_ENDS)
}
