//! The files under a folder or in an archive.

use super::entry::{Entry, broken};
use super::limits;
use super::reader::Reading;
use crate::base::{Error, Result};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub struct Folder {
    pub path: PathBuf,
    /// Sorted by path, without hidden files.
    pub files: Vec<Entry>,
    pub reading: Rc<Reading>,
}

impl Folder {
    /// The files at most `depth` levels below `path`.
    pub fn on_disk(path: &Path, depth: usize, reading: &Rc<Reading>) -> Result<Self> {
        let mut files = Vec::new();
        let mut pending = vec![(path.to_owned(), 1)];
        let mut seen = 0;
        while let Some((folder, level)) = pending.pop() {
            let failed = |cause| Error::io("read", &folder, cause);
            let listed = if folder.as_os_str().is_empty() { Path::new(".") } else { &folder };
            for item in listed.read_dir().map_err(failed)? {
                let name = item.map_err(failed)?.file_name();
                let item = folder.join(&name);
                seen += 1;
                limits::check(seen, limits::FOLDER_FILES, "files").map_err(|error| error.context(path.display()))?;
                if is_hidden(Path::new(&name)) {
                    continue;
                } else if item.is_file() {
                    files.push(Entry::new(&item, reading)?);
                } else if item.is_dir() && level < depth {
                    pending.push((item, level + 1));
                }
            }
        }
        Ok(Self::sorted(path, files, reading))
    }

    pub fn in_archive(archive: &Entry) -> Result<Self> {
        let mut files = archive.members()?;
        files.retain(|file| !file.path().strip_prefix(archive.path()).is_ok_and(is_hidden));
        Ok(Self::sorted(archive.path(), files, &archive.reading))
    }

    pub fn sorted(path: &Path, mut files: Vec<Entry>, reading: &Rc<Reading>) -> Self {
        files.sort_by(|a, b| a.path().cmp(b.path()));
        Self { path: path.to_owned(), files, reading: reading.clone() }
    }

    /// The file directly in `folder` that is called `name`, in any letter case and with or without `.gz`.
    pub fn find(&self, folder: &Path, name: &str) -> Option<&Entry> {
        self.files.iter().find(|file| file.path().parent() == Some(folder) && file.name() == name.to_lowercase())
    }

    pub fn require(&self, folder: &Path, name: &str) -> Result<&Entry> {
        self.find(folder, name).ok_or_else(|| broken(&folder.join(name), "this part of the data set is missing"))
    }

    /// Which of the `stored` splits at `place` is wanted.
    pub fn choose_split(&self, place: &Path, stored: usize) -> Result<usize> {
        let index = self.reading.options.split_index;
        if let Some(index) = index.filter(|&index| index >= stored) {
            let cause = format!("it has {stored} splits, so none is number {index}");
            return Err(broken(place, cause).help("--split-index counts from 0"));
        }
        if index.is_none() && stored > 1 {
            self.reading.note(format!("the first of {stored} splits is used; --split-index picks another"));
        }
        Ok(index.unwrap_or(0))
    }
}

/// Whether a path leads through something that a desktop leaves behind.
fn is_hidden(path: &Path) -> bool {
    path.iter().map(|part| part.to_string_lossy()).any(|part| part.starts_with('.') || part == "__MACOSX")
}
