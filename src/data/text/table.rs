//! A text table, row by row.
//!
//! Invariant: each row has the table's width.

use super::layout::{Hints, Layout};
use super::records::{Fields, Record, Records};
use super::{cell, names};
use crate::base::{Error, Result, nearest};
use crate::data::entry::Entry;
use crate::data::ids::Id;
use crate::data::{Column, Reader};
use std::fmt::Display;
use std::ops::Range;

pub struct Table<'a> {
    pub entry: &'a Entry,
    pub(super) layout: Layout,
    /// The first line that was skipped as a comment but has the look of a row.
    doubtful_comment: Option<u64>,
    records: Records<'a>,
    text_ids: bool,
}

pub struct Row<'a> {
    pub(super) entry: &'a Entry,
    pub(super) line: u64,
    pub(super) fields: &'a Fields,
    pub(super) decimal_comma: bool,
    pub(super) text_ids: bool,
}

impl<'a> Table<'a> {
    pub(super) fn new(entry: &'a Entry, hints: Hints) -> Result<Self> {
        let layout = Layout::of(entry, hints)?;
        let records = Records::new(entry, layout.separator, hints.text_ids)?;
        Ok(Self { entry, layout, doubtful_comment: None, records, text_ids: hints.text_ids })
    }

    /// A table that a format fills with numbers, `width` of them a row if it says how many.
    pub fn of_numbers(entry: &'a Entry, width: Option<usize>) -> Result<Self> {
        let mut table = Self::new(entry, Hints::default())?;
        table.layout.width = width.unwrap_or(table.layout.width);
        Ok(table)
    }

    pub fn width(&self) -> usize {
        self.layout.width
    }

    pub fn next(&mut self) -> Result<Option<Row<'_>>> {
        let (width, first) = (self.width(), self.first_line());
        while let Some(record) = self.records.advance()? {
            let (line, fields) = (self.records.line, &self.records.fields);
            let fits = fields.len() == width || (fields.len() > width && fields.filled() <= width);
            match record {
                Record::Comment { tight: true } if fits && !fields.iter().all(names::is_known) => {
                    self.doubtful_comment.get_or_insert(line);
                }
                Record::Comment { .. } => {}
                Record::Data if line < first => {}
                Record::Data if !fits => {
                    let count = if fields.len() < width { fields.len() } else { fields.filled() };
                    return Err(self.entry.error_at(line, format!("{width} fields are expected, but it has {count}")));
                }
                Record::Data if self.layout.header.as_ref().is_some_and(|names| fields.iter().eq(names)) => {
                    return Err(self.entry.error_at(line, "the header appears again").help("remove this line"));
                }
                Record::Data => return Ok(Some(self.row(line, &self.records.fields))),
            }
        }
        Ok(None)
    }

    pub(super) fn row<'r>(&'r self, line: u64, fields: &'r Fields) -> Row<'r> {
        Row { entry: self.entry, line, fields, decimal_comma: self.layout.decimal_comma, text_ids: self.text_ids }
    }

    /// The line of the first row of data.
    pub(super) fn first_line(&self) -> u64 {
        self.layout.sample.first().map_or(u64::MAX, |(line, _)| *line)
    }

    /// Where ids are words, one that starts with a comment's mark must not vanish.
    pub(super) fn refuse_doubtful_comment(&self) -> Result<()> {
        self.doubtful_comment.map_or(Ok(()), |line| {
            Err(self
                .entry
                .error_at(line, "this may be a comment, or a row whose id starts with a comment's mark")
                .help("put a space after the mark of a comment, or read it as a row with --text-ids"))
        })
    }

    /// The column that has the best of the `known` names.
    pub(super) fn named(&self, known: &[&str]) -> Option<usize> {
        let header = self.layout.header.as_ref()?;
        known.iter().find_map(|known| header.iter().position(|name| names::plain(name) == *known))
    }

    /// The column that the user gave `role` to: `None` if they did not say, and `Some(None)` for "none".
    pub(super) fn chosen(&self, options: &Reader, role: Column) -> Result<Option<Option<usize>>> {
        options.columns.iter().find(|(known, _)| *known == role).map(|(_, name)| self.column(name)).transpose()
    }

    /// Refuses a header in which the name of one of `columns` could as well mean another column.
    pub(super) fn refuse_repeated_names(&self, columns: &[usize], options: &Reader) -> Result<()> {
        let Some(header) = &self.layout.header else { return Ok(()) };
        let is_chosen = |column: usize| options.columns.iter().any(|(_, name)| name.parse() == Ok(column + 1));
        let is_repeated =
            |column: usize| (0..header.len()).any(|other| !columns.contains(&other) && header[other] == header[column]);
        match columns.iter().find(|&&column| !header[column].is_empty() && is_repeated(column) && !is_chosen(column)) {
            Some(&column) => Err(self
                .entry
                .error(format!("two columns are called {}", self.shown([column])))
                .help("rename one, or choose the column by its number")),
            None => Ok(()),
        }
    }

    /// A note that these columns are not used, if there are any.
    pub(super) fn unused(&self, columns: impl IntoIterator<Item = usize>) -> Option<String> {
        let shown = self.shown(columns);
        (!shown.is_empty()).then(|| format!("{}: columns not used: {shown}", self.entry.path().display()))
    }

    /// The column that the user means by `name`, or `None` for "none".
    pub(super) fn column(&self, name: &str) -> Result<Option<usize>> {
        let header = self.layout.header.as_deref().unwrap_or_default();
        let plain = names::plain(name);
        let found = (header.iter().position(|known| known == name))
            .or_else(|| name.parse::<usize>().ok()?.checked_sub(1).filter(|&column| column < self.width()))
            .or_else(|| self.named(&[&plain]).filter(|_| !plain.is_empty()));
        if found.is_some() || plain == "none" {
            return Ok(found);
        }
        let help = match header {
            [] => format!("it has no header, so give a number from 1 to {}", self.width()),
            _ => nearest(name, header.iter().map(String::as_str)),
        };
        Err(self.entry.error(format!("there is no column {name:?}")).help(help))
    }

    /// Columns as messages show them.
    pub(super) fn shown(&self, columns: impl IntoIterator<Item = usize>) -> String {
        const LISTED: usize = 8;
        let name = |column: usize| match &self.layout.header {
            Some(header) if !header[column].is_empty() => cell::shown(&header[column]),
            _ => (column + 1).to_string(),
        };
        let mut columns = columns.into_iter();
        let listed: Vec<String> = columns.by_ref().take(LISTED).map(name).collect();
        listed.join(", ") + if columns.next().is_some() { ", ..." } else { "" }
    }

    /// The columns that hold anything.
    pub(super) fn used_columns(&self) -> Vec<usize> {
        let is_named = |column: usize| self.layout.header.as_ref().is_some_and(|header| !header[column].is_empty());
        let is_filled = |column: usize| self.layout.sample.iter().any(|(_, row)| !row.get(column).is_empty());
        (0..self.width()).filter(|&column| is_named(column) || is_filled(column)).collect()
    }
}

impl<'a> Row<'a> {
    pub fn error(&self, cause: impl Display) -> Error {
        self.entry.error_at(self.line, cause)
    }

    pub(super) fn text(&self, column: usize) -> &'a str {
        self.fields.get(column)
    }

    pub(super) fn id(&self, column: usize) -> Result<Id<'a>> {
        match self.text(column) {
            "" => Err(self.error(format!("the id in column {} is empty", column + 1))),
            text if self.text_ids => Ok(Id::new(text)),
            text if cell::is_failed_formula(text) => {
                Err(self.error(format!("{} is a failed formula, not an id", cell::shown(text))))
            }
            text => cell::id(text).ok_or_else(|| {
                self.error(format!("the id {} has been rounded", cell::shown(text)))
                    .help("save the ids in full, or take them as they are with --text-ids")
            }),
        }
    }

    /// A whole number in `range`, which messages call `what`.
    pub fn index(&self, column: usize, range: Range<usize>, what: &str) -> Result<usize> {
        let text = self.text(column);
        let number = cell::id(text).and_then(Id::number).and_then(|number| number.try_into().ok());
        number.or_else(|| text.parse().ok()).filter(|number| range.contains(number)).ok_or_else(|| {
            let allowed = match range.is_empty() {
                true => "there are none".into(),
                false => format!("that is a whole number from {} to {}", range.start, range.end - 1),
            };
            self.error(format!("{} is not {what}: {allowed}", cell::shown(text)))
        })
    }

    /// A number that may be NaN or infinite.
    pub(super) fn number(&self, column: usize) -> Result<f64> {
        let text = self.text(column);
        cell::number(text, self.decimal_comma).or_else(|| cell::flag(text).map(f64::from)).ok_or_else(|| {
            let error = |cause: &str| self.error(format!("{} in column {} {cause}", cell::shown(text), column + 1));
            match cell::any_number(text) {
                Some(_) if self.decimal_comma => error("has a point, but other numbers have a decimal comma"),
                Some(_) => error("has a comma, which may mark decimals or thousands")
                    .help("pass --decimal-comma, or save the numbers without grouping"),
                None if text.is_empty() => self.error(format!("column {} is empty, but needs a number", column + 1)),
                None if cell::looks_numeric(text) => {
                    error("is not a plain number").help("save numbers without grouping, units or brackets")
                }
                None => error("is not a number"),
            }
        })
    }

    pub(super) fn finite(&self, column: usize) -> Result<f32> {
        Some(self.number(column)? as f32).filter(|value| value.is_finite()).ok_or_else(|| {
            self.error(format!("{} in column {} is not a finite f32", cell::shown(self.text(column)), column + 1))
        })
    }
}
