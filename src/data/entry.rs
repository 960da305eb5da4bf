//! One file's bytes, wherever they are: on disk, in a zip archive, behind gzip or in a pipe.
//!
//! Invariant: an entry can be read any number of times, and reading it to its end verifies its checksums.

use super::limits;
use super::reader::{Reader, Reading};
use crate::base::{Error, ErrorKind, Result};
use flate2::read::MultiGzDecoder;
use self_cell::{MutBorrow, self_cell};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

#[derive(Clone)]
pub struct Entry {
    /// The path that messages show. A member of an archive is shown as if the archive were a folder.
    shown: PathBuf,
    /// The file on disk, which is a temporary copy of what cannot be read twice or out of order.
    store: Rc<dyn AsRef<Path>>,
    /// The bytes that the entry takes up in its store.
    stored: u64,
    member: Option<Member>,
    pub reading: Rc<Reading>,
}

#[derive(Clone, Copy)]
struct Member {
    index: usize,
    is_compressed: bool,
    /// The unpacked size that the archive claims.
    size: u64,
}

type ZipFile<'a> = zip::read::ZipFile<'a, BufReader<File>>;

self_cell!(
    /// A member that is being read, with the archive that it borrows.
    struct OpenMember {
        owner: MutBorrow<ZipArchive<BufReader<File>>>,
        #[not_covariant]
        dependent: ZipFile,
    }
);

impl Read for OpenMember {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with_dependent_mut(|_, file| file.read(buffer))
    }
}

impl Entry {
    pub fn new(path: &Path, reading: &Rc<Reading>) -> Result<Self> {
        let failed = |cause| Error::io("read", path, cause);
        let metadata = path.metadata().map_err(failed)?;
        if metadata.is_dir() {
            return Err(Error::io("read", path, "it is a folder, and a file is needed"));
        }
        let store = Rc::new(path.to_owned());
        let entry =
            Self { shown: path.to_owned(), store, stored: metadata.len(), member: None, reading: reading.clone() };
        if metadata.is_file() { Ok(entry) } else { entry.copied(&mut File::open(path).map_err(failed)?) }
    }

    pub fn path(&self) -> &Path {
        &self.shown
    }

    pub fn options(&self) -> &Reader {
        &self.reading.options
    }

    /// The same file in the same reading, but for its options.
    pub fn with_options(&self, options: Reader) -> Self {
        Self { reading: Rc::new(Reading { options, notes: self.reading.notes.clone() }), ..self.clone() }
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
        let deflated = self.member.is_some_and(|member| member.is_compressed);
        let layers = u32::from(deflated) + u32::from(self.is_gzip()?);
        Ok(self.stored.saturating_mul(limits::DEFLATE_RATIO.pow(layers)))
    }

    /// The file itself, if the content is all of it, byte for byte.
    pub fn plain_file(&self) -> Result<Option<File>> {
        if self.member.is_some() || self.is_gzip()? { Ok(None) } else { self.open_store().map(Some) }
    }

    /// The content, as a file that can be read in any order.
    #[cfg(feature = "parquet")]
    pub fn seekable(&self) -> Result<File> {
        self.unpacked()?.open_store()
    }

    fn unpacked(&self) -> Result<Self> {
        if self.plain_file()?.is_some() { Ok(self.clone()) } else { self.copied(&mut self.open()?) }
    }

    /// The files in this zip archive.
    pub fn members(&self) -> Result<Vec<Self>> {
        let plain = self.unpacked()?;
        let archive = plain.archive()?;
        limits::check(archive.len(), limits::FOLDER_FILES, "files").map_err(|error| self.blame(error))?;
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let file = archive.by_index_data(index).map_err(|cause| self.unpackable(cause))?;
            let name = String::from_utf8_lossy(file.name_raw()).replace('\\', "/");
            let is_compressed = file.compression() != CompressionMethod::STORE;
            let member = Some(Member { index, is_compressed, size: file.size() });
            let mut shown = self.shown.clone();
            shown.extend(name.split('/').filter(|part| !matches!(*part, "" | "." | "..")));
            let stored = file.compressed_size().min(plain.stored);
            members.extend((!file.is_dir()).then(|| Self { shown, stored, member, ..plain.clone() }));
        }
        Ok(members)
    }

    fn archive(&self) -> Result<ZipArchive<BufReader<File>>> {
        ZipArchive::new(BufReader::new(self.open_store()?)).map_err(|cause| self.unpackable(cause))
    }

    fn unpackable(&self, cause: ZipError) -> Error {
        match cause {
            ZipError::UnsupportedArchive(_) => self.unreadable(cause.into()),
            _ => self.error(format!("the zip archive is cut short or damaged ({cause})")),
        }
    }

    fn copied(&self, content: &mut dyn Read) -> Result<Self> {
        self.rewritten(|out| io::copy(content, out).map(drop))
    }

    /// An entry of the same name, whose content is what `write` writes.
    pub fn rewritten(&self, write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> Result<Self> {
        let mut copy = tempfile::NamedTempFile::new().map_err(|cause| Error::io("unpack", &self.shown, cause))?;
        let stored = write(&mut copy)
            .and_then(|()| Ok(copy.as_file().metadata()?.len()))
            .map_err(|cause| self.unreadable(cause))?;
        Ok(Self { store: Rc::new(copy.into_temp_path()), stored, member: None, ..self.clone() })
    }

    fn is_gzip(&self) -> Result<bool> {
        let mut magic = Vec::new();
        self.open_packed()?.take(2).read_to_end(&mut magic).map_err(|cause| self.unreadable(cause))?;
        Ok(magic == GZIP_MAGIC)
    }

    fn open_store(&self) -> Result<File> {
        File::open(&*self.store).map_err(|cause| self.unreadable(cause))
    }

    /// The content, out of its archive but perhaps still in gzip.
    fn open_packed(&self) -> Result<Box<dyn Read>> {
        let (entry, done) = (self.clone(), 0);
        let Some(Member { index, size, .. }) = self.member else {
            return Ok(Box::new(Metered { inner: self.open_store()?, entry, done, size: self.stored }));
        };
        let member =
            OpenMember::try_new(MutBorrow::new(self.archive()?), |archive| archive.borrow_mut().by_index(index));
        Ok(Box::new(Metered { inner: member.map_err(|cause| self.unpackable(cause))?, entry, done, size }))
    }

    pub fn error(&self, cause: impl Display) -> Error {
        broken(&self.shown, cause)
    }

    pub fn error_at(&self, line: u64, cause: impl Display) -> Error {
        Error::new(ErrorKind::Format, format!("{}, line {line}: {cause}", self.shown.display()))
    }

    /// Tells the user of something that was skipped or assumed. A guess names the flag that changes it.
    pub fn note(&self, remark: impl Display) {
        self.reading.note(self.error(remark).to_string());
    }

    pub fn note_at(&self, line: u64, remark: impl Display) {
        self.reading.note(self.error_at(line, remark).to_string());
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
            io::ErrorKind::Unsupported => self.error(cause).help("unpack the archive first"),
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
    size: u64,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let before = self.done;
        self.done += count as u64;
        if let Some(progress) = &self.entry.options().progress
            && (before >> 20 != self.done >> 20 || (count > 0 && self.done == self.size))
        {
            progress(&self.entry.shown, self.done, self.size);
        }
        Ok(count)
    }
}
