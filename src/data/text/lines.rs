//! Lines of text, in any common encoding and with any kind of line end.

use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::limits;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::io::{BufRead, BufReader, Read};

pub struct Lines<'a> {
    pub entry: &'a Entry,
    /// The number of the current line, from 1.
    pub number: u64,
    /// The current line, without its end.
    pub text: String,
    content: BufReader<Box<dyn Read>>,
    after_return: bool,
}

impl<'a> Lines<'a> {
    pub fn new(entry: &'a Entry) -> Result<Self> {
        let content = BufReader::with_capacity(1 << 16, decoded(entry)?);
        Ok(Self { entry, number: 0, text: String::new(), content, after_return: false })
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let mut line = std::mem::take(&mut self.text).into_bytes();
        line.clear();
        self.number += 1;
        loop {
            let buffer = self.content.fill_buf().map_err(|cause| self.entry.unreadable(cause))?;
            if buffer.is_empty() {
                // DOS marked the end of a file with Ctrl-Z.
                line.pop_if(|last| *last == 0x1a);
                if line.is_empty() {
                    return Ok(false);
                }
                break;
            }
            if std::mem::take(&mut self.after_return) && buffer[0] == b'\n' {
                self.content.consume(1);
                continue;
            }
            let end = memchr::memchr3(b'\n', b'\r', 0, buffer);
            let (length, ending) = (end.unwrap_or(buffer.len()), end.map(|end| buffer[end]));
            line.extend_from_slice(&buffer[..length]);
            self.content.consume(length + usize::from(end.is_some()));
            if line.len() > limits::LINE_BYTES {
                let cause = format!("the line is longer than the limit of {} bytes", limits::LINE_BYTES);
                return Err(self.entry.error_at(self.number, cause));
            }
            match ending {
                None => continue,
                Some(0) => return Err(self.entry.error_at(self.number, "this is binary data, not text")),
                Some(ending) => self.after_return = ending == b'\r',
            }
            break;
        }
        // What is not UTF-8 was most likely saved by Windows in a Western locale.
        self.text = String::from_utf8(line)
            .unwrap_or_else(|error| WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into_owned());
        Ok(true)
    }
}

/// The content without a byte-order mark, and in UTF-8 if it was in UTF-16.
pub fn decoded(entry: &Entry) -> Result<Box<dyn Read>> {
    let unmarked: Option<&Encoding> = match entry.head(4)?[..] {
        [1..0x80, 0, 1..0x80, 0] => Some(UTF_16LE),
        [0, 1..0x80, 0, 1..0x80] => Some(UTF_16BE),
        _ => None,
    };
    let mut builder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(builder.encoding(unmarked).utf8_passthru(true).strip_bom(true).build(entry.open()?)))
}
