//! The bytes that a step moves if no row is found in a cache twice, and the operations of a matmul.

use crate::ir::{Exchange, Ir, NodeId, SetId};
use crate::schedule::{Kernel, Row, RowId, Stage, Step};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Each is a sum of terms: so many for each row of a set.
#[derive(Serialize, Deserialize)]
pub(crate) struct Traffic {
    bytes: Vec<(SetId, i64)>,
    flops: Vec<(SetId, i64)>,
}

impl Traffic {
    pub fn of(ir: &Ir, step: &Step) -> Self {
        let table = |node: NodeId| (ir[node].ty.set, (ir[node].ty.shape.size() * ir.storage(node).size()) as i64);
        match step {
            Step::Kernel(kernel) => Self { bytes: kernel_bytes(ir, kernel), flops: Vec::new() },
            Step::Gemm(gemm) => Self {
                bytes: ir[gemm.node].args.iter().copied().chain([gemm.node]).map(table).collect(),
                flops: vec![(ir.sets().map(gemm.map).from, (2 * gemm.stack * gemm.widths[0] * gemm.widths[1]) as i64)],
            },
            Step::Scatter(scatter) => {
                Self { bytes: vec![table(scatter.operand), table(scatter.node)], flops: Vec::new() }
            }
            Step::Waves(waves) => {
                let (bytes, flops): (Vec<_>, Vec<_>) =
                    waves.steps.iter().map(|step| Self::of(ir, step)).map(|part| (part.bytes, part.flops)).unzip();
                Self { bytes: bytes.concat(), flops: flops.concat() }
            }
            Step::Exchange(exchanges) => {
                let terms = |(kind, &node): (Exchange, &NodeId)| {
                    let [(after, bytes), (before, _)] = [node, ir[node].args[0]].map(table);
                    match kind {
                        Exchange::Halo => vec![(after, bytes), (before, -bytes)],
                        Exchange::Return(_) => vec![(before, bytes), (after, -bytes)],
                        Exchange::AllReduce(_) => vec![(after, bytes)],
                    }
                };
                Self { bytes: exchanges.kinds(ir).zip(&exchanges.nodes).flat_map(terms).collect(), flops: Vec::new() }
            }
        }
    }

    /// The bytes and the operations, for sets of these sizes.
    pub fn total(&self, count: impl Fn(SetId) -> usize) -> [f64; 2] {
        let term = |&(set, each): &(SetId, i64)| count(set) as f64 * each as f64;
        [&self.bytes, &self.flops].map(|terms| terms.iter().map(term).fold(0.0, |sum, term| sum + term))
    }
}

fn kernel_bytes(ir: &Ir, kernel: &Kernel) -> Vec<(SetId, i64)> {
    let set_of = |row: RowId| match (kernel.rows[row.index()], kernel.domain.map()) {
        (Row::Shared, _) => SetId::SHARED,
        (_, Some(map)) if kernel.row_stage(row) == Stage::Loop => ir.sets().map(map).from,
        _ => kernel.domain.set(ir),
    };
    let places = || kernel.loads().chain(kernel.stores.iter().map(|(place, _)| *place));
    let tables: BTreeSet<_> =
        places().map(|place| (place.node, place.row, place.row_size * place.dtype.size())).collect();
    let rows: BTreeSet<RowId> = places().map(|place| place.row).collect();
    let indexed = rows.into_iter().filter(|row| matches!(kernel.rows[row.index()], Row::Via(..)));
    let moved = tables.into_iter().map(|(_, row, bytes)| (row, bytes)).chain(indexed.map(|row| (row, 4)));
    moved.map(|(row, bytes)| (set_of(row), bytes as i64)).collect()
}
