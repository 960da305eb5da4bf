//! Finds what a path holds, and hands it to the reader of that format.

use super::arrays::{npz, planetoid};
use super::entry::{Entry, broken};
use super::folder::Folder;
use super::parts::Parts;
use super::{Reader, limits};
use crate::base::Result;
use std::path::Path;

pub fn read(path: &Path, options: &Reader) -> Result<Parts> {
    let (place, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().to_string_lossy());
    if name.starts_with("ind.") {
        return planetoid::read(&Folder::on_disk(place, 1, &options.progress)?, place, &name);
    }
    let folder = match path.is_dir() {
        true => Folder::on_disk(path, limits::FOLDER_DEPTH, &options.progress)?,
        false => Folder::in_archive(&Entry::new(path, options.progress.clone())?)?,
    };
    for file in &folder.files {
        let place = file.path().parent().unwrap_or(path);
        if npz::holds_edges(&file.name()) {
            return npz::read(&folder, place, options);
        } else if let Some(prefix) = planetoid::prefix_of(&file.name()) {
            return planetoid::read(&folder, place, prefix);
        }
    }
    Err(broken(path, "it holds no graph"))
}
