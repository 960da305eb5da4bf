//! Reads the tables of a description, and joins them by their ids. The sets' vertices come one set after another.

use super::description::{Description, Rows, Spec, parse};
use super::dgl;
use crate::base::{Error, Result, nearest};
use crate::data::entry::Entry;
use crate::data::ids::{IdList, Ids};
use crate::data::limits;
use crate::data::parts::{Collection, Parts, VertexSet};
use crate::data::text::edge_columns::EdgeColumns;
use crate::data::text::edge_values::{EdgeValues, ValueColumns};
use crate::data::text::known::{Known, within};
use crate::data::text::lines::Lines;
use crate::data::text::table::Table;
use crate::data::text::vertex_table::VertexTable;
use crate::graph::MAX_ROWS;
use serde_yaml_ng::Mapping;
use std::path::Path;

/// Finds a file for the reading that an entry is part of.
type Find = fn(&Path, &Entry) -> Result<Entry>;

/// The description's own file.
struct Text<'a> {
    entry: &'a Entry,
    text: String,
    find: Find,
}

#[derive(Default)]
struct Set {
    name: String,
    known: Known,
    table: Option<VertexTable>,
    /// Each vertex's graph, if the tables name any.
    membership: Vec<u32>,
}

pub fn read(entry: &Entry, find: Find) -> Result<Parts> {
    let text = Text::read(entry, find)?;
    // As a mapping, a key that comes twice is an error.
    let is_dgl = parse::<Mapping>(entry, &text.text)?.contains_key(dgl::MARK);
    let description = match is_dgl {
        true => dgl::describe(entry, &text.text, |spec, rows| text.open("", spec, rows))?,
        false => parse(entry, &text.text)?,
    };
    let mut parts = Parts { format: if is_dgl { "DGL CSV" } else { "description" }, ..Parts::default() };
    let read = |spec| VertexTable::read(&text.open("graphs", spec, Rows::Graphs)?, &mut Known::default());
    let of_graphs = description.graphs.as_ref().map(read).transpose()?;
    let mut graphs = of_graphs.as_ref().map(listed).unwrap_or_default();
    let mut sets = read_sets(&text, &description, &mut graphs)?;
    read_edges(&text, &description, &mut sets, &mut graphs, &mut parts)?;
    join(sets, graphs, of_graphs, &mut parts).map_err(|error| entry.blame(error))?;
    Ok(parts)
}

impl<'a> Text<'a> {
    fn read(entry: &'a Entry, find: Find) -> Result<Self> {
        let (mut lines, mut text) = (Lines::new(entry)?, String::new());
        while lines.advance()? {
            text.extend([&lines.text, "\n"]);
            limits::check(text.len(), limits::DESCRIPTION_BYTES, "bytes").map_err(|error| entry.blame(error))?;
        }
        Ok(Self { entry, text, find })
    }

    /// An error at the first line that has `word`.
    fn error(&self, word: &str, cause: impl std::fmt::Display) -> Error {
        self.entry.error_at(self.text.lines().position(|line| line.contains(word)).unwrap_or(0) as u64 + 1, cause)
    }

    fn open(&self, name: &str, spec: &Spec, rows: Rows) -> Result<Entry> {
        if let Some(key) = spec.stray_key(rows) {
            return Err(self.error(&format!("{name}:"), format!("`{key}` has no meaning for {name:?}")));
        }
        let file =
            spec.file.as_ref().ok_or_else(|| self.error(&format!("{name}:"), format!("{name:?} has no `file`")))?;
        let with_options = self.entry.with_options(spec.options(self.entry.options(), rows));
        (self.find)(&self.entry.path().with_file_name(file), &with_options).map_err(|cause| self.error(file, cause))
    }
}

fn listed(table: &VertexTable) -> Known {
    Known { ids: table.ids.clone(), table: Some(table.entry.path().into()) }
}

fn read_sets(text: &Text, description: &Description, graphs: &mut Known) -> Result<Vec<Set>> {
    let mut sets = Vec::new();
    for (name, spec) in &description.vertices {
        let mut set = Set { name: name.clone(), ..Set::default() };
        if let Some(mut spec) = spec.clone().filter(|spec| spec.file.is_some() || spec.id_column.is_some()) {
            if description.vertices.len() > 1 {
                // Only a graph of one set has classes of vertices, so a column that looks like them is a feature.
                spec.label_column.get_or_insert("none".into());
            }
            let mut table = VertexTable::read(&text.open(name, &spec, Rows::Vertices)?, graphs)?;
            (set.known, set.membership) = (listed(&table), std::mem::take(&mut table.membership));
            set.table = Some(table);
        }
        sets.push(set);
    }
    Ok(sets)
}

/// Ends are numbered within their sets, whose sizes are not known until all edges are read.
fn read_edges(text: &Text, all: &Description, sets: &mut [Set], graphs: &mut Known, parts: &mut Parts) -> Result<()> {
    let (edges, mut values, mut buffer) = (&mut parts.edges, EdgeValues::default(), String::new());
    for (name, spec) in &all.edges {
        let set = |key: &str, given: &Option<String>| match given {
            None if sets.len() == 1 => Ok(0),
            None => {
                Err(text.error(&format!("{name}:"), format!("{name:?} needs `{key}`, which names a set of vertices")))
            }
            Some(set) => sets.iter().position(|known| known.name == *set).ok_or_else(|| {
                let help = nearest(set, sets.iter().map(|known| known.name.as_str()));
                text.error(&format!("{key}: {set}"), format!("there is no {set:?} under `vertices`")).help(help)
            }),
        };
        let (ends, entry) = ([set("from", &spec.from)?, set("to", &spec.to)?], text.open(name, spec, Rows::Edges)?);
        let mut table = Table::as_stated(&entry)?;
        if table.width() == 0 {
            return Err(entry.error("it holds no edges"));
        }
        let (value_columns, graph_column) = (ValueColumns::of(&table)?, table.graph_column()?);
        let taken = [value_columns.all(), graph_column.into_iter().collect()].concat();
        let columns = EdgeColumns::of(&table, false, &taken, Some(ends.map(|end| sets[end].name.as_str())))?;
        table.read_numbers_in(
            &columns.ends,
            &[value_columns.numbers(&table), Vec::from_iter(columns.weight)].concat(),
            false,
        )?;
        values.begin(&table, &value_columns);
        while let Some(row) = table.next()? {
            limits::check(edges.len() + 1, MAX_ROWS, "edges").map_err(|error| entry.blame(error))?;
            let (graph, mut numbers) = (graph_column.map(|column| row.id(column)).transpose()?, [0; 2]);
            for ((number, end), column) in numbers.iter_mut().zip(ends).zip(columns.ends) {
                let set = &mut sets[end];
                *number = set.known.number(within(graph, row.id(column)?, &mut buffer), &row)?;
                if let Some(graph) = graph.filter(|_| *number as usize == set.membership.len()) {
                    set.membership.push(graphs.number(graph, &row)?);
                }
            }
            if let Some(column) = columns.weight {
                let weights = edges.weights.get_or_insert_default();
                weights.resize(edges.src.len(), 1.0);
                weights.push(row.finite(column)?);
            }
            edges.push(numbers[0], numbers[1]);
            values.push(&row, &value_columns)?;
        }
        if columns.ends.iter().any(|&column| !table.is_numeric(column)) {
            table.refuse_doubtful_comment()?;
        }
        edges.relations.get_or_insert_default().resize(edges.src.len(), parts.relation_names.len() as i64);
        parts.relation_names.push(name.clone());
        parts.relation_sets.push(ends);
    }
    edges.weights.iter_mut().for_each(|weights| weights.resize(edges.src.len(), 1.0));
    values.finish(edges)
}

fn join(sets: Vec<Set>, graphs: Known, of_graphs: Option<VertexTable>, parts: &mut Parts) -> Result<()> {
    let (is_alone, mut ids, mut membership) = (sets.len() == 1, IdList::default(), Vec::new());
    let mut tables = Vec::new();
    for Set { name, known, table, membership: own } in sets {
        let first = ids.len();
        known.ids.list().iter().for_each(|id| ids.push(id));
        membership.extend(own.into_iter().map(i64::from));
        let features = table.as_ref().and_then(|table| table.features.clone());
        parts.sets.push(VertexSet { name, vertices: first..ids.len(), features });
        tables.push(table);
    }
    limits::check(ids.len(), MAX_ROWS, "vertices")?;
    let (edges, mut used) = (&mut parts.edges, vec![false; ids.len()]);
    for (edge, &relation) in edges.relations.iter().flatten().enumerate() {
        for (end, set) in
            [&mut edges.src[edge], &mut edges.dst[edge]].into_iter().zip(parts.relation_sets[relation as usize])
        {
            *end += parts.sets[set].vertices.start as u32;
            used[*end as usize] = true;
        }
    }
    for (table, set) in tables.into_iter().zip(&parts.sets).filter_map(|(table, set)| Some((table?, set))) {
        table.refuse_doubtful_rows(&used[set.vertices.clone()])?;
        if is_alone {
            (parts.features, parts.labels, parts.masks) = (table.features, table.labels, table.masks);
        } else if table.labels.is_some() {
            table.entry.note("its labels are not used, since there are several sets of vertices");
        }
    }
    if graphs.ids.list().len() > 0 && membership.len() < ids.len() {
        return Err(Error::input(
            "there are several graphs, so each table of vertices and edges needs a `graph-column`",
        ));
    } else if graphs.ids.list().len() > 0 {
        let (labels, masks, values) =
            of_graphs.map(|table| (table.labels, table.masks, table.values)).unwrap_or_default();
        let (count, ids) = (graphs.ids.list().len(), Ids::Listed(graphs.ids.into_list()));
        parts.collection = Some(Collection { graphs: count, ids, membership, labels, values, masks });
    }
    (parts.vertices, parts.ids) = (ids.len(), Ids::Listed(ids));
    Ok(())
}
