//! Finds what a path holds, and hands it to the reader of that format.
//!
//! A file is known by its content. A set of files is known by the names that its format gives them.

use super::arrays::{npy, npz, planetoid};
use super::entry::{Entry, broken};
use super::folder::Folder;
use super::join::VertexData;
use super::parts::Parts;
use super::reader::Reading;
use super::split::Split;
use super::text::lines::Lines;
use super::text::{edge_list, matrix_market, ogb, tu};
use super::{described, limits, parquet};
use crate::base::{Error, Result};
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// How many names a message lists.
const LISTED: usize = 8;
/// The name of a folder's description, as DGL has it.
const DESCRIPTION: &str = "meta.yaml";
const UNPACK: &str = "unpack it first: only gzip and zip are read";
const EXPORT: &str = "export the edges as CSV, or the arrays with numpy.savez";

/// Formats that we do not read, by how they begin.
const FOREIGN: &[(&[u8], &str, &str)] = &[
    (b"BZh91AY", "bzip2", UNPACK),
    (b"\xfd7zXZ", "xz", UNPACK),
    (b"\x28\xb5\x2f\xfd", "Zstandard", UNPACK),
    (b"7z\xbc\xaf", "7-Zip", UNPACK),
    (b"\x89HDF", "HDF5", EXPORT),
    (b"\xd0\xcf\x11\xe0", "Excel", EXPORT),
    (b"MATLAB ", "MATLAB", EXPORT),
    (b"\x80", "Python pickle", EXPORT),
    (b"<?xml", "XML", EXPORT),
    (b"<graphml", "GraphML", EXPORT),
    (b"<!doctype", "HTML", "a download may have saved a web page in place of the file"),
    (b"<html", "HTML", "a download may have saved a web page in place of the file"),
    (b"version https://git-lfs", "Git LFS pointer", "fetch the data with `git lfs pull`"),
    (b"*vertices", "Pajek", EXPORT),
    (b"graph [", "GML", EXPORT),
    (b"digraph ", "DOT", EXPORT),
    (b"{", "JSON", EXPORT),
    (b"[", "JSON", EXPORT),
];

pub fn read(path: &Path, reading: &Rc<Reading>, given: &VertexData) -> Result<Parts> {
    let (place, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().to_string_lossy());
    let name = name.to_lowercase();
    let prefix = planetoid::prefix_of(&name).or((name.starts_with("ind.") && !path.exists()).then_some(&name));
    if let Some(prefix) = prefix.filter(|_| place.is_dir() || place.as_os_str().is_empty()) {
        return planetoid::read(&Folder::on_disk(place, 1, reading)?, place, prefix);
    }
    let mut found = locate(path, reading)?;
    for _ in 0..=limits::ARCHIVE_DEPTH * 2 {
        found = match found {
            Found::File(entry) if is_zip(&entry)? => Found::Folder(Folder::in_archive(&entry)?),
            Found::File(entry) if [".yaml", ".yml"].iter().any(|end| entry.name().ends_with(end)) => {
                return described::read(&entry, |path, beside| one_file(path, &beside.reading));
            }
            Found::File(entry) => return read_file(&parquet::as_text(entry)?, given),
            Found::Folder(folder) => match &sets(&folder)[..] {
                [] => Found::File(only_file(folder)?),
                [(place, set)] => return read_set(&folder, place, set, given),
                sets => return Err(several(&folder, "data sets", sets.iter().map(|(place, set)| set.path(place)))),
            },
        };
    }
    Err(broken(path, format!("archives are nested deeper than the limit of {}", limits::ARCHIVE_DEPTH)))
}

/// The file at `path`, or the only one in the zip archive there.
pub fn one_file(path: &Path, reading: &Rc<Reading>) -> Result<Entry> {
    parquet::as_text(match locate(path, reading)? {
        Found::File(entry) if is_zip(&entry)? => only_file(Folder::in_archive(&entry)?)?,
        Found::File(entry) => entry,
        Found::Folder(_) => return Err(Error::io("read", path, "it is a folder, and a file is needed")),
    })
}

enum Found {
    File(Entry),
    Folder(Folder),
}

/// What is at `path`, which may lead into a zip archive.
fn locate(path: &Path, reading: &Rc<Reading>) -> Result<Found> {
    if path.is_dir() {
        return Folder::on_disk(path, limits::FOLDER_DEPTH, reading).map(Found::Folder);
    }
    let Some(archive) = path.ancestors().skip(1).find(|ancestor| ancestor.is_file()) else {
        return Entry::new(path, reading).map(Found::File);
    };
    let mut files = Folder::in_archive(&Entry::new(archive, reading)?)?.files;
    let is_part =
        |file: &Entry| planetoid::prefix_of(&file.name()).is_some_and(|set| file.path().with_file_name(set) == path);
    files.retain(|file| file.path().starts_with(path) || is_part(file));
    match &files[..] {
        [] => Err(Error::io("read", path, "the archive has no such file")),
        [file] if file.path() == path => Ok(Found::File(file.clone())),
        _ => Ok(Found::Folder(Folder::sorted(path, files, reading))),
    }
}

fn is_zip(entry: &Entry) -> Result<bool> {
    Ok(matches!(entry.head(4)?[..], [b'P', b'K', 3, 4] | [b'P', b'K', 5, 6]))
}

fn read_file(entry: &Entry, given: &VertexData) -> Result<Parts> {
    const TAR_MAGIC_AT: usize = 257;
    let head = entry.head(512)?;
    if head.starts_with(npy::MAGIC) {
        if !npz::holds_edges(&entry.name()) {
            return Err(entry.error("one array is not a graph").help("name it edge_index.npy, or put it in an .npz"));
        }
        let place = entry.path().parent().unwrap_or(entry.path());
        return npz::read(&Folder::sorted(place, vec![entry.clone()], &entry.reading), place, given);
    }
    if head.get(TAR_MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"ustar\0") || rest.starts_with(b"ustar  \0")) {
        return Err(entry.error("it is a tar archive").help(UNPACK));
    }
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head).trim_ascii_start();
    let begins = |magic: &[u8]| head.get(..magic.len()).is_some_and(|start| start.eq_ignore_ascii_case(magic));
    // Ids may begin with anything, so naming the separator insists on an edge list.
    if let Some((magic, format, help)) = FOREIGN.iter().find(|(magic, ..)| begins(magic))
        && entry.options().separator.is_none()
    {
        let or = if matches!(magic, [b'{' | b'[']) { "; if it is an edge list, name its --separator" } else { "" };
        let cause = format!("it begins like a {format} file, which cannot be read");
        return Err(entry.error(cause).help(format!("{help}{or}")));
    }
    let mut lines = Lines::new(entry)?;
    while lines.advance()? {
        if let Some(words) = matrix_market::banner(&lines.text) {
            return matrix_market::read(entry, lines.number, &words);
        }
        if !lines.text.trim().is_empty() && !lines.text.trim_start().starts_with(['%', '#']) {
            break;
        }
    }
    edge_list::read(&[(entry, None)], given.table.as_ref())
}

/// A format of several files, with what their names share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Set {
    Arrays,
    Ogb,
    Planetoid(String),
    Tu(String),
    /// Triples in `train`, `valid` and `test` files with this extension.
    Triples(String),
}

impl Set {
    /// The path that names this set alone.
    fn path(&self, place: &Path) -> PathBuf {
        match self {
            Self::Planetoid(prefix) => place.join(prefix),
            Self::Ogb => place.parent().unwrap_or(place).to_owned(),
            _ => place.to_owned(),
        }
    }
}

fn sets(folder: &Folder) -> Vec<(&Path, Set)> {
    let set_of = |file: &Entry| {
        let name = file.name();
        let triples = name.strip_prefix("train.").filter(|extension| ["txt", "tsv", "csv"].contains(extension));
        let is_in_split =
            file.path().strip_prefix(&folder.path).is_ok_and(|path| path.iter().any(|part| part == "split"));
        (npz::holds_edges(&name).then_some(Set::Arrays))
            .or(ogb::MARKS.contains(&name.as_str()).then_some(Set::Ogb))
            .or(planetoid::prefix_of(&name).map(|prefix| Set::Planetoid(prefix.into())))
            .or(tu::name_of(file).filter(|_| folder.files.len() > 1).map(Set::Tu))
            .or(triples.filter(|_| !is_in_split).map(|extension| Set::Triples(extension.into())))
    };
    let mut sets: Vec<_> =
        folder.files.iter().filter_map(|file| Some((file.path().parent()?, set_of(file)?))).collect();
    sets.sort();
    sets.dedup();
    sets
}

fn read_set(folder: &Folder, place: &Path, set: &Set, given: &VertexData) -> Result<Parts> {
    match set {
        Set::Arrays => npz::read(folder, place, given),
        Set::Planetoid(prefix) => planetoid::read(folder, place, prefix),
        Set::Tu(name) => tu::read(folder, place, name),
        // The split lies beside `raw`, so it would be missed.
        Set::Ogb if place == folder.path && place.join("../split").is_dir() => {
            let root = place.join("..").canonicalize().map_err(|cause| Error::io("read", place, cause))?;
            let raw = place.canonicalize().map_err(|cause| Error::io("read", place, cause))?;
            ogb::read(&Folder::on_disk(&root, limits::FOLDER_DEPTH, &folder.reading)?, &raw)
        }
        Set::Ogb => ogb::read(folder, place),
        Set::Triples(extension) => {
            let names = [&["train"][..], &["valid", "val", "dev"], &["test"]];
            let find =
                |names: &[&str]| names.iter().find_map(|name| folder.find(place, &format!("{name}.{extension}")));
            let files =
                names.into_iter().zip(Split::ALL).filter_map(|(names, split)| Some((find(names)?, Some(split))));
            edge_list::read(&files.collect::<Vec<_>>(), given.table.as_ref())
        }
    }
}

/// The file that describes the others, or else the one that is not a README or a licence.
fn only_file(mut folder: Folder) -> Result<Entry> {
    if folder.files.iter().any(|file| file.name() == DESCRIPTION) {
        folder.files.retain(|file| file.name() == DESCRIPTION);
    }
    let has = |name: &str| folder.files.iter().any(|file| file.name() == name);
    if let Some((_, format)) =
        [("workbook.xml", "an Excel"), ("data.pkl", "a PyTorch")].iter().find(|(name, _)| has(name))
    {
        return Err(broken(&folder.path, format!("it is {format} file, which cannot be read")).help(EXPORT));
    }
    if folder.files.iter().any(|file| file.name().ends_with(".npy")) && folder.files.len() > 1 && !folder.path.is_dir()
    {
        let keys: Vec<String> = folder.files.iter().take(LISTED).map(|file| file.name().replace(".npy", "")).collect();
        let cause = format!("it has no edges among its arrays ({})", keys.join(", "));
        return Err(broken(&folder.path, cause).help("save them as `edge_index`, 2 x E"));
    }
    folder.files.retain(|file| !["readme", "license", "licence"].iter().any(|start| file.name().starts_with(start)));
    match &folder.files[..] {
        [] => Err(broken(&folder.path, "it holds no data")),
        [file] => Ok(file.clone()),
        files => Err(several(&folder, "files", files.iter().map(|file| file.path().to_owned()))),
    }
}

fn several(folder: &Folder, things: &str, paths: impl ExactSizeIterator<Item = PathBuf>) -> Error {
    let count = paths.len();
    let listed: Vec<String> = paths.take(LISTED).map(|path| path.display().to_string()).collect();
    let more = if count > LISTED { ", ..." } else { "" };
    broken(&folder.path, format!("it holds {count} {things}")).help(format!("name one: {}{more}", listed.join(", ")))
}
