//! What the commas and points in a table's numbers mean: decimals, thousands, or the ends of several numbers.

use super::cell;
use super::records::Fields;
use crate::base::Result;
use crate::data::entry::Entry;
use crate::data::reader::Reader;

pub const FLAGS: &str = "pass --decimal-point or --decimal-comma to say which marks the decimals";

#[derive(Clone, Copy)]
pub struct Notation {
    pub decimal_comma: bool,
    /// The mark that groups thousands. Only the user can say that there is one.
    thousands: Option<char>,
}

impl Notation {
    pub fn stated(options: &Reader) -> Self {
        let thousands = if options.decimal_comma { Some('.') } else { options.decimal_point.then_some(',') };
        Self { decimal_comma: options.decimal_comma, thousands }
    }

    pub fn is_stated(self) -> bool {
        self.thousands.is_some()
    }

    /// The text without the marks of thousands, if it has any.
    pub fn ungrouped(self, text: &str) -> Option<String> {
        cell::ungrouped(text, self.thousands?)
    }

    pub fn number(self, text: &str) -> Option<f64> {
        cell::number(self.ungrouped(text).as_deref().unwrap_or(text), self.decimal_comma)
    }
}

/// Watches all rows for numbers such as `52.000`, until one such as `0.5` shows that points are decimal.
#[derive(Default)]
pub struct Points {
    /// Each column of numbers, with how many of its cells have a point.
    columns: Vec<(usize, u64)>,
    rows: u64,
    /// The line, column and text of the first such number, or of the first that ends in 0.
    example: Option<(u64, usize, String)>,
}

impl Points {
    pub fn new(columns: impl Iterator<Item = usize>) -> Self {
        Self { columns: columns.map(|column| (column, 0)).collect(), ..Self::default() }
    }

    pub fn see(&mut self, line: u64, fields: &Fields) {
        self.rows += 1;
        if self.columns.is_empty() || !fields.contains('.') {
            return;
        }
        for (column, count) in &mut self.columns {
            let text = fields.get(*column);
            if cell::ungrouped(text, '.').is_some() {
                *count += 1;
                if self.example.as_ref().is_none_or(|(.., first)| text.ends_with('0') && !first.ends_with('0')) {
                    self.example = Some((line, *column, text.into()));
                }
            } else if text.contains('.') {
                return *self = Self::default();
            }
        }
    }

    /// What writes decimals either gives each number a point or drops the zeros at its end, so `52.000` beside `900`
    /// is likely to be grouped. So is any such number between semicolons.
    pub fn check(&self, entry: &Entry, separator: u8) -> Result<()> {
        let Some((line, column, text)) = &self.example else { return Ok(()) };
        let is_mixed = self.columns.iter().any(|(other, count)| other == column && *count < self.rows);
        if separator == b';' || (is_mixed && text.ends_with('0')) {
            let cause = format!("the point in {} may mark decimals or thousands", cell::shown(text));
            return Err(entry.error_at(*line, cause).help(FLAGS));
        }
        entry.note_at(*line, format!("the point in {text} is taken as decimal; --decimal-comma says otherwise"));
        Ok(())
    }
}
