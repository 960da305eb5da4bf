//! What a sampled block knows of the graph that it was drawn from.

use super::{Drawn, Graph, IndexMap, check_count};
use crate::base::fork::Once;
use crate::base::{Error, Result};
use crate::ir::Loops;
use std::sync::Arc;

impl Graph {
    /// Marks a new graph as a block of `whole`.
    pub(super) fn set_whole(&self, whole: &Self, vertices: &Arc<[u32]>) {
        let (whole, vertices) = (whole.clone(), vertices.clone());
        self.0.drawn.get_or_init(|| Drawn { whole, vertices, loops: None, inflow: Once::new() });
    }

    /// Makes this graph a block if `base`, of which it is the form with `loops`, is one.
    pub(super) fn inherit_whole(&self, base: &Self, loops: Loops) {
        if let Some(Drawn { whole, vertices, .. }) = base.0.drawn.get() {
            let (whole, vertices) = (whole.clone(), vertices.clone());
            self.0.drawn.get_or_init(|| Drawn { whole, vertices, loops: Some(loops), inflow: Once::new() });
        }
    }

    /// A map whose degrees are those of this block's sources in the whole graph.
    pub(super) fn inflow(&self) -> Result<&Arc<IndexMap>> {
        match self.0.drawn.get() {
            Some(drawn) => drawn.inflow.get_or_init(|| drawn.count(self.source_count())).as_ref().map_err(Error::clone),
            None if self.source_count() == self.destination_count() => Ok(self.dst()),
            None => Err(Error::input("its sources' degrees are needed, which only a block from a `Sampler` knows")
                .help("give `GcnConv` the normalised weights as `edge_weight`, with `normalize(false)`")),
        }
    }

    fn loops(&self) -> &[u32] {
        self.0.loops.get_or_init(|| {
            let mut loops = vec![0; self.loop_count()];
            self.edges().filter(|(u, v)| u == v).for_each(|(vertex, _)| loops[vertex] += 1);
            loops
        })
    }
}

impl Drawn {
    fn count(&self, sources: usize) -> Result<Arc<IndexMap>> {
        let (starts, mut offsets, mut total) = (self.whole.dst().offsets(), vec![0], 0);
        for &vertex in &self.vertices[..sources] {
            total += (starts[vertex as usize + 1] - starts[vertex as usize]) as usize;
            if let Some(loops) = self.loops {
                total = total - self.whole.loops()[vertex as usize] as usize + usize::from(loops == Loops::One);
            }
            offsets.push(total as u32);
        }
        check_count(total, "edges into a block's sources")?;
        Ok(IndexMap::of_runs(offsets))
    }
}
