//! Matmuls of tables that are nearly all zeros, which the CPU skips.

use crate::support::*;
use sunstar::*;

const ROWS: usize = 2100;

/// One element in sixty is not zero.
fn bags(width: usize) -> Vec<f64> {
    random(ROWS * width, 1)
        .iter()
        .map(|x| if x.abs() < 1.0 / 60.0 { x * 50.0 } else { 0.0 })
        .map(|x| f64::from(x as f32))
        .collect()
}

/// `x w` and its gradient for `w`, which is stored as it is used or transposed.
fn multiply(device: &Device, dtype: DType, transposed: bool, [x, w, cotangent]: [&[f64]; 3]) -> [Vec<f64>; 2] {
    let (from, to) = (x.len() / ROWS, cotangent.len() / ROWS);
    let shape = if transposed { [to, from] } else { [from, to] };
    let program = Program::trace(|t| {
        let t = t.with_dtype(dtype);
        let w = t.input("w", shape);
        t.output("y", t.vertices("rows").input("x", [from]).matmul(if transposed { w.transpose(0, 1) } else { w }));
    })
    .unwrap();
    let inputs =
        Inputs::new().tensor("x", &typed(device, dtype, [ROWS, from], x)).tensor("w", &typed(device, dtype, shape, w));
    let vjp = program.vjp(&["y"], &["w"]).unwrap();
    let (y, pullback) = vjp.forward(&program.init(device, 0).unwrap(), &inputs, Mode::Eval).unwrap();
    [numbers(&y[0]), numbers(&pullback.backward(&[typed(device, dtype, [ROWS, to], cotangent)]).unwrap()[0])]
}

#[test]
fn skipping_zeros_changes_no_product() {
    for (from, to, dtype) in [(64, 1, DType::F32), (301, 7, DType::F64), (200, 139, DType::F32), (801, 16, DType::F32)]
    {
        for (transposed, is_finite) in [(false, true), (true, true), (false, false), (true, false)] {
            let (mut x, mut w, mut cotangent) = (bags(from), random(from * to, 2), random(ROWS * to, 3));
            x[5 * from + 3] = if is_finite { 0.0 } else { f64::NAN };
            // Zero times infinity is NaN, so here nothing may be skipped.
            if !is_finite {
                (w[from * to - 1], cotangent[ROWS * to - 1]) = (f64::INFINITY, f64::NAN);
            }
            let [found, expected] = [Device::cpu(), Device::reference()]
                .map(|device| multiply(&device, dtype, transposed, [&x, &w, &cotangent]));
            for (found, expected) in found.iter().zip(&expected) {
                assert_close(&format!("{from} by {to}, {transposed}, {is_finite}"), found, expected, 1e-5);
            }
        }
    }
}

#[test]
fn a_rows_bits_do_not_depend_on_the_others_zeros() {
    let (sparse, w, cotangent) = (bags(300), random(300 * 20, 2), random(ROWS * 20, 3));
    let dense = [&sparse[..10 * 300], &random((ROWS - 10) * 300, 4)].concat();
    let [one, other] = [sparse, dense].map(|x| multiply(&Device::cpu(), DType::F32, true, [&x, &w, &cotangent]));
    assert_eq!(one[0][..10 * 20], other[0][..10 * 20]);
}
