//! What a program's sets and maps stand for in one call.

use super::{Graph, IndexMap, Tour, Used};
use crate::base::{Error, Result};
use crate::ir::{End, LeafId, MapId, MapKind, SetId, SetKind, Sets};
use std::sync::Arc;

/// The graphs, counts and ids of one call, which agree with each other. Everything else is derived on demand.
#[derive(Clone, Default)]
pub(crate) struct Binding {
    pub graphs: Vec<(SetId, Graph)>,
    pub counts: Vec<(SetId, usize)>,
    /// The map that an input of ids is, for each bound that it is used with.
    pub ids: Vec<(LeafId, Arc<IndexMap>)>,
    /// For the rows of each table that are used: the inputs that name them, and what those come to.
    pub used: Vec<(SetId, Vec<LeafId>, Arc<Used>)>,
    /// Vertices that the call numbers by their places in a tour. Its maps then lead from and to those places.
    pub tour: Option<(SetId, Arc<Tour>)>,
}

impl Binding {
    pub fn count(&self, sets: &Sets, set: SetId) -> Result<usize> {
        if let Some(&(_, count)) = self.counts.iter().find(|(known, _)| *known == set) {
            return Ok(count);
        }
        match *sets.set(set) {
            SetKind::Shared => Ok(1),
            SetKind::Fixed(rows) => Ok(rows),
            SetKind::Edges { .. } | SetKind::Looped { .. } => Ok(self.graph(sets, set)?.edge_count()),
            SetKind::Inflow(block) => Ok(self.inflow(sets, block)?.offsets().last().map_or(0, |&rows| rows as usize)),
            SetKind::Sorted(map) => self.count(sets, sets.map(map).from),
            SetKind::Pairs(first, second) => Ok(self.map(sets, first)?.pairs(&self.map(sets, second)?).first.len()),
            SetKind::Halo(_) => Ok(self.part()?.source_count()),
            SetKind::Whole(set) => Ok(self.global_rows(sets, set)?.bound()),
            SetKind::Vertices(_) | SetKind::Prefix { .. } | SetKind::Used { .. } => {
                Err(Error::input(format!("nothing says how many {} there are", sets.name(set)))
                    .help("give one of their inputs, or a graph on them"))
            }
        }
    }

    pub fn graph(&self, sets: &Sets, edges: SetId) -> Result<&Graph> {
        match (sets.set(edges), self.graphs.iter().find(|(known, _)| *known == edges)) {
            (_, Some((_, graph))) => Ok(graph),
            (&SetKind::Looped { base, loops }, _) => self.graph(sets, base)?.with_loops(loops),
            _ => {
                let name = sets.name(edges);
                Err(Error::input(format!("the graph {name} is missing")).help(format!("add `.graph({name}, &graph)`")))
            }
        }
    }

    fn inflow(&self, sets: &Sets, block: SetId) -> Result<&Arc<IndexMap>> {
        let inflow = self.graph(sets, block)?.inflow();
        inflow.map_err(|error| error.context(format_args!("the graph {}", sets.name(sets.base(block)))))
    }

    pub fn used(&self, set: SetId) -> Option<&Used> {
        self.used.iter().find(|(known, ..)| *known == set).map(|(.., used)| &**used)
    }

    pub fn tour_of(&self, set: SetId) -> Option<&Arc<Tour>> {
        self.tour.as_ref().filter(|(toured, _)| *toured == set).map(|(_, tour)| tour)
    }

    fn unmoved(&self, sets: &Sets, set: SetId) -> Result<Arc<IndexMap>> {
        let on_them = self.graphs.iter().find(|(edges, _)| sets.end(*edges, End::Dst) == Some(set));
        match on_them {
            Some((_, graph)) => Ok(graph.identity().clone()),
            None => self.count(sets, set).map(IndexMap::identity),
        }
    }

    /// Any map but one to the shared row, which has no array.
    pub fn map(&self, sets: &Sets, map: MapId) -> Result<Arc<IndexMap>> {
        let unknown = || Error::internal(format!("the map `{}` is not bound", sets.map_name(map)));
        Ok(match sets.map(map).kind {
            MapKind::All(_) => return Err(unknown()),
            MapKind::End(edges, end) => {
                let graph = self.graph(sets, edges)?;
                let given = if end == End::Src { graph.src() } else { graph.dst() };
                self.tour_of(sets.map(map).to).map_or(given.clone(), |tour| given.then(&tour.places))
            }
            MapKind::Original(set) => match self.tour_of(set) {
                Some(tour) => tour.order.clone(),
                None => self.unmoved(sets, set)?,
            },
            MapKind::Prefix(set) => {
                IndexMap::new((0..self.count(sets, set)? as u32).collect(), self.count(sets, sets.map(map).to)?)
            }
            MapKind::Global(set) => self.global_rows(sets, set)?.clone(),
            MapKind::Inverse(map) => self.map(sets, map)?.inverse().clone(),
            MapKind::Then(first, second) => self.map(sets, first)?.then(&self.map(sets, second)?),
            MapKind::Picks { leaf, from, to } => {
                let (_, leaves, used) = self.used.iter().find(|(known, ..)| *known == to).ok_or_else(unknown)?;
                let places = &used.places[leaves.iter().position(|&known| known == leaf).ok_or_else(unknown)?];
                self.tour_of(from).map_or(places.clone(), |tour| tour.order.then(places))
            }
            MapKind::Ids { leaf, from, bound } => {
                let (_, ids) =
                    self.ids.iter().find(|(known, map)| *known == leaf && map.bound() == bound).ok_or_else(unknown)?;
                self.tour_of(from).map_or(ids.clone(), |tour| tour.order.then(ids))
            }
            kind @ (MapKind::Origin(set)
            | MapKind::ToPair(set)
            | MapKind::First(set)
            | MapKind::Key(set)
            | MapKind::Unsort(set)
            | MapKind::Inflow(set)) => match *sets.set(set) {
                SetKind::Inflow(block) => self.inflow(sets, block)?.clone(),
                SetKind::Looped { base, loops } => self.graph(sets, base)?.origin(loops)?.clone(),
                SetKind::Sorted(by) => self.map(sets, by)?.sorting()[usize::from(kind == MapKind::Key(set))].clone(),
                SetKind::Pairs(first, second) => {
                    let pairs = self.map(sets, first)?.pairs(&self.map(sets, second)?);
                    match kind {
                        MapKind::ToPair(_) => pairs.of_row.clone(),
                        MapKind::First(_) => pairs.first.clone(),
                        _ => pairs.second.clone(),
                    }
                }
                _ => return Err(unknown()),
            },
        })
    }
}
