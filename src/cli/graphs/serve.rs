//! A trained model of whole graphs, on data.

use super::members::Members;
use super::model::{Head, Schema};
use crate::cli::figures::{class_cells, class_columns};
use crate::cli::outputs::has_extension;
use crate::cli::report::Outcome;
use crate::cli::served::{Served, Written};
use serde_json::json;
use std::path::Path;
use sunstar::data::{Dataset, write_csv, write_npy};

pub fn write_answers(served: &Served, data: &Dataset, out: &Path) -> Outcome<Written> {
    let members = Members::new(data, served.file.schema(|schema: &Schema| schema.check(data))?);
    let (head, count) = (&members.schema.head, data.graph_count());
    let answers =
        members.answers(&Vec::from_iter(0..count), served.state.device(), |inputs, name| served.run(inputs, name))?;
    let (id, width) = (|graph| data.graph_id(graph).unwrap_or("0".into()), head.width());
    served.check(&answers, |at| format!("graph {:?} gets", id(at / width)))?;
    if has_extension(out, "csv") {
        let numbered = |name: &str| (1..=width).map(|column| format!("{name}_{column}")).collect();
        let columns = match head {
            Head::Classes(names) => class_columns("prediction", names),
            Head::Flags(_) => numbered("logit"),
            Head::Values(_) => numbered("value"),
        };
        let cells = |row: &[f32]| match head {
            Head::Classes(names) => class_cells(row, names),
            _ => row.iter().map(f32::to_string).collect(),
        };
        let rows = answers.chunks(width).enumerate().map(|(graph, row)| [id(graph)].into_iter().chain(cells(row)));
        write_csv(out, &[vec!["id".into()], columns].concat(), rows)?;
    } else {
        write_npy(out, &[count, width], &answers)?;
    }
    let what = format!("{width} number{} for each of {count} graphs", if width == 1 { "" } else { "s" });
    Ok(Written { what, counts: json!({ "graphs": count, "outputs": width }) })
}
