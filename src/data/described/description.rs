//! What a description says. A table's keys are the command's flags for such a table.

use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::reader::{Column, Reader};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_yaml_ng::Value;
use std::collections::BTreeMap;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub vertices: BTreeMap<String, Option<Spec>>,
    pub edges: BTreeMap<String, Spec>,
    pub graphs: Option<Spec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "keys, as in {file: users.csv}")]
pub struct Spec {
    pub file: Option<String>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub header: Option<Answer>,
    #[serde(deserialize_with = "separator")]
    pub separator: Option<char>,
    pub graph_column: Option<String>,
    pub id_column: Option<String>,
    pub source_column: Option<String>,
    pub target_column: Option<String>,
    pub weight_column: Option<String>,
    pub time_column: Option<String>,
    pub label_column: Option<String>,
    #[serde(deserialize_with = "columns")]
    pub feature_columns: Vec<String>,
    #[serde(deserialize_with = "columns")]
    pub vector_columns: Vec<String>,
    #[serde(deserialize_with = "columns")]
    pub value_columns: Vec<String>,
    #[serde(deserialize_with = "columns")]
    pub split_columns: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    #[serde(alias = "true")]
    Yes,
    #[serde(alias = "false")]
    No,
}

/// What a table's rows are.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    Vertices,
    Edges,
    Graphs,
}

pub fn parse<T: DeserializeOwned>(entry: &Entry, text: &str) -> Result<T> {
    serde_yaml_ng::from_str(text).map_err(|cause| entry.error(cause))
}

fn separator<'a, D: Deserializer<'a>>(from: D) -> Result<Option<char>, D::Error> {
    match String::deserialize(from)?.as_str() {
        "tab" | "\\t" => Ok(Some('\t')),
        "space" => Ok(Some(' ')),
        text => text.parse().map(Some).map_err(|_| D::Error::custom("a separator is one character, tab or space")),
    }
}

/// A list of names and numbers, or one alone.
fn columns<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<String>, D::Error> {
    let name = |item: &Value| match item {
        Value::String(name) => Ok(name.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(D::Error::custom("columns go by their names or numbers, as in [age, 3]")),
    };
    let given = Value::deserialize(from)?;
    given.as_sequence().map_or(std::slice::from_ref(&given), Vec::as_slice).iter().map(name).collect()
}

impl Spec {
    /// A key that has no meaning for such rows.
    pub fn stray_key(&self, rows: Rows) -> Option<&'static str> {
        let of_edges = [
            ("from", &self.from),
            ("to", &self.to),
            ("source-column", &self.source_column),
            ("target-column", &self.target_column),
            ("weight-column", &self.weight_column),
            ("time-column", &self.time_column),
        ];
        let others = [
            ("id-column", self.id_column.is_some() && rows == Rows::Edges),
            ("graph-column", self.graph_column.is_some() && rows == Rows::Graphs),
            ("feature-columns", !self.feature_columns.is_empty() && rows == Rows::Graphs),
            ("value-columns", !self.value_columns.is_empty() && rows != Rows::Graphs),
        ];
        let all = of_edges.map(|(key, value)| (key, value.is_some() && rows != Rows::Edges)).into_iter().chain(others);
        all.filter(|stray| stray.1).map(|stray| stray.0).next()
    }

    /// The options for this table: its own, and those of `general` that are about any text.
    pub fn options(&self, general: &Reader, rows: Rows) -> Reader {
        let header = self.header.map(|answer| answer == Answer::Yes);
        let mut options = Reader { columns: Vec::new(), graph_column: self.graph_column.clone(), ..general.clone() };
        (options.header, options.separator) = (header, self.separator);
        (options.vertex_header, options.vertex_separator) = (header, self.separator);
        options.are_graphs = rows == Rows::Graphs;
        options.has_vector_cells = !self.vector_columns.is_empty();
        let none = ["none".to_string()];
        let roles: Vec<(Column, &[String])> = match rows {
            Rows::Edges => vec![
                (Column::Source, self.source_column.as_slice()),
                (Column::Target, self.target_column.as_slice()),
                (Column::Weight, self.weight_column.as_slice()),
                (Column::Relation, &none),
                (Column::Time, self.time_column.as_slice()),
                (Column::EdgeLabel, self.label_column.as_slice()),
                (Column::EdgeFeature, &self.feature_columns),
                (Column::EdgeFeature, &self.vector_columns),
                (Column::EdgeSplit, &self.split_columns),
            ],
            _ => vec![
                (Column::Id, self.id_column.as_slice()),
                (Column::Label, if self.value_columns.is_empty() { self.label_column.as_slice() } else { &none }),
                (Column::Feature, if rows == Rows::Graphs { &none } else { &self.feature_columns }),
                (Column::Feature, &self.value_columns),
                (Column::Vector, &self.vector_columns),
                (Column::Split, &self.split_columns),
            ],
        };
        let named = roles.into_iter().flat_map(|(role, names)| names.iter().map(move |name| (role, name)));
        named.fold(options, |options, (role, name)| options.column(role, name))
    }
}
