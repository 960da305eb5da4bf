//! A trained vertex classifier, on data.

use super::model::{EMBEDDING, Model, first_input, vocabulary};
use crate::cli::architecture::Architecture;
use crate::cli::figures::{class_cells, class_columns};
use crate::cli::keys::Keys;
use crate::cli::metadata::{CLASSES, IDS, ModelFile};
use crate::cli::outputs::has_extension;
use crate::cli::report::{Outcome, tell};
use crate::cli::served::{Served, Written};
use serde_json::json;
use std::path::Path;
use sunstar::DType;
use sunstar::data::{Dataset, write_npy};

/// The model that weights are for. What they do not show comes from `data`, or makes them fail to load.
pub fn model_of(
    file: &ModelFile,
    keys: &Keys,
    architecture: &Architecture,
    data: Option<&Dataset>,
    dtype: DType,
) -> Model {
    let classes = file.names(CLASSES).map(|names| names.len()).or_else(|| keys.classes(file, architecture.layers()));
    let table = file.content.shapes().find(|(key, shape)| keys.name(key) == EMBEDDING && shape.len() == 2);
    let width = data.and_then(Dataset::features).map(|x| x.width()).or(keys.features(file));
    Model {
        architecture: architecture.clone(),
        features: table.map(|(_, shape)| shape[1]).or(width).unwrap_or(1),
        embedded: table.map(|(_, shape)| shape[0]),
        classes: classes.or(data.map(Dataset::class_count)).unwrap_or(1).max(1),
        dtype,
    }
}

/// Refuses data that is not like that of training.
pub fn check_data<C>(file: &ModelFile<C>, data: &Dataset) -> Outcome {
    data.features().filter(|_| !file.notes.contains_key(IDS)).map_or(Ok(()), |x| file.check_features(x))
}

pub fn write_logits(served: &Served, data: &Dataset, dtype: DType, out: &Path) -> Outcome<Written> {
    let (vertices, x) =
        (data.vertex_count(), first_input(data, vocabulary(&served.file).as_ref(), dtype, served.state.device())?);
    let logits = served.run(sunstar::Inputs::new().graph("graph", data.graph()).tensor("x", &x), "logits")?;
    let classes = match *logits.shape() {
        [rows, classes] if rows == vertices => classes,
        ref shape => return Err(format!("the logits' shape is {shape:?}, and not a row for each vertex").into()),
    };
    let logits = logits.to_vec::<f32>()?;
    served.check(&logits, |at| format!("vertex {:?} gets the logit", data.id(at / classes).unwrap_or_default()))?;
    if has_extension(out, "csv") {
        // For weights that hold no names, these are known only if this data has as many classes.
        let (heading, names) = if let Some(names) = served.file.names(CLASSES).filter(|names| names.len() == classes) {
            ("prediction", names)
        } else if data.class_count() == classes {
            ("prediction", data.class_names().to_vec())
        } else {
            tell("note: this data lacks some classes, so they are numbered from 0 in the training data's order");
            ("class_index", (0..classes).map(|class| class.to_string()).collect())
        };
        let cells: Vec<String> = logits.chunks(classes).flat_map(|row| class_cells(row, &names)).collect();
        data.write_csv(out, &class_columns(heading, &names), &cells)?;
    } else {
        write_npy(out, &[vertices, classes], &logits)?;
    }
    let what = format!("{classes} logits for each of {vertices} vertices");
    Ok(Written { what, counts: json!({ "vertices": vertices, "classes": classes }) })
}
