//! Chooses the roots: the nodes that are computed once. All others are recomputed inside each root that uses them.
//!
//! A root reaches memory only if a kernel other than its own needs it.

use crate::ir::{Ir, MapKind, NodeId, Op, SetId};
use crate::target::Fusion;
use rustc_hash::FxHashSet;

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
        }
    }
}

pub(super) struct Roots {
    reasons: Vec<Option<Reason>>,
    /// What they were chosen under, and so what the kernels that compute them are made under.
    pub choices: Fusion,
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

impl Roots {
    pub fn choose(ir: &Ir, results: &[NodeId], choices: &Fusion) -> Self {
        let is_live = ir.ancestors(results.iter().copied());
        let live: Vec<NodeId> = ir.ids().filter(|node| is_live[node.index()]).collect();
        let mut roots = Self { reasons: vec![None; ir.nodes.len()], choices: *choices };
        for &node in &live {
            roots.mark_needs(ir, node);
            roots.mark_conversions(ir, node);
        }
        results.iter().for_each(|&result| roots.mark(aliased(ir, result, false), Reason::Result));

        // A view is never worth storing, so its uses count as its operand's.
        let mut uses = ir.use_counts(&is_live, results);
        for &view in live.iter().rev().filter(|&&node| ir[node].op.is_view() && !roots.has(node)) {
            uses[ir[view].args[0].index()] += uses[view.index()] - 1;
        }
        let read_by_rows = read_by_rows(ir, &live);
        // An upper bound on each node's operators, which is made exact only when it passes the limit.
        let mut sizes = vec![1; ir.nodes.len()];
        for &node in &live {
            roots.limit_size(ir, node, &mut sizes);
            roots.mark_if_costly(ir, node, uses[node.index()], read_by_rows[node.index()]);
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
