//! The ids that embeddings were learned for, so that later data may have them in any order.

use super::metadata::Digest;
use super::report::Outcome;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use sunstar::data::Dataset;

/// The header of a safetensors file holds 100 MB, and has the ids of all sets as JSON within JSON.
const MOST_BYTES: usize = 1 << 25;

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Vocabulary {
    /// The id of each row.
    Listed(Vec<String>),
    /// Too many to list, so later data must have the same, in the same order.
    Digested { count: usize, digest: u64 },
}

fn ids(data: &Dataset, vertices: Range<usize>) -> impl Iterator<Item = String> {
    vertices.filter_map(|vertex| data.id(vertex))
}

fn digest(data: &Dataset, vertices: Range<usize>) -> u64 {
    ids(data, vertices).fold(Digest::default(), |digest, id| digest.and(id.as_bytes()).and(&[0u8])).finish()
}

impl Vocabulary {
    pub fn new(data: &Dataset, vertices: Range<usize>) -> Self {
        let bytes: usize = ids(data, 0..data.vertex_count()).map(|id| id.len() + r#"\"\","#.len()).sum();
        let listed = (bytes <= MOST_BYTES).then(|| Vec::from_iter(ids(data, vertices.clone())));
        // Arrays may give two vertices one name.
        match listed.filter(|all| rustc_hash::FxHashSet::from_iter(all).len() == all.len()) {
            Some(all) => Self::Listed(all),
            None => Self::Digested { count: vertices.len(), digest: digest(data, vertices) },
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Listed(all) => all.len(),
            Self::Digested { count, .. } => *count,
        }
    }

    /// The row of each of these vertices, if it has one.
    pub fn rows(&self, data: &Dataset, vertices: Range<usize>) -> Outcome<Vec<Option<usize>>> {
        match self {
            Self::Listed(all) => {
                let rows: FxHashMap<&str, usize> = all.iter().map(String::as_str).zip(0..).collect();
                Ok(ids(data, vertices).map(|id| rows.get(id.as_str()).copied()).collect())
            }
            Self::Digested { count, digest: then } if *then == digest(data, vertices) => {
                Ok((0..*count).map(Some).collect())
            }
            Self::Digested { count, .. } => {
                Err(format!("the model's {count} embeddings need the ids of training, in the same order").into())
            }
        }
    }

    /// The same, for a model that cannot do without.
    pub fn all_rows(&self, data: &Dataset, vertices: Range<usize>) -> Outcome<Vec<usize>> {
        let new = |vertex| {
            format!(
                "the model has no embedding for the id {:?}, which training lacked",
                data.id(vertex).unwrap_or_default()
            )
        };
        self.rows(data, vertices.clone())?
            .into_iter()
            .zip(vertices)
            .map(|(row, vertex)| row.ok_or_else(|| new(vertex).into()))
            .collect()
    }
}
