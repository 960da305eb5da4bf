//! A table with a row for each vertex.

use super::cell;
use super::layout::Hints;
use super::table::{Row, Table};
use super::vertex_columns::VertexColumns;
use crate::base::{Error, Result};
use crate::data::entry::Entry;
use crate::data::ids::Numbering;
use crate::data::labels::{Labels, is_signed_pair};
use crate::data::parts::Masks;
use crate::data::{Features, Reader, Split, limits};
use crate::graph::MAX_ROWS;

/// Everything is in the order of the rows.
pub struct VertexTable {
    pub entry: Entry,
    pub ids: Numbering,
    pub features: Option<Features>,
    pub labels: Option<Labels>,
    pub masks: Option<Masks>,
    /// The error to give if the first row, which may be a header, matches no vertex.
    pub unsure: Option<Error>,
    pub notes: Vec<String>,
    id_column: String,
}

impl VertexTable {
    pub fn read(entry: &Entry, options: &Reader) -> Result<Self> {
        let Reader { vertex_header: header, decimal_comma, text_ids, .. } = *options;
        let mut table = Table::new(entry, Hints { header, decimal_comma, text_ids, ..Hints::default() })?;
        if table.layout.sample.is_empty() {
            return Err(entry.error("it holds no vertices"));
        }
        let mut notes = std::mem::take(&mut table.layout.notes);
        let columns = VertexColumns::of(&table, options, &mut notes)?;
        let width = columns.features.len();
        limits::check(width, limits::FEATURE_WIDTH, "features a vertex").map_err(|error| entry.blame(error))?;
        // If the first rows have no labels, the first label decides.
        let sampled = columns.label.filter(|&column| table.layout.values(column).next().is_some());
        let mut has_numbers = sampled.map(|column| table.layout.is_numeric(column));
        let (mut ids, mut values, mut masks) = (Numbering::default(), Vec::new(), Masks::default());
        let (mut numbers, mut words, mut mark) = (Vec::new(), Vec::new(), None);
        while let Some(row) = table.next()? {
            if ids.list().len() == MAX_ROWS {
                return Err(row.error(format!("there are more vertices than the limit of {MAX_ROWS}")));
            }
            if !ids.insert(row.id(columns.id)?).1 {
                let cause = format!("the id {} has a row already", cell::shown(row.text(columns.id)));
                return Err(row.error(cause).help("remove one, or name the column of ids with --id-column"));
            }
            for &column in &columns.features {
                values.push(row.finite(column)?);
            }
            if let Some(column) = columns.label {
                let text = Some(row.text(column)).filter(|text| !cell::is_missing(text));
                if text.is_none() && !row.text(column).is_empty() {
                    mark.get_or_insert_with(|| {
                        entry.at(row.line, format!("{:?} is taken as no label", row.text(column)))
                    });
                }
                has_numbers = has_numbers.or(text.map(cell::looks_numeric));
                if has_numbers != Some(false) {
                    numbers.push(class_number(&row, column)?);
                }
                if has_numbers != Some(true) {
                    words.push(text.unwrap_or_default().to_owned());
                }
            }
            masks.iter_mut().zip(splits(&row, &columns)?).for_each(|(mask, is_member)| mask.push(is_member));
        }
        if !table.layout.is_numeric(columns.id) {
            table.refuse_doubtful_comment()?;
        }
        // Among words, `NA` could be a name.
        notes.extend(mark.filter(|_| has_numbers == Some(false)));
        let labels =
            columns.label.map(|_| if has_numbers == Some(true) { ranked(numbers) } else { Labels::named(&words) });
        let unsure = table.layout.unsure.then(|| {
            let cause = "no edge has this id, so this may be a header or a vertex";
            entry.error_at(table.first_line(), cause).help("pass --vertex-header yes or --vertex-header no")
        });
        let roles = [("features", &columns.features[..]), ("labels", columns.label.as_slice())];
        let roles = roles.iter().filter(|(_, of)| !of.is_empty());
        let roles = roles.map(|(role, of)| format!("; {role} from {}", table.shown(of.iter().copied())));
        let id_column = table.shown([columns.id]);
        notes.push(format!("{}: ids are from column {id_column}{}", entry.path().display(), roles.collect::<String>()));
        Ok(Self {
            entry: entry.clone(),
            ids,
            features: Features::new(values, width),
            labels: labels.transpose().map_err(|error| entry.blame(error))?,
            masks: masks.iter().any(|mask| mask.contains(&true)).then_some(masks),
            unsure,
            notes,
            id_column,
        })
    }

    /// The way out when ids do not match.
    pub fn id_help(&self) -> String {
        let (path, column) = (self.entry.path().display(), &self.id_column);
        format!("the ids of {path} were taken from column {column}; --id-column names another")
    }
}

/// NaN stands for no label.
fn class_number(row: &Row, column: usize) -> Result<f64> {
    let text = row.text(column);
    if cell::is_missing(text) {
        return Ok(f64::NAN);
    }
    let number = cell::any_number(text).filter(|_| !text.contains(',')).map_or_else(|| row.number(column), Ok)?;
    if number.fract() != 0.0 || number.abs() >= 2f64.powi(53) {
        let cause = format!("the label {} is no class number", cell::shown(text));
        return Err(row.error(cause).help("name another column with --label-column, or none"));
    }
    Ok(number)
}

/// -1 is the usual mark of an unlabelled vertex, unless it is one of two classes or there are other negative ones.
fn ranked(mut numbers: Vec<f64>) -> Result<Labels> {
    if !is_signed_pair(numbers.iter().copied()) && !numbers.iter().any(|&number| number < -1.0) {
        numbers.iter_mut().filter(|number| **number == -1.0).for_each(|number| *number = f64::NAN);
    }
    Labels::ranked(&numbers)
}

fn splits(row: &Row, columns: &VertexColumns) -> Result<[bool; 3]> {
    let mut member = [false; 3];
    let given = |column: Option<usize>| column.filter(|&column| !cell::is_missing(row.text(column)));
    if let Some(text) = given(columns.split).map(|column| row.text(column)) {
        let split = match text.to_lowercase().as_str() {
            "train" | "training" => Split::Train,
            "val" | "valid" | "validation" | "dev" => Split::Valid,
            "test" | "testing" => Split::Test,
            _ => return Err(row.error(format!("the split {} is not train, valid or test", cell::shown(text)))),
        };
        member[split as usize] = true;
    }
    for (member, column) in member.iter_mut().zip(columns.masks) {
        if let Some(column) = given(column) {
            *member |=
                cell::flag(row.text(column)).map_or_else(|| row.index(column, 0..2, "a flag").map(|n| n == 1), Ok)?;
        }
    }
    Ok(member)
}
