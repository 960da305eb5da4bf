//! Lines split into fields, without comments and blank rows.
//!
//! `csv-core` finds and unquotes each field. It is given one at a time, since blanks may stand before a quote.
//! `csv::Reader` has no limit on a record, and counts lines only by their line feeds.

use super::cell;
use super::lines::Lines;
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::limits;
use csv_core::{ReadFieldResult, ReaderBuilder, Terminator};

/// The separator that stands for any run of spaces and tabs.
pub const BLANKS: u8 = b' ';

pub struct Records<'a> {
    /// The line on which the current record starts.
    pub line: u64,
    pub fields: Fields,
    splitter: Splitter,
    lines: Lines<'a>,
    /// Whether text is left as it is written, and a line such as `#a` is data.
    verbatim: bool,
}

/// What a line holds.
pub enum Record {
    Data,
    /// The fields are those after the mark. It is `tight` if no blank follows the mark.
    Comment {
        tight: bool,
    },
}

/// The fields of one record, trimmed and without their quotes.
#[derive(Clone, Default)]
pub struct Fields {
    record: csv::StringRecord,
    /// Whether a quote was kept as text because it did not enclose a field.
    pub has_stray_quote: bool,
    pub starts_with_quote: bool,
}

impl<'a> Records<'a> {
    pub fn new(entry: &'a Entry, separator: u8, verbatim: bool) -> Result<Self> {
        Ok(Self {
            line: 0,
            fields: Fields::default(),
            splitter: Splitter::new(separator),
            lines: Lines::new(entry)?,
            verbatim,
        })
    }

    pub fn advance(&mut self) -> Result<Option<Record>> {
        while self.next_line()? {
            self.line = self.lines.number;
            if let Some(comment) = comment(&self.lines.text) {
                let tight = comment.starts_with(char::is_alphanumeric);
                if !(tight && self.verbatim) {
                    self.splitter.split(comment, &mut self.fields);
                    return Ok(Some(Record::Comment { tight }));
                }
            }
            if !self.splitter.split(&self.lines.text, &mut self.fields) {
                self.finish_quoted()?;
            }
            if !self.fields.record.as_slice().is_empty() {
                return Ok(Some(Record::Data));
            }
        }
        Ok(None)
    }

    fn next_line(&mut self) -> Result<bool> {
        let found = self.lines.advance()?;
        if !self.verbatim {
            cell::normalize(&mut self.lines.text);
        }
        Ok(found)
    }

    /// Adds lines to a record until its last quote closes.
    fn finish_quoted(&mut self) -> Result<()> {
        let mut record = self.lines.text.clone();
        for _ in 1..limits::QUOTED_LINES {
            if record.len() > limits::LINE_BYTES || !self.next_line()? {
                break;
            }
            record.extend(["\n", &self.lines.text]);
            if self.lines.text.contains('"') && self.splitter.split(&record, &mut self.fields) {
                return Ok(());
            }
        }
        Err(self.lines.entry.error_at(self.line, "a quote opens here and does not close"))
    }
}

/// What follows the mark, if this line is a comment.
pub fn comment(line: &str) -> Option<&str> {
    let line = line.trim_start_matches([' ', '\u{feff}']);
    line.strip_prefix(['#', '%']).or_else(|| line.strip_prefix("//")).filter(|_| !cell::is_failed_formula(line))
}

impl Fields {
    pub fn len(&self) -> usize {
        self.record.len()
    }

    /// The number of fields up to the last that is not empty.
    pub fn filled(&self) -> usize {
        (0..self.len()).rfind(|&column| !self.get(column).is_empty()).map_or(0, |last| last + 1)
    }

    /// The field in `column`, which is empty if the record is too short.
    pub fn get(&self, column: usize) -> &str {
        self.record.get(column).unwrap_or_default()
    }

    pub fn contains(&self, letter: char) -> bool {
        self.record.as_slice().contains(letter)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.record.iter()
    }
}

pub struct Splitter {
    separator: u8,
    csv: csv_core::Reader,
    unquoted: Vec<u8>,
}

impl Splitter {
    /// The separator is ASCII.
    pub fn new(separator: u8) -> Self {
        // No line holds a zero.
        let end = Terminator::Any(if separator == BLANKS { b'\t' } else { 0 });
        Self { separator, csv: ReaderBuilder::new().delimiter(separator).terminator(end).build(), unquoted: Vec::new() }
    }

    /// Returns false if the text ends inside quotes.
    pub fn split(&mut self, mut rest: &str, fields: &mut Fields) -> bool {
        fields.record.clear();
        (fields.has_stray_quote, fields.starts_with_quote) = (false, rest.starts_with('"'));
        let separator = self.separator;
        self.unquoted.resize(rest.len() + 1, 0);
        loop {
            rest = rest.trim_start_matches(|c| is_blank(c) && (separator == BLANKS || c != char::from(separator)));
            if separator == BLANKS && (rest.is_empty() || rest.starts_with("# ")) {
                return true;
            }
            // NetworkX ends a line with a dictionary, which may hold blanks.
            let is_last = rest.is_empty() || (separator == BLANKS && rest.starts_with("{'"));
            let Some((end, length)) = (if is_last { Some((rest.len(), 0)) } else { self.field(rest) }) else {
                return false;
            };
            let written = rest[..end].trim_end_matches(is_blank);
            let enclosed = enclosed(written, &self.unquoted[..length]);
            fields.has_stray_quote |= enclosed.is_none() && quotes(written.as_bytes()) > 0;
            fields.record.push_field(enclosed.unwrap_or(written));
            let Some(next) = rest.get(end + 1..) else { return true };
            rest = next;
        }
    }

    /// Where the first field of `text` ends and how long it is without its quotes, if they close.
    fn field(&mut self, text: &str) -> Option<(usize, usize)> {
        self.csv.reset();
        let (outcome, read, length) = self.csv.read_field(text.as_bytes(), &mut self.unquoted);
        if outcome != ReadFieldResult::InputEmpty {
            return Some((read - 1, length));
        }
        let is_open = text.starts_with('"')
            && self.csv.read_field(&[self.separator], &mut [0; 2]).0 == ReadFieldResult::InputEmpty;
        (!is_open).then_some((read, length))
    }
}

/// The `unquoted` text, if quotes enclose the whole field. Others are part of it, or `"a"b` and `ab` would be one id.
fn enclosed<'t>(written: &str, unquoted: &'t [u8]) -> Option<&'t str> {
    let [b'"', inside @ .., b'"'] = written.as_bytes() else { return None };
    let text = (quotes(inside) == 2 * quotes(unquoted)).then_some(unquoted)?;
    Some(str::from_utf8(text).ok()?.trim_matches(is_blank))
}

fn quotes(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte == b'"').count()
}

/// Includes what editors leave unseen: zero-width spaces, and the byte-order marks of joined files.
fn is_blank(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}')
}
