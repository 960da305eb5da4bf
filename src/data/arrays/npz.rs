//! A graph as named arrays, in an `.npz` or a folder of `.npy` files. Each array is streamed into its final place.

use super::array::{Array, as_index};
use super::npy;
use super::sparse::Sparse;
use crate::base::Result;
use crate::data::edges::Edges;
use crate::data::entry::{Entry, broken};
use crate::data::features::Features;
use crate::data::folder::Folder;
use crate::data::ids::{Id, IdList, Ids};
use crate::data::join::VertexData;
use crate::data::labels::Labels;
use crate::data::limits;
use crate::data::parts::Parts;
use crate::data::split::Masks;
use crate::graph::MAX_ROWS;
use std::cell::RefCell;
use std::path::Path;

const EDGES: &[&str] = &["edge_index", "edges"];
const ADJACENCY_PREFIXES: &[&str] = &["adj_", "adj_matrix.", ""];
const FEATURE_PREFIXES: &[&str] = &["attr_", "attr_matrix."];
const FEATURES: &[&str] = &["x", "node_features", "features", "node_feat", "attr_matrix"];
const LABELS: &[&str] = &["y", "node_labels", "labels", "node_label"];
const SPLITS: [&[&str]; 3] = [&["train"], &["val", "valid"], &["test"]];

/// Whether a file of this name holds the edges of such a graph.
pub fn holds_edges(name: &str) -> bool {
    name.strip_suffix(".npy").is_some_and(|key| {
        EDGES.contains(&key) || key.strip_suffix("indptr").is_some_and(|prefix| ADJACENCY_PREFIXES.contains(&prefix))
    })
}

pub fn read(folder: &Folder, place: &Path, given: &VertexData) -> Result<Parts> {
    let arrays = Arrays { folder, place, used: RefCell::default() };
    let mut parts = Parts { format: "NumPy arrays", ..Parts::default() };
    let features =
        if folder.reading.options.features.is_some() { given.array.clone() } else { read_features(&arrays)? };
    let stated = arrays.find(&["num_nodes"]).map(|entry| npy::open(entry)?.one_each(1, "counts")?.indices(MAX_ROWS));
    let stated = stated.transpose()?.map(|count| count[0] as usize);
    let labels = arrays.find(LABELS).map(npy::open).transpose()?;
    if let Some(entry) = arrays.find(EDGES) {
        let known = stated.or(features.as_ref().map(Features::rows));
        parts.edges = read_edges(npy::open(entry)?, known)?;
        let ends = parts.edges.src.iter().chain(&parts.edges.dst);
        let listed = labels.as_ref().and_then(|labels| labels.shape.first().copied()).unwrap_or(0);
        parts.vertices = known.unwrap_or_else(|| ends.max().map_or(0, |&last| last as usize + 1).max(listed));
        if features.is_none() {
            limits::check_vertices(parts.vertices, parts.edges.len()).map_err(|error| entry.blame(error))?;
        }
    } else if let Some(matrix) = arrays.sparse(ADJACENCY_PREFIXES)? {
        if matrix.rows() != matrix.width {
            return Err(broken(place, format!("the adjacency is {} x {}, not square", matrix.rows(), matrix.width)));
        }
        (parts.vertices, parts.edges) = (matrix.width, matrix.into_edges());
    }
    if let Some(rows) = features.as_ref().map(Features::rows).filter(|&rows| rows != parts.vertices) {
        return Err(broken(place, format!("the features have {rows} rows, but there are {} vertices", parts.vertices)));
    }
    parts.features = features;
    parts.labels = labels.map(|labels| read_labels(labels, parts.vertices)).transpose()?;
    parts.masks = read_masks(&arrays, parts.vertices)?;
    read_edge_data(&arrays, &mut parts)?;
    read_names(&arrays, &mut parts)?;
    arrays.unused().into_iter().for_each(|note| folder.reading.note(note));
    Ok(parts)
}

/// The arrays, and which of them have been asked for.
struct Arrays<'a> {
    folder: &'a Folder,
    place: &'a Path,
    used: RefCell<Vec<&'a Path>>,
}

impl<'a> Arrays<'a> {
    fn find(&self, keys: &[impl AsRef<str>]) -> Option<&'a Entry> {
        let entry = keys.iter().find_map(|key| self.folder.find(self.place, &format!("{}.npy", key.as_ref())))?;
        self.used.borrow_mut().push(entry.path());
        Some(entry)
    }

    fn sparse(&self, prefixes: &[&str]) -> Result<Option<Sparse>> {
        let Some(prefix) = prefixes.iter().find(|prefix| self.find(&[format!("{prefix}indptr")]).is_some()) else {
            return Ok(None);
        };
        if let Some(entry) = self.find(&[format!("{prefix}format")])
            && npy::open(entry)?.texts()? != ["csr"]
        {
            return Err(entry.error("the matrix is not in CSR format").help("save matrix.tocsr()"));
        }
        let part = |name: &str| {
            let entry = self.folder.require(self.place, &format!("{prefix}{name}.npy"))?;
            self.used.borrow_mut().push(entry.path());
            npy::open(entry)
        };
        let shape = part("shape")?.one_each(2, "axes")?.indices(MAX_ROWS)?;
        Sparse::new([shape[0] as usize, shape[1] as usize], part("indptr")?, part("indices")?, part("data")?).map(Some)
    }

    /// The names in an array of `count` strings. Names are an extra, so an array of anything else is left unused.
    fn names(&self, key: &str, count: usize) -> Result<Option<Vec<String>>> {
        let Some(entry) = self.folder.find(self.place, &format!("{key}.npy")) else { return Ok(None) };
        let array = npy::open(entry)?;
        if array.shape != [count] || !array.is_text() {
            return Ok(None);
        }
        self.used.borrow_mut().push(entry.path());
        array.texts().map(Some)
    }

    fn unused(&self) -> Option<String> {
        let is_unused =
            |file: &&Entry| file.path().parent() == Some(self.place) && !self.used.borrow().contains(&file.path());
        let names: Vec<String> = self.folder.files.iter().filter(is_unused).map(Entry::name).collect();
        (!names.is_empty()).then(|| format!("{}: not used: {}", self.place.display(), names.join(", ")))
    }
}

fn read_features(arrays: &Arrays) -> Result<Option<Features>> {
    if let Some(matrix) = arrays.sparse(FEATURE_PREFIXES)? {
        let width = matrix.width;
        let mut values =
            limits::expanded(matrix.rows(), width).map_err(|error| error.context(arrays.place.display()))?;
        if !values.chunks_mut(width.max(1)).enumerate().all(|(row, dense)| matrix.add_row(row, dense, 1.0)) {
            return Err(broken(arrays.place, "repeated entries of the features add up to more than an f32 holds"));
        }
        return Ok(Features::new(values, width));
    }
    arrays.find(FEATURES).map_or(Ok(None), npy::features)
}

fn read_edges(array: Array, vertices: Option<usize>) -> Result<Edges> {
    let entry = array.entry;
    // Whether the sources are a row. Only the name can tell for two edges.
    let (in_rows, count) = match array.shape[..] {
        [2, 2] if entry.name() == "edges.npy" => {
            entry.note("each row is taken as an edge; under the name edge_index, each column is one");
            (false, 2)
        }
        [2, count] => (true, count),
        [count, 2] => (false, count),
        [0] => (true, 0),
        _ => return Err(array.wrong_shape("edges are 2 x E or E x 2")),
    };
    limits::check(count, MAX_ROWS, "edges").map_err(|error| entry.blame(error))?;
    let sources_first = in_rows != array.fortran;
    let bound = vertices.unwrap_or(MAX_ROWS);
    let mut ends: [Vec<u32>; 2] = [array.zeros(count)?, array.zeros(count)?];
    array.for_each(|place, number| {
        let (end, edge) = match sources_first {
            true if place < count => (0, place),
            true => (1, place - count),
            false => (place % 2, place / 2),
        };
        ends[end][edge] = as_index(number, bound).ok_or_else(|| {
            let bound = vertices.map_or(format!("the limit is {bound}"), |_| format!("there are {bound}"));
            let cause = format!("edge {edge} has {} {number}, but {bound} vertices", ["source", "destination"][end]);
            entry.error(cause).help("vertices are whole numbers from 0")
        })?;
        Ok(())
    })?;
    let [src, dst] = ends;
    Ok(Edges { src, dst, ..Edges::default() })
}

fn read_labels(array: Array, vertices: usize) -> Result<Labels> {
    let entry = array.entry;
    let labels = match array.shape[..] {
        [rows, width] if rows == vertices && width > 1 => Labels::one_hot(&array.table()?, width),
        _ if array.is_text() => {
            let error = |row, cause| entry.error(format!("element {row}: {cause}"));
            return Labels::written(entry, &array.one_each(vertices, "vertices")?.texts()?, false, error);
        }
        _ => Labels::stored(entry, array.one_each(vertices, "vertices")?.numbers()?),
    };
    labels.map_err(|error| entry.blame(error))
}

fn read_masks(arrays: &Arrays, vertices: usize) -> Result<Option<Masks>> {
    let mut masks = Masks::default();
    let mut stored = 0;
    for (mask, names) in masks.iter_mut().zip(SPLITS) {
        let find = |patterns: &[&str]| {
            let keys = names.iter().flat_map(|name| patterns.iter().map(|pattern| pattern.replace('*', name)));
            arrays.find(&keys.collect::<Vec<_>>()).map(npy::open).transpose()
        };
        *mask = vec![false; vertices];
        if let Some(array) = find(&["*_mask", "*_masks"])? {
            stored = stored.max(read_mask(array, arrays.folder.reading.options.split_index.unwrap_or(0), mask)?);
        } else if let Some(array) = find(&["*_idx", "*_index", "idx_*"])? {
            if array.shape.len() != 1 || array.element.type_char() == npyz::TypeChar::Bool {
                return Err(array.wrong_shape("it should be one list of vertex numbers"));
            }
            let (entry, members) = (array.entry, array.indices(vertices)?);
            if members.len() == vertices.max(3) && members.iter().all(|&member| member < 2) {
                let help = format!("name it {}_mask", names[0]);
                return Err(entry.error("it holds a 0 or 1 for each vertex, not vertex numbers").help(help));
            }
            members.into_iter().for_each(|vertex| mask[vertex as usize] = true);
            stored = stored.max(1);
        }
    }
    arrays.folder.choose_split(arrays.place, stored)?;
    Ok((stored > 0).then_some(masks))
}

/// Fills `mask` from split `wanted`, or from the only one, and returns how many splits the array holds.
fn read_mask(array: Array, wanted: usize, mask: &mut [bool]) -> Result<usize> {
    let (entry, vertices) = (array.entry, mask.len());
    let (splits, vertices_vary_fastest) = match array.shape[..] {
        [length] if length == vertices => (1, true),
        [length, splits] if length == vertices => (splits, array.fortran),
        [splits, length] if length == vertices => (splits, !array.fortran),
        _ => return Err(array.wrong_shape(format!("there are {vertices} vertices"))),
    };
    array.for_each(|place, number| {
        let (split, vertex) =
            if vertices_vary_fastest { (place / vertices, place % vertices) } else { (place % splits, place / splits) };
        let flag = as_index(number, 2).ok_or_else(|| entry.error(format!("a mask holds 0 and 1, not {number}")))?;
        if split == wanted || splits == 1 {
            mask[vertex] = flag == 1;
        }
        Ok(())
    })?;
    Ok(splits)
}

fn read_edge_data(arrays: &Arrays, parts: &mut Parts) -> Result<()> {
    let count = parts.edges.len();
    if let Some(entry) = arrays.find(&["edge_weight", "edge_weights"]) {
        parts.edges.weights = Some(npy::open(entry)?.one_each(count, "edges")?.table()?);
    }
    if let Some(entry) = arrays.find(&["edge_type"]) {
        let types = npy::open(entry)?.one_each(count, "edges")?.indices(limits::CLASSES)?;
        parts.relation_names = (0..types.iter().max().map_or(0, |last| last + 1)).map(|n| n.to_string()).collect();
        parts.edges.relations = Some(types.into_iter().map(i64::from).collect());
    }
    Ok(())
}

fn read_names(arrays: &Arrays, parts: &mut Parts) -> Result<()> {
    if let Some(names) = arrays.names("node_names", parts.vertices)? {
        let mut ids = IdList::default();
        names.iter().for_each(|name| ids.push(Id::new(name)));
        parts.ids = Ids::Listed(ids);
    }
    if let Some(labels) = &mut parts.labels
        && let Some(names) = arrays.names("class_names", labels.names.len())?
    {
        labels.names = names;
    }
    Ok(())
}
