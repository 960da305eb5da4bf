//! The operators' values, and their refusals.

use crate::support::*;
use crate::{RECORDED, assert_refused, cases, wave, waves};
use sunstar::*;

/// The recorded numbers have 11 digits.
const TOLERANCE: f64 = 1e-9;

/// The result of a program in `f64` on the reference, whose input "x" has these rows.
fn on_rows(width: usize, rows: &[f64], body: impl Fn(Value<'_>) -> Value<'_>) -> Vec<f64> {
    let trace = |t: Scope<'_>| t.output("y", body(t.with_dtype(DType::F64).vertices("rows").input("x", [width])));
    let (program, device) = (Program::trace(trace).unwrap(), Device::reference());
    let inputs = Inputs::new().tensor("x", &typed(&device, DType::F64, [rows.len() / width, width], rows));
    numbers(&program.run(&program.init(&device, 0).unwrap(), &inputs, "y").unwrap())
}

#[test]
fn harmonics_are_e3nns() {
    let vectors = [wave(0, 6), vec![0.0, -2.0, 0.0, 0.0, 0.0, 0.0]].concat();
    for (degree, expected) in cases("harmonics ") {
        let degree = degree.parse().unwrap();
        let found = on_rows(3, &vectors, |x| x.spherical_harmonics(degree));
        assert_close(&format!("degree {degree}"), &found, expected, TOLERANCE);
        let as_channels =
            on_rows(12, &vectors, |x| x.reshape([4, 3]).transpose(0, 1).spherical_harmonics(degree).transpose(0, 1));
        assert_close(&format!("degree {degree} as channels"), &as_channels, expected, TOLERANCE);
    }
}

#[test]
fn tensor_products_are_e3nns() {
    for (degrees, expected) in cases("product ") {
        let [a, b, c] = Vec::from_iter(degrees.split(' ').map(|word| word.parse::<usize>().unwrap()))[..] else {
            panic!("{degrees}")
        };
        let row = [wave(1, 4 * a + 2), wave(2, 4 * b + 2)].concat();
        let found = on_rows(row.len(), &row, |x| {
            let both = x.reshape([row.len() / 2, 2]).split(0, [2 * a + 1, 2 * b + 1]);
            let pairs = [(both[0], both[1]), (both[0], both[1].slice(1, ..1)), (both[0].slice(1, ..1), both[1])];
            concat(pairs.map(|(left, right)| left.tensor_product(right, c)), 0)
        });
        assert_close(degrees, &found, expected, TOLERANCE);
    }
}

#[test]
fn cross_is_pytorchs() {
    let found = on_rows(9, &[wave(1, 6), wave(2, 3)].concat(), |x| {
        let parts = x.split(-1, [6, 3]);
        parts[0].reshape([3, 2]).cross(parts[1].reshape([3, 1]), 0)
    });
    assert_close("cross", &found, &RECORDED["cross"], TOLERANCE);
}

#[test]
fn einsum_is_numpys_whichever_operands_are_shared() {
    let device = Device::reference();
    for (equation, expected) in cases("einsum ") {
        let length = |letter| [3, 4, 2, 5, 9, 8]["ijkhcd".find(letter).unwrap()];
        let shape = |letters: &str| if letters.is_empty() { vec![1] } else { letters.chars().map(length).collect() };
        let (operands, result) = equation.split_once("->").unwrap();
        let shapes: Vec<Vec<usize>> = operands.split(',').map(shape).collect();
        for shared in 0..1 << shapes.len() {
            let is_shared = |at: usize| shared >> at & 1 == 1;
            let program = Program::trace(|t| {
                let (t, mut values) = (t.with_dtype(DType::F64), Vec::new());
                let rows = t.vertices("rows");
                for (at, shape) in shapes.iter().enumerate() {
                    let name = at.to_string();
                    values.push(if is_shared(at) { t.input(&name, shape) } else { rows.input(&name, shape) });
                }
                let y = einsum(equation, values);
                assert_eq!(y.shape(), shape(result), "{equation}");
                t.output("y", y);
            })
            .unwrap();
            let inputs = shapes.iter().enumerate().fold(Inputs::new(), |inputs, (at, shape)| {
                let shape = [&[1][..usize::from(!is_shared(at))], shape].concat();
                inputs.tensor(&at.to_string(), &waves(&device, DType::F64, at, &shape))
            });
            let found = program.run(&program.init(&device, 0).unwrap(), &inputs, "y").unwrap();
            assert_close(equation, &numbers(&found), expected, TOLERANCE);
        }
    }
}

#[test]
fn radial_functions_are_e3nns_and_pygs() {
    let r = [0.25, 1.5, 3.0, 3.9];
    assert_close("bessel", &on_rows(1, &r, |r| r.bessel_basis(5, 4.0)), &RECORDED["bessel"], TOLERANCE);
    assert_close("gaussian", &on_rows(1, &r, |r| r.gaussian_basis(5, 4.0)), &RECORDED["gaussian"], TOLERANCE);
    for (power, expected) in cases("polynomial ") {
        assert_close(power, &on_rows(1, &r, |r| r.polynomial_cutoff(power.parse().unwrap(), 4.0)), expected, TOLERANCE);
    }
    let cosine = on_rows(1, &[0.0, 1.0, 1.5, 3.0, 5.0], |r| r.cosine_cutoff(3.0));
    assert_close("cosine", &cosine, &[1.0, 0.75, 0.5, 0.0, 0.0], TOLERANCE);
    let limit = [1.0, 2.0].map(|n| n * std::f64::consts::FRAC_PI_2);
    assert_close("bessel at 0", &on_rows(1, &[0.0], |r| r.bessel_basis(2, 2.0)), &limit, TOLERANCE);
}

#[test]
fn the_polynomial_cutoff_ends_with_two_zero_derivatives() {
    let found = on_rows(1, &[4.0 - 1e-9, 4.0, 7.0, f64::INFINITY], |r| {
        let value = r.polynomial_cutoff(6, 4.0);
        let slope = value.rows().sum().grad(r);
        concat([value, slope, slope.rows().sum().grad(r)], 0)
    });
    assert!(found[..3].iter().all(|x| x.abs() < 1e-7) && found[3..].iter().all(|&x| x == 0.0), "{found:?}");
}

#[test]
fn a_zero_vector_has_finite_derivatives() {
    let found = on_rows(3, &[0.0; 3], |x| {
        let y = x.spherical_harmonics(2).sum(0).flatten() + x.norm(0).bessel_basis(3, 4.0).sum(0);
        let slope = y.rows().sum().grad(x);
        concat([slope, slope.sum(0).rows().sum().grad(x)], 0)
    });
    assert!(found.iter().all(|x| x.is_finite()), "{found:?}");
}

#[test]
fn mistakes_are_named() {
    type Mistake = for<'t> fn(Value<'t>, Value<'t>) -> Value<'t>;
    let mistakes: [(Mistake, &str); 21] = [
        (|x, _| x.split(1, [2, 1])[1], "cannot split axis 1 of a row of shape [3, 4] into [2, 1]"),
        (|x, _| x.split(1, [4, 0])[1], "none is 0"),
        (|x, v| x.cross(v, 0), "`cross` of rows of shape [3, 4] and [3] along axis 0"),
        (|x, _| x.cross(x, 1), "3 elements along that one"),
        (|x, _| x.flatten().spherical_harmonics(1), "for a row of shape [12]"),
        (|_, v| v.spherical_harmonics(13), "a degree up to 12"),
        (|x, v| x.tensor_product(v, 1), "`tensor_product` of a row of shape [3]"),
        (|x, _| x.tensor_product(x, 3), "degrees 1 and 1 has no part of degree 3\nhelp: choose one from 0 to 2"),
        (|x, _| x.tensor_product(x.slice(1, ..2), 1), "of 4 channels with 2"),
        (|_, v| v.bessel_basis(8, 5.0), "expands one distance"),
        (|_, v| v.norm(0).gaussian_basis(1, 5.0), "at least 2"),
        (|_, v| v.cosine_cutoff(f64::NAN), "the cutoff is NaN"),
        (|_, v| v.polynomial_cutoff(0, 5.0), "the cutoff's power is 0"),
        (|x, _| einsum("ij", [x]), "there is no `->`"),
        (|x, _| einsum("...j->j", [x]), "'.' is not a letter"),
        (|x, _| einsum("ij,j->i", [x]), "it has 2 operands, but 1 values"),
        (|x, _| einsum("i->i", [x]), "\"i\" does not fit a row of shape [3, 4]"),
        (|x, v| einsum("ij,j->i", [x, v]), "'j' is both 4 and 3 long"),
        (|x, _| einsum("ij->k", [x]), "the result's 'k' is in no operand"),
        (|x, _| einsum("ij->ii", [x]), "the result has 'i' twice"),
        (|x, _| einsum("ab,cd,ef,gh->abcdefgh", [x; 4]), "more than 6 axes"),
    ];
    for (mistake, expected) in mistakes {
        let traced = Program::trace(|t| t.output("y", mistake(t.input("x", [3, 4]), t.input("v", [3]))));
        assert_eq!(traced.as_ref().unwrap_err().location().unwrap().file(), file!(), "{expected}");
        assert_refused(traced, expected);
    }
    assert_refused(Program::trace(|t| t.output("y", einsum("->", []))), "needs at least one value");
}
