//! One table of every operator, each with its meaning in plain Rust.
//!
//! An operator is applied on each edge to the source's and the destination's row, so its gradient goes through both
//! sweeps. Values are checked against the plain Rust, and gradients against its finite differences.

use crate::support::*;
use sunstar::nn::*;
use sunstar::*;

on_each_device!(elementwise, along_axes, reductions, elementary_functions_are_accurate, casts_round_to_nearest);

const HEADS: usize = 3;
const WIDTH: usize = 5;

struct Operator {
    name: &'static str,
    traced: for<'t> fn(Value<'t>, Value<'t>) -> Value<'t>,
    plain: fn(&[f64], &[f64]) -> Vec<f64>,
}

macro_rules! table {
    ($a:ident, $b:ident; $($traced:expr => $plain:expr,)*) => {
        vec![$(Operator {
            name: stringify!($traced),
            traced: |$a, $b| { let _ = $b; $traced },
            plain: |$a, $b| { let _ = $b; $plain },
        }),*]
    };
}

macro_rules! elementwise {
    ($a:ident, $b:ident; $($traced:expr => $plain:expr,)*) => {
        table!($a, $b; $($traced => $a.iter().zip($b).map(|(&$a, &$b)| { let _ = $b; $plain }).collect(),)*)
    };
}

fn elementwise(device: &Device) {
    let table = elementwise! { a, b;
        a + b => a + b,
        1.0 - a - b => 1.0 - a - b,
        -a * b => -a * b,
        a / (b + 2.0) => a / (b + 2.0),
        2.0 / (a + 2.0) => 2.0 / (a + 2.0),
        (a + 1.5).pow(b) => (a + 1.5).powf(b),
        (a + 1.5).pow(-0.5) + b.pow(3.0) + a.square() => (a + 1.5).powf(-0.5) + b.powi(3) + a * a,
        (a + b + 2.5).sqrt() => (a + b + 2.5).sqrt(),
        a.abs() * b.sign() => a.abs() * b.signum(),
        (a * 3.0).floor() * b => (a * 3.0).floor() * b,
        (a * b).exp() => (a * b).exp(),
        (a * b).exp_m1() => (a * b).exp_m1(),
        (a + b + 2.5).ln() => (a + b + 2.5).ln(),
        (a * b * 0.9).ln_1p() => (a * b * 0.9).ln_1p(),
        a.sin() * b.cos() => a.sin() * b.cos(),
        (a * b * 0.9).acos() => (a * b * 0.9).acos(),
        a.atan2(b) + a.atan2(-2.0) => a.atan2(b) + a.atan2(-2.0),
        (a + b).tanh() => (a + b).tanh(),
        (a + b).sigmoid() => sigmoid(a + b),
        (a + b).erf() => libm::erf(a + b),
        (a + b).relu() => (a + b).max(0.0),
        (a + b).leaky_relu(0.2) => (a + b).max(0.2 * (a + b)),
        (a + b).elu() => if a + b > 0.0 { a + b } else { (a + b).exp() - 1.0 },
        (a + b).softplus() => (1.0 + (a + b).exp()).ln(),
        (a + b).silu() => (a + b) * sigmoid(a + b),
        (a + b).gelu() => (a + b) * libm::erfc(-(a + b) / 2f64.sqrt()) / 2.0,
        a.maximum(b * 0.5) - a.minimum(0.1) => a.max(b * 0.5) - a.min(0.1),
        (a + b).clamp(-0.5, 0.25) => (a + b).clamp(-0.5, 0.25),
        a.lt(-b).select(a, b * 2.0) => if a < -b { a } else { b * 2.0 },
        a * (a.le(0.1) + 2.0 * a.gt(b - 0.1) + 4.0 * b.ge(0.2)) => a * (f64::from(a <= 0.1) + 2.0 * f64::from(a > b - 0.1) + 4.0 * f64::from(b >= 0.2)),
        b * (a.sign().eq(1.0) + 2.0 * a.sign().ne(b.sign())) => b * (f64::from(a > 0.0) + 2.0 * f64::from(a * b < 0.0)),
    };
    table.chunks(5).for_each(|operators| check_operators(device, operators));
}

fn along_axes(device: &Device) {
    let table = table! { a, b;
        (a * b).sum(0) => columns(&times(a, b)).map(|column| column.iter().sum()).collect(),
        (a * b).mean(-1) => times(a, b).chunks(WIDTH).map(mean).collect(),
        a.max(0) * b.min(0) => columns(a).zip(columns(b)).map(|(a, b)| max(&a) * min(&b)).collect(),
        a.max(1) * b.min(1) => a.chunks(WIDTH).zip(b.chunks(WIDTH)).map(|(a, b)| max(a) * min(b)).collect(),
        (a * b).norm(1) => times(a, b).chunks(WIDTH).map(|row| dot(row, row).sqrt()).collect(),
        a.dot(b) => a.chunks(WIDTH).zip(b.chunks(WIDTH)).map(|(a, b)| dot(a, b)).collect(),
        (a * b).softmax(1) => times(a, b).chunks(WIDTH).flat_map(softmax).collect(),
        (a * b).log_softmax(0).transpose(0, 1) => columns(&times(a, b)).flat_map(|column| softmax(&column)).map(f64::ln).collect(),
        a.argmax(1) * b.sum(1) => a.chunks(WIDTH).zip(b.chunks(WIDTH)).map(|(a, b)| argmax(a) as f64 * b.iter().sum::<f64>()).collect(),
        b.flatten().pick(a.flatten().argmax(0)) => vec![b[argmax(a)]],
        a.flatten().argmax(0).one_hot() * b.flatten() => (0..b.len()).map(|at| if at == argmax(a) { b[at] } else { 0.0 }).collect(),
        a.slice(1, 1..3) * b.slice(0, 2..).slice(1, ..=1) => a.chunks(WIDTH).flat_map(|row| times(&row[1..3], &b[10..12])).collect(),
        concat([a, b.slice(1, 4..)], 1).tanh() => a.chunks(WIDTH).zip(b.chunks(WIDTH)).flat_map(|(a, b)| [a, &b[4..]].concat()).map(f64::tanh).collect(),
        a.reshape([WIDTH, HEADS]) * b.transpose(1, 0) => times(a, &columns(b).flatten().collect::<Vec<_>>()),
        a.slice(1, ..1).broadcast([HEADS, WIDTH]).sin() * b => a.chunks(WIDTH).zip(b.chunks(WIDTH)).flat_map(|(a, b)| b.iter().map(|b| a[0].sin() * b)).collect(),
        a.matmul(b.transpose(0, 1)) => a.chunks(WIDTH).flat_map(|a| b.chunks(WIDTH).map(|b| dot(a, b))).collect(),
        cross_entropy(b.flatten(), a.flatten().argmax(0)) => vec![-softmax(b)[argmax(a)].ln()],
        squared_error(a, b) => vec![mean(&a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).collect::<Vec<_>>())],
        binary_cross_entropy_with_logits(a, b.abs()) => {
            vec![mean(&a.iter().zip(b).map(|(&a, b)| -b.abs() * sigmoid(a).ln() - (1.0 - b.abs()) * sigmoid(-a).ln()).collect::<Vec<_>>())]
        },
    };
    table.chunks(3).for_each(|operators| check_operators(device, operators));
}

/// Several operators share a program, to save compiling.
fn check_operators(device: &Device, operators: &[Operator]) {
    let graph = awkward_graph(9, 0, 1);
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [HEADS, WIDTH]));
        operators
            .iter()
            .for_each(|operator| t.output(operator.name, g.map(|u, v| (operator.traced)(u.get(x), v.get(x)))));
    });
    let names: Vec<&str> = operators.iter().map(|operator| operator.name).collect();
    compare(device, &program.unwrap(), &names, &graph, |output, x| {
        let row = |vertex: usize| &x[vertex * HEADS * WIDTH..][..HEADS * WIDTH];
        graph.edges().flat_map(|(u, v)| (operators[output].plain)(row(u), row(v))).collect()
    });
}

fn reductions(device: &Device) {
    type Reduction = (&'static str, for<'t> fn(Each<'t, Value<'t>>) -> Value<'t>, fn(&[f64]) -> f64);
    let table: [Reduction; 8] = [
        ("sum", |each| each.sum(), |x| x.iter().sum()),
        ("mean", |each| each.mean(), mean),
        ("max", |each| each.max(), max),
        ("min", |each| each.min(), min),
        ("var", |each| each.var(), variance),
        ("std", |each| each.std(), |x| variance(x).sqrt()),
        ("count", |each| each.sum() * each.count(), |x| x.iter().sum::<f64>() * x.len() as f64),
        ("softmax", |each| each.softmax().zip(each).map(|(a, x)| a * x).sum(), |x| dot(&softmax(x), x)),
    ];
    let (graph, size) = (awkward_graph(9, 1100, 2), HEADS * WIDTH);
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("g", vertices, vertices), vertices.input("x", [HEADS, WIDTH]));
        for (name, traced, _) in table {
            t.output(name, g.update(|v| traced(v.in_neighbors().map(|u| u.get(x)))));
            t.output(&format!("{name} of rows"), traced(x.rows_where(g.update(|v| v.in_degree().gt(0.0)))));
        }
    })
    .unwrap();
    let lists: Vec<Vec<usize>> =
        (0..9).map(|vertex| graph.edges().filter(|edge| edge.1 == vertex).map(|edge| edge.0).collect()).collect();
    let reached = [(0..9).filter(|&vertex| !lists[vertex].is_empty()).collect::<Vec<_>>()];
    for (name, _, plain) in table {
        compare(device, &program, &[name, &format!("{name} of rows")], &graph, |output, x| {
            let reduce = |list: &Vec<usize>, at: usize| {
                list.first().map_or(0.0, |_| plain(&list.iter().map(|u| x[u * size + at]).collect::<Vec<_>>()))
            };
            [&lists[..], &reached][output].iter().flat_map(|list| (0..size).map(|at| reduce(list, at))).collect()
        });
    }
}

/// Checks outputs against `plain(output, x)`, and their gradient for a random cotangent against its differences.
fn compare(
    device: &Device,
    program: &Program,
    names: &[&str],
    graph: &Graph,
    plain: impl Fn(usize, &[f64]) -> Vec<f64>,
) {
    let x = random(graph.source_count() * HEADS * WIDTH, 3);
    let inputs = Inputs::new().graph("g", graph).tensor("x", &tensor(device, [graph.source_count(), HEADS, WIDTH], &x));
    let (outputs, pullback) =
        program.vjp(names, &["x"]).unwrap().forward(&program.init(device, 0).unwrap(), &inputs, Mode::Eval).unwrap();
    for (at, name) in names.iter().enumerate() {
        let expected = plain(at, &x);
        assert_close(name, &numbers(&outputs[at]), &expected, 2e-5);
        let cotangent = random(expected.len(), 4);
        let own = |(other, output): (usize, &Tensor)| {
            tensor(
                device,
                output.shape(),
                &if other == at { cotangent.clone() } else { vec![0.0; output.shape().iter().product()] },
            )
        };
        let gradient = pullback.backward(&outputs.iter().enumerate().map(own).collect::<Vec<_>>()).unwrap();
        let slope = |element: usize| {
            let moved = |step: f64| {
                dot(
                    &plain(
                        at,
                        &x.iter().enumerate().map(|(at, x)| x + step * f64::from(at == element)).collect::<Vec<_>>(),
                    ),
                    &cotangent,
                )
            };
            (moved(1e-6) - moved(-1e-6)) / 2e-6
        };
        assert_close(
            &format!("the gradient of {name}"),
            &numbers(&gradient[0]),
            &(0..x.len()).map(slope).collect::<Vec<_>>(),
            1e-4,
        );
    }
}

fn elementary_functions_are_accurate(device: &Device) {
    type Function = (&'static str, for<'t> fn(Value<'t>) -> Value<'t>, fn(f64) -> f64);
    let table: [Function; 11] = [
        ("exp", |x| x.exp(), f64::exp),
        ("exp_m1", |x| x.exp_m1(), f64::exp_m1),
        ("ln", |x| x.ln(), f64::ln),
        ("ln_1p", |x| x.ln_1p(), f64::ln_1p),
        ("tanh", |x| x.tanh(), f64::tanh),
        ("erf", |x| x.erf(), libm::erf),
        ("sigmoid", |x| x.sigmoid(), sigmoid),
        ("softplus", |x| x.softplus(), |x| if x > 40.0 { x } else { x.exp().ln_1p() }),
        ("sqrt", |x| x.sqrt(), f64::sqrt),
        ("sin", |x| x.sin(), f64::sin),
        ("cos", |x| x.cos(), f64::cos),
    ];
    let program = Program::trace(|t| {
        let x = t.vertices("vertices").input("x", [8]);
        table.iter().for_each(|(name, traced, _)| t.output(name, traced(x)));
    })
    .unwrap();
    let spread = (-1400..1280)
        .map(|step| 2f64.powf(f64::from(step) / 10.0))
        .chain((1..=1000).map(|step| f64::from(step) * 0.0887));
    let sizes = spread.chain([0.0, 1.0, f64::INFINITY, f64::NAN]).map(|x| f64::from(x as f32));
    let x: Vec<f64> = sizes.flat_map(|x| [x, -x]).collect();
    let inputs = Inputs::new().tensor("x", &tensor(device, [x.len() / 8, 8], &x));
    let outputs = program.run(&program.init(device, 0).unwrap(), &inputs, table.map(|function| function.0)).unwrap();
    for ((name, _, plain), output) in table.iter().zip(&outputs) {
        for (&x, found) in x.iter().zip(numbers(output)) {
            let expected = f64::from(plain(x) as f32);
            // Results within a few times the least normal number may be flushed to 0.
            let agrees = approx::relative_eq!(found, expected, epsilon = 3e-38, max_relative = 1e-6);
            assert!(agrees || found.is_nan() && expected.is_nan(), "{name}({x:e}) is {found:e}, not {expected:e}");
        }
    }
}

fn casts_round_to_nearest(device: &Device) {
    let program = Program::trace(|t| {
        let x = t.vertices("vertices").input("x", [4]);
        [("f16", DType::F16), ("bf16", DType::BF16), ("i64", DType::I64), ("bool", DType::Bool)]
            .into_iter()
            .for_each(|(name, dtype)| t.output(name, x.cast(dtype)));
    })
    .unwrap();
    // Every pattern of the upper 16 bits, with lower bits on and around both formats' ties.
    let x: Vec<f32> = (0..1u32 << 16)
        .flat_map(|high| [0, 0x1000, 0x3001, 0x8000].map(|low| f32::from_bits(high << 16 | low)))
        .collect();
    let inputs = Inputs::new().tensor("x", &Tensor::new(device, [1 << 16, 4], &x).unwrap());
    let outputs = program.run(&program.init(device, 0).unwrap(), &inputs, ["f16", "bf16", "i64", "bool"]).unwrap();
    let plain: [fn(f32) -> f64; 4] = [
        |x| half::f16::from_f32(x).to_f64(),
        |x| half::bf16::from_f32(x).to_f64(),
        |x| x as i64 as f64,
        |x| f64::from(x != 0.0),
    ];
    for (output, plain) in outputs.iter().zip(plain) {
        assert_close(&format!("{output:?}"), &numbers(output), &x.iter().map(|&x| plain(x)).collect::<Vec<_>>(), 0.0);
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn times(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a * b).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    times(a, b).iter().sum()
}

fn columns(x: &[f64]) -> impl Iterator<Item = Vec<f64>> + use<> {
    (0..WIDTH).map(|column| x.iter().copied().skip(column).step_by(WIDTH).collect()).collect::<Vec<_>>().into_iter()
}

fn mean(x: &[f64]) -> f64 {
    x.iter().sum::<f64>() / x.len() as f64
}

fn variance(x: &[f64]) -> f64 {
    let centre = mean(x);
    mean(&x.iter().map(|x| (x - centre).powi(2)).collect::<Vec<_>>())
}

fn max(x: &[f64]) -> f64 {
    x[argmax(x)]
}

fn min(x: &[f64]) -> f64 {
    x.iter().copied().fold(f64::INFINITY, f64::min)
}

fn argmax(x: &[f64]) -> usize {
    (0..x.len()).fold(0, |best, at| if x[at] > x[best] { at } else { best })
}

fn softmax(x: &[f64]) -> Vec<f64> {
    let total: f64 = x.iter().map(|x| x.exp()).sum();
    x.iter().map(|x| x.exp() / total).collect()
}
