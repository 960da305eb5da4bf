//! The `meta.yaml` of DGL's CSV folders, as a description. Every other column of numbers is a feature.

use super::description::{Answer, Description, Rows, Spec, parse};
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::text::cell;
use crate::data::text::table::Table;
use serde::Deserialize;

/// The key that only DGL's files have.
pub const MARK: &str = "node_data";

#[derive(Deserialize)]
struct Meta {
    separator: Option<char>,
    node_data: Vec<File>,
    edge_data: Vec<File>,
    graph_data: Option<File>,
}

#[derive(Deserialize)]
struct File {
    file_name: String,
    ntype: Option<String>,
    etype: Option<[String; 3]>,
    graph_id_field: Option<String>,
    node_id_field: Option<String>,
    src_id_field: Option<String>,
    dst_id_field: Option<String>,
}

/// `open` gives a table's file, with its options.
pub fn describe(entry: &Entry, text: &str, open: impl Fn(&Spec, Rows) -> Result<Entry>) -> Result<Description> {
    let meta: Meta = parse(entry, text)?;
    let field = |given: &Option<String>, usual: &str| Some(given.clone().unwrap_or(usual.into()));
    let complete = |file: &File, rows: Rows, spec: Spec| {
        let (header, separator) = (Some(Answer::Yes), meta.separator.or(Some(',')));
        let spec = Spec { file: Some(file.file_name.clone()), header, separator, ..spec };
        with_columns(&open(&spec, rows)?, spec, rows, file.graph_id_field.as_deref().unwrap_or("graph_id"))
    };
    let twice = |name: &str| entry.error(format!("it has two files for {name:?}"));
    let mut description = Description::default();
    for file in &meta.node_data {
        let spec = Spec { id_column: field(&file.node_id_field, "node_id"), ..Spec::default() };
        let name = file.ntype.as_deref().unwrap_or("_V");
        if description.vertices.insert(name.into(), Some(complete(file, Rows::Vertices, spec)?)).is_some() {
            return Err(twice(name));
        }
    }
    let etype = |file: &File| file.etype.clone().unwrap_or(["_V", "_E", "_V"].map(String::from));
    for file in &meta.edge_data {
        let [from, own, to] = etype(file);
        // DGL lets relations between other sets share a name.
        let is_shared = meta.edge_data.iter().filter(|other| etype(other)[1] == own).count() > 1;
        let name = if is_shared { format!("{from} {own} {to}") } else { own };
        let (source_column, target_column) = (field(&file.src_id_field, "src_id"), field(&file.dst_id_field, "dst_id"));
        let (from, to, weight_column) = (Some(from), Some(to), Some("none".into()));
        let spec = Spec { from, to, source_column, target_column, weight_column, ..Spec::default() };
        if description.edges.insert(name.clone(), complete(file, Rows::Edges, spec)?).is_some() {
            return Err(twice(&name));
        }
    }
    if let Some(file) = &meta.graph_data {
        let spec = Spec { id_column: field(&file.graph_id_field, "graph_id"), ..Spec::default() };
        description.graphs = Some(complete(file, Rows::Graphs, spec)?);
    }
    Ok(description)
}

/// Gives the rest of a file's columns their roles.
fn with_columns(entry: &Entry, mut spec: Spec, rows: Rows, graph_field: &str) -> Result<Spec> {
    let table = Table::as_stated(entry)?;
    let ids = [spec.id_column.clone(), spec.source_column.clone(), spec.target_column.clone()];
    (spec.label_column, spec.split_columns) = (Some("none".into()), vec!["none".into()]);
    spec.feature_columns.extend((rows == Rows::Vertices).then(|| "none".into()));
    for (column, name) in (0..table.width()).filter_map(|column| Some((column, table.name(column)?))) {
        let Some(first) = table.values(column).next().filter(|_| !ids.iter().flatten().any(|id| id == name)) else {
            continue;
        };

        let first_item = first.trim_start_matches('[').split([',', ' ', ']']).next().unwrap_or(first);
        match name {
            _ if name == graph_field => spec.graph_column = Some(name.into()),
            "label" => spec.label_column = Some(name.into()),
            "train_mask" | "val_mask" | "valid_mask" | "test_mask" => spec.split_columns.push(name.into()),
            "time" | "timestamp" if rows == Rows::Edges => spec.time_column = Some(name.into()),
            _ if rows != Rows::Graphs && cell::number(first_item, false).is_some() => {
                spec.vector_columns.push(name.into());
            }
            _ => {}
        }
    }
    Ok(spec)
}
