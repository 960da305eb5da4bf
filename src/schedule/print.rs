//! A schedule as text: what each step fuses, and what it stores and why.

use super::roots::Reason;
use super::{Domain, GemmKind, Kernel, Schedule, Step, Waves};
use crate::ir::{NodeId, Op, SetId};
use std::collections::BTreeSet;
use std::fmt::Write;

impl Schedule {
    /// The plan. `launch` says how a kernel is run on each target.
    pub fn text(&self, launch: impl Fn(&Kernel) -> String) -> String {
        let (mut out, mut number) = (String::new(), 0);
        for (title, steps) in ["once a graph", "each call", "backward call"].into_iter().zip(&self.phases) {
            if !steps.is_empty() {
                let _ = writeln!(out, "{title}:");
            }
            for step in steps {
                number += 1;
                let _ = write!(out, "{number:>3}. ");
                self.describe(step, &BTreeSet::new(), "     ", &launch, &mut out);
            }
        }
        out
    }

    fn describe(
        &self,
        step: &Step,
        scratch: &BTreeSet<NodeId>,
        indent: &str,
        launch: &dyn Fn(&Kernel) -> String,
        out: &mut String,
    ) {
        let _ = writeln!(out, "{}  [{}]", self.title(step), self.source(step).join(", "));
        match step {
            Step::Kernel(kernel) => {
                _ = writeln!(out, "{indent}fuses  {}\n{indent}launch {}", self.fused(kernel), launch(kernel))
            }
            Step::Waves(waves) => {
                for (number, inner) in (1..).zip(&waves.steps) {
                    let _ = write!(out, "{indent}{number:>3}. ");
                    self.describe(inner, &waves.scratch, &format!("{indent}     "), launch, out);
                }
                return;
            }
            _ => {}
        }
        for node in step.writes().into_iter().collect::<BTreeSet<_>>() {
            let why = self.roots.reason(node).unwrap_or(Reason::Scattered).text();
            let verb = if scratch.contains(&node) { "holds " } else { "stores" };
            let _ = writeln!(out, "{indent}{verb} %{} {}: {why}", node.0, self.ir.type_name(node));
        }
    }

    /// What kind of step it is, and over what.
    pub fn title(&self, step: &Step) -> String {
        let sets = self.ir.sets();
        match step {
            Step::Kernel(kernel) => {
                let frame = format!("{}x{}", kernel.frame().heads, kernel.frame().width);
                match kernel.domain {
                    Domain::Rows(SetId::SHARED) => format!("shared {frame}"),
                    Domain::Rows(set) => format!("rows {frame} of {}", sets.name(set)),
                    Domain::Sweep(map) if kernel.walks_groups(&self.ir) => {
                        format!("sweep {frame} of {} by {}", sets.name(sets.map(map).from), sets.map_name(map))
                    }
                    Domain::Sweep(map) => format!("total {frame} of {}", sets.name(sets.map(map).from)),
                }
            }
            Step::Exchange(exchanges) => exchanges.title(&self.ir),
            Step::Waves(Waves { network, .. }) => {
                format!("waves of {} by {}", sets.name(network.edges), sets.map_name(network.by))
            }
            Step::Scatter(scatter) => format!("scatter {}", self.ir.type_name(scatter.operand)),
            Step::Gemm(gemm) => {
                let kind = if gemm.kind == GemmKind::Outer { "outer" } else { "matmul" };
                format!("{kind} {}x{} of {}", gemm.widths[0], gemm.widths[1], sets.name(sets.map(gemm.map).from))
            }
        }
    }

    /// The pass, the layer and the user's line that a step comes from.
    pub fn source(&self, step: &Step) -> Vec<String> {
        let origin = step.origin(&self.ir);
        let layer = origin.near.and_then(|leaf| self.ir.leaf(leaf).name.rsplit_once('.')).map(|(layer, _)| layer);
        let pass = if origin.backward { "backward" } else { "forward" };
        let line = self.ir.source_line(origin.line);
        let line = format!("{}:{}", line.file, line.line);
        [Some(pass.into()), layer.map(|layer| layer.escape_debug().to_string()), Some(line)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The bytes written for each edge, other than results, when the least is stored.
    pub fn bytes_per_edge(&self) -> usize {
        let stored: BTreeSet<NodeId> = self.phases.iter().flatten().flat_map(Step::writes).collect();
        let per_edge = stored.into_iter().filter(|node| {
            let set = self.ir[*node].ty.set;
            let sets = self.ir.sets();
            let base = if let crate::ir::SetKind::Sorted(map) = sets.set(set) { sets.map(*map).from } else { set };
            sets.is_edges(base) && !self.results.contains(node)
        });
        per_edge.map(|node| self.ir[node].ty.shape.size() * self.ir.storage(node).size()).sum()
    }

    /// A kernel's operators, each with Seastar's type.
    fn fused(&self, kernel: &Kernel) -> String {
        let ir = &self.ir;
        let inside = kernel.members.iter().filter_map(|&member| self.roots.inside(ir, member, usize::MAX));
        let nodes: BTreeSet<NodeId> = inside.flat_map(|(inner, _)| inner).collect();
        let shown = nodes.into_iter().filter(|&node| !ir[node].op.is_view() && !matches!(ir[node].op, Op::Const(_)));
        shown.map(|node| format!("{}:{}", ir.seastar_type(node), ir.op_name(ir[node].op))).collect::<Vec<_>>().join(" ")
    }
}
