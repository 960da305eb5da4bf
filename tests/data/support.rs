//! Scratch files, encoders and short views of a data set.

#[path = "../support/command.rs"]
mod command;

pub use command::*;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use sunstar::Result;
use sunstar::data::{Dataset, Reader, Split};

pub const SPLITS: [Split; 3] = [Split::Train, Split::Valid, Split::Test];

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A scratch copy of a fixture folder.
    pub fn of(name: &str) -> Self {
        let (scratch, mut pending) = (Self::new(), vec![fixture(name)]);
        while let Some(path) = pending.pop() {
            match path.read_dir() {
                Ok(items) => pending.extend(items.map(|item| item.unwrap().path())),
                Err(_) => _ = scratch.write(path.strip_prefix(fixture(name)).unwrap(), std::fs::read(&path).unwrap()),
            }
        }
        scratch
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/fixtures").join(name)
}

pub fn real(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SUNSTAR_TEST_DATA").expect("SUNSTAR_TEST_DATA names no folder")).join(name)
}

/// Reads `content` from a file called `graph`.
pub fn read(reader: &Reader, content: impl AsRef<[u8]>) -> Result<Dataset> {
    reader.open(Scratch::new().write("graph", content))
}

/// Reads a fixture folder in which one file has other content.
pub fn read_with(folder: &str, file: &str, content: impl AsRef<[u8]>) -> Result<Dataset> {
    let scratch = Scratch::of(folder);
    scratch.write(file, content);
    Dataset::open(scratch.path())
}

/// Asserts an error that holds each of the parts of `expected`, which `...` separates.
#[track_caller]
pub fn refused<T: std::fmt::Debug>(outcome: Result<T>, expected: &str) {
    let message = outcome.expect_err(expected).to_string().replace('\\', "/");
    assert!(expected.split("...").all(|part| message.contains(part)), "expected {expected:?}, got: {message}");
}

pub fn pairs(data: &Dataset) -> Vec<(usize, usize)> {
    data.graph().edges().collect()
}

pub fn ids(data: &Dataset) -> Vec<String> {
    (0..data.vertex_count()).map(|vertex| data.id(vertex).unwrap()).collect()
}

/// The edges under the user's ids, as `u>v`, `u>v=weight` or `u>v:relation`.
pub fn described(data: &Dataset) -> String {
    let edge = |(edge, (u, v))| {
        let weight = data.edge_weights().map(|weights: &[f32]| format!("={}", weights[edge as usize]));
        let relation = data.relations().map(|of| format!(":{}", data.relation_names()[of[edge as usize] as usize]));
        format!(
            "{}>{}{}{}",
            data.id(u).unwrap(),
            data.id(v).unwrap(),
            weight.unwrap_or_default(),
            relation.unwrap_or_default()
        )
    };
    (0u32..).zip(data.graph().edges()).map(edge).collect::<Vec<_>>().join(" ")
}

pub fn values(data: &Dataset) -> &[f32] {
    data.features().unwrap().as_slice()
}

pub fn members(mask: &[bool]) -> Vec<usize> {
    (0..mask.len()).filter(|&row| mask[row]).collect()
}

pub fn split(data: &Dataset) -> [Vec<usize>; 3] {
    SPLITS.map(|split| members(data.mask(split)))
}

pub fn has_note(data: &Dataset, text: &str) -> bool {
    data.notes().iter().any(|note| note.contains(text))
}

pub fn npy_header(descr: &str, fortran: bool, shape: &[usize]) -> Vec<u8> {
    let axes: String = shape.iter().map(|axis| format!("{axis}, ")).collect();
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({axes}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes()].concat()
}

/// An `.npy` of `numbers`, which are in the stored order.
pub fn npy_as(descr: &str, fortran: bool, shape: &[usize], numbers: &[f64]) -> Vec<u8> {
    let mut bytes = npy_header(descr, fortran, shape);
    for &number in numbers {
        let mut element = match &descr[1..] {
            "f2" => half::f16::from_f64(number).to_le_bytes().to_vec(),
            "f4" => (number as f32).to_le_bytes().to_vec(),
            "f8" => number.to_le_bytes().to_vec(),
            _ => (number as i64).to_le_bytes()[..descr[2..].parse().unwrap()].to_vec(),
        };
        if descr.starts_with('>') {
            element.reverse();
        }
        bytes.extend(element);
    }
    bytes
}

pub fn npy(descr: &str, shape: &[usize], numbers: &[f64]) -> Vec<u8> {
    npy_as(descr, false, shape, numbers)
}

pub fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(name, options).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, encode: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(encode).collect()
}
