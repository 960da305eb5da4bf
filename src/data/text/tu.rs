//! The TU Dortmund collection's sets of many graphs, whose vertices are numbered from 1 over the whole set.

use super::numbers::{self, Each};
use super::table::Table;
use crate::base::Result;
use crate::data::edges::Edges;
use crate::data::entry::Entry;
use crate::data::features::Features;
use crate::data::folder::Folder;
use crate::data::ids::Ids;
use crate::data::labels::Labels;
use crate::data::limits;
use crate::data::parts::{Collection, Parts};
use crate::graph::MAX_ROWS;
use std::path::Path;

/// The set's name, if this is the name of one of the two files that every set has.
pub fn name_of(entry: &Entry) -> Option<String> {
    let name = entry.name();
    let length = ["_a.txt", "_graph_indicator.txt"].iter().find_map(|end| name.strip_suffix(end))?.chars().count();
    Some(entry.path().file_name()?.to_string_lossy().chars().take(length).collect())
}

pub fn read(folder: &Folder, place: &Path, name: &str) -> Result<Parts> {
    let find = |part: &str| folder.find(place, &format!("{name}_{part}.txt"));
    let require = |part: &str| folder.require(place, &format!("{name}_{part}.txt"));
    let indicator = require("graph_indicator")?;
    let membership = numbers::indices(indicator, 1..MAX_ROWS, "a graph")?;
    let (vertices, graphs) = (membership.len(), membership.iter().copied().max().unwrap_or(0));
    if graphs > vertices || !(1..=MAX_ROWS).contains(&vertices) {
        return Err(indicator.error(format!("{vertices} vertices cannot make up {graphs} graphs")));
    }
    let adjacency = require("A")?;
    let mut edges = read_edges(adjacency, &membership)?;
    let mut relation_names = Vec::new();
    if let Some(entry) = find("edge_labels") {
        let labels = read_classes(entry, Each(edges.len(), "edges"))?;
        (edges.relations, relation_names) = (Some(labels.values), labels.names);
    }
    let labels = find("graph_labels").map(|entry| read_classes(entry, Each(graphs, "graphs"))).transpose()?;
    let membership = membership.into_iter().map(|graph| graph as i64 - 1).collect();
    let attributes = |part, each| find(part).map(|entry| numbers::features(entry, each)).transpose();
    let features = attributes("edge_attributes", Each(edges.len(), "edges"))?;
    edges.features = features.and_then(|(values, width)| Features::new(values, width));
    let values = attributes("graph_attributes", Each(graphs, "graphs"))?;
    let sum = |ends: &[u32]| ends.iter().map(|&end| u64::from(end)).sum::<u64>();
    if sum(&edges.src) != sum(&edges.dst) {
        adjacency.note("some edges lack their reverse, so it may be cut short");
    }
    Ok(Parts {
        format: "TU",
        vertices,
        edges,
        relation_names,
        ids: Ids::From(1),
        features: read_features(find("node_attributes"), find("node_labels"), vertices)?,
        collection: Some(Collection { graphs, ids: Ids::From(1), membership, labels, values, masks: None }),
        ..Parts::default()
    })
}

fn read_edges(entry: &Entry, membership: &[usize]) -> Result<Edges> {
    let (mut table, mut edges) = (Table::of_numbers(entry, Some(2))?, Edges::default());
    while let Some(row) = table.next()? {
        let end = |column| row.index(column, 1..membership.len() + 1, "a vertex").map(|id| id - 1);
        let (u, v) = (end(0)?, end(1)?);
        if membership[u] != membership[v] {
            return Err(row.error(format!("this edge joins graph {} to graph {}", membership[u], membership[v])));
        }
        edges.push(u as u32, v as u32);
    }
    if edges.len() == 0 { Err(entry.error("it holds no edges")) } else { Ok(edges) }
}

fn read_classes(entry: &Entry, each: Each) -> Result<Labels> {
    let (numbers, width) = numbers::labels(entry, each)?;
    if width > 1 || numbers.iter().any(|number| number.is_nan()) {
        return Err(entry.error("each row should hold one whole number"));
    }
    Labels::ranked(&numbers).map_err(|error| entry.blame(error))
}

/// The attributes, and then each column of labels one-hot from its least value, as PyG has them.
fn read_features(attributes: Option<&Entry>, labels: Option<&Entry>, vertices: usize) -> Result<Option<Features>> {
    let each = Each(vertices, "vertices");
    let (attributes, given) = attributes.map(|entry| numbers::features(entry, each)).transpose()?.unwrap_or_default();
    let Some(entry) = labels else { return Ok(Features::new(attributes, given)) };
    let (labels, columns) = numbers::labels(entry, each)?;
    if let Some(place) = labels.iter().position(|label| label.fract() != 0.0) {
        return Err(entry.error(format!("the label of vertex {} is not a whole number", place / columns + 1)));
    }
    let (mut width, mut starts) = (given, Vec::new());
    for column in 0..columns {
        let values = labels.iter().skip(column).step_by(columns);
        let (least, most) = values.fold((f64::MAX, f64::MIN), |(least, most), &x| (least.min(x), most.max(x)));
        starts.push((width, least));
        width = width.saturating_add((most - least + 1.0) as usize);
    }
    let mut values = limits::expanded(vertices, width).map_err(|error| entry.blame(error))?;
    for (vertex, row) in values.chunks_mut(width.max(1)).enumerate() {
        row[..given].copy_from_slice(&attributes[vertex * given..][..given]);
        for (label, (start, least)) in labels[vertex * columns..].iter().zip(&starts) {
            row[start + (label - least) as usize] = 1.0;
        }
    }
    Ok(Features::new(values, width))
}
