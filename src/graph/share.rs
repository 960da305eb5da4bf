//! A graph that is one rank's part of a larger one, and where its rows lie in the whole.

use super::{Binding, Graph, Halo, IndexMap, Numbering, Share};
use crate::base::{Error, Result};
use crate::ir::{Loops, SetId, Sets};
use std::sync::Arc;

impl Graph {
    /// Marks a new graph, from owned and then halo vertices to owned ones, as a part.
    pub(crate) fn set_share(&self, halo: Arc<Halo>, numbering: Numbering) {
        self.0.share.get_or_init(|| Share { halo, numbering });
    }

    /// Makes this graph a part if `base`, of which it is the form with `loops`, is one.
    pub(super) fn inherit_share(&self, base: &Self, loops: Loops) {
        let Some(Share { halo, numbering: Numbering { vertices, loopless, .. } }) = base.0.share.get() else { return };
        let edges = match loops {
            Loops::None => loopless.clone(),
            Loops::One => {
                let loops = vertices.targets().iter().map(|&vertex| loopless.bound() as u32 + vertex);
                let edges = loopless.targets().iter().copied().chain(loops).collect();
                IndexMap::new(edges, loopless.bound() + vertices.bound())
            }
        };
        self.set_share(halo.clone(), Numbering { vertices: vertices.clone(), edges, loopless: loopless.clone() });
    }

    pub(crate) fn halo(&self) -> Option<&Arc<Halo>> {
        self.0.share.get().map(|share| &share.halo)
    }
}

impl Binding {
    /// One of the graphs of a call across ranks. They all have the same halo.
    pub fn part(&self) -> Result<&Graph> {
        self.graphs.first().map(|(_, graph)| graph).filter(|graph| graph.halo().is_some()).ok_or_else(not_a_part)
    }

    pub fn halo(&self) -> Result<&Arc<Halo>> {
        self.part()?.halo().ok_or_else(not_a_part)
    }

    /// Where this rank's vertices, or its edges of some set, lie among all ranks'.
    pub(super) fn global_rows(&self, sets: &Sets, set: SetId) -> Result<&Arc<IndexMap>> {
        let graph = if sets.is_edges(set) { self.graph(sets, set)? } else { self.part()? };
        let numbering = &graph.0.share.get().ok_or_else(not_a_part)?.numbering;
        Ok(if sets.is_edges(set) { &numbering.edges } else { &numbering.vertices })
    }
}

fn not_a_part() -> Error {
    Error::internal("a program for several ranks was given a whole graph")
}
