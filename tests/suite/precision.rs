//! Side computations in `f64` keep their digits and range in a program that is otherwise `f32`.

use crate::support::*;
use sunstar::*;

on_each_device!(
    numbers_and_counts_keep_their_digits_beside_a_double,
    a_gradient_is_double_where_its_value_is,
    a_double_input_has_a_gradient_of_any_size,
    no_matmul_takes_in_a_double_weight,
);

const TIMES: [i64; 3] = [1_700_000_001, 1_700_000_004, 1_700_000_011];

struct Given<'t> {
    t: Scope<'t>,
    /// 0>1, 1>2, 2>0 and 0>2.
    g: Edges<'t>,
    time: Value<'t>,
    /// Days since 1970: 19675, 19675 and 19673.
    day: Value<'t>,
    /// 0.1, 0.7 and 0.3.
    x: Value<'t>,
}

fn evaluate(device: &Device, body: impl for<'t> Fn(Given<'t>) -> Value<'t>) -> Vec<f64> {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, time) = (t.edges("g", vertices, vertices), vertices.with_dtype(DType::I64).input("time", [1]));
        t.output("y", body(Given { t, g, time, day: vertices.ids("day", 30_000), x: vertices.input("x", [1]) }));
    })
    .unwrap();
    let inputs = Inputs::new()
        .graph("g", &Graph::new(3, [(0, 1), (1, 2), (2, 0), (0, 2)]).unwrap())
        .tensor("time", &Tensor::new(device, [3], &TIMES).unwrap())
        .tensor("day", &Tensor::new(device, [3], &[19_675i64, 19_675, 19_673]).unwrap())
        .tensor("x", &tensor(device, [3], &[0.1, 0.7, 0.3]));
    numbers(&program.run(&program.init(device, 0).unwrap(), &inputs, "y").unwrap())
}

fn numbers_and_counts_keep_their_digits_beside_a_double(device: &Device) {
    let seconds = evaluate(device, |Given { time, day, .. }| (time - (day * 86_400.0 + 1.0)).cast(DType::F32));
    assert_eq!(seconds, [80_000.0, 80_003.0, 252_810.0]);
    let since = evaluate(device, |Given { time, x, .. }| {
        (time - x.gt(0.5).select(1_700_000_003.0, 1_700_000_000.5)).cast(DType::F32)
    });
    assert_eq!(since, [0.5, 1.0, 10.5]);
    let back = evaluate(device, |Given { g, time, .. }| {
        let three = g.update(|v| v.in_degree() * 0.0 + 3.0);
        (time * (1.0 / three) * three - 1_700_000_000.0).cast(DType::F32)
    });
    assert_close("a third, three times", &back, &[1.0, 4.0, 11.0], 1e-6);
}

/// The slope is the sum of `x * (t[v] - t[u])`, whose parts are a billion times as large.
fn a_gradient_is_double_where_its_value_is(device: &Device) {
    let slope = evaluate(device, |Given { t, g, time, x, .. }| {
        let rate = t.param("rate", [1], Init::Const(0.5));
        let turns = g.map(|u, v| (v.get(time) * rate - u.get(time) * rate).cast(DType::F32) * u.get(x));
        turns.rows().sum().grad(rate)
    });
    assert_close("on edges", &slope, &[0.1 * 3.0 + 0.7 * 7.0 - 0.3 * 10.0 + 0.1 * 10.0], 1e-6);
    let slope = evaluate(device, |Given { t, time, x, .. }| {
        let rate = t.param("rate", [1], Init::Const(0.5));
        ((time * rate - time.rows().min() * rate).cast(DType::F32) * x).rows().sum().grad(rate)
    });
    assert_close("on vertices", &slope, &[0.7 * 3.0 + 0.3 * 10.0], 1e-6);
}

fn a_double_input_has_a_gradient_of_any_size(device: &Device) {
    let program = Program::trace(|t| {
        t.output("y", (t.with_dtype(DType::F64).input("mass", [1]) * 1e-60).cast(DType::F32));
    })
    .unwrap();
    let inputs = Inputs::new().tensor("mass", &Tensor::new(device, [1], &[3e60]).unwrap());
    let vjp = program.vjp(&["y"], &["mass"]).unwrap();
    let (y, pullback) = vjp.forward(&program.init(device, 0).unwrap(), &inputs, Mode::Eval).unwrap();
    let slope = pullback.backward(&[tensor(device, [1], &[2.0])]).unwrap();
    assert_eq!((numbers(&y[0]), numbers(&slope[0])), (vec![3.0], vec![2e-60]));
}

/// The weights are far beyond an `f32`, and their mean is not.
fn no_matmul_takes_in_a_double_weight(device: &Device) {
    for on_edges in [true, false] {
        let means = evaluate(device, |Given { t, g, time, x, .. }| {
            let (w, weight) = (t.constant([1.0; 8]).reshape([1, 8]), time.pow(6.0));
            let h = x.matmul(w);
            let mean = g.update(|v| {
                let rows = v.in_neighbors().map(|u| if on_edges { (u.get(x) * v.get(x)).matmul(w) } else { u.get(h) });
                rows.zip(v.in_neighbors()).map(|(row, u)| row * u.get(weight)).sum()
                    / v.in_neighbors().map(|u| u.get(weight)).sum()
            });
            mean.cast(DType::F32).mean(0)
        });
        assert_close("the means", &means, if on_edges { &[0.03, 0.07, 0.12] } else { &[0.3, 0.1, 0.4] }, 1e-6);
    }
}
