//! The ablation: six ways to sum all neighbours' features.

use crate::layers::baseline;
use crate::machine::{BLOCK, Cost, Machine};
use crate::report::Report;
use crate::{Edges, Outcome};
use sunstar::{Inputs, Program, Tensor};

/// Features, and their sums. They are small integers, so every order of adding gives exactly those.
///
/// Each row is `a + b * column`, for two numbers of its own, which makes the sums cheap to know.
fn problem(edges: &Edges, width: usize) -> [Vec<f32>; 2] {
    let mut rng = fastrand::Rng::with_seed(0);
    let columns: Vec<i32> = (0..width).map(|_| rng.i32(-8..=8)).collect();
    let rows: Vec<[i32; 2]> = (0..edges.vertices).map(|_| [rng.i32(-8..=8), rng.i32(-1..=1)]).collect();
    let mut sums = vec![[0; 2]; edges.vertices];
    for (&src, &dst) in edges.src.iter().zip(&edges.dst) {
        (0..2).for_each(|part| sums[dst as usize][part] += rows[src as usize][part]);
    }
    [rows, sums].map(|rows| rows.iter().flat_map(|[a, b]| columns.iter().map(move |c| (a + b * c) as f32)).collect())
}

pub struct Sum<'a> {
    report: &'a Report,
    edges: &'a Edges,
    width: usize,
    features: Vec<f32>,
    expected: Vec<f32>,
}

impl<'a> Sum<'a> {
    pub fn new(report: &'a Report, edges: &'a Edges, width: usize) -> Self {
        let [features, expected] = problem(edges, width);
        Self { report, edges, width, features, expected }
    }

    pub fn handwritten(&self, machine: &impl Machine) -> Outcome {
        let &Self { edges, width, ref features, .. } = self;
        let (src, dst) = (machine.upload(&edges.src)?, machine.upload(&edges.dst)?);
        let (x, y) = (machine.upload(features)?, machine.zeros(features.len())?);
        let [src_at, dst_at, x_at, y_at] = [&src, &dst, &x, &y].map(|buffer| machine.address(buffer));

        let module = machine.compile(&baseline(1, width))?;
        let tables = [edges.src.len() as u64, src_at, dst_at, x_at, 0, 0, 0, y_at, 0, 0, 0, 0, 0, 0, 0, 0];
        let cost = machine.measure(|| {
            machine.clear(&y)?;
            // SAFETY: this kernel uses only the edges, `x` and `y`, which have a row for each vertex.
            unsafe { machine.launch(&module, "sum", edges.src.len() * width, &tables) }
        })?;
        self.finish("edge-parallel", cost, machine.download(&y)?)?;

        if let Some(resident) = machine.resident_blocks() {
            let (group, source) = (BLOCK.min(1 << width.ilog2()), include_str!("../../kernels/vertex_parallel.cu"));
            let module = machine
                .compile(&format!("#define WIDTH {width}\n#define GROUP {group}\n#define BLOCK {BLOCK}\n{source}"))?;
            let mut offsets = vec![0];
            edges.degrees.iter().for_each(|degree| offsets.push(offsets[offsets.len() - 1] + degree));
            let mut order: Vec<u32> = (0..edges.vertices as u32).collect();
            order.sort_by_key(|&vertex| std::cmp::Reverse(edges.degrees[vertex as usize]));
            let (offsets, order, counter) = (machine.upload(&offsets)?, machine.upload(&order)?, machine.zeros(1)?);
            let [offsets_at, order_at, counter_at] = [&offsets, &order, &counter].map(|buffer| machine.address(buffer));
            let (tables, threads) =
                ([edges.vertices as u64, offsets_at, src_at, order_at, x_at, y_at, counter_at], edges.vertices * group);
            for (variant, kernel, threads) in [
                ("groups of 256", "fixed", edges.vertices * BLOCK),
                ("adaptive groups", "adaptive", threads),
                ("sorted, atomic counter", "sorted_atomic", threads.min(resident * BLOCK)),
                ("sorted, dynamic blocks", "sorted_dynamic", threads),
            ] {
                // Or a kernel that did nothing would pass on the last one's result.
                machine.clear(&y)?;
                let cost = machine.measure(|| {
                    if kernel == "sorted_atomic" {
                        machine.clear(&counter)?;
                    }
                    // SAFETY: the tables describe one graph, and `fixed` gets exactly a block for each vertex.
                    unsafe { machine.launch(&module, kernel, threads, &tables) }
                })?;
                self.finish(variant, cost, machine.download(&y)?)?;
            }
        }
        Ok(())
    }

    pub fn generated(&self, machine: &impl Machine) -> Outcome {
        let &Self { edges, width, ref features, .. } = self;
        let program = Program::trace(|t| {
            let vertices = t.vertices("vertices");
            let x = vertices.input("x", [width]);
            t.output("y", t.edges("graph", vertices, vertices).update(|v| v.in_neighbors().map(|u| u.get(x)).sum()));
        })?;
        let x = Tensor::new(machine.device(), [edges.vertices, width], features)?;
        let (state, inputs) =
            (program.init(machine.device(), 0)?, Inputs::new().graph("graph", &edges.graph).tensor("x", &x));
        let (cost, y) = machine.measure_ours(|| program.run(&state, &inputs, "y"))?;
        self.finish("sunstar", cost, y.to_vec()?)
    }

    fn finish(&self, variant: &str, cost: Cost, found: Vec<f32>) -> Outcome {
        if found != self.expected {
            return Err(format!("{variant}: the sum of width {} is wrong", self.width).into());
        }
        self.report.row(self.edges, ("sum", self.width, 1), variant, &cost);
        Ok(())
    }
}
