//! One file's bytes, wherever they are: on disk, in a zip archive, behind gzip or in a pipe.
//!
//! Invariant: an entry can be read any number of times, and reading it to its end verifies its checksums.

use super::limits;
use crate::base::{Error, ErrorKind, Result};
use flate2::read::{DeflateDecoder, MultiGzDecoder};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use zip::CompressionMethod;

/// Hears of a file, the bytes of it that have been read, and its size.
pub type Progress = Arc<dyn Fn(&Path, u64, u64) + Send + Sync>;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

#[derive(Clone)]
pub struct Entry {
    /// The path that messages show. A member of an archive is shown as if the archive were a folder.
    shown: PathBuf,
    store: Store,
    /// The bytes that the entry takes up in its store.
    stored: u64,
    member: Option<Member>,
    progress: Option<Progress>,
}

#[derive(Clone)]
enum Store {
    File(PathBuf),
    /// A copy of what cannot be read twice or out of order.
    Copy(Arc<tempfile::TempPath>),
}

#[derive(Clone, Copy)]
struct Member {
    start: u64,
    method: CompressionMethod,
    encrypted: bool,
    crc: u32,
}

impl Entry {
    pub fn new(path: &Path, progress: Option<Progress>) -> Result<Self> {
        let failed = |cause| Error::io("read", path, cause);
        let metadata = path.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(Error::io("read", path, "it is a folder, and a file is needed"));
        }
        let store = Store::File(path.to_owned());
        let entry = Self { shown: path.to_owned(), store, stored: metadata.len(), member: None, progress };
        if metadata.is_file() { Ok(entry) } else { entry.copied(&mut File::open(path).map_err(failed)?) }
    }

    pub fn path(&self) -> &Path {
        &self.shown
    }

    /// The file's name in lower case, without `.gz`.
    pub fn name(&self) -> String {
        let name = self.shown.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.strip_suffix(".gz").unwrap_or(&name).to_owned()
    }

    /// The content, unpacked.
    pub fn open(&self) -> Result<Box<dyn Read>> {
        let packed = self.open_packed()?;
        Ok(if self.is_gzip()? { Box::new(MultiGzDecoder::new(packed)) } else { packed })
    }

    /// Up to `length` bytes from the start of the content.
    pub fn head(&self, length: u64) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.open()?.take(length).read_to_end(&mut head).map_err(|cause| self.unreadable(cause))?;
        Ok(head)
    }

    pub fn read_whole(&self) -> Result<Vec<u8>> {
        let bytes = self.head(limits::WHOLE_FILE_BYTES + 1)?;
        if bytes.len() as u64 > limits::WHOLE_FILE_BYTES {
            return Err(self.error(format!("it is larger than the limit of {} bytes", limits::WHOLE_FILE_BYTES)));
        }
        Ok(bytes)
    }

    /// A bound on the content's length that rests on no claim of the file.
    pub fn most_bytes(&self) -> Result<u64> {
        let deflated = self.member.is_some_and(|member| member.method != CompressionMethod::STORE);
        let layers = u32::from(deflated) + u32::from(self.is_gzip()?);
        Ok(self.stored.saturating_mul(limits::DEFLATE_RATIO.pow(layers)))
    }

    /// The file itself, if the content is all of it, byte for byte.
    pub fn plain_file(&self) -> Result<Option<File>> {
        if self.member.is_some() || self.is_gzip()? { Ok(None) } else { self.open_store().map(Some) }
    }

    /// The files in this zip archive.
    pub fn members(&self) -> Result<Vec<Self>> {
        let Some(file) = self.plain_file()? else {
            let copy = self.copied(&mut self.open()?)?;
            return copy.list(copy.open_store()?);
        };
        self.list(file)
    }

    fn list(&self, file: File) -> Result<Vec<Self>> {
        let broken = |cause| self.error(format!("the zip archive is cut short or damaged ({cause})"));
        let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(broken)?;
        limits::check(archive.len(), limits::FOLDER_FILES, "files").map_err(|error| self.blame(error))?;
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let file = archive.by_index_raw(index).map_err(broken)?;
            let name = String::from_utf8_lossy(file.name_raw()).replace('\\', "/");
            if file.is_dir() {
                continue;
            }
            let stored = file.compressed_size();
            let Some(start) = file.data_start().filter(|start| start.saturating_add(stored) <= self.stored) else {
                return Err(self.error(format!("{name:?} reaches past the end of the archive")));
            };
            let member = Member { start, method: file.compression(), encrypted: file.encrypted(), crc: file.crc32() };
            let mut shown = self.shown.clone();
            shown.extend(name.split('/').filter(|part| !matches!(*part, "" | "." | "..")));
            members.push(Self { shown, stored, member: Some(member), ..self.clone() });
        }
        Ok(members)
    }

    fn copied(&self, content: &mut dyn Read) -> Result<Self> {
        let mut copy = tempfile::NamedTempFile::new().map_err(|cause| Error::io("unpack", &self.shown, cause))?;
        let stored = io::copy(content, &mut copy).map_err(|cause| self.unreadable(cause))?;
        Ok(Self { store: Store::Copy(Arc::new(copy.into_temp_path())), stored, member: None, ..self.clone() })
    }

    fn is_gzip(&self) -> Result<bool> {
        let mut magic = Vec::new();
        self.open_packed()?.take(2).read_to_end(&mut magic).map_err(|cause| self.unreadable(cause))?;
        Ok(magic == GZIP_MAGIC)
    }

    fn open_store(&self) -> Result<File> {
        let path: &Path = match &self.store {
            Store::File(path) => path,
            Store::Copy(path) => path,
        };
        File::open(path).map_err(|cause| self.unreadable(cause))
    }

    /// The content, out of its archive but perhaps still in gzip.
    fn open_packed(&self) -> Result<Box<dyn Read>> {
        let mut file = self.open_store()?;
        let Some(member) = self.member else {
            return Ok(Box::new(Metered { inner: file, entry: self.clone(), done: 0 }));
        };
        file.seek(SeekFrom::Start(member.start)).map_err(|cause| self.unreadable(cause))?;
        let stored = Metered { inner: file.take(self.stored), entry: self.clone(), done: 0 };
        let content: Box<dyn Read> = match member.method {
            _ if member.encrypted => return Err(self.error("it is encrypted").help("unpack the archive first")),
            CompressionMethod::STORE => Box::new(stored),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(stored)),
            _ => {
                return Err(self.error("it is packed by a method other than deflate").help("unpack the archive first"));
            }
        };
        Ok(Box::new(Checked { inner: flate2::CrcReader::new(content), expected: member.crc }))
    }

    pub fn error(&self, cause: impl Display) -> Error {
        broken(&self.shown, cause)
    }

    pub fn error_at(&self, line: u64, cause: impl Display) -> Error {
        Error::new(ErrorKind::Format, self.at(line, cause))
    }

    /// A remark about one line.
    pub fn at(&self, line: u64, remark: impl Display) -> String {
        format!("{}, line {line}: {remark}", self.shown.display())
    }

    /// Names this file in an error that was made without it.
    pub fn blame(&self, error: Error) -> Error {
        error.context(self.shown.display())
    }

    pub fn unreadable(&self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.error("the file is cut short"),
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
                self.error(format!("the file is damaged ({cause})"))
            }
            _ => Error::io("read", &self.shown, cause),
        }
    }
}

/// An error in the content of the file or folder at `path`.
pub fn broken(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Format, format!("{}: {cause}", path.display()))
}

/// Reports progress after each mebibyte and at the end.
struct Metered<R> {
    inner: R,
    entry: Entry,
    done: u64,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let before = self.done;
        self.done += count as u64;
        if let Some(progress) = &self.entry.progress
            && (before >> 20 != self.done >> 20 || (count > 0 && self.done == self.entry.stored))
        {
            progress(&self.entry.shown, self.done, self.entry.stored);
        }
        Ok(count)
    }
}

/// Fails at the end of a member whose checksum is wrong.
struct Checked {
    inner: flate2::CrcReader<Box<dyn Read>>,
    expected: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if count == 0 && !buffer.is_empty() && self.inner.crc().sum() != self.expected {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is wrong"));
        }
        Ok(count)
    }
}
