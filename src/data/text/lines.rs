//! Lines of text, in any common encoding and with any kind of line end.
//!
//! Invariant: a file has one encoding, and bytes that it cannot decode are an error, so no two ids become one.

use crate::base::{Error, Result};
use crate::data::entry::Entry;
use crate::data::limits;
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use eolify::{IoExt, LF};
use std::io::{BufRead, BufReader, Read};

const BUFFER_BYTES: usize = 1 << 16;

pub struct Lines<'a> {
    pub entry: &'a Entry,
    /// The number of the current line, from 1.
    pub number: u64,
    /// The current line, without its end.
    pub text: String,
    content: BufReader<Box<dyn Read>>,
    /// Unknown while all is ASCII, unless the file or the user states it.
    encoding: Option<&'static Encoding>,
}

impl<'a> Lines<'a> {
    pub fn new(entry: &'a Entry) -> Result<Self> {
        let content: Box<dyn Read> = Box::new(LF::wrap_reader_with_buffer_size(decoded(entry)?, BUFFER_BYTES));
        let content = BufReader::with_capacity(BUFFER_BYTES, content);
        Ok(Self { entry, number: 0, text: String::new(), content, encoding: stated(entry)? })
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let mut line = std::mem::take(&mut self.text).into_bytes();
        line.clear();
        self.number += 1;
        let mut content = self.content.by_ref().take(limits::LINE_BYTES as u64 + 1);
        if content.read_until(b'\n', &mut line).map_err(|cause| self.entry.unreadable(cause))? == 0 {
            return Ok(false);
        }
        // DOS marked the end of a file with Ctrl-Z.
        line.pop_if(|last| matches!(last, b'\n' | 0x1a));
        if line.contains(&0) {
            return Err(self.entry.error_at(self.number, "this is binary data, not text"));
        }
        if line.len() > limits::LINE_BYTES {
            let cause = format!("the line is longer than the limit of {} bytes", limits::LINE_BYTES);
            return Err(self.entry.error_at(self.number, cause));
        }
        let text = match self.encoding {
            None if line.is_ascii() => String::from_utf8(line).ok(),
            known => decode(known.unwrap_or_else(|| self.guess(&line)), line),
        };
        self.text = text.ok_or_else(|| {
            let cause = format!("this is not {} text", self.encoding.unwrap_or(UTF_8).name());
            self.entry.error_at(self.number, cause).help("save the file in UTF-8, or name its --encoding")
        })?;
        Ok(true)
    }

    /// Settles the encoding from the first `line` that is not ASCII and the bytes after it.
    fn guess(&mut self, line: &[u8]) -> &'static Encoding {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&[line, b"\n", self.content.buffer()].concat(), false);
        // Where a few names fit several encodings, the domain of a Western country makes it choose Windows-1252.
        let encoding = detector.guess(Some(b"fr"), Utf8Detection::Allow);
        if encoding != UTF_8 {
            self.entry.note(format!("the text is taken as {}; --encoding names another", encoding.name()));
        }
        self.encoding.insert(encoding)
    }
}

/// The content without a byte-order mark, and in UTF-8 if its own encoding cannot be cut into lines as ASCII.
pub fn decoded(entry: &Entry) -> Result<Box<dyn Read>> {
    let wide = stated(entry)?.filter(|encoding| !encoding.is_ascii_compatible());
    let mut builder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(builder.encoding(wide).utf8_passthru(true).strip_bom(true).build(entry.open()?)))
}

/// The text of a line of [`decoded`].
fn decode(encoding: &'static Encoding, line: Vec<u8>) -> Option<String> {
    match encoding.is_ascii_compatible() {
        true => encoding.decode_without_bom_handling_and_without_replacement(&line).map(String::from),
        false => String::from_utf8(line).ok().filter(|text| !text.contains(char::REPLACEMENT_CHARACTER)),
    }
}

/// The encoding that the first bytes or the user state.
fn stated(entry: &Entry) -> Result<Option<&'static Encoding>> {
    let head = entry.head(4)?;
    Ok(match (Encoding::for_bom(&head), &entry.options().encoding, &head[..]) {
        (Some((marked, _)), ..) => Some(marked),
        (_, Some(name), _) => {
            let unknown = || Error::input(format!("there is no encoding called {name:?}"));
            Some(Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(unknown)?)
        }
        // No other text holds zeros, and `chardetng` never guesses UTF-16.
        (.., [1..0x80, 0, 1..0x80, 0]) => Some(UTF_16LE),
        (.., [0, 1..0x80, 0, 1..0x80]) => Some(UTF_16BE),
        _ => None,
    })
}
