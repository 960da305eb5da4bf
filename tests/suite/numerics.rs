//! Inputs on which a careless rewrite loses digits or range, or a mask lets NaN through.

use crate::support::*;
use sunstar::nn::*;
use sunstar::*;

on_each_device!(
    a_difference_is_taken_before_its_product,
    a_separable_difference_gives_the_same_on_small_rows,
    no_factor_leaves_a_sum_to_overflow,
    a_tiny_weight_of_a_softmax_by_hand_keeps_its_gradient,
    a_recomputed_score_keeps_its_bits,
    a_saturated_softmax_has_no_gradient,
    saturated_transformer_keeps_its_gradients,
    masked_rows_reach_no_gradient,
    a_clamp_at_one_end_masks_the_vertices_that_no_edge_reads,
    work_on_no_edges_has_no_gradient,
    a_deviation_of_close_products_keeps_its_gradient,
    an_operand_that_cancels_itself_takes_no_digits_from_others,
);

/// The outputs of one step. `f` is given an input for each of `tables`, which are a row's shape and all rows' elements.
fn step<const IN: usize, const OUT: usize>(
    device: &Device,
    graph: &Graph,
    tables: [(&[usize], &[f64]); IN],
    f: impl for<'t> Fn(Scope<'t>, Edges<'t>, [Value<'t>; IN]) -> [Value<'t>; OUT],
) -> [Vec<f64>; OUT] {
    let names: [String; OUT] = std::array::from_fn(|at| format!("y{at}"));
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let inputs = std::array::from_fn(|at| vertices.input(&format!("x{at}"), tables[at].0));
        names.iter().zip(f(t, t.edges("g", vertices, vertices), inputs)).for_each(|(name, y)| t.output(name, y));
    })
    .unwrap();
    let inputs = tables.iter().enumerate().fold(Inputs::new().graph("g", graph), |inputs, (at, (row, values))| {
        let rows = values.len() / row.iter().product::<usize>();
        inputs.tensor(&format!("x{at}"), &tensor(device, [&[rows], *row].concat(), values))
    });
    let outputs = program.step(&mut program.init(device, 0).unwrap(), &inputs, names.each_ref().map(String::as_str));
    outputs.unwrap().each_ref().map(numbers)
}

fn sum<'t>(g: Edges<'t>, message: impl Fn(Neighbor<'t>, Vertex<'t>) -> Value<'t>) -> Value<'t> {
    g.update(|v| v.in_neighbors().map(|u| message(u, v)).sum())
}

fn attend<'t>(g: Edges<'t>, score: Value<'t>, dropout: f64, x: Value<'t>) -> Value<'t> {
    g.update(|v| {
        let weights = v.in_neighbors().map(|u| u.edge(score)).softmax();
        v.in_neighbors().zip(weights).map(|(u, weight)| weight.dropout(dropout) * u.get(x)).sum()
    })
}

fn total(x: Value<'_>) -> Value<'_> {
    x.flatten().sum(0).rows().sum()
}

fn ring() -> Graph {
    Graph::new(3, [(1, 0), (2, 1), (0, 2)]).unwrap()
}

fn a_difference_is_taken_before_its_product(device: &Device) {
    let places = [500_000.0, 5_400_000.0, 500_000.5, 5_400_000.0, 500_000.0, 5_400_000.5];
    let [dw, ways @ ..] = step(device, &ring(), [(&[2], &places)], |t, g, [x]| {
        let w = t.constant([0.3, 0.7]).reshape([2, 1]);
        let y = sum(g, |u, v| (u.get(x) - v.get(x)).matmul(w));
        [
            total(y.square()).grad(w),
            y,
            sum(g, |u, v| (u.get(x) + -v.get(x)).matmul(w)),
            sum(g, |u, v| u.get(x) - v.get(x)).matmul(w),
            g.map(|u, v| (u.get(x) - v.get(x)).matmul(w)),
            EdgeConv::new(|_, e| e.matmul(concat([w * 0.0, w], 0))).apply(t, g, x),
        ]
    });
    ways.iter().for_each(|y| assert_close("the product", y, &[0.15, 0.2, -0.35], 2e-7));
    assert_close("the gradient", &dw, &[-0.05, 0.55], 5e-7);
}

fn a_separable_difference_gives_the_same_on_small_rows(device: &Device) {
    let [y, dw] = step(device, &ring(), [(&[2], &[0.0, 0.0, 0.5, 0.0, 0.0, 0.5])], |t, g, [x]| {
        let w = t.constant([0.3, 0.7]).reshape([2, 1]);
        let y = g.map(|u, v| (u.get(x) - v.get(x)).separable().matmul(w));
        [y, total(y.square()).grad(w)]
    });
    assert_close("the product", &y, &[0.15, 0.2, -0.35], 5e-7);
    assert_close("the gradient", &dw, &[-0.05, 0.55], 5e-7);
}

fn no_factor_leaves_a_sum_to_overflow(device: &Device) {
    let one_edge = Graph::new(2, [(0, 1)]).unwrap();
    let [y, ds, dx] = step(device, &one_edge, [(&[1], &[85.0, 0.0]), (&[1], &[100.0, 0.0])], |_, g, [s, x]| {
        let z = sum(g, |u, _| u.get(s).exp());
        let y = sum(g, |u, v| u.get(s).exp() / v.get(z) * u.get(x));
        [y, total(y).grad(s), total(y).grad(x)]
    });
    assert_close("a softmax by hand", &[y, dx].concat(), &[0.0, 100.0, 1.0, 0.0], 1e-7);
    assert!(ds[0].abs() < 2e-5, "{ds:?}");

    let four_edges = Graph::new(2, [(0, 1); 4]).unwrap();
    let ways = step(device, &four_edges, [(&[1], &[2e38, 2e-38])], |_, g, [x]| {
        [
            sum(g, |u, v| u.get(x) * v.get(x)),
            sum(g, |u, v| u.get(x) / v.get(x).pow(-1.0)),
            sum(g, |u, _| u.get(x) * 2e-38),
        ]
    });
    ways.iter().for_each(|y| assert_close("a small factor", y, &[0.0, 16.0], 5e-7));
}

/// The weight is e^-110, which no `f32` holds, but its gradient is 1e20 times that.
fn a_tiny_weight_of_a_softmax_by_hand_keeps_its_gradient(device: &Device) {
    let (graph, large) = (Graph::new(3, [(0, 2), (1, 2)]).unwrap(), f64::from(1e20f32));
    let [ds] = step(device, &graph, [(&[1], &[-80.0, 30.0, 0.0]), (&[1], &[large, 0.0, 0.0])], |_, g, [s, x]| {
        let z = sum(g, |u, _| u.get(s).exp());
        [total(sum(g, |u, v| u.get(s).exp() / v.get(z) * u.get(x))).grad(s)]
    });
    assert_close("the score's gradient", &ds[..1], &[large * (-110f64).exp()], 1e-6);
}

/// With one edge, the weight is 1 only if a score less its own maximum is 0.
fn a_recomputed_score_keeps_its_bits(device: &Device) {
    let one_edge = Graph::new(2, [(0, 1)]).unwrap();
    for width in [4, 7, 16] {
        for (large, small) in [(65_536.0, 17.0), (4096.0, 1.0)] {
            let q = [vec![large], vec![small; width - 1]].concat().repeat(4);
            let [y, dq] = step(device, &one_edge, [(&[2, width], &q), (&[2, 2], &[1.0; 8])], |_, g, [q, x]| {
                let score = g.map(|u, v| v.get(q).dot(u.get(q)).reshape([1, 2]));
                let best = g.update(|v| v.in_neighbors().map(|u| u.edge(score) * u.get(x)).max());
                [attend(g, score, 0.0, x), total(best).grad(q)]
            });
            assert_eq!(y, [[0.0; 4], [1.0; 4]].concat(), "width {width}");
            assert_eq!(dq, q.iter().map(|q| 2.0 * q).collect::<Vec<_>>(), "width {width}");
        }
    }
}

fn a_saturated_softmax_has_no_gradient(device: &Device) {
    // Vertex 1 has one edge. The other edge of vertex 2 has a score that is far lower.
    let (graph, keys) = (Graph::new(3, [(0, 1), (1, 2), (0, 2)]).unwrap(), [[9e4; 16], [8e4; 16], [0.0; 16]].concat());
    let tables: [(&[usize], &[f64]); 3] = [(&[16], &[1.0; 48]), (&[16], &keys), (&[16], &[1.1; 48])];
    let [y, gradients @ ..] = step(device, &graph, tables, |_, g, [q, k, x]| {
        let (each, whole) = g.map(|u, v| (v.get(q) * u.get(k), v.get(q).dot(u.get(k))));
        let slope = |score, dropout| total(attend(g, score, dropout, x) * 0.7).grad(q);
        [attend(g, each, 0.6, x), slope(each, 0.6), slope(each, 0.0), slope(whole, 0.1), slope(whole, 0.0)]
    });
    assert!(y.iter().any(|y| (y - 2.75).abs() < 1e-6), "{y:?}");
    assert_eq!(gradients, [[0.0; 48]; 4]);
}

/// On such input PyG in `f32` is within 6e-7 of the largest gradient.
fn saturated_transformer_keeps_its_gradients(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(0);
    let graph = Graph::new(300, (0..1200).map(|edge| (rng.usize(..300), edge / 4))).unwrap();
    let scales = [1.0, 3e3, 1.0, 1.0, 1.0, 9e4, 1.0, 1.0].into_iter().cycle();
    let x: Vec<f64> = random(2400, 1).into_iter().zip(scales).map(|(x, scale)| x * scale).collect();
    let [found, exact] = [device, &Device::reference()].map(|device| {
        step(device, &graph, [(&[8], &x), (&[16], &random(4800, 2))], |t, g, [x, cotangent]| {
            let loss = total(TransformerConv::new(8).heads(2).dropout(0.6).apply(t, g, x) * cotangent);
            Sgd::new(0.1).minimize(t, loss);
            let weights: Vec<Value<'_>> =
                t.gradients(loss).into_iter().map(|(.., gradient)| gradient.flatten()).collect();
            [loss.grad(x), concat(weights, 0)]
        })
    });
    assert_close("the input's gradient", &found[0], &exact[0], 8.0 * 6e-7);
    assert_close("the weights' gradients", &found[1], &exact[1], 8.0 * 6e-7);
}

fn masked_rows_reach_no_gradient(device: &Device) {
    for bad in [f64::NAN, f64::INFINITY] {
        for (x, y) in [([1.0, 2.0, 3.0], [2.0, bad, 5.0]), ([1.0, bad, 3.0], [2.0, 0.0, 5.0])] {
            let tables: [(&[usize], &[f64]); 3] = [(&[1], &x), (&[1], &y), (&[1], &[1.0, 0.0, 1.0])];
            let [dx, found @ ..] = step(device, &ring(), tables, |t, g, [x, y, mask]| {
                let (w, mask) = (t.constant([1.0]), mask.ne(0.0));
                let loss = squared_error(w * x, y).rows_where(mask).mean();
                let dense = squared_error(x.matmul(w.reshape([1, 1])), y).rows_where(mask).mean();
                let chosen = total(mask.select((w * x - y).square(), 0.0)) / 2.0;
                let edges = total(sum(g, |u, _| u.get(mask).select((w * u.get(x) - u.get(y)).square(), 0.0))) / 2.0;
                [loss.grad(x), loss, loss.grad(w), dense.grad(w), chosen.grad(w), edges.grad(w)]
            });
            assert_eq!(found.concat(), [2.5, -7.0, -7.0, -7.0, -7.0], "{x:?} and {y:?}");
            assert_eq!(dx, [-1.0, 0.0, -2.0]);
        }
    }
}

fn a_clamp_at_one_end_masks_the_vertices_that_no_edge_reads(device: &Device) {
    let graph = Graph::new(3, [(0, 1), (1, 0)]).unwrap();
    let [dx, dw] = step(device, &graph, [(&[1], &[0.25, 2.0, f64::NAN])], |t, g, [x]| {
        let w = t.constant([2.0]);
        let scaled = x * w;
        let y = total(sum(g, |u, _| u.get(scaled).clamp(0.0, 1.0)));
        [y.grad(x), y.grad(w)]
    });
    assert_eq!((dx, dw), (vec![2.0, 0.0, 0.0], vec![0.25]));
}

fn work_on_no_edges_has_no_gradient(device: &Device) {
    let [dx] = step(device, &Graph::new(2, [(0, 0); 0]).unwrap(), [(&[1], &[f64::NAN, 1.0])], |_, g, [x]| {
        let mean = x.rows().mean();
        [total(g.map(|_, v| v.get(mean)).tanh()).grad(x)]
    });
    assert_eq!(dx, [0.0, 0.0]);
}

/// The messages are 4096 and one or two 1024ths more, which `f32` holds, as it does their mean and their differences.
fn a_deviation_of_close_products_keeps_its_gradient(device: &Device) {
    let graph = Graph::new(4, [(0, 3), (1, 3), (2, 3)]).unwrap();
    let x = [2048.0, 2048.0 + 0.5f64.powi(11), 2048.0 + 0.5f64.powi(10), 0.0];
    let [dx] = step(device, &graph, [(&[1], &x)], |t, g, [x]| {
        let w = t.constant([2.0]).reshape([1, 1]);
        let deviation = g.update(|v| v.in_neighbors().map(|u| (u.get(x) - v.get(x)).matmul(w)).std());
        [(total(deviation) * 0.7).grad(x)]
    });
    // The slope of a deviation is (m - mean) / (n * deviation).
    let slope = 0.7 * 2.0 / 6f64.sqrt();
    assert_close("the gradient", &dx, &[-slope, 0.0, slope, 0.0], 5e-7);
}

fn an_operand_that_cancels_itself_takes_no_digits_from_others(device: &Device) {
    let [dx] = step(device, &ring(), [(&[1], &[1.0, 2.0, 3.0])], |_, g, [x]| {
        let nothing = sum(g, |u, _| (u.get(x) - u.get(x)) * 1e9);
        [total(nothing + x * 0.25).grad(x)]
    });
    assert_eq!(dx, [0.25; 3]);
}

/// Added in turn, a thousand copies of some of these numbers are 200 roundings off.
#[test]
fn a_long_sum_of_like_terms_keeps_its_digits() {
    let graph = Graph::new(2, [(0, 1); 1000]).unwrap();
    let terms: Vec<f64> = (0..64).map(|at| f64::from(1.0 + at as f32 / 67.0)).collect();
    let [sums] = step(&Device::cpu(), &graph, [(&[64], &terms.repeat(2))], |_, g, [x]| [sum(g, |u, _| u.get(x))]);
    for (sum, term) in sums[64..].iter().zip(terms) {
        assert!((sum / (1000.0 * term) - 1.0).abs() < 50.0 * 0.5f64.powi(24), "{sum} for {term}");
    }
}
