//! Planetoid's citation graphs: seven pickles and a list of test vertices.

use super::pickle::{Class, Pickle};
use super::sparse::Sparse;
use crate::base::Result;
use crate::data::edges::Edges;
use crate::data::entry::Entry;
use crate::data::features::Features;
use crate::data::folder::Folder;
use crate::data::labels::Labels;
use crate::data::limits;
use crate::data::parts::Parts;
use crate::data::text::table::Table;
use std::path::Path;

pub const PARTS: [&str; 8] = ["x", "y", "allx", "ally", "tx", "ty", "graph", "test.index"];

/// Validation takes this many vertices after the training ones.
const VALIDATION: usize = 500;

/// `ind.cora`, if this is the name of one of that set's parts.
pub fn prefix_of(name: &str) -> Option<&str> {
    PARTS.iter().find_map(|part| name.strip_suffix(part)?.strip_suffix('.')).filter(|prefix| prefix.starts_with("ind."))
}

pub fn read(folder: &Folder, place: &Path, prefix: &str) -> Result<Parts> {
    let [x, y, allx, ally, tx, ty, graph, index] = PARTS.map(|part| folder.require(place, &format!("{prefix}.{part}")));
    let (train, known, test) = (Rows::read(x?, y?)?, Rows::read(allx.clone()?, ally?)?, Rows::read(tx.clone()?, ty?)?);
    let (allx, tx) = (allx?, tx?);
    if (test.features.width, test.labels.names.len()) != (known.features.width, known.labels.names.len()) {
        return Err(tx.error("the test vertices differ from the others in their number of features or classes"));
    }
    if train.len() > known.len() {
        return Err(allx.error(format!("it has {} rows, fewer than the {} for training", known.len(), train.len())));
    }
    let test_vertices = read_test_vertices(index?, known.len(), test.len())?;
    let vertices = test_vertices.iter().max().map_or(known.len(), |last| last + 1);

    // A vertex that the test ids skip keeps zeros and no label.
    let width = known.features.width;
    let mut values = limits::expanded(vertices, width).map_err(|error| allx.blame(error))?;
    let mut classes = vec![None; vertices];
    let placed = (0..known.len()).map(|row| (&known, row, row));
    for (rows, row, vertex) in placed.chain(test_vertices.iter().enumerate().map(|(row, &at)| (&test, row, at))) {
        let sum = rows.features.row_sum(row);
        if !rows.features.add_row(row, &mut values[vertex * width..][..width], if sum == 0.0 { 1.0 } else { 1.0 / sum })
        {
            return Err(rows.entry.error(format!("row {row} is not finite once it is divided by its sum")));
        }
        classes[vertex] = rows.labels.get(row);
    }
    let mut masks = [(); 3].map(|()| vec![false; vertices]);
    masks[0][..train.len()].fill(true);
    masks[1][train.len()..known.len().min(train.len() + VALIDATION)].fill(true);
    test_vertices.iter().for_each(|&vertex| masks[2][vertex] = true);
    Ok(Parts {
        format: "Planetoid",
        vertices,
        edges: read_graph(graph?, vertices)?,
        features: Features::new(values, width),
        labels: Some(Labels::new(classes, known.labels.names)),
        masks: Some(masks),
        ..Parts::default()
    })
}

/// The features and labels of some of the vertices.
struct Rows<'a> {
    entry: &'a Entry,
    features: Sparse,
    labels: Labels,
}

impl<'a> Rows<'a> {
    fn read(x: &'a Entry, y: &Entry) -> Result<Self> {
        let features = Pickle::parse(x, &x.read_whole()?)?.sparse()?;
        let bytes = y.read_whole()?;
        let pickle = Pickle::parse(y, &bytes)?;
        let array = pickle.array(pickle.root)?;
        let (rows, width) = array.table_shape()?;
        if rows != features.rows() || width == 0 {
            return Err(array.wrong_shape(format!("{} has {} rows to label", x.name(), features.rows())));
        }
        let labels = Labels::one_hot(&array.table()?, width).map_err(|error| y.blame(error))?;
        Ok(Self { entry: x, features, labels })
    }

    fn len(&self) -> usize {
        self.features.rows()
    }
}

fn read_test_vertices(entry: &Entry, first: usize, count: usize) -> Result<Vec<usize>> {
    let (mut vertices, mut seen) = (Vec::new(), std::collections::HashSet::new());
    let mut table = Table::of_numbers(entry, Some(1))?;
    while let Some(row) = table.next()? {
        let vertex = row.index(0, first..first + count + limits::BARE_VERTICES, "a test vertex")?;
        if !seen.insert(vertex) {
            return Err(row.error(format!("vertex {vertex} is listed twice")));
        }
        vertices.push(vertex);
    }
    if vertices.len() != count {
        return Err(entry.error(format!("it lists {} vertices, but there are {count} test rows", vertices.len())));
    }
    Ok(vertices)
}

/// The neighbour lists, without loops and duplicates, as PyG reads them.
fn read_graph(entry: &Entry, vertices: usize) -> Result<Edges> {
    let bytes = entry.read_whole()?;
    let pickle = Pickle::parse(entry, &bytes)?;
    let wrong = || entry.error("the pickle does not map vertices to lists of vertices");
    let mut pairs = Vec::new();
    for item in pickle.items(pickle.root, Class::Dict).ok_or_else(wrong)?.chunks(2) {
        for neighbour in pickle.items(item[1], Class::List).ok_or_else(wrong)? {
            // Only by using one list many times over can a pickle hold more edges than bytes.
            let (u, v) =
                item[0].index().zip(neighbour.index()).filter(|_| pairs.len() < bytes.len()).ok_or_else(wrong)?;
            if u.max(v) >= vertices {
                return Err(entry.error(format!("it has the edge {u} -> {v}, but there are {vertices} vertices")));
            }
            pairs.push((u as u32, v as u32));
        }
    }
    pairs.sort_unstable();
    pairs.dedup();
    let (src, dst) = pairs.into_iter().filter(|(u, v)| u != v).unzip();
    Ok(Edges { src, dst, ..Edges::default() })
}
