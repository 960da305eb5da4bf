//! Matrix Market's coordinate format. Entry (i, j) is an edge from i to j.

use super::layout::Hints;
use super::table::Table;
use crate::base::Result;
use crate::data::edges::Edges;
use crate::data::entry::Entry;
use crate::data::ids::Ids;
use crate::data::limits;
use crate::data::parts::Parts;
use crate::graph::MAX_ROWS;

/// The words of the banner after its name, if this line is one.
pub fn banner(line: &str) -> Option<Vec<String>> {
    let line = line.trim_start().strip_prefix('%')?.trim_start_matches('%').to_lowercase();
    let mut words = line.split_whitespace();
    (words.next()? == "matrixmarket").then(|| words.map(String::from).collect())
}

/// Reads a file whose banner, on line `line`, has these `words`.
pub fn read(entry: &Entry, line: u64, words: &[String]) -> Result<Parts> {
    let (has_values, mirror) = meaning(words).map_err(|cause| entry.error_at(line, cause))?;
    let mut table = Table::new(entry, Hints { header: Some(false), separator: Some(' '), ..Hints::default() })?;
    table.layout.width = 3;
    let size = table.next()?.ok_or_else(|| entry.error("the file ends before its size"))?;
    let [rows, columns, entries] = [0, 1, 2].map(|column| size.index(column, 0..MAX_ROWS / 2, "a size"));
    let (rows, columns, entries, size_line) = (rows?, columns?, entries?, size.line);
    let is_square = rows == columns && (mirror.is_some() || entry.options().bipartite != Some(true));
    let vertices = if is_square { rows } else { rows + columns };
    limits::check_vertices(vertices, entries).map_err(|error| size.error(error))?;
    if mirror.is_some() && !is_square {
        return Err(size.error(format!("a matrix of {rows} x {columns} cannot be symmetric")));
    }

    let mut edges = Edges { weights: has_values.then(Vec::new), ..Edges::default() };
    // Whether entries were seen above and below the diagonal.
    let mut sides = [false; 2];
    table.layout.width = 2 + usize::from(has_values);
    for done in 0..entries {
        let cut_short =
            || entry.error_at(size_line, format!("{entries} entries are promised, but the file ends after {done}"));
        let row = table.next()?.ok_or_else(cut_short)?;
        let i = row.index(0, 1..rows + 1, "a row")? as u32 - 1;
        let j = row.index(1, 1..columns + 1, "a column")? as u32 - 1;
        let weight = if has_values { row.finite(2)? } else { 1.0 };
        if let Some(sign) = mirror.filter(|_| i != j) {
            sides[usize::from(i > j)] = true;
            edges.push(j, i);
            edges.weights.iter_mut().for_each(|weights| weights.push(sign * weight));
        }
        edges.push(i, j);
        edges.weights.iter_mut().for_each(|weights| weights.push(weight));
    }
    if let Some(row) = table.next()? {
        return Err(row.error(format!("line {size_line} promises only {entries} entries")));
    }
    if sides == [true; 2] && !entry.options().undirected {
        entry.note_at(line, "entries on both sides of the diagonal were mirrored; --undirected merges the repeats");
    }
    Ok(Parts {
        format: "Matrix Market",
        vertices,
        destinations: (!is_square).then_some(columns),
        edges,
        ids: if is_square { Ids::From(1) } else { Ids::RowsAndColumns(rows) },
        ..Parts::default()
    })
}

/// Whether entries have values, and the sign of an entry's mirror image if it has one.
fn meaning(words: &[String]) -> Result<(bool, Option<f32>), String> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let ["matrix", layout, field, symmetry] = words[..] else {
        return Err("the banner should be like \"%%MatrixMarket matrix coordinate real general\"".into());
    };
    if layout != "coordinate" {
        return Err(format!("a matrix in {layout:?} format is not a graph, which needs \"coordinate\""));
    }
    let has_values = match field {
        "pattern" => false,
        "real" | "double" | "integer" | "unsigned-integer" => true,
        _ => return Err(format!("{field:?} values cannot be weights")),
    };
    match symmetry {
        "general" => Ok((has_values, None)),
        "symmetric" | "hermitian" => Ok((has_values, Some(1.0))),
        "skew-symmetric" => Ok((has_values, Some(-1.0))),
        _ => Err(format!("{symmetry:?} is no kind of symmetry")),
    }
}
