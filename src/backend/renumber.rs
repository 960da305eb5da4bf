//! Runs a call with its vertices in the order of their graph's tour, unseen by the caller.

use super::device::{Backend, Call};
use super::memory::Memory;
use crate::artifact::Artifact;
use crate::base::Result;
use crate::graph::{IndexMap, Tour};
use crate::ir::{End, MapKind, SetId};
use std::sync::Arc;

/// The tour of the largest graph that the call sweeps, and its vertices.
pub(super) fn choose(artifact: &Artifact, call: &Call) -> Option<(SetId, Arc<Tour>)> {
    // Another framework's layer brings new tables to each call, and moving them would cost what the sweeps gain.
    if call.loan.has_allocator() {
        return None;
    }
    let sets = &artifact.signature.sets;
    let movable = |&edges: &SetId| {
        let vertices = sets.end(edges, End::Src).filter(|&src| Some(src) == sets.end(edges, End::Dst))?;
        sets.known_map(MapKind::Original(vertices))?;
        Some((vertices, call.binding.graph(sets, sets.base(edges)).ok()?))
    };
    let (vertices, graph) =
        artifact.signature.needed_graphs.iter().filter_map(movable).max_by_key(|(_, graph)| graph.edge_count())?;
    Some((vertices, graph.tour(artifact.choices.fusion.cached_rows)?))
}

/// An input's rows in the tour's order.
pub(super) fn onto(device: &dyn Backend, tour: &Tour, table: &Memory) -> Result<Memory> {
    table.moved(tour.order.id(), || rows_of(device, table, &tour.order))
}

/// A result's rows in the caller's order.
pub(super) fn back(device: &dyn Backend, tour: &Tour, table: &Memory) -> Result<Memory> {
    rows_of(device, table, &tour.places)
}

fn rows_of(device: &dyn Backend, table: &Memory, rows: &IndexMap) -> Result<Memory> {
    let rows: Vec<usize> = rows.targets().iter().map(|&row| row as usize).collect();
    device.take_rows(table, table.len() / rows.len(), &rows)
}
