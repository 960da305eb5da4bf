//! Edge lists and triples, in one pass that numbers the ids as it meets them.

use super::counts::{self, Rest};
use super::edge_columns::EdgeColumns;
use super::edge_values::{EdgeValues, ValueColumns};
use super::layout::Hints;
use super::records::BLANKS;
use super::table::{Row, Table};
use super::vertex_table::VertexTable;
use super::{adjacency, cell, kinds};
use crate::base::{Error, Result};
use crate::data::edges::Edges;
use crate::data::entry::Entry;
use crate::data::ids::{Id, IdList, Ids, Numbering};
use crate::data::parts::Parts;
use crate::data::reader::Reader;
use crate::data::split::Split;
use crate::graph::MAX_ROWS;

/// Rows that are numbered together.
const BATCH: usize = 256;
const HEADER_FLAGS: &str = "pass --header yes or --header no";

/// Reads one list, or the parts of one that is split. With a vertex table, vertices are in the order of its rows.
pub fn read(files: &[(&Entry, Option<Split>)], vertices: Option<&VertexTable>) -> Result<Parts> {
    let (Reader { header, text_ids, bipartite, .. }, hints) =
        (files[0].0.options().clone(), Hints::stated(files[0].0.options()));
    if let Some(table) = vertices.filter(|_| bipartite == Some(true)) {
        return Err(table
            .entry
            .error("one table cannot list two kinds of vertex")
            .help("leave out --vertices or --bipartite"));
    }
    let ids = vertices.map(|table| table.ids.clone()).unwrap_or_default();
    let mut list = List { listed: ids.list().len(), ids, ..List::default() };
    let mut first: Option<(EdgeColumns, usize)> = None;
    let mut two_kinds = None;
    for &(entry, split) in files {
        if adjacency::is_one(entry) {
            list.read_adjacency(entry, hints)?;
            list.end_part(split);
            continue;
        }
        let mut table = Table::new(entry, Hints { counts: true, ..hints })?;
        if table.layout.sample.is_empty() {
            while table.next()?.is_some() {}
            table.refuse_doubtful_comment()?;
            continue;
        }
        if header.is_none() && table.layout.may_be_numbered() {
            let (line, cause) = (table.first_line(), "pandas writes such a header above columns that have no names");
            // Many lists start with an edge from 0 to 1, but few give it the weight 2.
            if table.width() > 2 && table.layout.separator != BLANKS {
                return Err(entry.error_at(line, format!("this may be an edge, but {cause}")).help(HEADER_FLAGS));
            }
            entry.note_at(line, format!("taken as an edge, though {cause}; --header yes skips it"));
        }
        let values = ValueColumns::of(&table)?;
        let columns = match first {
            Some((columns, width)) if table.layout.header.is_none() && table.width() == width => columns,
            _ => EdgeColumns::of(&table, split.is_some(), &values.all(), None)?,
        };
        let extras = |columns: EdgeColumns| (columns.weight.is_some(), columns.relation.is_some());
        if extras(first.get_or_insert((columns, table.width())).0) != extras(columns) {
            return Err(entry.error_at(table.first_line(), "its columns differ from those of the other parts"));
        }
        table.read_numbers_in(
            &columns.ends,
            &[values.numbers(&table), Vec::from_iter(columns.weight)].concat(),
            false,
        )?;
        two_kinds = two_kinds.or(kinds::doubt(&table, columns.ends));
        list.read_table(&mut table, columns, &values)?;
        list.end_part(split);
    }
    std::mem::take(&mut list.values).finish(&mut list.edges)?;
    let entry = files[0].0;
    if list.edges.len() == 0 && vertices.is_none() {
        return Err(entry.error("it holds no edges"));
    }
    if !text_ids {
        list.check_spelling(entry)?;
    }
    if let Some(table) = vertices {
        list.check_join(table)?;
    }
    // A vertex table says that each id is one vertex.
    if let Some(doubt) = two_kinds.filter(|_| bipartite.is_none() && vertices.is_none()) {
        let [sources, destinations] = kinds::sides(&list.edges, list.ids.list().len());
        if sources.into_iter().zip(destinations).any(|(source, destination)| source && destination) {
            entry.reading.note(doubt?);
        }
    }
    Ok(list.into_parts(vertices.is_some(), bipartite == Some(true)))
}

#[derive(Default)]
struct List {
    edges: Edges,
    values: EdgeValues,
    /// The ends and lines of rows that wait to be numbered together, which is several times faster.
    pending: (IdList, Vec<u64>),
    ids: Numbering,
    relations: Numbering,
    /// How many of the ids came from the vertex table.
    listed: usize,
    /// How many of the other ids are words, and an error that points at the first that is no whole number.
    words: (usize, Option<Error>),
    /// An error that points at the first id that the vertex table lacks.
    first_unlisted: Option<Error>,
}

impl List {
    fn read_adjacency(&mut self, entry: &Entry, hints: Hints) -> Result<()> {
        adjacency::read(entry, hints, |row, source, neighbor| match neighbor {
            Some(neighbor) => self.push_ends(row, [source, neighbor]),
            None => {
                self.flush(entry);
                self.ids.find(source).is_none().then(|| self.vertex(source, entry, row.line));
                Ok(())
            }
        })?;
        self.flush(entry);
        Ok(())
    }

    fn end_part(&mut self, split: Option<Split>) {
        split
            .into_iter()
            .for_each(|split| self.edges.splits.get_or_insert_default().resize(self.edges.src.len(), split));
    }

    fn read_table(&mut self, table: &mut Table, columns: EdgeColumns, values: &ValueColumns) -> Result<()> {
        let (before, line) = (self.edges.len(), table.first_line());
        let may_have_counts = before == 0 && table.entry.options().header.is_none() && values.all().is_empty();
        let suspect = if may_have_counts { possible_counts(table) } else { None };
        self.values.begin(table, values);
        let first_row = table.layout.sample[0].1.clone();
        if suspect.is_some() {
            table.next()?;
        }
        while let Some(row) = table.next()? {
            self.push(&row, columns)?;
            self.values.push(&row, values)?;
        }
        self.flush(table.entry);
        if let Some(counts) = suspect {
            if self.rest().map_or(Ok(false), |rest| counts::are_counts(table.entry, line, counts, &rest))? {
                table.entry.note_at(line, "taken as counts; --header no reads it as an edge");
            } else {
                // An error about this row goes before one about a later row.
                let later = self.first_unlisted.take();
                self.push(&table.row(line, &first_row), columns)?;
                self.flush(table.entry);
                self.first_unlisted = self.first_unlisted.take().or(later);
                self.edges.move_last_to_front();
            }
        }
        let rows = (self.edges.len() - before) as u64;
        counts::check_line(table, rows, self.ids.list().len() as u64)?;
        counts::check_comments(table, rows)?;
        if columns.ends.iter().any(|&column| !table.layout.is_numeric(column)) {
            table.refuse_doubtful_comment()?;
        }
        // The edge from 0 to 1 is no header of a list whose ids go on from there.
        let goes_on = table.layout.may_be_numbered() && self.ids.find(Id::Number(2)).is_some();
        if before == 0 && table.layout.unsure && !goes_on && self.first_edge_stands_alone() {
            let [u, v] = columns.ends.map(|column| cell::shown(first_row.get(column)));
            return Err(table
                .entry
                .error_at(line, format!("{u} and {v} occur nowhere else, so this may be a header or an edge"))
                .help(HEADER_FLAGS));
        }
        Ok(())
    }

    fn push_ends(&mut self, row: &Row, ends: [Id; 2]) -> Result<()> {
        if self.edges.len().max(self.ids.list().len()) >= MAX_ROWS {
            return Err(row.error(format!("there are more edges or vertices than the limit of {MAX_ROWS}")));
        }
        ends.into_iter().for_each(|end| self.pending.0.push(end));
        self.pending.1.push(row.line);
        if self.pending.1.len() == BATCH {
            self.flush(row.entry);
        }
        Ok(())
    }

    fn push(&mut self, row: &Row, columns: EdgeColumns) -> Result<()> {
        self.push_ends(row, [row.id(columns.ends[0])?, row.id(columns.ends[1])?])?;
        if let Some(column) = columns.weight {
            let text = row.text(column);
            let weight = if text.starts_with('{') { dictionary_weight(row, text)? } else { row.finite(column)? };
            self.edges.weights.get_or_insert_default().push(weight);
        }
        if let Some(column) = columns.relation {
            let (relation, _) = self.relations.insert(row.id(column)?);
            self.edges.relations.get_or_insert_default().push(relation.into());
        }
        Ok(())
    }

    /// Numbers the pending ends and adds their edges.
    fn flush(&mut self, entry: &Entry) {
        let (mut ends, mut lines) = std::mem::take(&mut self.pending);
        for (place, known) in self.ids.find_all(&ends).into_iter().enumerate() {
            let vertex = known.unwrap_or_else(|| self.vertex(ends.get(place), entry, lines[place / 2]));
            if place % 2 == 0 { &mut self.edges.src } else { &mut self.edges.dst }.push(vertex);
        }
        ends.clear();
        lines.clear();
        self.pending = (ends, lines);
    }

    fn vertex(&mut self, id: Id, entry: &Entry, line: u64) -> u32 {
        let (vertex, is_new) = self.ids.insert(id);
        let about = |remark: &str| format!("the id {} {remark}", cell::shown(&id.to_string()));
        self.first_unlisted.get_or_insert_with(|| entry.error_at(line, about("is not in the vertex table")));
        if let Id::Text(text) = id
            && is_new
            && !id.is_digits()
        {
            self.words.0 += usize::from(!cell::looks_numeric(text));
            self.words.1.get_or_insert_with(|| {
                entry.error_at(line, about("is not a whole number from 0 up, as other ids are"))
            });
            if cell::is_missing(text) {
                entry.note_at(line, about("is taken as a name, not as a missing value"));
            }
        }
        vertex
    }

    /// What the edges so far hold, if their ids are numbers.
    fn rest(&self) -> Option<Rest> {
        let ids = self.ids.list();
        let largest_id = ids.iter().try_fold(0, |largest, id| Some(id.number()?.max(largest)))?;
        Some(Rest { rows: self.edges.len() as u64, distinct_ids: ids.len() as u64, largest_id })
    }

    fn first_edge_stands_alone(&self) -> bool {
        let (Some((u, sources)), Some((v, destinations))) =
            (self.edges.src.split_first(), self.edges.dst.split_first())
        else {
            return false;
        };
        let has_own_relation = self.edges.relations.as_ref().is_none_or(|all| !all[1..].contains(&all[0]));
        let is_unlisted = *u.min(v) as usize >= self.listed;
        is_unlisted && has_own_relation && !sources.iter().chain(destinations).any(|end| end == u || end == v)
    }

    /// A few words among numbers are a total, a stray header or a typing error. `007` beside `7` is one id or two.
    fn check_spelling(&self, entry: &Entry) -> Result<()> {
        const HELP: &str = "correct it, or take all ids as they are written with --text-ids";
        let ids = self.ids.list();
        let numbers = ids.iter().filter(|id| id.is_digits()).count();
        if let (words, Some(error)) = &self.words
            && numbers >= (*words).max(1)
        {
            return Err(error.clone().help(HELP));
        }
        for id in ids.iter() {
            if let Id::Text(text) = id
                && let Ok(number) = text.parse()
                && self.ids.find(Id::Number(number)).is_some()
            {
                return Err(entry.error(format!("the ids {text} and {number} may be one vertex or two")).help(HELP));
            }
        }
        Ok(())
    }

    /// A table of labels alone may leave out vertices, unless it seems to be about other vertices altogether.
    fn check_join(&self, table: &VertexTable) -> Result<()> {
        let mut used = vec![false; self.ids.list().len()];
        self.edges.src.iter().chain(&self.edges.dst).for_each(|&end| used[end as usize] = true);
        table.refuse_doubtful_rows(&used)?;
        let Some(error) = &self.first_unlisted else { return Ok(()) };
        if table.features.is_some() || used[..self.listed].iter().filter(|&&used| used).count() * 2 < self.listed {
            return Err(error.clone().help(table.id_help()));
        }
        let unlisted = used.len() - self.listed;
        table.entry.note(format!("{unlisted} vertices are not in it and have no label"));
        Ok(())
    }

    fn into_parts(self, keep_order: bool, bipartite: bool) -> Parts {
        let Self { mut edges, ids, relations, .. } = self;
        let (mut ids, mut relations) = (ids.into_list(), relations.into_list());
        if !keep_order && let Some(places) = ids.sort() {
            edges.renumber(|vertex| places[vertex as usize]);
        }
        if let Some(places) = relations.sort() {
            edges.relations.iter_mut().flatten().for_each(|relation| *relation = places[*relation as usize].into());
        }
        let mut destinations = None;
        if bipartite {
            let (both, count) = kinds::separate(&mut edges, &ids);
            (ids, destinations) = (both, Some(count));
        }
        edges.weights.take_if(|weights| weights.iter().all(|&weight| weight == 1.0));
        Parts {
            format: if edges.relations.is_some() { "triples" } else { "edge list" },
            vertices: ids.len(),
            destinations,
            only_ends: !keep_order && !bipartite,
            edges,
            relation_names: relations.iter().map(|name| name.to_string()).collect(),
            ids: Ids::Listed(ids),
            ..Parts::default()
        }
    }
}

/// The first row as `vertices edges`, or as Matrix Market's `vertices vertices edges`.
fn possible_counts(table: &Table) -> Option<[u64; 2]> {
    let (_, row) =
        table.layout.sample.first().filter(|_| table.layout.header.is_none() && table.layout.counts.is_none())?;
    let numbers: Option<Vec<u64>> =
        row.iter().filter(|text| !text.is_empty()).map(|text| cell::id(text)?.number()).collect();
    match numbers?[..] {
        [vertices, edges] => Some([vertices, edges]),
        [vertices, again, edges] if vertices == again => Some([vertices, edges]),
        _ => None,
    }
}

/// The weight in the dictionary that NetworkX writes after an edge, which is 1 if it has none.
fn dictionary_weight(row: &Row, dictionary: &str) -> Result<f32> {
    let value = ["'weight':", "\"weight\":"].iter().find_map(|key| dictionary.split_once(key));
    let weight = value.map_or(Some(1.0), |(_, rest)| rest.split([',', '}']).next()?.trim().parse::<f32>().ok());
    let weight = weight.filter(|weight| weight.is_finite() && dictionary.ends_with('}'));
    weight.ok_or_else(|| row.error(format!("{} holds no finite weight", cell::shown(dictionary))))
}
