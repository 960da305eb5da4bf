//! The options of reading.

use std::cell::RefCell;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

/// Hears of a file, the bytes of it that have been read, and its size.
type Progress = Arc<dyn Fn(&Path, u64, u64) + Send + Sync>;

/// What a column of an edge list or a vertex table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Column {
    /// The vertex that an edge starts from.
    Source,
    /// The vertex that an edge leads to.
    Target,
    /// An edge's weight.
    Weight,
    /// An edge's relation: the middle of a triple.
    Relation,
    /// A vertex's id, by which its table is joined to the edges.
    Id,
    /// A vertex's class.
    Label,
    /// One of a vertex's features. This role and the next two can be given to many columns.
    Feature,
    /// Several of a vertex's features in one cell, as in `0.5,1` or `[0.5 1]`.
    Vector,
    /// The name of a vertex's split, or a flag under a name such as `train` or `test_mask`.
    Split,
    /// An edge's time: a number, or a date.
    Time,
    /// An edge's class.
    EdgeLabel,
    /// One of an edge's features, or several as in `[0.5 1]`. This role and the next can be given to many columns.
    EdgeFeature,
    /// An edge's split, written as a vertex's is.
    EdgeSplit,
}

/// Reads data sets. Messages name each option by the flag of the `sunstar` command that has the same name.
/// `--label-column` and its kin are [`column`](Self::column).
///
/// ```no_run
/// use sunstar::data::{Column, Reader};
///
/// let data = Reader::new().undirected(true).vertices("pages.csv").column(Column::Label, "kind").open("links.csv")?;
/// # Ok::<(), sunstar::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Reader {
    pub(super) undirected: bool,
    pub(super) no_self_loops: bool,
    pub(super) split_seed: u64,
    pub(super) split_index: Option<usize>,
    pub(super) vertices: Option<PathBuf>,
    pub(super) features: Option<PathBuf>,
    pub(super) memory_map: bool,
    pub(super) header: Option<bool>,
    pub(super) vertex_header: Option<bool>,
    pub(super) separator: Option<char>,
    pub(super) vertex_separator: Option<char>,
    pub(super) decimal_comma: bool,
    pub(super) decimal_point: bool,
    pub(super) encoding: Option<String>,
    pub(super) bipartite: Option<bool>,
    pub(super) json_values: Option<bool>,
    pub(super) unlabelled: Vec<String>,
    pub(super) text_ids: bool,
    pub(super) adjacency: bool,
    pub(super) day_first: Option<bool>,
    /// What only a description can say of a table: which column names each row's graph, whether any cell of edge
    /// features may hold several, and whether the rows are whole graphs.
    pub(super) graph_column: Option<String>,
    pub(super) has_vector_cells: bool,
    pub(super) are_graphs: bool,
    pub(super) columns: Vec<(Column, String)>,
    pub(super) progress: Option<Progress>,
}

/// One call of a [`Reader`]. Each file that it opens refers to this.
pub(super) struct Reading {
    pub options: Reader,
    /// What has been skipped or assumed.
    pub notes: Rc<RefCell<Vec<String>>>,
}

impl Reading {
    pub fn note(&self, note: String) {
        let mut notes = self.notes.borrow_mut();
        // Files are opened more than once.
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}

impl Reader {
    /// A reader that takes data as it is stored.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds each edge's reverse and merges duplicates, which keep their largest weight.
    pub fn undirected(self, undirected: bool) -> Self {
        Self { undirected, ..self }
    }

    /// Drops the edges from a vertex to itself.
    pub fn no_self_loops(self, no_self_loops: bool) -> Self {
        Self { no_self_loops, ..self }
    }

    /// Joins a table with a row for each vertex, holding its id and any of features, a label and a split.
    pub fn vertices(self, path: impl Into<PathBuf>) -> Self {
        Self { vertices: Some(path.into()), ..self }
    }

    /// Takes the features from an `.npy` table, or from JSON that maps each id to the features that are 1.
    pub fn features(self, path: impl Into<PathBuf>) -> Self {
        Self { features: Some(path.into()), ..self }
    }

    /// Leaves `.npy` features in their file, mapped into memory.
    ///
    /// # Safety
    /// If it is on, nothing may write to or shorten that file while the features are in use. Replacing it by renaming
    /// is safe.
    #[expect(unsafe_code, reason = "only the caller can vouch for the file")]
    pub unsafe fn memory_map(self, memory_map: bool) -> Self {
        Self { memory_map, ..self }
    }

    /// The seed of the split that data without one gets. It is 0 by default.
    pub fn split_seed(self, split_seed: u64) -> Self {
        Self { split_seed, ..self }
    }

    /// Which of several stored splits to use, counting from 0. It is the first by default.
    pub fn split_index(self, index: usize) -> Self {
        Self { split_index: Some(index), ..self }
    }

    /// Says whether an edge list's first row is a header (of names or counts) and no edge.
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// Says whether the vertex table's first row is a header.
    pub fn vertex_header(self, header: bool) -> Self {
        Self { vertex_header: Some(header), ..self }
    }

    /// The ASCII character between an edge list's fields. A space stands for any run of spaces and tabs.
    pub fn separator(self, separator: char) -> Self {
        Self { separator: Some(separator), ..self }
    }

    /// The same for the vertex table.
    pub fn vertex_separator(self, separator: char) -> Self {
        Self { vertex_separator: Some(separator), ..self }
    }

    /// Says that `1,234` is a little more than 1, and `1.234` more than a thousand.
    pub fn decimal_comma(self, decimal_comma: bool) -> Self {
        Self { decimal_comma, decimal_point: self.decimal_point && !decimal_comma, ..self }
    }

    /// Says that `1.234` is a little more than 1, and `1,234` more than a thousand.
    pub fn decimal_point(self, decimal_point: bool) -> Self {
        Self { decimal_point, decimal_comma: self.decimal_comma && !decimal_point, ..self }
    }

    /// The encoding of text that has no byte-order mark, by its name on the web, such as `windows-1250`.
    pub fn encoding(self, name: impl Into<String>) -> Self {
        Self { encoding: Some(name.into()), ..self }
    }

    /// Says whether the sources and the targets of an edge list or a matrix are two kinds of vertex, each with its
    /// own ids.
    pub fn bipartite(self, bipartite: bool) -> Self {
        Self { bipartite: Some(bipartite), ..self }
    }

    /// Says whether the lists of JSON [`features`](Self::features) hold values, or the numbers of those that are 1.
    pub fn json_values(self, json_values: bool) -> Self {
        Self { json_values: Some(json_values), ..self }
    }

    /// Adds a label that means "no label". Adding the empty one makes classes of `NA`, -1 and the like.
    pub fn unlabelled(mut self, label: impl Into<String>) -> Self {
        self.unlabelled.push(label.into());
        self
    }

    /// Takes ids as they are written: numbers and words may mix, `1.0` is not `1`, and `#a` starts no comment.
    pub fn text_ids(self, text_ids: bool) -> Self {
        Self { text_ids, ..self }
    }

    /// Reads text as an adjacency list: on each line a vertex, and then those that it leads to.
    pub fn adjacency(self, adjacency: bool) -> Self {
        Self { adjacency, ..self }
    }

    /// Says whether `01/02/2024` is in February, or in January.
    pub fn day_first(self, day_first: bool) -> Self {
        Self { day_first: Some(day_first), ..self }
    }

    /// Gives a role to the column that has this name in the header, or this number, counting from 1.
    ///
    /// The name `none` says that there is no weight, relation, label, feature or split.
    pub fn column(mut self, role: Column, name: impl Into<String>) -> Self {
        let is_shared =
            matches!(role, Column::Feature | Column::Vector | Column::Split | Column::EdgeFeature | Column::EdgeSplit);
        self.columns.retain(|(known, _)| *known != role || is_shared);
        self.columns.push((role, name.into()));
        self
    }

    /// Calls `report` with a file, the bytes of it that have been read and its size, about once a mebibyte.
    pub fn progress(self, report: impl Fn(&Path, u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("undirected", &self.undirected)
            .field("no_self_loops", &self.no_self_loops)
            .field("vertices", &self.vertices)
            .field("features", &self.features)
            .field("columns", &self.columns)
            .finish_non_exhaustive()
    }
}
