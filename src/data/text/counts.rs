//! What an edge list says about its own size, in a first line of counts or in SNAP's comment.

use super::table::Table;
use crate::base::Result;
use crate::data::entry::Entry;

/// What the rows after the first hold, if all their ids are numbers.
pub struct Rest {
    pub rows: u64,
    pub distinct_ids: u64,
    pub largest_id: u64,
}

/// Whether a first row that could be an edge is rather the counts `vertices` and `edges`.
pub fn are_counts(entry: &Entry, line: u64, [vertices, edges]: [u64; 2], rest: &Rest) -> Result<bool> {
    // In fewer rows, the largest ids come first by chance too often.
    const MANY: u64 = 16;
    let holds_ids = vertices >= rest.largest_id.max(rest.distinct_ids) && rest.rows > 0;
    let fits_ids = vertices <= rest.largest_id + 1;
    let is_no_id = edges > vertices;
    match (holds_ids, edges == rest.rows) {
        (true, true) if fits_ids && is_no_id => Ok(true),
        (true, is_exact) if is_exact || (is_no_id && rest.rows >= MANY && vertices / 2 <= rest.distinct_ids) => {
            let doubt = if edges > rest.rows { ", so the file may be cut short" } else { "" };
            let cause = format!(
                "this may be an edge, or counts of {vertices} vertices and {edges} edges; {} rows follow{doubt}",
                rest.rows
            );
            Err(entry.error_at(line, cause).help("pass --header yes to skip the line, or --header no to keep it"))
        }
        _ => Ok(false),
    }
}

/// Checks the `rows` that were read against a line of counts that is too wide or narrow for an edge.
pub fn check_line(table: &Table, rows: u64, ids: u64) -> Result<()> {
    let Some((line, counts)) = &table.layout.counts else { return Ok(()) };
    let agrees = match counts[..] {
        [count] => count == rows || count == ids,
        [vertices, edges] => edges == rows && vertices >= ids,
        [sources, destinations, edges] => edges == rows && sources.saturating_add(destinations) >= ids,
        _ => false,
    };
    if !agrees {
        let (found, width) = (counts.len(), table.width());
        let cause = format!("it has {found} fields, not {width}, and it does not count the {rows} edges that follow");
        return Err(table.entry.error_at(*line, cause).help("if it is no edge, skip it with --header yes"));
    }
    table.entry.note_at(*line, "skipped, since it counts what follows");
    Ok(())
}

/// Checks the `rows` that were read against a comment such as `# Nodes: 5242 Edges: 28980`.
pub fn check_comments(table: &Table, rows: u64) -> Result<()> {
    for (line, fields) in &table.layout.comments {
        let words: Vec<&str> = fields.iter().flat_map(str::split_whitespace).collect();
        // Some files count each row in both directions.
        if let ["Nodes:", _, "Edges:", stated] = words[..]
            && stated.parse::<u64>().is_ok_and(|stated| rows < stated && rows * 2 != stated)
        {
            let cause = format!("this comment counts {stated} edges, but the file ends after {rows}");
            return Err(table
                .entry
                .error_at(*line, cause)
                .help("if the file was shortened on purpose, remove the comment"));
        }
    }
    Ok(())
}
