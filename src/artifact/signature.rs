//! What a compiled program takes and gives.

use crate::base::DType;
use crate::ir::{Ir, Leaf, LeafId, MapKind, NodeId, Op, SetId, Sets, Type};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

#[derive(Serialize, Deserialize)]
pub(crate) struct Signature {
    /// The traced program's sets and maps under the same numbers, and then those that the passes added.
    pub sets: Sets,
    pub leaves: Vec<Leaf>,
    /// What a call must bind: tensors, the sizes of sets, and graphs.
    pub needed_leaves: Vec<LeafId>,
    pub needed_counts: BTreeSet<SetId>,
    pub needed_graphs: BTreeSet<SetId>,
    /// Inputs that serve as index maps, each with the size of the table that it picks from.
    pub needed_ids: BTreeSet<(LeafId, usize)>,
    /// Inputs that name rows of tables, each after the set of those rows.
    pub needed_picks: BTreeSet<(SetId, LeafId)>,
    pub results: Vec<Output>,
    /// How many results the main phase gives. The late phase gives the rest.
    pub early: usize,
    /// Tells this computation from others, among processes of one build.
    pub digest: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Output {
    pub ty: Type,
    #[serde(with = "crate::base::StoredDType")]
    pub dtype: DType,
}

impl Signature {
    /// For the graph that is run, which computes `results` as its `roots`.
    pub fn of(ir: &Ir, roots: &[NodeId], results: Vec<Output>, early: usize) -> Self {
        let (sets, is_live) = (ir.sets(), ir.ancestors(roots.iter().copied()));
        let live: Vec<NodeId> = ir.ids().filter(|node| is_live[node.index()]).collect();
        let leaf = |&node: &NodeId| if let Op::Leaf(leaf) = ir[node].op { Some(leaf) } else { None };
        let mut signature = Self {
            sets: sets.clone(),
            leaves: ir.declared.leaves.clone(),
            needed_leaves: live.iter().filter_map(leaf).collect(),
            needed_counts: live.iter().map(|&node| ir[node].ty.set).collect(),
            needed_graphs: BTreeSet::new(),
            needed_ids: BTreeSet::new(),
            needed_picks: BTreeSet::new(),
            results,
            early,
            digest: digest(ir, &live, roots),
        };
        for map in sets.with_parts(live.iter().filter_map(|&node| ir[node].op.map())) {
            let map = sets.map(map);
            signature.needed_counts.extend([map.from, map.to]);
            match map.kind {
                MapKind::Ids { leaf, bound, .. } => _ = signature.needed_ids.insert((leaf, bound)),
                MapKind::Picks { leaf, to, .. } => _ = signature.needed_picks.insert((to, leaf)),
                MapKind::End(edges, _) | MapKind::Origin(edges) => _ = signature.needed_graphs.insert(edges),
                _ => {}
            }
        }
        signature
    }

    pub fn leaf(&self, leaf: LeafId) -> &Leaf {
        &self.leaves[leaf.index()]
    }
}

fn digest(ir: &Ir, live: &[NodeId], roots: &[NodeId]) -> u64 {
    let (sets, mut hasher) = (ir.sets(), rustc_hash::FxHasher::default());
    for &id in live {
        let node = &ir[id];
        (id, node.op, &node.args, node.ty, sets.set(node.ty.set), ir.storage(id)).hash(&mut hasher);
        // An operator holds only the numbers of these.
        match node.op {
            Op::Leaf(leaf) => ir.leaf(leaf).name.hash(&mut hasher),
            Op::Table(table) => bytemuck::cast_slice::<f64, u64>(&ir.declared.tables[table as usize]).hash(&mut hasher),
            op => op.map().map(|map| sets.map(map).kind).hash(&mut hasher),
        }
    }
    roots.hash(&mut hasher);
    hasher.finish()
}
