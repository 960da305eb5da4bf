//! CUDA's maths library, as NVRTC expands it, against the host's.

use crate::support::{Gpu, ptx, random};

/// The call (`#` stands for the suffix `f`), the units in the last place allowed, and the host's version.
type Case = (&'static str, f64, fn(f64, f64) -> f64);

const CASES: &[Case] = &[
    ("x / y", 0.5, |x, y| x / y),
    ("1 / x", 0.5, |x, _| 1.0 / x),
    ("sqrt#(x)", 0.5, |x, _| x.sqrt()),
    ("fma#(x, y, x)", 0.5, |x, y| x.mul_add(y, x)),
    ("floor#(x)", 0.0, |x, _| x.floor()),
    ("ceil#(x)", 0.0, |x, _| x.ceil()),
    ("trunc#(x)", 0.0, |x, _| x.trunc()),
    ("round#(x)", 0.0, |x, _| x.round()),
    ("rint#(x)", 0.0, |x, _| x.round_ties_even()),
    ("fabs#(x)", 0.0, |x, _| x.abs()),
    ("fmax#(x, y)", 0.0, f64::max),
    ("fmin#(x, y)", 0.0, f64::min),
    ("fmod#(x, y)", 0.0, libm::fmod),
    // The sign of a NaN means nothing.
    ("copysign#(x, isnan(y) ? 1 : y)", 0.0, |x, y| x.copysign(if y.is_nan() { 1.0 } else { y })),
    ("isnan(x) + 2 * isinf(x) + 4 * isfinite(y)", 0.0, |x, y| {
        f64::from(u8::from(x.is_nan()) + 2 * u8::from(x.is_infinite()) + 4 * u8::from(y.is_finite()))
    }),
    ("rsqrt#(x)", 2.0, |x, _| 1.0 / x.sqrt()),
    ("cbrt#(x)", 2.0, |x, _| x.cbrt()),
    ("hypot#(x, y)", 3.0, f64::hypot),
    ("exp#(x)", 2.0, |x, _| x.exp()),
    ("exp2#(x)", 2.0, |x, _| x.exp2()),
    ("expm1#(x)", 2.0, |x, _| x.exp_m1()),
    ("log#(x)", 2.0, |x, _| x.ln()),
    ("log2#(x)", 2.0, |x, _| x.log2()),
    ("log10#(x)", 2.0, |x, _| x.log10()),
    ("log1p#(x)", 2.0, |x, _| x.ln_1p()),
    ("pow#(x, y)", 4.0, f64::powf),
    ("sin#(x)", 2.0, |x, _| x.sin()),
    ("cos#(x)", 2.0, |x, _| x.cos()),
    ("tan#(x)", 4.0, |x, _| x.tan()),
    ("asin#(x)", 2.0, |x, _| x.asin()),
    ("acos#(x)", 2.0, |x, _| x.acos()),
    ("atan2#(x, y)", 3.0, f64::atan2),
    ("sinh#(x)", 3.0, |x, _| x.sinh()),
    ("cosh#(x)", 3.0, |x, _| x.cosh()),
    ("tanh#(x)", 3.0, |x, _| x.tanh()),
    ("erf#(x)", 2.0, |x, _| libm::erf(x)),
    ("erfc#(x)", 6.0, |x, _| libm::erfc(x)),
];

#[test]
fn singles_agree_with_the_host() {
    for options in [["-arch=compute_90", "--fmad=false"], ["-arch=compute_75", "--fmad=true"]] {
        check(true, &options);
    }
}

#[test]
fn doubles_agree_with_the_host() {
    for options in [["-arch=compute_90", "--fmad=false"], ["-arch=compute_75", "--fmad=true"]] {
        check(false, &options);
    }
}

pub fn check(single: bool, options: &[&str]) {
    let gpu = Gpu::new();
    let (name, suffix) = if single { ("float", "f") } else { ("double", "") };
    let round = |x: f64| if single { f64::from(x as f32) } else { x };
    let (epsilon, least) =
        if single { (f32::EPSILON.into(), f32::from_bits(1).into()) } else { (f64::EPSILON, 5e-324) };
    let lines = CASES.iter().map(|(call, ..)| format!("*out++ = ({name})({});", call.replace('#', suffix)));
    let source = format!(
        "KERNEL(const double* xs, const double* ys, double* out) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            {name} x = xs[i], y = ys[i];
            out += i * {};
            {}
        }}",
        CASES.len(),
        lines.collect::<String>()
    );
    let kernel = gpu.load(&ptx(&source, options)).unwrap();

    let (xs, ys): (Vec<_>, Vec<_>) = arguments(single).into_iter().map(|(x, y)| (round(x), round(y))).unzip();
    let out = gpu.allocate(8 * xs.len() * CASES.len());
    gpu.launch(kernel, xs.len() as u32 / 128, 128, &[gpu.upload(&xs), gpu.upload(&ys), out]).unwrap();

    for (index, actual) in gpu.download::<f64>(out, xs.len() * CASES.len()).into_iter().enumerate() {
        let (call, allowed, host) = CASES[index % CASES.len()];
        let (x, y) = (xs[index / CASES.len()], ys[index / CASES.len()]);
        let exact = host(x, y);
        let unit = (f64::from_bits(exact.to_bits() & 0x7ff << 52) * epsilon).max(least);
        let close = allowed > 0.0 && (actual - exact).abs() <= allowed * unit && exact.is_finite();
        let agrees = close || actual == round(exact) || actual.is_nan() && exact.is_nan();
        assert!(agrees, "{name} {call} with x = {x:e}, y = {y:e} is {actual:e}, not {exact:e}");
    }
}

/// Every pair of awkward values, then ordinary ones, then any bits at all, which take the slow paths of sin and cos.
fn arguments(single: bool) -> Vec<(f64, f64)> {
    let sizes = [0.0, 1e-310, 1e-40, 0.5, 1.0, 2.5, 3.0, 88.5, 104.0, 709.5, 1e6, 1e30, f64::INFINITY];
    let awkward: Vec<f64> = sizes.iter().flat_map(|&x| [x, -x]).chain([f64::NAN]).collect();
    let mut pairs: Vec<_> = awkward.iter().flat_map(|&x| awkward.iter().map(move |&y| (x, y))).collect();
    let ordinary = |bits: u64| (bits as i32 as f64 / 2f64.powi(31)) * [1.0, 4.0, 30.0][(bits >> 40) as usize % 3];
    pairs.extend(random(2000, 1).map(ordinary).zip(random(2000, 2).map(ordinary)));
    let any = |bits: u64| if single { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    pairs.extend(random(4096 - pairs.len(), 3).map(any).zip(random(4096, 4).map(any)));
    pairs
}
