//! Lines split into fields, without comments and blank rows.
//!
//! CSV crates cannot split on runs of blanks, and they miscount lines that end in a bare CR.

use super::cell;
use super::lines::Lines;
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::limits;

/// The separator that stands for any run of spaces and tabs.
pub const BLANKS: u8 = b' ';

pub struct Records<'a> {
    /// The line on which the current record starts.
    pub line: u64,
    pub fields: Fields,
    pub separator: u8,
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
    text: String,
    ends: Vec<usize>,
    /// Whether a quote was kept as text because it did not enclose a field.
    pub has_stray_quote: bool,
    pub starts_with_quote: bool,
}

impl<'a> Records<'a> {
    pub fn new(entry: &'a Entry, separator: u8, verbatim: bool) -> Result<Self> {
        Ok(Self { line: 0, fields: Fields::default(), separator, lines: Lines::new(entry)?, verbatim })
    }

    pub fn advance(&mut self) -> Result<Option<Record>> {
        while self.next_line()? {
            self.line = self.lines.number;
            if let Some(comment) = comment(&self.lines.text) {
                let tight = comment.starts_with(char::is_alphanumeric);
                if !(tight && self.verbatim) {
                    self.fields.split(comment, self.separator);
                    return Ok(Some(Record::Comment { tight }));
                }
            }
            if !self.fields.split(&self.lines.text, self.separator) {
                self.finish_quoted()?;
            }
            if !self.fields.text.is_empty() {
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
            if self.lines.text.contains('"') && self.fields.split(&record, self.separator) {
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
        self.ends.len()
    }

    /// The number of fields up to the last that is not empty.
    pub fn filled(&self) -> usize {
        self.ends.iter().position(|&end| end == self.text.len() && end > 0).map_or(0, |last| last + 1)
    }

    /// The field in `column`, which is empty if the record is too short.
    pub fn get(&self, column: usize) -> &str {
        let Some(&end) = self.ends.get(column) else { return "" };
        &self.text[column.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }

    pub fn contains(&self, letter: char) -> bool {
        self.text.contains(letter)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.len()).map(|column| self.get(column))
    }

    /// Returns false if the text ends inside quotes. The separator is ASCII.
    pub fn split(&mut self, mut rest: &str, separator: u8) -> bool {
        self.text.clear();
        self.ends.clear();
        (self.has_stray_quote, self.starts_with_quote) = (false, rest.starts_with('"'));
        let ends_field = |byte: u8| byte == separator || (separator == BLANKS && byte == b'\t');
        let is_padding = |letter: char| is_blank(letter) && (separator == BLANKS || letter != char::from(separator));
        loop {
            rest = rest.trim_start_matches(is_padding);
            if separator == BLANKS && (rest.is_empty() || rest.starts_with("# ")) {
                return true;
            }
            let start = self.text.len();
            let mut after_quotes = None;
            if let Some(quoted) = rest.strip_prefix('"') {
                let Some(after) = self.push_quoted(quoted) else { return false };
                let padded = if separator == BLANKS { after } else { after.trim_start_matches(is_padding) };
                after_quotes = Some(padded).filter(|after| after.bytes().next().is_none_or(ends_field));
            }
            // Quotes that do not enclose the whole field are part of it.
            rest = after_quotes.unwrap_or_else(|| {
                // NetworkX ends a line with a dictionary, which may hold blanks.
                let is_dictionary = separator == BLANKS && rest.starts_with("{'");
                let end = rest.bytes().position(ends_field).filter(|_| !is_dictionary).unwrap_or(rest.len());
                self.has_stray_quote |= rest[..end].bytes().any(|byte| byte == b'"');
                self.text.truncate(start);
                self.text.push_str(rest[..end].trim_end_matches(is_blank));
                &rest[end..]
            });
            self.ends.push(self.text.len());
            match rest.get(1..) {
                Some(next) => rest = next,
                None => return true,
            }
        }
    }

    /// Appends the text up to the closing quote, and returns what follows that.
    fn push_quoted<'t>(&mut self, mut rest: &'t str) -> Option<&'t str> {
        let start = self.text.len();
        rest = rest.trim_start_matches(is_blank);
        loop {
            let (inside, after) = rest.split_once('"')?;
            self.text.push_str(inside);
            let Some(after) = after.strip_prefix('"') else {
                self.text.truncate(start + self.text[start..].trim_end_matches(is_blank).len());
                return Some(after);
            };
            self.text.push('"');
            rest = after;
        }
    }
}

/// Includes what editors leave unseen: zero-width spaces, and the byte-order marks of joined files.
fn is_blank(letter: char) -> bool {
    letter.is_whitespace() || matches!(letter, '\u{feff}' | '\u{200b}')
}
