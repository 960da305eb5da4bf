//! The steps of reading that every format shares.

use super::dataset::Dataset;
use super::join::VertexData;
use super::parts::Parts;
use super::reader::{Reader, Reading};
use super::{builtin, detect};
use crate::base::{Error, Result};
use std::path::{Path, PathBuf};
use std::rc::Rc;

impl Dataset {
    /// Reads a file, folder or archive with the default options of [`Reader`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Reader::new().open(path)
    }
}

impl Reader {
    /// Reads a file, a folder, an archive, a path into a zip archive, or a Planetoid prefix such as `data/ind.cora`.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Dataset> {
        let path = path.as_ref();
        #[cfg(feature = "partition")]
        if super::Partition::is_folder(path) {
            return Err(Error::input(format!("{} holds the parts of a partition, not a whole graph", path.display()))
                .help("train on it with `mpirun -n PARTS sunstar train`, from a build with `--features mpi`"));
        }
        self.read(path.display().to_string(), |reading, given| detect::read(path, reading, given))
    }

    /// [`Dataset::builtin`], with these options.
    pub fn builtin(&self) -> Result<Dataset> {
        self.read(builtin::NAME.into(), |_, _| Ok(builtin::generate()))
    }

    fn read(&self, name: String, graph: impl FnOnce(&Rc<Reading>, &VertexData) -> Result<Parts>) -> Result<Dataset> {
        let reading = Rc::new(Reading { options: self.clone(), notes: Rc::default() });
        let open = |path: &Option<PathBuf>| path.as_ref().map(|path| detect::one_file(path, &reading)).transpose();
        let given = VertexData::read(open(&self.vertices)?, open(&self.features)?)?;
        let mut parts = graph(&reading, &given)?;
        if let Some(wanted) = self.bipartite.filter(|&wanted| wanted != parts.destinations.is_some()) {
            let kinds = if wanted { "one kind" } else { "two kinds" };
            return Err(Error::input(format!("{name}: it has {kinds} of vertex")).help("leave out --bipartite"));
        }
        if parts.sets.len() > 1 && (self.undirected || self.vertices.is_some() || self.features.is_some()) {
            return Err(Error::input(format!("{name}: it has several sets of vertices"))
                .help("leave out --undirected, --vertices and --features"));
        }
        given.join(&mut parts, &reading)?;
        parts.notes = reading.notes.take();
        if parts.destinations.is_some() && (self.undirected || self.no_self_loops) {
            return Err(Error::input(format!("{name}: its graph is bipartite"))
                .help("it has no reverse edges or self-loops: leave out --undirected and --no-self-loops"));
        }
        if self.no_self_loops {
            parts.edges.drop_loops();
        }
        if self.undirected {
            parts.edges.make_undirected(parts.vertices).map_err(|error| error.context(&name))?;
        }
        Dataset::new(name.clone(), parts, self.split_seed).map_err(|error| error.context(name))
    }
}
