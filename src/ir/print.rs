//! The operator graph as text and as a Graphviz picture.

use super::{End, Ir, MapKind, NodeId, Op, SetId};
use std::fmt::Write;

impl Ir {
    /// The nodes that `roots` depend on, a line each.
    pub fn listing(&self, roots: &[(String, NodeId)]) -> String {
        let live = self.ancestors(roots.iter().map(|root| root.1));
        let lines = self.ids().filter(|node| live[node.index()]).map(|node| self.line(node));
        let results = roots.iter().map(|(name, node)| format!("{name:?} = %{}", node.0));
        lines.chain(results).map(|line| line + "\n").collect()
    }

    pub fn line(&self, id: NodeId) -> String {
        let node = &self[id];
        let args: String = node.args.iter().map(|arg| format!(" %{}", arg.0)).collect();
        format!("%{} = {}{args} : {}", id.0, self.op_name(node.op), self.type_name(id))
    }

    pub fn type_name(&self, id: NodeId) -> String {
        format!("{}{:?}", self.sets().name(self[id].ty.set), self[id].ty.shape)
    }

    pub fn op_name(&self, op: Op) -> String {
        let through = |map| self.sets().map_name(map);
        match op {
            Op::Leaf(leaf) => format!("{:?}", self.leaf(leaf).name),
            Op::Const(bits) => format!("{:?}", f64::from_bits(bits)),
            Op::Table(_) => "table".into(),
            Op::Iota => "iota".into(),
            Op::Training => "training".into(),
            Op::Degree(map) => format!("degree.{}", through(map)),
            Op::Keep { .. } => "keep".into(),
            Op::Unary(f) => f.name().into(),
            Op::Binary(f) => f.name().into(),
            Op::Select => "select".into(),
            Op::Cast(dtype) => format!("cast.{dtype}"),
            Op::Residue => "residue".into(),
            Op::Pick => "pick".into(),
            Op::Expand => "expand".into(),
            Op::Reshape => "reshape".into(),
            Op::Transpose(a, b) => format!("transpose.{a}.{b}"),
            Op::Slice { axis, start } => format!("slice.{axis}+{start}"),
            Op::Concat(axis) => format!("concat.{axis}"),
            Op::Reduce(fold, axis) => format!("{}.axis{axis}", fold.name()),
            Op::Gather(map) => through(map),
            Op::Aggregate(reduction, map) => format!("{}.{}", reduction.name(), through(map)),
            Op::Matmul { transposed, .. } => if transposed { "matmul.t" } else { "matmul" }.into(),
            Op::Outer(_) => "outer".into(),
            Op::Exchange(exchange) => exchange.name(),
            Op::Detach => "detach".into(),
            Op::Separable => "separable".into(),
            Op::Anchor(_) => "anchor".into(),
            Op::Grad => "grad".into(),
        }
    }

    /// Seastar's type of an operator: read at the Source or Destination, on an Edge, Aggregating, or a Parameter.
    /// V is work on a vertex table.
    pub fn seastar_type(&self, id: NodeId) -> char {
        match self[id].op {
            Op::Aggregate(..) => 'A',
            Op::Gather(map) if matches!(self.sets().map(map).kind, MapKind::End(_, End::Src)) => 'S',
            Op::Gather(map) if matches!(self.sets().map(map).kind, MapKind::End(_, End::Dst)) => 'D',
            _ if self[id].ty.set == SetId::SHARED => 'P',
            _ if self.sets().is_edges(self[id].ty.set) => 'E',
            _ => 'V',
        }
    }

    /// The same nodes as [`Self::listing`], in the DOT language.
    pub fn dot(&self, roots: &[(String, NodeId)]) -> String {
        let live = self.ancestors(roots.iter().map(|root| root.1));
        let mut out = String::from("digraph {\n  node [shape=box, style=filled, fontname=monospace];\n");
        for id in self.ids().filter(|node| live[node.index()]) {
            let kind = self.seastar_type(id);
            let colour = match kind {
                'S' | 'D' => "lightblue",
                'E' => "khaki",
                'A' => "salmon",
                'P' => "gainsboro",
                _ => "white",
            };
            let label = quoted_for_dot(&format!("{kind}: {}\n{}", self.op_name(self[id].op), self.type_name(id)));
            let _ = writeln!(out, "  n{} [label={label}, fillcolor={colour}];", id.0);
            self[id].args.iter().for_each(|arg| _ = writeln!(out, "  n{} -> n{};", arg.0, id.0));
        }
        for (index, (name, node)) in roots.iter().enumerate() {
            let label = quoted_for_dot(name);
            let _ = writeln!(
                out,
                "  r{index} [label={label}, shape=ellipse, fillcolor=palegreen];\n  n{} -> r{index};",
                node.0
            );
        }
        out + "}\n"
    }
}

/// A DOT string in which `text` stays text: no escape or entity in it is interpreted.
fn quoted_for_dot(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n"))
}
