//! The formats of weights and checkpoints, which `docs/serving.md` describes.
//!
//! Invariant: equal contents give equal bytes, and every format that was ever released is read.

use super::Tensor;
use crate::base::files::write_atomically;
use crate::base::{DType, Error, ErrorKind, Result};
use safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorInfo};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};

const FORMAT: u64 = 2;
/// The metadata entry with the format and the checksum. To a reader of format 1, the first means a checkpoint.
const CHECKPOINT: &str = "sunstar";
const WEIGHTS: &str = "sunstar-weights";
const CHECKSUM: &str = " sha256=";
/// What comes before the name of a note, of a slot, and of a weight whose name would mean something else.
const NOTE: &str = "sunstar:";
const SLOT: &str = "slot:";
const ESCAPE: &str = "weight:";
/// The longest header that safetensors' readers take.
const MAX_HEADER: usize = 100_000_000;

pub(super) const DTYPES: [(DType, Dtype); 6] = [
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::I64, Dtype::I64),
    (DType::Bool, Dtype::BOOL),
];

/// Weights or a checkpoint, read into memory and checked for damage: for learning what a file is before there is a
/// model to load it into. Any safetensors file opens.
///
/// ```
/// # use sunstar::*;
/// # let (folder, device) = (tempfile::tempdir().unwrap(), Device::reference());
/// # let path = folder.path().join("model.safetensors");
/// let model = |width: usize| Program::trace(|t| t.output("y", t.input("x", [3]).linear(t / "lin", width)));
/// model(8)?.init(&device, 0)?.save_with(&path, &[("width".into(), "8".into())].into())?;
///
/// let saved = Saved::open(&path)?;
/// let mut state = model(saved.notes()["width"].parse().unwrap())?.init(&device, 0)?;
/// state.load_saved(&saved, |key| Some(key.into()))?;
/// # Ok::<(), Error>(())
/// ```
pub struct Saved {
    pub(super) path: PathBuf,
    bytes: Vec<u8>,
    /// Where the tensors' offsets count from.
    start: usize,
    tensors: BTreeMap<String, TensorInfo>,
    notes: BTreeMap<String, String>,
    /// A checkpoint's seed and steps.
    pub(super) progress: Option<(u64, u64)>,
    /// Whether a key alone tells a weight from a slot, as it does from format 2 on.
    escapes: bool,
    pub(super) has_slots: bool,
}

/// One of a file's tensors.
pub(super) struct Entry<'a> {
    pub key: &'a str,
    pub dtype: Dtype,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl Saved {
    /// Reads a file, and refuses one that is cut short, of a later format, or unlike its checksum.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|cause| Error::io("read", path, cause))?;
        Self::parse(path, bytes).map_err(|error| error.context(path.display()))
    }

    /// The notes that it was saved with.
    pub fn notes(&self) -> &BTreeMap<String, String> {
        &self.notes
    }

    /// A checkpoint's seed, or `None` for weights.
    pub fn seed(&self) -> Option<u64> {
        self.progress.map(|(seed, _)| seed)
    }

    /// How many steps a checkpoint has taken, or `None` for weights.
    pub fn steps(&self) -> Option<u64> {
        self.progress.map(|(_, steps)| steps)
    }

    /// Each key, sorted, with its tensor's shape. A slot's key is `slot:` and its name.
    pub fn shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.entries().map(|entry| (entry.key, entry.shape))
    }

    /// The same file, to be loaded without a checkpoint's slots, seed and steps.
    #[must_use]
    pub fn only_weights(self) -> Self {
        Self { progress: None, has_slots: false, ..self }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.tensors.iter().map(|(key, TensorInfo { dtype, shape, data_offsets: (from, to) })| Entry {
            key,
            dtype: *dtype,
            shape,
            bytes: &self.bytes[self.start..][*from..*to],
        })
    }

    /// The name that a key stands for, and whether that is a slot's. Only the model can settle it for older files.
    pub(super) fn name<'a>(&self, key: &'a str, is_weight: impl Fn(&str) -> bool) -> (&'a str, bool) {
        match key.strip_prefix(SLOT) {
            Some(slot) if self.escapes || !is_weight(key) => (slot, true),
            _ => (key.strip_prefix(ESCAPE).filter(|_| self.escapes).unwrap_or(key), false),
        }
    }

    fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        let (length, header) = SafeTensors::read_metadata(&bytes).map_err(|cause| {
            let help = if bytes.starts_with(b"PK") || bytes.starts_with(b"\x80") {
                "this looks like `torch.save`'s: write it with `safetensors.torch.save_file`"
            } else if bytes.starts_with(super::program_file::MAGIC) {
                "this is a saved program, for `Program::load` or `sunstar infer --program`"
            } else {
                "it may be cut short"
            };
            Error::new(ErrorKind::Format, format!("not a whole safetensors file: {cause}")).help(help)
        })?;
        let metadata = header.metadata().clone().unwrap_or_default();
        let note = |(key, text): (&String, &String)| Some((key.strip_prefix(NOTE)?.into(), text.clone()));
        let mut saved = Self {
            path: path.into(),
            bytes,
            start: size_of::<u64>() + length,
            tensors: header.tensors().into_iter().map(|(key, info)| (key, info.clone())).collect(),
            notes: metadata.iter().filter_map(note).collect(),
            progress: None,
            escapes: false,
            has_slots: true,
        };
        let damaged = || {
            Error::new(ErrorKind::Format, "it is damaged: its content does not match its checksum")
                .help("use another copy; or, if you changed it on purpose, save it again without its metadata")
        };
        let Some(line) = metadata.get(CHECKPOINT).or(metadata.get(WEIGHTS)) else {
            return if saved.notes.is_empty() { Ok(saved) } else { Err(damaged()) };
        };
        let format = field(line, "format")?;
        if format > FORMAT {
            let message = format!("the file has format {format}, and this Sunstar reads up to {FORMAT}");
            return Err(Error::new(ErrorKind::Format, message).help("update Sunstar"));
        }
        match line.split_once(CHECKSUM) {
            Some((start, sum)) if sum == checksum(start, &saved.notes, saved.entries()) => saved.escapes = true,
            None if format == 1 => {}
            _ => return Err(damaged()),
        }
        if metadata.contains_key(CHECKPOINT) {
            saved.progress = Some((field(line, "seed")?, field(line, "steps")?));
        }
        Ok(saved)
    }
}

impl fmt::Debug for Saved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Saved({}: {} tensors, notes {:?})", self.path.display(), self.tensors.len(), self.notes)
    }
}

fn field(line: &str, name: &str) -> Result<u64> {
    let number = line.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
    number.ok_or_else(|| Error::new(ErrorKind::Format, format!("it is damaged: its metadata has no {name}")))
}

/// Writes tensors, each with its name and whether it is a slot. With a seed and steps, the file is a checkpoint.
pub(super) fn write<'a>(
    path: &Path,
    tensors: impl Iterator<Item = (&'a str, bool, &'a Tensor)>,
    notes: &BTreeMap<String, String>,
    progress: Option<(u64, u64)>,
) -> Result<()> {
    let mut contents = BTreeMap::new();
    for (name, is_slot, tensor) in tensors {
        let is_reserved = name == "__metadata__" || name.starts_with(SLOT) || name.starts_with(ESCAPE);
        let prefix = [(is_slot, SLOT), (is_reserved, ESCAPE)].iter().find(|case| case.0).map_or("", |case| case.1);
        contents.insert(format!("{prefix}{name}"), (tensor, tensor.read(<[u8]>::to_vec)?));
    }
    let entries = || {
        contents.iter().map(|(key, (tensor, bytes))| {
            let dtype = DTYPES.iter().find(|pair| pair.0 == tensor.dtype()).map_or(Dtype::F32, |pair| pair.1);
            Entry { key, dtype, shape: tensor.shape(), bytes }
        })
    };
    let (kind, line) = match progress {
        Some((seed, steps)) => (CHECKPOINT, format!("format={FORMAT} seed={seed} steps={steps}")),
        None => (WEIGHTS, format!("format={FORMAT}")),
    };
    let mut metadata: HashMap<_, _> =
        notes.iter().map(|(name, text)| (format!("{NOTE}{name}"), text.clone())).collect();
    metadata.insert(kind.into(), format!("{line}{CHECKSUM}{}", checksum(&line, notes, entries())));
    // What Hugging Face's tools expect of a `state_dict`.
    metadata.insert("format".into(), "pt".into());

    // The widest types first, so that all are aligned.
    let mut entries: Vec<Entry<'_>> = entries().collect();
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.dtype));
    let header = header(metadata, &entries).map_err(|cause| Error::io("write", path, cause))?;
    write_atomically(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        entries.iter().try_for_each(|entry| file.write_all(entry.bytes))
    })
}

/// `safetensors::serialize` would put the metadata in another order each time.
fn header(metadata: HashMap<String, String>, entries: &[Entry<'_>]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let mut end = 0;
    let info = |entry: &Entry<'_>| {
        end += entry.bytes.len();
        let (shape, data_offsets) = (entry.shape.into(), (end - entry.bytes.len(), end));
        (entry.key.into(), TensorInfo { dtype: entry.dtype, shape, data_offsets })
    };
    let mut json = serde_json::to_value(Metadata::new(Some(metadata), entries.iter().map(info).collect())?)?;
    json.sort_all_objects();
    let mut header = serde_json::to_vec(&json)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() > MAX_HEADER { Err("its names and notes take more than 100 MB".into()) } else { Ok(header) }
}

/// Of the content and not the layout, so that it holds for a copy that another tool has written.
fn checksum<'a>(line: &str, notes: &BTreeMap<String, String>, entries: impl Iterator<Item = Entry<'a>>) -> String {
    let mut hash = Sha256::new();
    let mut add = |part: &[u8]| {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    };
    add(line.as_bytes());
    notes.iter().flat_map(|(name, text)| [name, text]).for_each(|part| add(part.as_bytes()));
    for Entry { key, dtype, shape, bytes } in entries {
        let shape: Vec<u8> = shape.iter().flat_map(|&size| (size as u64).to_le_bytes()).collect();
        [key.as_bytes(), dtype.to_string().as_bytes(), &shape, bytes].into_iter().for_each(&mut add);
    }
    hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}
