//! Row sets and the index maps between them. Both are interned: equal definitions have equal ids.

use super::ids::{LeafId, entity};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

entity!(
    /// A row set.
    SetId
);
entity!(
    /// An index map.
    MapId
);

impl SetId {
    /// The set of one row, which parameters and totals have.
    pub const SHARED: Self = Self(0);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum SetKind {
    Shared,
    Vertices(String),
    /// The first rows of `parent`.
    Prefix {
        name: String,
        parent: SetId,
    },
    /// The edges of the graph given under `name`.
    Edges {
        name: String,
        src: SetId,
        dst: SetId,
    },
    /// The edges of `base`, with one loop a vertex or none.
    Looped {
        base: SetId,
        loops: Loops,
    },
    /// This many rows: the first axis of a shared value.
    Fixed(usize),
    /// The distinct pairs of targets under two maps, ordered by the second.
    Pairs(MapId, MapId),
    /// The rows that a map starts from, ordered by their targets.
    Sorted(MapId),
    /// The edges into the sources of a block, in the graph that it was sampled from. They are only ever counted.
    Inflow(SetId),
    /// The vertices that this rank owns, and then those of other ranks that its edges start from.
    Halo(SetId),
    /// The rows that all ranks together have of a set.
    Whole(SetId),
    /// Those of a table's `rows` that a call's ids name.
    Used {
        name: String,
        rows: usize,
    },
}

/// What to do about self-loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Loops {
    One,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum End {
    Src,
    Dst,
}

impl End {
    pub fn other(self) -> Self {
        if self == Self::Src { Self::Dst } else { Self::Src }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum MapKind {
    /// From every row of a set to the shared row.
    All(SetId),
    /// From edges to one of their ends.
    End(SetId, End),
    /// From a prefix to its parent.
    Prefix(SetId),
    /// From a `Looped` set to its base. Partial: an added loop has no origin.
    Origin(SetId),
    /// The way back along a map that gives no target twice. Partial.
    Inverse(MapId),
    /// From an input's rows to the `Fixed` set that its ids count.
    Ids { leaf: LeafId, from: SetId, bound: usize },
    /// From an input's rows to the `Used` rows that its ids name.
    Picks { leaf: LeafId, from: SetId, to: SetId },
    /// One total map, then another.
    Then(MapId, MapId),
    /// From the rows that a `Pairs` set is made of to their pair.
    ToPair(SetId),
    /// From a `Pairs` set to its first member.
    First(SetId),
    /// From a `Pairs` or `Sorted` set to the target that it is ordered by.
    Key(SetId),
    /// From a `Sorted` set to the row that it stands for.
    Unsort(SetId),
    /// From an `Inflow` set to its block's sources. It has degrees, but lists no targets.
    Inflow(SetId),
    /// From this rank's rows of a set to their places in its `Whole`.
    Global(SetId),
    /// From vertices that a call may have renumbered to the numbers that the caller gave them.
    Original(SetId),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Map {
    pub kind: MapKind,
    pub from: SetId,
    pub to: SetId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Listed", from = "Listed")]
pub(crate) struct Sets {
    sets: Vec<SetKind>,
    maps: Vec<Map>,
    set_ids: FxHashMap<SetKind, SetId>,
    map_ids: FxHashMap<MapKind, MapId>,
}

/// Sets and maps as they are saved, each in the order of their numbers.
#[derive(Serialize, Deserialize)]
struct Listed {
    sets: Vec<SetKind>,
    maps: Vec<MapKind>,
}

impl From<Sets> for Listed {
    fn from(Sets { sets, maps, .. }: Sets) -> Self {
        Self { sets, maps: maps.iter().map(|map| map.kind).collect() }
    }
}

impl From<Listed> for Sets {
    fn from(listed: Listed) -> Self {
        let mut sets = Self::new();
        listed.sets.into_iter().for_each(|kind| _ = sets.intern_set(kind));
        listed.maps.into_iter().for_each(|kind| _ = sets.intern_map(kind));
        sets
    }
}

impl Sets {
    pub fn new() -> Self {
        let mut sets =
            Self { sets: vec![], maps: vec![], set_ids: FxHashMap::default(), map_ids: FxHashMap::default() };
        sets.intern_set(SetKind::Shared);
        sets
    }

    pub fn set_count(&self) -> usize {
        self.sets.len()
    }

    pub fn set(&self, set: SetId) -> &SetKind {
        &self.sets[set.index()]
    }

    pub fn map(&self, map: MapId) -> Map {
        self.maps[map.index()]
    }

    pub fn intern_set(&mut self, kind: SetKind) -> SetId {
        *self.set_ids.entry(kind.clone()).or_insert_with(|| {
            self.sets.push(kind);
            SetId::new(self.sets.len() - 1)
        })
    }

    pub fn known_map(&self, kind: MapKind) -> Option<MapId> {
        self.map_ids.get(&kind).copied()
    }

    pub fn intern_map(&mut self, kind: MapKind) -> MapId {
        if let MapKind::Inverse(map) = kind
            && let MapKind::Inverse(original) = self.map(map).kind
        {
            return original;
        }
        if let Some(&known) = self.map_ids.get(&kind) {
            return known;
        }
        let (from, to) = self.endpoints(kind);
        self.maps.push(Map { kind, from, to });
        self.map_ids.insert(kind, MapId::new(self.maps.len() - 1));
        MapId::new(self.maps.len() - 1)
    }

    fn endpoints(&mut self, kind: MapKind) -> (SetId, SetId) {
        use MapKind::*;
        match kind {
            All(set) => (set, SetId::SHARED),
            Original(set) => (set, set),
            Picks { from, to, .. } => (from, to),
            End(edges, end) => (edges, self.end(edges, end).expect("an edge set has ends")),
            Inverse(map) => (self.map(map).to, self.map(map).from),
            Ids { from, bound, .. } => (from, self.intern_set(SetKind::Fixed(bound))),
            Global(set) => (set, self.intern_set(SetKind::Whole(set))),
            Then(first, second) => (self.map(first).from, self.map(second).to),
            Prefix(set) | Origin(set) | ToPair(set) | First(set) | Key(set) | Unsort(set) | Inflow(set) => {
                match (kind, self.set(set)) {
                    (Prefix(_), &SetKind::Prefix { parent: to, .. })
                    | (Origin(_), &SetKind::Looped { base: to, .. }) => (set, to),
                    (ToPair(_), &SetKind::Pairs(first, _)) => (self.map(first).from, set),
                    (First(_), &SetKind::Pairs(map, _)) | (Key(_), &SetKind::Pairs(_, map) | &SetKind::Sorted(map)) => {
                        (set, self.map(map).to)
                    }
                    (Unsort(_), &SetKind::Sorted(map)) => (set, self.map(map).from),
                    (Inflow(_), &SetKind::Inflow(block)) => {
                        (set, self.end(block, self::End::Src).expect("a block has ends"))
                    }
                    _ => unreachable!("{kind:?} is not a map of this set"),
                }
            }
        }
    }

    /// Makes all edges that start from `vertices` start from their halo, and returns that.
    pub fn add_halo(&mut self, vertices: SetId) -> SetId {
        let halo = self.intern_set(SetKind::Halo(vertices));
        for kind in &mut self.sets {
            if let SetKind::Edges { src, .. } = kind
                && *src == vertices
            {
                *src = halo;
            }
        }
        for map in 0..self.maps.len() {
            (self.maps[map].from, self.maps[map].to) = self.endpoints(self.maps[map].kind);
        }
        halo
    }

    /// The vertices at one end of an edge set; `None` for other sets.
    pub fn end(&self, edges: SetId, end: End) -> Option<SetId> {
        let &SetKind::Edges { src, dst, .. } = self.set(self.base(edges)) else { return None };
        Some(if end == End::Src { src } else { dst })
    }

    /// The edges as they were given, before loops were added or dropped.
    pub fn base(&self, mut edges: SetId) -> SetId {
        while let &SetKind::Looped { base, .. } = self.set(edges) {
            edges = base;
        }
        edges
    }

    /// The vertices that may be renumbered: they are both ends of some edges, and no set rests on their order.
    pub fn movable(&self) -> BTreeSet<SetId> {
        let is_ordered =
            |kind: &SetKind| matches!(kind, SetKind::Prefix { .. } | SetKind::Inflow(_) | SetKind::Halo(_));
        let both_ends = |kind: &SetKind| {
            if let &SetKind::Edges { src, dst, .. } = kind { (src == dst).then_some(src) } else { None }
        };
        if self.sets.iter().any(is_ordered) {
            BTreeSet::new()
        } else {
            self.sets.iter().filter_map(both_ends).collect()
        }
    }

    pub fn is_edges(&self, set: SetId) -> bool {
        self.end(set, End::Src).is_some()
    }

    /// All the rows of the table that a set is the used part of.
    pub fn table_rows(&self, set: SetId) -> Option<usize> {
        if let &SetKind::Used { rows, .. } = self.set(set) { Some(rows) } else { None }
    }

    pub fn is_fixed(&self, set: SetId) -> bool {
        matches!(self.set(set), SetKind::Fixed(_))
    }

    /// Whether `set` is `whole`, or a prefix of it at any remove.
    pub fn is_within(&self, mut set: SetId, whole: SetId) -> bool {
        while set != whole {
            let &SetKind::Prefix { parent, .. } = self.set(set) else { return false };
            set = parent;
        }
        true
    }

    /// Whether no two rows have the same target.
    pub fn is_injective(&self, map: MapId) -> bool {
        matches!(self.map(map).kind, MapKind::Prefix(_) | MapKind::Origin(_) | MapKind::Inverse(_) | MapKind::Unsort(_))
    }

    /// Whether some row may have no target. A gather gives zeros there.
    pub fn is_partial(&self, map: MapId) -> bool {
        match self.map(map).kind {
            MapKind::Origin(set) => matches!(self.set(set), SetKind::Looped { loops: Loops::One, .. }),
            MapKind::Inverse(map) => !matches!(self.map(map).kind, MapKind::Unsort(_)),
            _ => false,
        }
    }

    /// Whether every target is known to have a row, whatever the graph.
    pub fn is_onto(&self, map: MapId) -> bool {
        match self.map(map).kind {
            MapKind::End(edges, end) => {
                let (Some(here), Some(there)) = (self.end(edges, end), self.end(edges, end.other())) else {
                    return false;
                };
                matches!(self.set(edges), SetKind::Looped { loops: Loops::One, .. }) && self.is_within(here, there)
            }
            MapKind::ToPair(_) | MapKind::Unsort(_) => true,
            _ => false,
        }
    }

    /// Whether each group is a run of consecutive rows, as a GEMM needs.
    pub fn is_sorted(&self, map: MapId) -> bool {
        matches!(self.map(map).kind, MapKind::All(_) | MapKind::Key(_))
    }

    /// Whether `map` gives each row its place when all are sorted by their targets under `by`.
    pub fn is_position(&self, map: MapId, by: MapId) -> bool {
        let MapKind::Inverse(back) = self.map(map).kind else { return false };
        matches!(self.map(back).kind, MapKind::Unsort(sorted) if *self.set(sorted) == SetKind::Sorted(by))
    }

    /// These maps, and all that they are made from.
    pub fn with_parts(&self, maps: impl IntoIterator<Item = MapId>) -> BTreeSet<MapId> {
        use MapKind::*;
        let (mut open, mut all): (Vec<MapId>, _) = (maps.into_iter().collect(), BTreeSet::new());
        while let Some(map) = open.pop() {
            match self.map(map).kind {
                _ if !all.insert(map) => {}
                Inverse(map) => open.push(map),
                Then(first, second) => open.extend([first, second]),
                ToPair(set) | First(set) | Key(set) | Unsort(set) => match *self.set(set) {
                    SetKind::Pairs(first, second) => open.extend([first, second]),
                    SetKind::Sorted(map) => open.push(map),
                    _ => {}
                },
                All(_) | End(..) | Prefix(_) | Origin(_) | Ids { .. } | Inflow(_) => {}
                Global(_) | Original(_) | Picks { .. } => {}
            }
        }
        all
    }

    /// A set's name in messages and listings.
    pub fn name(&self, set: SetId) -> String {
        match self.set(set) {
            SetKind::Shared => "shared".into(),
            SetKind::Vertices(name) | SetKind::Prefix { name, .. } | SetKind::Edges { name, .. } => format!("{name:?}"),
            SetKind::Looped { base, loops: Loops::One } => format!("{}+loops", self.name(*base)),
            SetKind::Looped { base, loops: Loops::None } => format!("{}-loops", self.name(*base)),
            SetKind::Halo(set) => format!("{}+halo", self.name(*set)),
            SetKind::Whole(set) => format!("whole({})", self.name(*set)),
            SetKind::Used { name, .. } => format!("used({name:?})"),
            SetKind::Fixed(rows) => format!("0..{rows}"),
            SetKind::Pairs(first, second) => {
                format!("pairs({}, {})", self.name(self.map(*first).to), self.name(self.map(*second).to))
            }
            SetKind::Inflow(block) => format!("inflow({})", self.name(*block)),
            SetKind::Sorted(map) => format!("sorted({})", self.name(self.map(*map).from)),
        }
    }

    /// A map's name in listings.
    pub fn map_name(&self, map: MapId) -> String {
        match self.map(map).kind {
            MapKind::All(_) => "all".into(),
            MapKind::End(_, End::Src) => "src".into(),
            MapKind::End(_, End::Dst) => "dst".into(),
            MapKind::Prefix(_) => "prefix".into(),
            MapKind::Origin(_) => "origin".into(),
            MapKind::Inverse(map) => format!("inverse({})", self.map_name(map)),
            MapKind::Ids { .. } | MapKind::Picks { .. } => "ids".into(),
            MapKind::Original(_) => "original".into(),
            MapKind::Then(first, second) => format!("{}.{}", self.map_name(first), self.map_name(second)),
            MapKind::ToPair(_) => "pair".into(),
            MapKind::First(_) => "first".into(),
            MapKind::Key(_) => "key".into(),
            MapKind::Unsort(_) => "unsort".into(),
            MapKind::Inflow(_) => "inflow".into(),
            MapKind::Global(_) => "global".into(),
        }
    }
}
