//! Which column of an edge list holds what.

use super::table::Table;
use super::{cell, names};
use crate::base::Result;
use crate::data::{Column, Reader};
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
    /// The user's word comes first, then the header, then what the columns hold.
    pub fn of(table: &Table, options: &Reader, of_triples: bool, notes: &mut Vec<String>) -> Result<Self> {
        let (entry, used) = (table.entry, table.used_columns());
        let chosen = |role| table.chosen(options, role);
        let (source, target) = (chosen(Column::Source)?.flatten(), chosen(Column::Target)?.flatten());
        let (weight, relation) = (chosen(Column::Weight)?, chosen(Column::Relation)?);
        let is_settled = source.is_some() && target.is_some();
        let is_chosen = |column| [source, target, weight.flatten(), relation.flatten()].contains(&Some(column));
        let named = |known| table.named(known).filter(|&column| !is_chosen(column));
        let (said_weight, said_relation) = (weight.is_some(), relation.is_some());
        let weight = weight.unwrap_or_else(|| named(names::WEIGHT));
        let relation = relation.unwrap_or_else(|| named(names::RELATION));
        if !is_settled && table.named(&["graphid"]).is_some() {
            return Err(entry
                .error("it has a graph_id column, so its ids may start again in each graph")
                .help("if they do not, name the ends with --source-column and --target-column"));
        }

        let is_index =
            |column: usize| table.layout.header.as_ref().is_some_and(|all| names::is_row_number(&all[column]));
        let is_free = |&column: &usize| !is_chosen(column) && ![weight, relation].contains(&Some(column));
        let mut free: Vec<usize> = used.iter().copied().filter(is_free).collect();
        if free.len() > 2 && is_index(free[0]) {
            free.remove(0);
        }
        let with_ends = |ends| Self { ends, weight, relation };
        let columns = match (source, target, named_ends(table), &free[..]) {
            (Some(source), Some(target), ..) => with_ends([source, target]),
            (None, None, Some(ends), _) => with_ends(ends),
            (Some(source), None, _, &[target]) | (None, Some(target), _, &[source]) => with_ends([source, target]),
            (None, None, _, &[source, target]) => {
                let (file, [from, to]) = (entry.path().display(), [source, target].map(|end| table.shown([end])));
                let note =
                    format!("{file}: edges are taken to lead from {from} to {to}; --source-column says otherwise");
                notes.extend(table.layout.header.is_some().then_some(note));
                with_ends([source, target])
            }
            (None, None, _, &[source, target, _, ..]) if said_weight && weight.is_none() && !of_triples => {
                with_ends([source, target])
            }
            (None, None, _, &[a, b, c]) if weight.or(relation).is_none() && !said_relation && used.len() == 3 => {
                guess_three(table, [a, b, c], of_triples, notes)?
            }
            _ if used.len() < 2 => {
                let cause = "an edge needs two fields, but the rows have one";
                return Err(entry.error_at(table.first_line(), cause).help("name the separator with --separator"));
            }
            _ => return Err(unclear(table)),
        };
        let mut taken: Vec<usize> = columns.ends.into_iter().chain(columns.weight).chain(columns.relation).collect();
        taken.sort_unstable();
        if let Some(twice) = taken.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(entry.error(format!("column {} has two roles", table.shown([twice[0]]))).help(NAME_ENDS));
        }
        table.refuse_repeated_names(&taken, options)?;
        notes.extend(table.unused(used.into_iter().filter(|&column| !taken.contains(&column) && !is_index(column))));
        Ok(columns)
    }
}

fn named_ends(table: &Table) -> Option<[usize; 2]> {
    let header = table.layout.header.as_ref()?;
    let find = |end| header.iter().position(|name| names::is_end(name, end));
    let source = names::ENDS.iter().find_map(|(source, _)| find(source));
    let target = names::ENDS.iter().find_map(|(_, target)| find(target));
    let paired = names::ENDS.iter().find_map(|(source, target)| Some([find(source)?, find(target)?]));
    paired.or(source.zip(target).map(Into::into))
}

/// Three columns without names that we know are ends and a weight, or a triple.
fn guess_three(table: &Table, [a, b, c]: [usize; 3], of_triples: bool, notes: &mut Vec<String>) -> Result<EdgeColumns> {
    const RUN: usize = 16;
    let layout = &table.layout;
    let values = |column| layout.values(column).collect::<HashSet<_>>();
    let meets_first = |column| !values(a).is_disjoint(&values(column));
    let is_whole = |column| layout.values(column).all(|text| cell::any_number(text).is_none_or(|x| x.fract() == 0.0));
    let is_dictionary = layout.values(c).next().is_some_and(|text| text.starts_with('{'));
    let triple = |ends, relation| EdgeColumns { ends, weight: None, relation: Some(relation) };
    let weighted = EdgeColumns { ends: [a, b], weight: Some(c), relation: None };
    let is_numbered = layout.is_running(a) && (layout.sample.len() >= RUN || layout.header.is_some()) && is_whole(c);
    let has_other_names =
        layout.header.as_ref().is_some_and(|header| !(names::is_id(&header[a]) && names::is_id(&header[b])));
    let (columns, meaning) = match [a, b, c].map(|column| layout.is_numeric(column)) {
        _ if is_dictionary => return Ok(weighted),
        // The first column may count the rows, and numbered triples look like weighted edges.
        [true, true, _] | [true, false, false] if is_numbered => return Err(unclear(table)),
        [true, true, true] if of_triples || has_other_names => return Err(unclear(table)),
        [true, false, true] => return Ok(triple([a, c], b)),
        [_, _, true] => (weighted, "weights"),
        [false, false, false] if meets_first(b) && !meets_first(c) => (triple([a, b], c), "relations"),
        [false, false, false] if of_triples || meets_first(c) || values(b).len() < values(c).len() => {
            return Ok(triple([a, c], b));
        }
        _ => return Err(unclear(table)),
    };
    notes.push(format!(
        "{}: column {} is taken as the edges' {meaning}",
        table.entry.path().display(),
        table.shown([c])
    ));
    Ok(columns)
}

fn unclear(table: &Table) -> crate::Error {
    let cause = format!("it is unclear which of the columns {} are an edge's ends", table.shown(table.used_columns()));
    table.entry.error_at(table.first_line(), cause).help(NAME_ENDS)
}
