//! The Open Graph Benchmark's raw folders, whose vertices are numbered from 0 within each graph.

use super::numbers::{self, Each};
use super::table::Table;
use crate::base::Result;
use crate::data::edges::Edges;
use crate::data::entry::Entry;
use crate::data::features::Features;
use crate::data::folder::Folder;
use crate::data::labels::Labels;
use crate::data::limits;
use crate::data::parts::{Collection, Parts};
use crate::data::split::Masks;
use crate::graph::MAX_ROWS;
use std::path::Path;

/// The files that only this format has.
pub const MARKS: [&str; 2] = ["num-node-list.csv", "num-edge-list.csv"];

/// Reads the set whose `raw` folder is at `place`.
pub fn read(folder: &Folder, place: &Path) -> Result<Parts> {
    let find = |name: &str| folder.find(place, name);
    let (sizes, counts) = (folder.require(place, MARKS[0])?, folder.require(place, MARKS[1])?);
    let vertex_counts = numbers::indices(sizes, 0..MAX_ROWS, "a number of vertices")?;
    let edge_counts = numbers::indices(counts, 0..MAX_ROWS, "a number of edges")?;
    let graphs = vertex_counts.len();
    if graphs != edge_counts.len() || graphs == 0 {
        return Err(counts.error(format!("it counts {} graphs, and {} counts {graphs}", edge_counts.len(), MARKS[0])));
    }
    let vertices = vertex_counts.iter().sum();
    limits::check(vertices, MAX_ROWS, "vertices").map_err(|error| sizes.blame(error))?;
    let mut edges = read_edges(folder.require(place, "edge.csv")?, &vertex_counts, &edge_counts)?;
    let features = find("edge-feat.csv").map(|entry| numbers::features(entry, Each(edges.len(), "edges")));
    edges.features = features.transpose()?.and_then(|(values, width)| Features::new(values, width));
    let mut parts = Parts { format: "OGB", vertices, edges, ..Parts::default() };
    if let Some(entry) = find("node-feat.csv") {
        let (values, width) = numbers::features(entry, Each(vertices, "vertices"))?;
        parts.features = Features::new(values, width);
    } else {
        limits::check_vertices(vertices, parts.edges.len()).map_err(|error| sizes.blame(error))?;
    }
    if let Some(entry) = find("node-label.csv") {
        parts.labels = classes(entry, numbers::labels(entry, Each(vertices, "vertices"))?)?;
        parts.labels.is_none().then(|| entry.note("not used, since it does not hold one class a row"));
    }
    if parts.labels.is_some() {
        parts.masks = read_split(folder, place, vertices)?;
    }
    if graphs > 1 {
        let members = vertex_counts.iter().zip(0..).flat_map(|(&count, graph)| std::iter::repeat_n(graph, count));
        let mut set = Collection { graphs, membership: members.collect(), ..Collection::default() };
        if parts.labels.is_none() {
            if let Some(entry) = find("graph-label.csv") {
                let (numbers, width) = numbers::labels(entry, Each(graphs, "graphs"))?;
                set.values = Some((numbers.iter().map(|&number| number as f32).collect(), width));
                set.labels = classes(entry, (numbers, width))?;
            }
            set.masks = read_split(folder, place, graphs)?;
        }
        parts.collection = Some(set);
    }
    folder.reading.note("OGB stores an undirected edge once; --undirected adds the reverse".into());
    Ok(parts)
}

fn read_edges(entry: &Entry, vertex_counts: &[usize], edge_counts: &[usize]) -> Result<Edges> {
    let mut start = 0;
    // For each edge, where its graph's vertices start and how many it has.
    let mut graphs = vertex_counts.iter().zip(edge_counts).flat_map(|(&vertices, &edges)| {
        start += vertices;
        std::iter::repeat_n((start - vertices, vertices), edges)
    });
    let mut edges = Edges::default();
    numbers::for_each(&mut Table::of_numbers(entry, Some(2))?, Each(edge_counts.iter().sum(), "edges"), |row| {
        let (start, vertices) = graphs.next().unwrap_or_default();
        let end = |column| row.index(column, 0..vertices, "a vertex of this graph").map(|id| (start + id) as u32);
        edges.push(end(0)?, end(1)?);
        Ok(())
    })?;
    Ok(edges)
}

/// The classes, if each row is one.
fn classes(entry: &Entry, (numbers, width): (Vec<f64>, usize)) -> Result<Option<Labels>> {
    if width > 1 || numbers.iter().any(|number| number.is_finite() && number.fract() != 0.0) {
        return Ok(None);
    }
    Labels::stored(entry, numbers).map(Some).map_err(|error| entry.blame(error))
}

/// One of the splits in `split/*/`, beside the folder at `place`.
fn read_split(folder: &Folder, place: &Path, rows: usize) -> Result<Option<Masks>> {
    let root = place.with_file_name("split");
    let lists = folder.files.iter().filter(|file| file.path().starts_with(&root) && file.name().ends_with(".csv"));
    let mut splits: Vec<&Path> = lists.filter_map(|file| file.path().parent()).collect();
    splits.dedup();
    let Some(split) = splits.get(folder.choose_split(&root, splits.len())?) else { return Ok(None) };
    let mut masks = [(); 3].map(|()| vec![false; rows]);
    for (mask, name) in masks.iter_mut().zip(["train.csv", "valid.csv", "test.csv"]) {
        numbers::indices(folder.require(split, name)?, 0..rows, "a member")?
            .into_iter()
            .for_each(|row| mask[row] = true);
    }
    Ok(Some(masks))
}
