//! The loop that every pass is.

use super::builder::Builder;
use super::staying::staying_products;
use crate::ir::{Args, Ir, NodeId, Op};

/// An operator graph with the nodes that are wanted of it.
#[derive(Clone)]
pub(crate) struct Goal {
    pub ir: Ir,
    pub results: Vec<NodeId>,
}

/// A node of the source graph on its way into the new one.
pub(super) struct Visit<'a> {
    pub id: NodeId,
    /// Its operands' copies.
    pub args: &'a [NodeId],
    /// The copy of each earlier live node.
    pub copies: &'a [NodeId],
    source: &'a Goal,
}

impl Visit<'_> {
    /// Copies the node as it is, through the rewrites.
    pub fn copy(&self, builder: &mut Builder) -> NodeId {
        let node = &self.source.ir[self.id];
        builder.node(node.op, self.args, Some(node.ty))
    }
}

/// Copies the nodes that the results need, each by `visit`, and returns the results' copies.
pub(super) fn rebuild(
    source: &Goal,
    builder: &mut Builder,
    mut visit: impl FnMut(&mut Builder, &Visit<'_>) -> NodeId,
) -> Vec<NodeId> {
    let ir = &source.ir;
    // For each live node, how many `grad`s lie between it and a result.
    let mut pending: Vec<Option<u8>> = vec![None; ir.nodes.len()];
    source.results.iter().for_each(|result| pending[result.index()] = Some(0));
    for id in ir.ids().rev() {
        let Some(above) = pending[id.index()] else { continue };
        let here = Some(above.saturating_add(u8::from(ir[id].op == Op::Grad)));
        ir[id].args.iter().for_each(|arg| pending[arg.index()] = pending[arg.index()].max(here));
    }
    let stays = staying_products(ir, &source.results, |id| pending[id.index()].is_some());
    let mut copies = vec![NodeId(u32::MAX); ir.nodes.len()];
    for id in ir.ids() {
        let Some(pending) = pending[id.index()] else { continue };
        (builder.origin, builder.pending) = (ir[id].origin, pending);
        let args: Args = ir[id].args.iter().map(|arg| copies[arg.index()]).collect();
        copies[id.index()] = visit(builder, &Visit { id, args: &args, copies: &copies, source });
        builder.staying.extend(stays[id.index()].then_some(copies[id.index()]));
    }
    source.results.iter().map(|result| copies[result.index()]).collect()
}
