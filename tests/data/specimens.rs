//! Reads a fixture with one of its files replaced. The property tests and the fuzz targets share this.

use std::fs;
use std::path::{Path, PathBuf};
use sunstar::ErrorKind;
use sunstar::data::{Column, Dataset, Reader, Split};

/// For each group of parsers, the fixtures that reach them.
pub const GROUPS: [(&str, &[&str]); 3] = [
    ("arrays", &["planetoid2", "planetoid5", "pyg", "csr", "archives"]),
    ("tables", &["tables"]),
    ("sets", &["matrix", "tu", "ogb", "triples"]),
];

/// A scratch copy of a group's fixtures.
pub struct Specimens {
    _scratch: tempfile::TempDir,
    pub files: Vec<Specimen>,
}

pub struct Specimen {
    pub path: PathBuf,
    pub original: Vec<u8>,
    folder: PathBuf,
}

impl Specimens {
    pub fn new(fixtures: &Path, group: &str) -> Self {
        let (scratch, mut files) = (tempfile::tempdir().unwrap(), Vec::new());
        for name in GROUPS.iter().find(|(name, _)| *name == group).unwrap().1 {
            let mut pending = vec![PathBuf::from(name)];
            while let Some(relative) = pending.pop() {
                let (from, path) = (fixtures.join(&relative), scratch.path().join(&relative));
                if from.is_dir() {
                    fs::create_dir(&path).unwrap();
                    pending.extend(from.read_dir().unwrap().map(|item| relative.join(item.unwrap().file_name())));
                } else {
                    let original = fs::read(from).unwrap();
                    fs::write(&path, &original).unwrap();
                    files.push(Specimen { path, original, folder: scratch.path().join(name) });
                }
            }
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Self { _scratch: scratch, files }
    }
}

impl Specimen {
    /// Reads the fixture with `content` in this file, and panics unless the data is sound or the error names a file.
    /// Each bit of `flags` sets an option. Returns whether there was data.
    pub fn check(&self, content: &[u8], flags: u8) -> bool {
        fs::write(&self.path, content).unwrap();
        let outcome = self.read(flags);
        fs::write(&self.path, &self.original).unwrap();
        match &outcome {
            Ok(data) => check_sound(data),
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::Internal);
                assert!(error.to_string().contains(self.folder.to_str().unwrap()), "no file is named in: {error}");
            }
        }
        outcome.is_ok()
    }

    fn read(&self, flags: u8) -> sunstar::Result<Dataset> {
        let bit = |place: u8| flags >> place & 1 == 1;
        let mut reader = Reader::new().undirected(bit(0)).no_self_loops(bit(1)).text_ids(bit(2)).decimal_comma(bit(3));
        if bit(4) {
            reader = reader.header(bit(5)).vertex_header(bit(5));
        } else if bit(5) {
            reader = reader.column(Column::Source, "2").column(Column::Label, "2").column(Column::Vector, "3");
            reader = reader.decimal_point(!bit(3)).json_values(bit(2)).unlabelled("");
        }
        if bit(6) {
            reader = reader.separator(' ').column(Column::Weight, "none").column(Column::Feature, "3");
        }
        let beside = |name: &str| self.folder.join(name);
        let name = self.path.file_name().unwrap().to_str().unwrap();
        match self.folder.file_name().unwrap().to_str().unwrap() {
            "tables" if name == "features.json" => {
                reader.vertices(beside("vertices.csv")).features(&self.path).open(beside("edges.csv"))
            }
            "tables" if name == "vertices.csv" || bit(7) => {
                reader.vertices(beside("vertices.csv")).open(beside("edges.csv"))
            }
            "tables" | "archives" => reader.open(&self.path),
            _ => reader.open(&self.folder),
        }
    }
}

/// Everything that the documentation of `Dataset` promises.
fn check_sound(data: &Dataset) {
    // A few bytes can rightly describe millions of rows, and walking them all would only slow the search.
    const WALKED: usize = 1 << 12;
    let (vertices, edges) = (data.vertex_count(), data.graph().edge_count());
    let within = |values: Option<&[i64]>, length: usize, bound: usize| {
        values.is_none_or(|values| {
            values.len() == length && values.iter().take(WALKED).all(|&value| (value as usize) < bound)
        })
    };
    let finite = |values: &[f32]| values.iter().take(WALKED).all(|value| value.is_finite());
    assert!(data.graph().edges().all(|(u, v)| u < vertices && v < vertices));
    assert!((0..vertices.min(WALKED)).all(|vertex| data.id(vertex).is_some()));
    assert!(within(data.labels(), vertices, data.class_count()));
    assert!(within(data.graph_labels(), data.graph_count(), data.class_count()));
    assert!(within(data.membership(), vertices, data.graph_count()));
    assert!(within(data.relations(), edges, data.relation_names().len()));
    assert!(data.edge_weights().is_none_or(|weights| weights.len() == edges && finite(weights)));
    if let Some(features) = data.features() {
        assert_eq!((features.rows(), features.as_slice().len()), (vertices, vertices * features.width()));
        assert!(finite(features.as_slice()));
    }
    for split in [Split::Train, Split::Valid, Split::Test] {
        assert_eq!(data.mask(split).len(), vertices);
        assert!(data.edge_mask(split).is_none_or(|mask| mask.len() == edges));
        assert!(data.graph_mask(split).is_none_or(|mask| mask.len() == data.graph_count()));
    }
}
