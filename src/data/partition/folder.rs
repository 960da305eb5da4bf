//! Writes a partition's folder: a safetensors file for each part, and last a manifest with their checksums.
//!
//! The files are made in a hidden folder and then moved, so a full disk or a kill leaves the earlier partition.
//! One that was cut short while moving has no manifest, or wrong checksums, and is never read.

use super::owners::Partition;
use super::piece::{Cutter, Piece, Whole};
use super::tables::{About, Tables};
use crate::base::files::{UNFINISHED, write_atomically};
use crate::base::{Error, Result};
use crate::data::dataset::Dataset;
use safetensors::tensor::{Dtype, TensorView};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};

pub(crate) const FORMAT: u64 = 1;
pub(crate) const MANIFEST: &str = "sunstar-partition.json";

pub(crate) fn part_name(part: usize) -> String {
    format!("part-{part}.safetensors")
}

pub(crate) fn checksum(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Partition {
    /// Writes a folder with a file for each part: its edges and their weights and relations, and its vertices'
    /// features, labels and split. The folder must be new, empty, or an earlier partition, which is replaced
    /// once all of the new one has been written.
    pub fn write(&self, data: &Dataset, folder: impl AsRef<Path>) -> Result<()> {
        write(self, data, folder.as_ref())
    }

    /// Whether `path` is a folder that [`write`](Self::write) has made.
    pub fn is_folder(path: impl AsRef<Path>) -> bool {
        path.as_ref().join(MANIFEST).is_file()
    }
}

fn write(partition: &Partition, data: &Dataset, folder: &Path) -> Result<()> {
    let cutter = Cutter::new(data.graph(), partition)?;
    if data.vertex_count() != cutter.whole.vertices {
        return Err(Error::input("a bipartite graph cannot be partitioned"));
    }
    let failed = |cause| Error::io("write", folder, cause);
    let earlier = earlier_files(folder)?;
    let hidden = tempfile::Builder::new().prefix(UNFINISHED).tempdir_in(folder).map_err(failed)?;
    let mut checksums = Vec::new();
    for part in 0..partition.part_count() {
        let (piece, path) = (cutter.piece(part), hidden.path().join(part_name(part)));
        let bytes = serialize(&piece, &Tables::select(data, &piece.vertices, &piece.edges))
            .map_err(|cause| Error::io("write", &path, cause))?;
        checksums.push(checksum(&bytes));
        write_atomically(&path, |file| file.write_all(&bytes))?;
    }
    let (Whole { vertices, edges, loops, .. }, about) = (cutter.whole, About::of(data));
    let manifest = serde_json::json!({
        "format": FORMAT, "vertices": vertices, "edges": edges, "loops": loops, "features": about.width,
        "classes": about.classes, "relations": about.relations, "has_training": about.has_training, "sha256": checksums,
    });
    write_atomically(&hidden.path().join(MANIFEST), |file| writeln!(file, "{manifest:#}"))?;
    let names: Vec<String> = (0..partition.part_count()).map(part_name).chain([MANIFEST.into()]).collect();
    names.iter().try_for_each(|name| std::fs::rename(hidden.path().join(name), folder.join(name))).map_err(failed)?;
    let remove = |path: PathBuf| if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) };
    let mut stale = earlier.iter().filter(|name| !names.contains(name));
    stale.try_for_each(|name| remove(folder.join(name))).map_err(failed)
}

/// Makes the folder, or lists one that holds nothing but a partition's files.
fn earlier_files(folder: &Path) -> Result<Vec<String>> {
    let failed = |cause| Error::io("write", folder, cause);
    std::fs::create_dir_all(folder).map_err(failed)?;
    let mut names = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(failed)? {
        let name = entry.map_err(failed)?.file_name().to_string_lossy().into_owned();
        let number = name.strip_prefix("part-").and_then(|rest| rest.split('.').next()?.parse().ok());
        if name != MANIFEST && !name.starts_with(UNFINISHED) && number.is_none_or(|part| part_name(part) != name) {
            return Err(Error::input(format!("{} holds {name:?}, which is not of a partition", folder.display()))
                .help("name a new folder"));
        }
        names.push(name);
    }
    if names.iter().any(|name| !name.starts_with(UNFINISHED)) && !names.iter().any(|name| name == MANIFEST) {
        return Err(Error::input(format!("{} holds parts, but no {MANIFEST}", folder.display()))
            .help("if it is a partition that was cut short, remove it"));
    }
    Ok(names)
}

fn serialize(piece: &Piece, tables: &Tables) -> Result<Vec<u8>, safetensors::SafeTensorError> {
    fn list<T: bytemuck::Pod>(dtype: Dtype, values: &[T]) -> (Dtype, usize, &[u8]) {
        (dtype, values.len(), bytemuck::cast_slice(values))
    }
    let lists = [
        ("vertices", Some(list(Dtype::U32, &piece.vertices))),
        ("edges", Some(list(Dtype::U32, &piece.edges))),
        ("halo", Some(list(Dtype::U32, &piece.halo))),
        ("halo_counts", Some(list(Dtype::U32, &piece.halo_counts))),
        ("loopless", Some(list(Dtype::U32, &piece.loopless))),
        ("sources", Some(list(Dtype::U32, &piece.sources))),
        ("destinations", Some(list(Dtype::U32, &piece.destinations))),
        ("features", Some(list(Dtype::F32, &tables.features))),
        ("splits", Some(list(Dtype::U8, &tables.splits))),
        ("ids", Some(list(Dtype::U8, &tables.ids))),
        ("labels", tables.labels.as_ref().map(|labels| list(Dtype::I64, labels))),
        ("weights", tables.weights.as_ref().map(|weights| list(Dtype::F32, weights))),
        ("relations", tables.relations.as_ref().map(|relations| list(Dtype::I64, relations))),
    ];
    let mut views = Vec::new();
    for (name, (dtype, length, bytes)) in lists.into_iter().filter_map(|(name, list)| Some((name, list?))) {
        views.push((name, TensorView::new(dtype, vec![length], bytes)?));
    }
    safetensors::serialize(views, None)
}
