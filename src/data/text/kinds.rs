//! Edge lists between two kinds of vertex, in which user 1 is not item 1.

use super::names;
use super::table::Table;
use crate::base::Result;
use crate::data::edges::Edges;
use crate::data::ids::IdList;

/// What to say if the columns of `ends` share ids: an error where the file suggests that they are of two kinds, and a
/// note where their names leave it open.
pub fn doubt(table: &Table, ends: [usize; 2]) -> Option<Result<String>> {
    // KONECT starts its bipartite graphs with `% bip`, and a matrix without its banner starts with its shape.
    let is_stated = table.layout.comments.iter().any(|(_, fields)| fields.get(0).split(' ').next() == Some("bip"))
        || table.layout.counts.as_ref().is_some_and(|(_, counts)| matches!(counts[..], [a, b, _] if a != b));
    let [source, target] = ends.map(|end| table.name(end));
    let kind = |name: Option<&str>| names::kind(name?);
    let shared = |rest: &str| table.entry.error(format!("the columns {} share ids, {rest}", table.shown(ends)));
    if is_stated || kind(source).zip(kind(target)).is_some_and(|(a, b)| a != b) {
        let help = "pass --bipartite yes to keep them apart, or --bipartite no";
        return Some(Err(shared("but may hold two kinds of vertex").help(help)));
    }
    let is_open = !(names::is_known(source?) && names::is_known(target?));
    is_open.then(|| Ok(shared("and are taken as one kind of vertex; --bipartite yes keeps them apart").to_string()))
}

/// For each of `count` vertices, whether it is a source, and whether it is a destination.
pub fn sides(edges: &Edges, count: usize) -> [Vec<bool>; 2] {
    [&edges.src, &edges.dst].map(|ends| {
        let mut is_end = vec![false; count];
        ends.iter().for_each(|&end| is_end[end as usize] = true);
        is_end
    })
}

/// Numbers the sources and the destinations apart. Returns the ids of one and then the other, and how many are
/// destinations.
pub fn separate(edges: &mut Edges, ids: &IdList) -> (IdList, usize) {
    let mut both = IdList::default();
    let mut start = 0;
    for (is_end, ends) in sides(edges, ids.len()).into_iter().zip([&mut edges.src, &mut edges.dst]) {
        start = both.len();
        let mut places = vec![0; ids.len()];
        for vertex in (0..ids.len()).filter(|&vertex| is_end[vertex]) {
            places[vertex] = (both.len() - start) as u32;
            both.push(ids.get(vertex));
        }
        ends.iter_mut().for_each(|end| *end = places[*end as usize]);
    }
    let destinations = both.len() - start;
    (both, destinations)
}
