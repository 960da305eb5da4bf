//! A table with a row for each vertex.

use super::cell;
use super::known::{Known, within};
use super::layout::Hints;
use super::table::{Row, Table};
use super::vertex_columns::VertexColumns;
use crate::base::{Error, Result};
use crate::data::entry::Entry;
use crate::data::features::Features;
use crate::data::ids::Numbering;
use crate::data::labels::Labels;
use crate::data::limits;
use crate::data::reader::Reader;
use crate::data::split::{Masks, Split};
use crate::graph::MAX_ROWS;

/// Everything is in the order of the rows.
pub struct VertexTable {
    pub entry: Entry,
    pub ids: Numbering,
    pub features: Option<Features>,
    pub labels: Option<Labels>,
    pub masks: Option<Masks>,
    /// For a table of graphs, the numbers that its features or else its labels are, and how many a row has.
    pub values: Option<(Vec<f32>, usize)>,
    /// Each vertex's graph, if a column names it.
    pub membership: Vec<u32>,
    /// Rows that may be a header or a total, with the error to give if no edge has their id.
    doubtful: Vec<(usize, Error)>,
    id_column: String,
}

impl VertexTable {
    pub fn read(entry: &Entry, graphs: &mut Known) -> Result<Self> {
        let Reader { vertex_header: header, vertex_separator: separator, text_ids, are_graphs, .. } = *entry.options();
        let mut table =
            Table::new(entry, Hints { header, separator, text_ids, counts: false, flags: Some("--vertex-") })?;
        if table.layout.sample.is_empty() {
            return Err(entry.error("it holds no vertices"));
        }
        let columns = VertexColumns::of(&table)?;
        let is_vector: Vec<bool> = columns.features.iter().map(|column| columns.vectors.contains(column)).collect();
        let scalars = columns.features.iter().zip(&is_vector).filter(|(_, is_vector)| !**is_vector);
        let numeric_label = columns.label.filter(|&column| are_graphs && table.is_numeric(column));
        table.read_numbers_in(
            &[columns.id],
            &Vec::from_iter(scalars.map(|(column, _)| *column).chain(numeric_label)),
            true,
        )?;
        let value = |row: &Row, column| {
            if are_graphs && cell::is_missing(row.text(column)) { Ok(f32::NAN) } else { row.finite(column) }
        };
        let mut numbers = numeric_label.map(|_| Vec::new());
        let (mut ids, mut values, mut masks) = (Numbering::default(), Vec::new(), Masks::default());
        let (mut labels, mut lines, mut lengths) = (Vec::new(), Vec::new(), vec![None; is_vector.len()]);
        let (mut width, mut last_line, mut membership, mut buffer) = (0, 0, Vec::new(), String::new());
        while let Some(row) = table.next()? {
            if ids.list().len() == MAX_ROWS {
                return Err(row.error(format!("there are more vertices than the limit of {MAX_ROWS}")));
            }
            let graph = columns.graph.map(|column| row.id(column)).transpose()?;
            membership.extend(graph.map(|graph| graphs.number(graph, &row)).transpose()?);
            if !ids.insert(within(graph, row.id(columns.id)?, &mut buffer)).1 {
                let cause = format!("the id {} has a row already", cell::shown(row.text(columns.id)));
                let help =
                    "remove one, name the column of ids with --id-column, or skip a header with --vertex-header yes";
                return Err(row.error(cause).help(help));
            }
            for (place, &column) in columns.features.iter().enumerate() {
                if !is_vector[place] {
                    values.push(value(&row, column)?);
                    continue;
                }
                let start = values.len();
                row.push_vector(column, &mut values)?;
                let (found, first) = (values.len() - start, *lengths[place].get_or_insert(values.len() - start));
                if found != first {
                    return Err(row.error(format!("column {} holds {found} numbers, not {first}", column + 1)));
                }
            }
            (width, last_line) = (values.len() / ids.list().len(), row.line);
            limits::check(width, limits::FEATURE_WIDTH, "features a vertex").map_err(|error| entry.blame(error))?;
            if let Some(column) = columns.label {
                labels.push(row.text(column).to_owned());
                lines.push(row.line);
                numbers.take_if(|all| value(&row, column).map(|number| all.push(number)).is_err());
            }
            masks.iter_mut().zip(splits(&row, &columns.splits)?).for_each(|(mask, is_member)| mask.push(is_member));
        }
        if !table.layout.is_numeric(columns.id) {
            table.refuse_doubtful_comment()?;
        }
        let has_fractions = numbers.iter().flatten().any(|number| number.fract().abs() > 0.0);
        let labels = columns
            .label
            .filter(|_| !has_fractions)
            .map(|_| Labels::written(entry, &labels, true, |row, cause| entry.error_at(lines[row], cause)));
        let doubt = |line, what, help| {
            entry.error_at(line, format!("no edge has this id, so this may be {what} or a vertex")).help(help)
        };
        let header = doubt(table.first_line(), "a header", "pass --vertex-header yes or --vertex-header no");
        let total = doubt(last_line, "a total", "remove the row, or keep it with --text-ids");
        let last = ids.list().len().saturating_sub(1);
        let is_total = ids.list().iter().last().is_some_and(|id| {
            let is_stray = !id.is_digits() && ids.list().iter().take(last).all(|id| id.is_digits());
            !text_ids && last > 0 && (is_stray || id.to_string().eq_ignore_ascii_case("total"))
        });
        let doubtful = table.layout.unsure.then_some((0, header)).into_iter().chain(is_total.then_some((last, total)));
        Ok(Self {
            entry: entry.clone(),
            ids,
            values: (are_graphs && width > 0).then(|| (values.clone(), width)).or(numbers.zip(Some(1))),
            features: Features::new(values, width).map(|features| features.named(columns.feature_names(&table))),
            labels: labels.transpose()?,
            masks: masks.iter().any(|mask| mask.contains(&true)).then_some(masks),
            membership,
            doubtful: doubtful.collect(),
            id_column: table.shown([columns.id]),
        })
    }

    /// A row that may be no vertex is one only if the graph `has` its id.
    pub fn refuse_doubtful_rows(&self, has: &[bool]) -> Result<()> {
        self.doubtful
            .iter()
            .find(|(row, _)| has.get(*row) == Some(&false))
            .map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// The way out when ids do not match.
    pub fn id_help(&self) -> String {
        let (path, column) = (self.entry.path().display(), &self.id_column);
        format!("the ids of {path} were taken from column {column}; --id-column names another")
    }
}

/// Whether the row is in each part of the split.
pub fn splits(row: &Row, columns: &[(usize, Option<usize>)]) -> Result<[bool; 3]> {
    let mut member = [false; 3];
    for &(column, mask) in columns.iter().filter(|(column, _)| !cell::is_missing(row.text(*column))) {
        let text = row.text(column);
        let wrong = |cause| row.error(cause).help("--split-columns names the columns of the split, or none");
        match (mask, text.to_lowercase().as_str()) {
            (Some(mask), _) => match cell::class_number(text) {
                Some(flag @ (0.0 | 1.0)) => member[mask] |= flag == 1.0,
                _ => return Err(wrong(format!("{} is not a flag, 0 or 1", cell::shown(text)))),
            },
            (_, "train" | "training") => member[Split::Train as usize] = true,
            (_, "val" | "valid" | "validation" | "dev") => member[Split::Valid as usize] = true,
            (_, "test" | "testing") => member[Split::Test as usize] = true,
            _ => return Err(wrong(format!("the split {} is not train, valid or test", cell::shown(text)))),
        }
    }
    Ok(member)
}
