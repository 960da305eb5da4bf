//! GCN's and GAT's work on the graph, without their matmuls. Sunstar and the baseline check each other.

use crate::machine::Machine;
use crate::report::Report;
use crate::{Edges, Outcome};
use sunstar::{Inputs, Mode, Program, Tensor};

/// Of the largest element. The baseline adds a hub's edges one by one, in any order.
const TOLERANCE: f32 = 1e-3;

pub fn baseline(heads: usize, width: usize) -> String {
    format!("#define HEADS {heads}\n#define WIDTH {width}\n{}", include_str!("../../kernels/edge_parallel.h"))
}

pub fn compare(machine: &impl Machine, report: &Report, edges: &Edges, width: usize) -> Outcome {
    let heads = [8, 4, 2].into_iter().find(|heads| width.is_multiple_of(*heads) && width / heads >= 8).unwrap_or(1);
    let gcn = Layer { attends: false, heads: 1, width };
    [gcn, Layer { attends: true, heads, width: width / heads }]
        .iter()
        .try_for_each(|layer| layer.compare(machine, report, edges))
}

struct Layer {
    attends: bool,
    heads: usize,
    /// Of one head.
    width: usize,
}

impl Layer {
    /// GAT's scores are `left + right`. GCN's `left` is each vertex's scale.
    fn program(&self) -> sunstar::Result<Program> {
        Program::trace(|t| {
            let vertices = t.vertices("vertices");
            let (g, x) = (t.edges("graph", vertices, vertices), vertices.input("x", [self.heads, self.width]));
            let [left, right] = ["left", "right"].map(|name| vertices.input(name, [self.heads, 1]));
            let y = g.update(|v| match self.attends {
                true => {
                    let weights = v.in_neighbors().map(|u| (u.get(left) + v.get(right)).leaky_relu(0.2)).softmax();
                    v.in_neighbors().zip(weights).map(|(u, weight)| weight * u.get(x)).sum()
                }
                false => v.in_neighbors().map(|u| u.get(left) * u.get(x)).sum() * v.get(left),
            });
            t.output("y", y);
        })
    }

    fn compare(&self, machine: &impl Machine, report: &Report, edges: &Edges) -> Outcome {
        let (&Self { attends, heads, width }, device) = (self, machine.device());
        let (row, count, mut rng) = (heads * width, edges.src.len(), fastrand::Rng::with_seed(0));
        let [x, dy, mut left, right] = [row, row, heads, heads]
            .map(|size| (0..edges.vertices * size).map(|_| 2.0 * rng.f32() - 1.0).collect::<Vec<f32>>());
        let mut weights = vec![0.0; count * heads];
        if !attends {
            left = edges.degrees.iter().map(|&degree| (degree.max(1) as f32).powf(-0.5)).collect();
            weights = edges.src.iter().zip(&edges.dst).map(|(&u, &v)| left[u as usize] * left[v as usize]).collect();
        }

        let table = |numbers: &[f32], width| Tensor::new(device, [edges.vertices, heads, width], numbers);
        let inputs = Inputs::new().graph("graph", &edges.graph).tensor("x", &table(&x, width)?);
        let inputs = inputs.tensor("left", &table(&left, 1)?).tensor("right", &table(&right, 1)?);
        let (program, cotangents) = (self.program()?, [table(&dy, width)?]);
        let state = program.init(device, 0)?;
        let vjp = program.vjp(&["y"], if attends { &["x", "left", "right"] } else { &["x"] })?;
        let (forward, (outputs, pullback)) = machine.measure_ours(|| vjp.forward(&state, &inputs, Mode::Eval))?;
        let (backward, gradients) = machine.measure_ours(|| pullback.backward(&cotangents))?;

        // In the order of `Tables`.
        let mut buffers = vec![machine.upload(&edges.src)?, machine.upload(&edges.dst)?];
        for numbers in [&x, &dy, &left, &right] {
            buffers.push(machine.upload(numbers)?);
        }
        for size in [row, row, heads, heads, heads, heads, heads] {
            buffers.push(machine.zeros(edges.vertices * size)?);
        }
        buffers.extend([machine.upload(&weights)?, machine.zeros(weights.len())?]);
        let [.., y, dx, d_left, d_right, top, total, dot, _, _] = &buffers[..] else { unreachable!() };
        let tables: Vec<u64> = [count as u64].into_iter().chain(buffers.iter().map(|at| machine.address(at))).collect();
        let module = machine.compile(&baseline(heads, width))?;
        // GCN clears only the first table, and has no narrow kernels.
        let pass = |cleared: &[_], narrow: &[&str], wide: &str| {
            machine.measure(|| {
                cleared[..if attends { cleared.len() } else { 1 }].iter().try_for_each(|&at| machine.clear(at))?;
                let kernels = narrow.iter().filter(|_| attends).map(|&kernel| (kernel, heads)).chain([(wide, row)]);
                for (kernel, columns) in kernels {
                    // SAFETY: each table has a row of its size for each vertex or edge.
                    unsafe { machine.launch(&module, kernel, count * columns, &tables) }?;
                }
                Ok(())
            })
        };
        let their_forward = pass(&[y, top, total], &["score", "exponentiate", "normalize"], "weighted_sum")?;
        let their_backward = pass(&[dx, d_left, d_right, dot], &["weight_back", "score_back"], "weighted_sum_back")?;

        let name = if attends { "GAT" } else { "GCN" };
        for (at, (ours, theirs)) in outputs.iter().chain(&gradients).zip([y, dx, d_left, d_right]).enumerate() {
            if !agree(&ours.to_vec()?, &machine.download(theirs)?) {
                return Err(format!("{name} of width {row}: result {at} differs from the baseline's").into());
            }
        }
        let passes =
            [("forward", 1, their_forward, forward), ("backward", 1 + usize::from(attends), their_backward, backward)];
        for (direction, sweeps, theirs, ours) in passes {
            let task = (&*format!("{name} {direction}"), row, sweeps);
            report.row(edges, task, "edge-parallel", &theirs);
            report.row(edges, task, "sunstar", &ours);
        }
        Ok(())
    }
}

fn agree(ours: &[f32], theirs: &[f32]) -> bool {
    let largest = theirs.iter().fold(0f32, |largest, x| largest.max(x.abs()));
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= TOLERANCE * largest)
}
