//! Chooses the roots: the nodes that are computed once. All others are recomputed inside each root that uses them.
//!
//! A root reaches memory only if a kernel other than its own needs it.

use super::index::{Frame, Index};
use super::network::Network;
use crate::ir::{Binary, Ir, MapKind, NodeId, Op, Reduction, SetId, Unary};
use crate::target::Fusion;
use rustc_hash::{FxHashMap, FxHashSet};

/// Why a node is a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Given,
    Result,
    EntersGemm,
    LeavesGemm,
    Aggregate,
    Gathered,
    Broadcast,
    Totalled,
    Reused,
    Converted,
    Joined,
    TooLarge,
    Misfit,
    Exchanged,
    Scattered,
    Narrow,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Given => "it is given",
            Self::Result => "it is a result",
            Self::EntersGemm => "it enters a matmul",
            Self::LeavesGemm => "it leaves a matmul",
            Self::Aggregate => "another kernel reads this aggregate",
            Self::Gathered => "other rows gather it",
            Self::Broadcast => "all rows read it",
            Self::Totalled => "a total reads it",
            Self::Reused => "it has several uses and is costly to recompute",
            Self::Converted => "it passes between kernels in f32 and in f64",
            Self::Joined => "its pieces are written side by side",
            Self::TooLarge => "its kernel would be too large",
            Self::Misfit => "its rows are shaped unlike those of its users",
            Self::Exchanged => "it passes between ranks",
            Self::Scattered => "it is summed by the other end of its edges",
            Self::Narrow => "it is narrow, and costly for its size",
        }
    }
}

pub(super) struct Roots {
    reasons: Vec<Option<Reason>>,
    /// What they were chosen under, and so what the kernels that compute them are made under.
    pub choices: Fusion,
    pub networks: Vec<Network>,
    /// The sums by a network's other end that take their terms a wave at a time.
    scattered: FxHashSet<NodeId>,
    /// For the terms of each sum that is relayed: that sum, and their waves. They are no root, so others recompute them.
    relayed: FxHashMap<NodeId, (NodeId, Network)>,
}

/// The node whose memory holds `node`. For `rows_only`, that memory may have further rows.
pub(super) fn aliased(ir: &Ir, mut node: NodeId, rows_only: bool) -> NodeId {
    loop {
        let is_alias = match ir[node].op {
            Op::Reshape => true,
            Op::Gather(map) => rows_only && matches!(ir.sets().map(map).kind, MapKind::Prefix(_)),
            _ => false,
        };
        if !is_alias || ir.storage(ir[node].args[0]) != ir.storage(node) {
            return node;
        }
        node = ir[node].args[0];
    }
}

/// Whether a node costs no more to make than to load.
fn is_free(op: Op) -> bool {
    matches!(op, Op::Const(_) | Op::Residue | Op::Iota | Op::Degree(_) | Op::Keep { .. })
}

/// Whether an operator takes many times as long as a product.
pub(super) fn is_slow(op: Op) -> bool {
    match op {
        Op::Unary(f) => !matches!(f, Unary::Neg | Unary::Abs | Unary::Sign | Unary::Relu),
        op => matches!(op, Op::Binary(Binary::Div | Binary::Pow | Binary::Atan2)),
    }
}

/// What lies under a chain of operators that only choose which element to read.
fn under(ir: &Ir, mut node: NodeId, through_gathers: bool) -> NodeId {
    while ir[node].op.is_view() || through_gathers && matches!(ir[node].op, Op::Gather(_)) {
        node = ir[node].args[0];
    }
    node
}

/// For each node, whether a live table that is not shared reads it, perhaps through views.
fn read_by_rows(ir: &Ir, live: &[NodeId]) -> Vec<bool> {
    let mut is_read = vec![false; ir.nodes.len()];
    for &node in live.iter().filter(|&&node| ir[node].ty.set != SetId::SHARED) {
        ir[node].args.iter().for_each(|&arg| is_read[under(ir, arg, false).index()] = true);
    }
    is_read
}

/// For each node, whether a live table with longer rows reads it, perhaps through views.
fn widened(ir: &Ir, live: &[NodeId]) -> Vec<bool> {
    let mut is_widened = vec![false; ir.nodes.len()];
    for &node in live {
        for arg in ir[node].args.iter().map(|&arg| under(ir, arg, false)) {
            is_widened[arg.index()] |= ir[arg].ty.shape.size() < ir[node].ty.shape.size();
        }
    }
    is_widened
}

impl Roots {
    pub fn choose(ir: &Ir, results: &[NodeId], networks: Vec<Network>, choices: &Fusion) -> Self {
        let is_live = ir.ancestors(results.iter().copied());
        let live: Vec<NodeId> = ir.ids().filter(|node| is_live[node.index()]).collect();
        let (reasons, (scattered, relayed)) = (vec![None; ir.nodes.len()], Default::default());
        let mut roots = Self { reasons, choices: *choices, networks, scattered, relayed };
        for &node in &live {
            roots.mark_needs(ir, node);
            roots.mark_conversions(ir, node);
        }
        for result in results.iter().map(|&result| aliased(ir, result, false)) {
            let is_given = roots.reason(result) == Some(Reason::Given);
            roots.reasons[result.index()] = Some(if is_given { Reason::Given } else { Reason::Result });
        }
        roots.mark_scatters(ir, &live);

        // A view is never worth storing, so its uses count as its operand's.
        let mut uses = ir.use_counts(&is_live, results);
        for &view in live.iter().rev().filter(|&&node| ir[node].op.is_view() && !roots.has(node)) {
            uses[ir[view].args[0].index()] += uses[view.index()] - 1;
        }
        let (read_by_rows, is_widened) = (read_by_rows(ir, &live), widened(ir, &live));
        // An upper bound on each node's operators, which is made exact only when it passes the limit.
        let mut sizes = vec![1; ir.nodes.len()];
        for &node in &live {
            roots.limit_size(ir, node, &mut sizes);
            roots.mark_if_costly(ir, node, uses[node.index()], read_by_rows[node.index()]);
            roots.mark_if_narrow(ir, node, uses[node.index()] > 1 || is_widened[node.index()]);
        }
        roots
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.reasons[node.index()].is_some()
    }

    pub fn reason(&self, node: NodeId) -> Option<Reason> {
        self.reasons[node.index()]
    }

    pub fn mark(&mut self, node: NodeId, reason: Reason) {
        self.reasons[node.index()].get_or_insert(reason);
    }

    /// The nodes that are computed inside `top`, itself first, and the roots that they read. `None` past `limit`.
    pub fn inside(&self, ir: &Ir, top: NodeId, limit: usize) -> Option<(Vec<NodeId>, Vec<NodeId>)> {
        let (mut inner, mut read, mut seen, mut next) = (vec![top], Vec::new(), FxHashSet::default(), 0);
        while let Some(&node) = inner.get(next) {
            for &arg in ir[node].args.iter().filter(|&&arg| seen.insert(arg)) {
                if self.has(arg) { read.push(arg) } else { inner.push(arg) }
            }
            if inner.len() + read.len() > limit {
                return None;
            }
            next += 1;
        }
        Some((inner, read))
    }

    /// The network of which a root is a table, and so is in the order of its waves. Inputs and results are not.
    pub fn network_of(&self, ir: &Ir, root: NodeId) -> Option<Network> {
        let network = self.networks.iter().copied().find(|network| network.edges == ir[root].ty.set);
        network
            .or(self.relay_of(root).map(|(_, waves)| waves))
            .filter(|_| !matches!(self.reason(root), Some(Reason::Given | Reason::Result)))
    }

    /// Whether a node is a table of a network's edges, or of the vertices that its waves are cut by.
    pub fn is_near_network(&self, ir: &Ir, node: NodeId) -> bool {
        self.networks.iter().any(|network| [network.edges, ir.sets().map(network.by).to].contains(&ir[node].ty.set))
    }

    /// The ways in which a frame covers a node's row. Only near a network, where arithmetic takes the time and not
    /// memory, is a row worth the longer code of writing it out.
    pub fn covers(&self, ir: &Ir, node: NodeId, frame: Frame) -> Vec<Vec<Index>> {
        frame.covers(ir[node].ty.shape.size(), if self.is_near_network(ir, node) { self.choices.views } else { 1 })
    }

    pub fn is_scattered(&self, ir: &Ir, root: NodeId) -> bool {
        let terms = ir[root].args.first().map(|&terms| aliased(ir, terms, false));
        self.scattered.contains(&root)
            || terms.and_then(|terms| self.relay_of(terms)).is_some_and(|(sum, _)| sum == root)
    }

    pub fn relay(&mut self, ir: &Ir, sum: NodeId, waves: Network) {
        self.relayed.entry(aliased(ir, ir[sum].args[0], false)).or_insert((sum, waves));
    }

    /// The sum that these terms are relayed to, and their waves. Terms that are stored anyway need no relay.
    pub fn relay_of(&self, terms: NodeId) -> Option<(NodeId, Network)> {
        self.relayed.get(&terms).copied().filter(|_| !self.has(terms))
    }

    /// A sum by a network's other end cannot be a sweep of its own, unless the network's tables are stored for it.
    fn mark_scatters(&mut self, ir: &Ir, live: &[NodeId]) {
        if self.networks.is_empty() {
            return;
        }
        let (varies, mut needs_network) = (ir.varies(), vec![false; ir.nodes.len()]);
        for &node in live {
            let is_multiplied = matches!(self.reason(node), Some(Reason::EntersGemm | Reason::LeavesGemm));
            let follows = ir[node].args.iter().any(|arg| needs_network[arg.index()]);
            needs_network[node.index()] =
                self.network_of(ir, node).is_some() && (follows || is_multiplied && varies[node.index()]);
            let Op::Aggregate(Reduction::SUM, map) = ir[node].op else { continue };
            let terms = aliased(ir, ir[node].args[0], false);
            let is_plain = [node, terms].iter().all(|&table| ir.storage(table) == ir.declared.real);
            if follows && is_plain && self.network_of(ir, terms).is_some_and(|network| network.other == map) {
                self.mark(terms, Reason::Scattered);
                self.scattered.insert(node);
            }
        }
    }

    /// Marks what an operator cannot do without.
    fn mark_needs(&mut self, ir: &Ir, node: NodeId) {
        let (args, set) = (&ir[node].args, ir[node].ty.set);
        match ir[node].op {
            Op::Leaf(_) | Op::Table(_) => self.mark(node, Reason::Given),
            Op::Matmul { .. } | Op::Outer(_) => {
                self.mark(node, Reason::LeavesGemm);
                args.iter().for_each(|&arg| self.mark(aliased(ir, arg, true), Reason::EntersGemm));
            }
            Op::Exchange(_) => {
                [node, aliased(ir, args[0], false)].into_iter().for_each(|node| self.mark(node, Reason::Exchanged))
            }
            Op::Aggregate(..) => {
                self.mark(node, Reason::Aggregate);
                // A loss's row is one number made from many. Made where those are, it spares storing them.
                let rows = ir[args[0]].ty;
                if set == SetId::SHARED && rows.shape.size() == 1 && !ir.sets().is_edges(rows.set) {
                    self.mark_unless_free(ir, under(ir, args[0], false), Reason::Totalled);
                }
            }
            // Through a map that gives no target twice, nothing would be computed twice.
            Op::Gather(map) if !ir.sets().is_injective(map) => {
                self.mark_unless_free(ir, under(ir, args[0], true), Reason::Gathered);
            }
            Op::Pick => args.iter().for_each(|&arg| self.mark_unless_free(ir, under(ir, arg, true), Reason::Gathered)),
            Op::Reshape if ir[args[0]].ty.set != set => self.mark(args[0], Reason::Gathered),
            Op::Concat(_) if args.len() > 8 || !ir.sets().is_edges(set) => self.mark(node, Reason::Joined),
            _ => {}
        }
    }

    /// A kernel has one type of arithmetic, so an operand that is computed in the other comes from memory.
    fn mark_conversions(&mut self, ir: &Ir, node: NodeId) {
        for operand in ir[node].args.iter().map(|&arg| under(ir, arg, true)) {
            if ir.arithmetic(operand) != ir.arithmetic(node) {
                self.mark_unless_free(ir, operand, Reason::Converted);
            }
        }
    }

    fn mark_unless_free(&mut self, ir: &Ir, node: NodeId, reason: Reason) {
        if !is_free(ir[node].op) {
            self.mark(node, reason);
        }
    }

    /// Makes roots of a node's largest operands until it is within the limit.
    fn limit_size(&mut self, ir: &Ir, node: NodeId, sizes: &mut [usize]) {
        let args = &ir[node].args;
        if self.has(node) && matches!(ir[node].op, Op::Concat(_) | Op::Matmul { .. } | Op::Outer(_)) {
            return;
        }
        let size = |roots: &Self, arg: NodeId| if roots.has(arg) { 1 } else { sizes[arg.index()] };
        let mut total = 1 + args.iter().map(|&arg| size(self, arg)).sum::<usize>();
        while total > self.choices.root_ops {
            match self.inside(ir, node, self.choices.root_ops) {
                Some((inner, read)) => total = inner.len() + read.len(),
                None => {
                    let Some(&largest) = args.iter().filter(|&&arg| !self.has(arg)).max_by_key(|&&arg| size(self, arg))
                    else {
                        break;
                    };
                    let narrow = under(ir, largest, false);
                    self.mark(if self.has(narrow) { largest } else { narrow }, Reason::TooLarge);
                }
            }
        }
        sizes[node.index()] = total;
    }

    /// Marks a node that would be recomputed for each row, or for each of several uses, unless that is cheap.
    fn mark_if_costly(&mut self, ir: &Ir, node: NodeId, uses: u32, is_read_by_rows: bool) {
        let (op, ty) = (ir[node].op, ir[node].ty);
        if self.has(node) || is_free(op) || op.is_view() || matches!(op, Op::Gather(_)) {
            return;
        }
        if ty.set == SetId::SHARED && is_read_by_rows {
            if ty.shape.size() > 1 || self.measure(ir, node, 8).is_none_or(|cost| cost.widest > 1) {
                self.mark(node, Reason::Broadcast);
            }
        } else if uses > 1 && !self.is_cheap(ir, node) {
            self.mark(node, Reason::Reused);
        }
    }

    /// Marks a network's few numbers an edge that are worth storing, or at least computing apart from wide rows. One kind
    /// sums up a wide row, which a later pass would compute again. The other is read often and takes more than
    /// arithmetic, as a distance does.
    fn mark_if_narrow(&mut self, ir: &Ir, node: NodeId, is_read_often: bool) {
        let is_narrow = |node: NodeId| ir[node].ty.shape.size() * ir.storage(node).size() <= self.choices.narrow_bytes;
        let op = ir[node].op;
        if self.has(node) || op.is_view() || matches!(op, Op::Gather(_)) || !is_narrow(node) {
            return;
        }
        let is_costly = |inner: &NodeId| is_slow(ir[*inner].op) || matches!(ir[*inner].op, Op::Reduce(..));
        let is_worth_it = || match op {
            Op::Reduce(..) if !is_narrow(ir[node].args[0]) => true,
            _ => {
                is_read_often && self.inside(ir, node, usize::MAX).is_some_and(|(inner, _)| inner.iter().any(is_costly))
            }
        };
        if self.network_of(ir, node).is_some() && is_worth_it() {
            self.mark(node, Reason::Narrow);
        }
    }

    fn is_cheap(&self, ir: &Ir, node: NodeId) -> bool {
        let (choices, size) = (&self.choices, ir[node].ty.shape.size());
        if ir.sets().is_edges(ir[node].ty.set) {
            let Some(cost) = self.measure(ir, node, choices.edge_ops) else { return false };
            // A narrow row still costs a cache line.
            let row = cost.widest.max(16);
            let rows = if cost.widest_of_edges == row { choices.edge_rows_beside_table } else { choices.edge_rows };
            cost.loaded <= row * rows
        } else {
            let Some(cost) = self.measure(ir, node, choices.vertex_ops) else { return false };
            !cost.reduces && cost.loaded <= size + (size / 2).max(2)
        }
    }

    /// What recomputing a node takes, unless that is more than `limit` operators.
    fn measure(&self, ir: &Ir, node: NodeId, limit: usize) -> Option<Cost> {
        let (inner, read) = self.inside(ir, node, limit)?;
        // Shared values stay in the cache.
        let counts = |read: &&NodeId| ir[**read].ty.set != SetId::SHARED || ir[node].ty.set == SetId::SHARED;
        let sizes = || read.iter().filter(counts).map(|&read| ir[read].ty.shape.size());
        let reduces = inner.iter().any(|&inner| matches!(ir[inner].op, Op::Reduce(..)));
        let of_edges = read.iter().map(|&read| ir[read].ty).filter(|ty| ir.sets().is_edges(ty.set));
        let widest_of_edges = of_edges.map(|ty| ty.shape.size()).max().unwrap_or(0);
        Some(Cost { loaded: sizes().sum(), widest: sizes().max().unwrap_or(0), widest_of_edges, reduces })
    }
}

struct Cost {
    /// Elements read for each row, in all, from the widest table, and from the widest table of edges.
    loaded: usize,
    widest: usize,
    widest_of_edges: usize,
    reduces: bool,
}
