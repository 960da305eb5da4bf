//! A text table, row by row.
//!
//! Invariant: each row has the table's width.

use super::layout::{Hints, Layout};
use super::notation::{self, Notation, Points};
use super::records::{Fields, Record, Records};
use super::{cell, names};
use crate::base::{Error, Result, nearest};
use crate::data::entry::Entry;
use crate::data::ids::Id;
use crate::data::reader::Column;
use std::fmt::Display;
use std::ops::Range;

pub struct Table<'a> {
    pub entry: &'a Entry,
    pub(super) layout: Layout,
    /// The first line that was skipped as a comment but has the look of a row.
    doubtful_comment: Option<u64>,
    records: Records<'a>,
    notation: Notation,
    points: Points,
    text_ids: bool,
}

pub struct Row<'a> {
    pub(super) entry: &'a Entry,
    pub(super) line: u64,
    fields: &'a Fields,
    notation: Notation,
    text_ids: bool,
}

impl<'a> Table<'a> {
    pub(super) fn new(entry: &'a Entry, hints: Hints) -> Result<Self> {
        let layout = Layout::of(entry, hints)?;
        let (notation, text_ids) = (Notation::stated(entry.options()), hints.text_ids);
        let records = Records::new(entry, layout.separator, text_ids)?;
        Ok(Self { entry, layout, doubtful_comment: None, records, notation, points: Points::default(), text_ids })
    }

    /// A table of edges, or any whose header and separator its options state as an edge list's.
    pub fn as_stated(entry: &'a Entry) -> Result<Self> {
        Self::new(entry, Hints::stated(entry.options()))
    }

    /// A table that a format fills with numbers, `width` of them a row if it says how many.
    pub fn of_numbers(entry: &'a Entry, width: Option<usize>) -> Result<Self> {
        let mut table = Self::new(entry, Hints::default())?;
        if table.layout.header.iter().flatten().next().is_some_and(|name| names::is_row_number(name)) {
            return Err(entry.error("its first column numbers the rows").help("save it without a header or row names"));
        }
        table.layout.width = width.unwrap_or(table.layout.width);
        Ok(table)
    }

    /// Settles how numbers are written, by the columns of `ids` and `values` alone.
    pub fn read_numbers_in(&mut self, ids: &[usize], values: &[usize], may_hold_vectors: bool) -> Result<()> {
        if !self.notation.is_stated() {
            self.notation.decimal_comma = self.has_decimal_commas(values, may_hold_vectors)?;
            let ids = ids.iter().filter(|&&column| !self.text_ids && self.layout.is_numeric(column));
            self.points = Points::new(ids.chain(values).copied());
        }
        Ok(())
    }

    /// Whether the first rows of the `columns` of numbers show decimal commas. Those of features `may_hold_vectors`.
    fn has_decimal_commas(&self, columns: &[usize], may_hold_vectors: bool) -> Result<bool> {
        let values = |column| self.layout.values(column);
        let with_comma = || columns.iter().copied().filter(|&column| values(column).any(cell::proves_decimal_comma));
        let is_whole = |text: &str| text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
        let is_pair = |text: &str| text.split_once(',').is_some_and(|(a, b)| is_whole(a) && is_whole(b));
        let Some(column) = with_comma().next() else { return Ok(false) };
        // Semicolons separate fields because commas mark decimals.
        if self.layout.separator != b';' {
            let name = self.shown([column]);
            if may_hold_vectors && with_comma().all(|column| values(column).all(is_pair)) {
                let cause = format!("each cell of column {name} may be one number with a decimal comma, or two");
                let help = format!("pass --decimal-comma or --vector-columns {name}");
                return Err(self.entry.error_at(self.first_line(), cause).help(help));
            }
            let other = if may_hold_vectors { "--vector-columns" } else { "--decimal-point" };
            self.entry.note(format!("the commas of column {name} are taken as decimal; {other} says otherwise"));
        }
        Ok(true)
    }

    pub fn width(&self) -> usize {
        self.layout.width
    }

    /// The first values in `column`, without the missing ones.
    pub fn values(&self, column: usize) -> impl Iterator<Item = &str> {
        self.layout.values(column)
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        self.layout.is_numeric(column)
    }

    /// The column that names each row's graph.
    pub fn graph_column(&self) -> Result<Option<usize>> {
        self.entry.options().graph_column.as_ref().map_or(Ok(None), |name| self.column(name))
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
                Record::Data => {
                    self.points.see(line, fields);
                    return Ok(Some(self.row(line, &self.records.fields)));
                }
            }
        }
        self.points.check(self.entry, self.layout.separator).map(|()| None)
    }

    pub(super) fn row<'r>(&'r self, line: u64, fields: &'r Fields) -> Row<'r> {
        Row { entry: self.entry, line, fields, notation: self.notation, text_ids: self.text_ids }
    }

    /// The line of the first row of data.
    pub(super) fn first_line(&self) -> u64 {
        self.layout.sample.first().map_or(u64::MAX, |(line, _)| *line)
    }

    /// Where ids are words, one that starts with a comment's mark must not vanish.
    pub fn refuse_doubtful_comment(&self) -> Result<()> {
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
    pub(super) fn chosen(&self, role: Column) -> Result<Option<Option<usize>>> {
        Ok(self.all_chosen(role)?.map(|columns| columns.first().copied()))
    }

    /// The same for a role that many columns can have.
    pub(super) fn all_chosen(&self, role: Column) -> Result<Option<Vec<usize>>> {
        let names = self.entry.options().columns.iter().filter(|(known, _)| *known == role);
        let columns = names.map(|(_, name)| self.column(name)).collect::<Result<Vec<_>>>()?;
        Ok((!columns.is_empty()).then(|| columns.into_iter().flatten().collect()))
    }

    /// The name of `column`, if there is a header.
    pub fn name(&self, column: usize) -> Option<&str> {
        Some(&self.layout.header.as_ref()?[column])
    }

    /// Refuses a header in which the name of one of `columns` could as well mean another column.
    pub(super) fn refuse_repeated_names(&self, columns: &[usize]) -> Result<()> {
        let Some(header) = &self.layout.header else { return Ok(()) };
        let is_chosen =
            |column: usize| self.entry.options().columns.iter().any(|(_, name)| name.parse() == Ok(column + 1));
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

    /// Says what each of the `roles` was taken from, and which `flags` change that.
    pub(super) fn note_roles(&self, roles: &[(&str, &[usize])], flags: &str) {
        let roles = roles.iter().filter(|(_, columns)| !columns.is_empty());
        let roles = roles.map(|(role, columns)| format!("{role}: {}; ", self.shown(columns.iter().copied())));
        self.entry.note(format!("the columns are taken as {}{flags} say otherwise", roles.collect::<String>()));
    }

    /// The column that the user means by `name`, or `None` for "none".
    fn column(&self, name: &str) -> Result<Option<usize>> {
        let header = self.layout.header.as_deref().unwrap_or_default();
        let plain = names::plain(name);
        let found = (header.iter().position(|known| known == name))
            .or_else(|| name.parse::<usize>().ok()?.checked_sub(1).filter(|&column| column < self.width()))
            .or_else(|| self.named(&[&plain]).filter(|_| !plain.is_empty()));
        if found.is_some() || plain == "none" {
            return Ok(found);
        }
        let help = match header {
            [] if self.width() == 0 => "it is empty".into(),
            [] => format!("it has no header, so give a number from 1 to {}", self.width()),
            _ => nearest(name, header.iter().map(String::as_str)),
        };
        Err(self.entry.error(format!("there is no column {name:?}")).help(help))
    }

    /// Columns as messages show them.
    pub(super) fn shown(&self, columns: impl IntoIterator<Item = usize>) -> String {
        const LISTED: usize = 8;
        let name =
            |column| self.name(column).filter(|name| !name.is_empty()).map_or((column + 1).to_string(), cell::shown);
        let mut columns = columns.into_iter();
        let listed: Vec<String> = columns.by_ref().take(LISTED).map(name).collect();
        listed.join(", ") + if columns.next().is_some() { ", ..." } else { "" }
    }

    /// The columns that hold anything.
    pub(super) fn used_columns(&self) -> Vec<usize> {
        let is_named = |column| self.name(column).is_some_and(|name| !name.is_empty());
        let is_filled = |column: usize| self.layout.sample.iter().any(|(_, row)| !row.get(column).is_empty());
        (0..self.width()).filter(|&column| is_named(column) || is_filled(column)).collect()
    }
}

impl<'a> Row<'a> {
    /// A row that is in no table.
    pub(super) fn new(entry: &'a Entry, line: u64, fields: &'a Fields) -> Self {
        Self { entry, line, fields, notation: Notation::stated(entry.options()), text_ids: entry.options().text_ids }
    }

    pub fn error(&self, cause: impl Display) -> Error {
        self.entry.error_at(self.line, cause)
    }

    pub(super) fn text(&self, column: usize) -> &'a str {
        self.fields.get(column)
    }

    pub fn id(&self, column: usize) -> Result<Id<'a>> {
        self.id_in(self.text(column), column)
    }

    pub(super) fn id_in(&self, text: &'a str, column: usize) -> Result<Id<'a>> {
        match text {
            "" => Err(self.error(format!("the id in column {} is empty", column + 1))),
            text if self.text_ids => Ok(Id::new(text)),
            text if cell::is_failed_formula(text) => {
                Err(self.error(format!("{} is a failed formula, not an id", cell::shown(text))))
            }
            text => self.grouped_id(text).or_else(|| cell::id(text)).ok_or_else(|| {
                self.error(format!("the id {} has been rounded", cell::shown(text)))
                    .help("save the ids in full, or take them as they are with --text-ids")
            }),
        }
    }

    fn grouped_id(&self, text: &str) -> Option<Id<'a>> {
        cell::id(&self.notation.ungrouped(text)?)?.number().map(Id::Number)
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
        self.notation.number(text).or_else(|| cell::flag(text).map(f64::from)).ok_or_else(|| {
            let error = |cause: &str| self.error(format!("{} in column {} {cause}", cell::shown(text), column + 1));
            let is_grouped = [',', '.'].iter().any(|&mark| cell::ungrouped(text, mark).is_some());
            match cell::any_number(text) {
                None if text.is_empty() => self.error(format!("column {} is empty, but needs a number", column + 1)),
                Some(_) if self.notation.decimal_comma => {
                    error("has a point, but other numbers have a decimal comma").help(notation::FLAGS)
                }
                Some(_) => error("has a comma, which may mark decimals or thousands").help(notation::FLAGS),
                None if is_grouped => error("has marks between its thousands").help(notation::FLAGS),
                None if cell::looks_numeric(text) => error("is not a plain number").help(
                    "save numbers without spaces, units or brackets; several features in a cell need --vector-columns",
                ),
                None => error("is not a number"),
            }
        })
    }

    pub fn finite(&self, column: usize) -> Result<f32> {
        self.narrowed(self.number(column)?, column)
    }

    /// Appends the numbers of a cell such as `0.5,1` or `[0.5 1]`.
    pub(super) fn push_vector(&self, column: usize, values: &mut Vec<f32>) -> Result<()> {
        let inside = self.text(column).trim_start_matches(['[', '(', '{']).trim_end_matches([']', ')', '}']);
        let comma = self.entry.options().decimal_comma;
        let is_mark = |letter| matches!(letter, ';' | '|') || (letter == ',' && !comma);
        for part in inside.split(is_mark) {
            // An empty part is a missing number.
            for text in part.split_whitespace().chain(part.trim().is_empty().then_some("")) {
                let wrong = || self.error(format!("{} in column {} is not a number", cell::shown(text), column + 1));
                values.push(self.narrowed(cell::number(text, comma).ok_or_else(wrong)?, column)?);
            }
        }
        Ok(())
    }

    fn narrowed(&self, number: f64, column: usize) -> Result<f32> {
        Some(number as f32).filter(|value| value.is_finite()).ok_or_else(|| {
            self.error(format!("{} in column {} is not a finite f32", cell::shown(self.text(column)), column + 1))
        })
    }
}
