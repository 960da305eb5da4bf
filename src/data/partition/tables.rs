//! What a data set says about the vertices and edges of one part.

use crate::data::dataset::Dataset;
use crate::data::split::Split;

/// What is the same for all parts.
pub(crate) struct About {
    /// 0 without features.
    pub width: usize,
    pub classes: Vec<String>,
    pub relations: Vec<String>,
    /// Whether any part has a training vertex.
    pub has_training: bool,
}

pub(crate) struct Tables {
    pub features: Vec<f32>,
    pub labels: Option<Vec<i64>>,
    /// For each vertex, a bit for each [`Split`] that it is in.
    pub splits: Vec<u8>,
    /// Each vertex's id, with a NUL after it.
    pub ids: Vec<u8>,
    pub weights: Option<Vec<f32>>,
    pub relations: Option<Vec<i64>>,
}

impl About {
    pub fn of(data: &Dataset) -> Self {
        Self {
            width: data.features().map_or(0, |features| features.width()),
            classes: data.labels().map_or(Vec::new(), |_| data.class_names().to_vec()),
            relations: data.relation_names().to_vec(),
            has_training: data.mask(Split::Train).contains(&true),
        }
    }
}

impl Tables {
    pub fn select(data: &Dataset, vertices: &[u32], edges: &[u32]) -> Self {
        let splits = |&vertex: &u32| Split::ALL.map(|split| u8::from(data.mask(split)[vertex as usize]) << split as u8);
        Self {
            features: data.features().map_or(Vec::new(), |x| rows(x.as_slice(), x.width(), vertices)),
            labels: data.labels().map(|labels| rows(labels, 1, vertices)),
            splits: vertices.iter().map(|vertex| splits(vertex).iter().sum()).collect(),
            ids: vertices
                .iter()
                .flat_map(|&vertex| format!("{}\0", data.parts.ids.get(vertex as usize)).into_bytes())
                .collect(),
            weights: data.edge_weights().map(|weights| rows(weights, 1, edges)),
            relations: data.relations().map(|relations| rows(relations, 1, edges)),
        }
    }

    /// The data set of a part whose graph is `graph`. Each table must have the right number of rows.
    pub fn into_dataset(self, name: String, about: About, graph: crate::Graph) -> Dataset {
        use crate::data::features::Features;
        use crate::data::ids::{Id, IdList, Ids};
        use crate::data::{edges::Edges, labels::Labels, parts::Parts};

        let mut ids = IdList::default();
        String::from_utf8_lossy(&self.ids).split_terminator('\0').for_each(|id| ids.push(Id::new(id)));
        let masks = Split::ALL.map(|split| self.splits.iter().map(|bits| bits >> split as u8 & 1 == 1).collect());
        let parts = Parts {
            format: "part of a partition",
            vertices: graph.destination_count(),
            edges: Edges { weights: self.weights, relations: self.relations, ..Edges::default() },
            relation_names: about.relations,
            ids: Ids::Listed(ids),
            features: Features::new(self.features, about.width),
            labels: self.labels.map(|values| Labels { values, known: Vec::new(), names: about.classes }),
            whole_has_training: about.has_training,
            ..Parts::default()
        };
        Dataset::of_part(name, graph, masks, parts)
    }
}

fn rows<T: Copy>(table: &[T], width: usize, rows: &[u32]) -> Vec<T> {
    let mut taken = Vec::with_capacity(rows.len() * width);
    rows.iter().for_each(|&row| taken.extend_from_slice(&table[row as usize * width..][..width]));
    taken
}
