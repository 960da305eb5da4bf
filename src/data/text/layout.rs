//! Works out from a table's first lines how it is separated, where its data starts and whether it has a header.
//!
//! Nothing is skipped that could be data, unless the layout says so in a note or marks it as unsure.

use super::lines::Lines;
use super::records::{BLANKS, Fields, Record, Records, Splitter, comment};
use super::{cell, names};
use crate::base::{Error, Result};
use crate::data::entry::Entry;
use crate::data::reader::Reader;
use std::collections::{BTreeMap, HashSet};

const SAMPLE_ROWS: usize = 200;
const SAMPLE_BYTES: usize = 1 << 20;
const MOST_TITLES: usize = 10;

/// What the user or the format has settled.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub header: Option<bool>,
    pub separator: Option<char>,
    pub text_ids: bool,
    /// Whether a first line of another width may hold counts.
    pub counts: bool,
    /// How the flags for this table's header and separator begin. The files of a format have none.
    pub flags: Option<&'static str>,
}

impl Hints {
    /// Those of an edge list.
    pub fn stated(options: &Reader) -> Self {
        let Reader { header, separator, text_ids, .. } = *options;
        Self { header, separator, text_ids, counts: false, flags: Some("--") }
    }

    /// The end of a note that names the `flag` that `acts`.
    fn or(self, flag: &str, acts: &str) -> String {
        self.flags.map(|start| format!("; {start}{flag} {acts}")).unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Layout {
    pub separator: u8,
    pub width: usize,
    pub header: Option<Vec<String>>,
    /// Whether the first row was taken as data only because nothing shows it to be a header.
    pub unsure: bool,
    /// A line of counts above the data, and its number.
    pub counts: Option<(u64, Vec<u64>)>,
    /// The comments above the data, with their line numbers.
    pub comments: Vec<(u64, Fields)>,
    /// The first rows of data, with their line numbers.
    pub sample: Vec<(u64, Fields)>,
}

impl Layout {
    pub fn of(entry: &Entry, hints: Hints) -> Result<Self> {
        let mut layout = Self { separator: find_separator(entry, hints)?, ..Self::default() };
        layout.read_sample(entry, hints)?;
        layout.find_width();
        layout.skip_titles(entry, hints)?;
        layout.find_header(entry, hints);
        Ok(layout)
    }

    /// The sample's values in `column`, without the missing ones.
    pub fn values(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.sample.iter().map(move |(_, row)| row.get(column)).filter(|text| !cell::is_missing(text))
    }

    /// Whether at least half of `column` is numbers. The rest are then mistakes, to be reported.
    pub fn is_numeric(&self, column: usize) -> bool {
        is_mostly_numeric(self.values(column))
    }

    /// Whether `column` counts the rows, from 0 or 1.
    pub fn is_running(&self, column: usize) -> bool {
        (0..2)
            .any(|first| self.sample.iter().zip(first..).all(|((_, row), place)| row.get(column).parse() == Ok(place)))
    }

    fn read_sample(&mut self, entry: &Entry, hints: Hints) -> Result<()> {
        let (mut records, mut bytes) = (Records::new(entry, self.separator, hints.text_ids)?, 0);
        while self.sample.len() < SAMPLE_ROWS && (bytes < SAMPLE_BYTES || self.sample.len() < 4) {
            let list = match records.advance()? {
                None => break,
                Some(Record::Data) => &mut self.sample,
                Some(_) if self.sample.is_empty() && self.comments.len() < SAMPLE_ROWS => &mut self.comments,
                Some(_) => continue,
            };
            bytes += records.fields.iter().map(|text| text.len() + 1).sum::<usize>();
            list.push((records.line, records.fields.clone()));
        }
        Ok(())
    }

    /// The commonest number of fields, less the columns at the end that are always empty.
    fn find_width(&mut self) {
        let rows = self.sample.iter().map(|(_, row)| row);
        let (common, _) = commonest(rows.clone().map(Fields::len));
        self.width = rows.filter(|row| row.len() == common).map(Fields::filled).max().unwrap_or(0);
    }

    fn fits(&self, row: &Fields) -> bool {
        row.len() >= self.width && row.filled() <= self.width
    }

    fn is_title(&self, row: &Fields) -> bool {
        !self.fits(row) || (row.filled() == 1 && self.width > 1)
    }

    fn skip_titles(&mut self, entry: &Entry, hints: Hints) -> Result<()> {
        let starts_with_word = |row: &Fields| row.iter().find(|text| !text.is_empty()).is_some_and(is_word);
        let wordy = self.sample.iter().take(MOST_TITLES).take_while(|(_, row)| starts_with_word(row)).count();
        let narrow = self.sample[..wordy].iter().take_while(|(_, row)| self.is_title(row)).count();
        let named = (0..wordy).find(|&at| self.fits(&self.sample[at].1) && is_named(&self.sample[at..]));
        if named.is_none() && narrow > 0 && self.has_row_names(entry, narrow - 1, hints)? {
            self.header = Some([""].into_iter().chain(self.sample[narrow - 1].1.iter()).map(String::from).collect());
            self.sample.remove(narrow - 1);
            self.sample.drain(..narrow - 1).for_each(|(line, _)| entry.note_at(line, "skipped as a title"));
            return Ok(());
        }
        // Above rows of words with no header, a short line may as well be a broken row.
        let is_safe = narrow < self.sample.len()
            && (hints.header == Some(true) || narrow == wordy || is_header(&self.sample[narrow..]));
        // One row as wide as the table may be a title too, unless its words come again and so are ids.
        let is_under_titles = |at: usize| {
            let rows = &self.sample[narrow..];
            at <= narrow || (at == narrow + 1 && !rows[0].1.iter().any(|text| recurs(text, rows)))
        };
        let named = named.filter(|&at| hints.header != Some(false) && is_under_titles(at));
        let titles: Vec<_> = self.sample.drain(..named.unwrap_or(if is_safe { narrow } else { 0 })).collect();
        for (line, title) in titles {
            if named.is_none() && hints.header != Some(false) && title.len() > 1 && title.iter().all(names::is_known) {
                let cause = format!("the header has {} fields, but the rows have {}", title.len(), self.width);
                return Err(entry.error_at(line, cause));
            }
            let or = if self.is_title(&title) { String::new() } else { hints.or("header no", "reads it as a row") };
            entry.note_at(line, format!("skipped as a title{or}"));
        }
        if let Some((line, row)) = self.sample.first().filter(|(_, row)| hints.counts && !self.fits(row))
            && let Some(counts) = row.iter().take(row.filled()).map(|text| text.parse().ok()).collect()
            && hints.header.is_none()
        {
            self.counts = Some((*line, counts));
            self.sample.remove(0);
        }
        Ok(())
    }

    /// Whether row `at` is a header as R writes it, which leaves out the column of row names.
    fn has_row_names(&self, entry: &Entry, at: usize, hints: Hints) -> Result<bool> {
        let [(line, title), below @ ..] = &self.sample[at..] else { return Ok(false) };
        let row_names: HashSet<&str> = below.iter().map(|(_, row)| row.get(0)).collect();
        let is_possible = title.len() > 1 && title.len() + 1 == self.width && row_names.len() == below.len();
        let Some((_, first)) = below.first().filter(|_| is_possible && !is_header(below)) else { return Ok(false) };
        let is_running = (1..=below.len()).all(|place| row_names.contains(place.to_string().as_str()));
        if (title.starts_with_quote && first.starts_with_quote)
            || (is_running && (hints.flags.is_none() || title.iter().all(names::is_known)))
        {
            let or = hints.or("header no", "skips it as a title");
            hints.header.is_none().then(|| entry.note_at(*line, format!("taken as a header above row names{or}")));
            return Ok(hints.header != Some(false));
        }
        match (hints.header, hints.flags) {
            (None, Some(start)) => Err(entry
                .error_at(*line, "this may be a title, or a header above rows that start with their names")
                .help(format!("pass {start}header yes if it is a header, or {start}header no"))),
            // Below a title, a row of words is the header that the user speaks of.
            (header, _) => Ok(header == Some(true) && !first.iter().all(is_word)),
        }
    }

    fn find_header(&mut self, entry: &Entry, hints: Hints) {
        let Some((line, first)) = self.sample.first() else { return };
        if self.header.is_some() || self.counts.is_some() {
            return;
        }
        let names = |row: &Fields| Some((0..self.width).map(|column| row.get(column).to_owned()).collect());
        if hints.header.unwrap_or_else(|| self.fits(first) && is_header(&self.sample)) {
            if hints.header.is_none()
                && (known(first) < 2 || first.iter().any(|name| names::is_known(name) && recurs(name, &self.sample)))
            {
                entry.note_at(*line, format!("taken as a header{}", hints.or("header no", "reads it as a row")));
            }
            self.header = names(first);
            self.sample.remove(0);
        } else if let Some((_, last)) = self.comments.last().filter(|(_, last)| self.fits(last) && known(last) >= 2) {
            self.header = names(last);
        } else {
            self.unsure = hints.header.is_none() && (!first.iter().any(cell::looks_numeric) || self.may_be_numbered());
        }
    }

    /// Whether the first row is `0,1` and so on, which pandas writes above columns that have no names.
    pub fn may_be_numbered(&self) -> bool {
        let is_numbered = self.sample.len() > 1 && self.width > 1 && names::are_numbered(self.sample[0].1.iter());
        is_numbered && self.header.is_none() && (self.width > 2 || self.separator != BLANKS)
    }
}

/// Whether the first of `rows` is a header.
fn is_header(rows: &[(u64, Fields)]) -> bool {
    let [(_, first), below @ ..] = rows else { return false };
    let heads_numbers = |(column, name): (usize, &str)| {
        let values = below.iter().map(|(_, row)| row.get(column)).filter(|text| !cell::is_missing(text));
        is_word(name) && is_mostly_numeric(values)
    };
    // pandas numbers the columns that have no names.
    let is_numbered = first.len() > 2 && names::are_numbered(first.iter().skip(1));
    let has_numbers = first.iter().any(cell::looks_numeric);
    is_named(rows)
        || (0..2).all(|column| names::kind(first.get(column)).is_some() && !recurs(first.get(column), rows))
        || (is_numbered && (first.get(0).is_empty() || names::is_known(first.get(0))))
        || first.iter().enumerate().any(|cell| heads_numbers(cell) && (!has_numbers || names::is_known(cell.1)))
}

/// Whether the first of `rows` has the usual names of columns, and they are not also used as ids.
fn is_named(rows: &[(u64, Fields)]) -> bool {
    let [(_, first), ..] = rows else { return false };
    // A word may be both a name and an id, but single letters are too weak a sign.
    known(first) >= 2 && !first.iter().any(|name| name.len() <= 2 && names::is_known(name) && recurs(name, rows))
}

/// Whether `text`, from the first of `rows`, is also in one that is no copy of it.
fn recurs(text: &str, rows: &[(u64, Fields)]) -> bool {
    let holds = |row: &Fields| row.iter().any(|other| other == text) && row.iter().ne(rows[0].1.iter());
    !text.is_empty() && rows.iter().any(|(_, row)| holds(row))
}

fn known(row: &Fields) -> usize {
    row.iter().filter(|name| names::is_known(name)).count()
}

fn is_word(text: &str) -> bool {
    !cell::is_missing(text) && !cell::looks_numeric(text) && cell::any_number(text).is_none()
}

fn is_mostly_numeric<'a>(values: impl Iterator<Item = &'a str> + Clone) -> bool {
    let numeric = values.clone().filter(|text| cell::looks_numeric(text)).count();
    numeric > 0 && numeric * 2 >= values.count()
}

pub fn find_separator(entry: &Entry, hints: Hints) -> Result<u8> {
    match hints.separator {
        Some(letter) if letter.is_ascii() && letter != '"' => return Ok(letter as u8),
        Some(letter) => return Err(Error::input(format!("{letter:?} cannot separate fields"))),
        None => {}
    }
    let (mut lines, mut sample, mut bytes) = (Lines::new(entry)?, Vec::new(), 0);
    let mut marked = Vec::new();
    while sample.len() < SAMPLE_ROWS && (bytes < SAMPLE_BYTES || sample.len() < 4) && lines.advance()? {
        if comment(&lines.text).is_some() {
            marked = vec![lines.text.clone()];
        } else if !lines.text.trim().is_empty() {
            bytes += lines.text.len();
            sample.push(lines.text.clone());
        }
    }
    // Where every line has a comment's mark, the mark may belong to the ids.
    let sample = if sample.is_empty() { marked } else { sample };
    // A wrong separator cuts through quotes, but some files have quotes that enclose nothing.
    let strict = Some(best_separator(&sample, false)).filter(|&(_, score, _)| score * 2 > sample.len());
    let (separator, _, has_rival) = strict.unwrap_or_else(|| best_separator(&sample, true));
    if has_rival {
        let or = hints.or("separator", "names another");
        entry.note(format!("fields are taken to end at {:?}{or}", char::from(separator)));
    }
    Ok(separator)
}

/// The separator that splits the most lines alike, how many, and whether another does as well. Blanks occur inside
/// names, so they need more proof.
fn best_separator(sample: &[String], allow_stray_quotes: bool) -> (u8, usize, bool) {
    let mut fields = Fields::default();
    let mut agreeing = |separator: u8, accept: fn(&Fields) -> bool| {
        let mut splitter = Splitter::new(separator);
        let width = |line: &String| {
            let is_whole = splitter.split(line, &mut fields) && (allow_stray_quotes || !fields.has_stray_quote);
            (is_whole && accept(&fields)).then_some(fields.len())
        };
        commonest(sample.iter().filter_map(width).filter(|&width| width > 1)).1
    };
    // Of equals the last wins, and the commas beside another separator are likely to be decimal ones.
    let scored = [b',', b'|', b';', b'\t'].map(|separator| (separator, agreeing(separator, |_| true)));
    let (best, score) = scored.into_iter().max_by_key(|&(_, score)| score).unwrap_or((BLANKS, 0));
    let proven = agreeing(BLANKS, |row| row.iter().all(is_bare_number) || is_networkx(row));
    let possible = agreeing(BLANKS, |_| true);
    if proven >= score || (score * 2 <= sample.len() && possible > score * 2) {
        (BLANKS, possible, score >= possible.max(1) && best != b'\t')
    } else {
        (best, score, scored.iter().any(|&(other, rival)| other != best && rival == score))
    }
}

/// Two ends and a dictionary.
fn is_networkx(row: &Fields) -> bool {
    row.len() == 3 && row.get(2).starts_with('{') && !row.get(1).ends_with([',', ';', '|'])
}

/// A number with no separator stuck to it.
fn is_bare_number(text: &str) -> bool {
    !text.ends_with(',') && !text.starts_with(',') && cell::any_number(text).is_some()
}

/// The commonest value, the largest among equals, and how often it occurs.
fn commonest(values: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).unwrap_or((0, 0))
}
