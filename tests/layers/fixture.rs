//! Reading the recorded tensors.

use crate::support::{assert_close, numbers, typed};
use safetensors::{Dtype, SafeTensors};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use sunstar::{DType, Device, Tensor};

pub struct Array {
    pub shape: Vec<usize>,
    pub numbers: Vec<f64>,
    pub is_whole: bool,
}

impl Array {
    /// A tensor of ids, or else of `real`.
    pub fn on(&self, device: &Device, real: DType) -> Tensor {
        typed(device, if self.is_whole { DType::I64 } else { real }, &self.shape, &self.numbers)
    }

    #[track_caller]
    pub fn assert_is(&self, what: &str, found: &Tensor) {
        assert_eq!(found.shape(), self.shape, "the shape of {what}");
        assert_close(what, &numbers(found), &self.numbers, crate::TOLERANCE);
    }
}

pub static EXPECTED: LazyLock<BTreeMap<String, Array>> = LazyLock::new(|| read(&weights("expected")));

/// In the kit for a GPU machine, the fixtures lie beside this program.
pub fn path(name: &str) -> PathBuf {
    let beside = std::env::current_exe().unwrap().with_file_name("fixtures");
    if beside.is_dir() { beside } else { Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/layers/fixtures") }
        .join(name)
}

/// The file of a case's `state_dict`.
pub fn weights(case: &str) -> PathBuf {
    path(&format!("{case}.safetensors"))
}

pub fn one(case: &str, key: &str) -> &'static Array {
    EXPECTED.get(&format!("{case}/{key}")).unwrap_or_else(|| panic!("make_fixtures.py records no {key} for {case}"))
}

/// The arrays in one part of a case, by name.
pub fn all(case: &str, part: &str) -> BTreeMap<&'static str, &'static Array> {
    let prefix = format!("{case}/{part}/");
    EXPECTED.iter().filter_map(|(key, array)| Some((key.strip_prefix(&prefix)?, array))).collect()
}

pub fn read(path: &Path) -> BTreeMap<String, Array> {
    let bytes = std::fs::read(path).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let arrays = file.iter().map(|(key, view)| {
        let numbers = match view.dtype() {
            Dtype::F32 => view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect(),
            Dtype::I16 => view.data().as_chunks().0.iter().map(|&bytes| i16::from_le_bytes(bytes).into()).collect(),
            other => panic!("{key} is {other:?}"),
        };
        (key.into(), Array { shape: view.shape().to_vec(), numbers, is_whole: view.dtype() == Dtype::I16 })
    });
    arrays.collect()
}
