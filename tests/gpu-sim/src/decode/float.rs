//! Floating-point arithmetic. An `.approx` instruction gives the host's result, which is within a card's error bound.

use super::rounding::Rounding;
use super::site::{Site, typed, wrong_type};
use crate::error::{Result, fail};
use crate::machine::code::Action;
use crate::machine::lanes::Value;
use crate::ptx::Type;

pub trait Float: Value + Into<f64> {
    fn nearest(value: f64) -> Self;
    /// With `flush`, a subnormal becomes a zero of its sign.
    fn flushed(self, flush: bool) -> Self;
    /// With `saturate`, clamps to [0, 1], and NaN becomes 0.
    fn saturated(self, saturate: bool) -> Self;
}

macro_rules! floats {
    ($($T:ty),+) => {$(
        impl Float for $T {
            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as $T
            }

            #[inline(always)]
            fn flushed(self, flush: bool) -> Self {
                if flush & (self.abs() < <$T>::MIN_POSITIVE) { <$T>::copysign(0.0, self) } else { self }
            }

            #[inline(always)]
            fn saturated(self, saturate: bool) -> Self {
                if !saturate { self } else if self > 0.0 { self.min(1.0) } else { 0.0 }
            }
        }
    )+};
}

floats!(f32, f64);

pub fn arithmetic(site: &mut Site) -> Result<Action> {
    let element = site.element()?;
    let rounding = Rounding::claim(site, "").unwrap_or(Rounding::Nearest);
    let flush = element == Type::F32 && site.flag("ftz");
    let saturate = element == Type::F32 && site.flag("sat");
    if rounding == Rounding::Nearest && !flush && !saturate {
        return typed!(element, T in [f32, f64], match site.name {
            "add" => site.map2(|a: T, b: T| a + b),
            "sub" => site.map2(|a: T, b: T| a - b),
            "mul" => site.map2(|a: T, b: T| a * b),
            _ => site.map3(T::mul_add),
        });
    }
    // The product of two singles is exact as a double, so each of these is one rounding of an exact sum.
    let widen = move |x: f32| f64::from(x.flushed(flush));
    let finish = move |x: f32| x.flushed(flush).saturated(saturate);
    let sign = if site.name == "sub" { -1.0 } else { 1.0 };
    match (site.name, element) {
        ("add" | "sub", Type::F32) => site.map2(move |a, b| finish(rounding.sum(widen(a), sign * widen(b)))),
        ("add" | "sub", Type::F64) => site.map2(move |a: f64, b: f64| rounding.sum::<f64>(a, sign * b)),
        ("mul", Type::F32) => site.map2(move |a, b| {
            let product = widen(a) * widen(b);
            finish(rounding.adjust(product as f32, product - f64::from(product as f32)))
        }),
        // Rounding to nearest twice, first to a double, could be off by one.
        ("fma" | "mad", Type::F32) if rounding == Rounding::Nearest => site
            .map3(move |a: f32, b: f32, c: f32| finish(a.flushed(flush).mul_add(b.flushed(flush), c.flushed(flush)))),
        ("fma" | "mad", Type::F32) => site.map3(move |a, b, c| finish(rounding.sum(widen(a) * widen(b), widen(c)))),
        _ => Err(wrong_type(element)),
    }
}

pub fn function(site: &mut Site) -> Result<Action> {
    let element = site.element()?;
    let flush = site.flag("ftz");
    macro_rules! unary {
        ([$($rust:ty),+], $T:ident, $function:expr) => {
            typed!(element, $T in [$($rust),+], site.map1(move |a: $T| $function(a.flushed(flush)).flushed(flush)))
        };
    }
    match site.name {
        "abs" => unary!([f32, f64], T, T::abs),
        "neg" => unary!([f32, f64], T, <T as std::ops::Neg>::neg),
        "copysign" => typed!(element, T in [f32, f64], site.map2(|sign: T, size: T| size.copysign(sign))),
        "min" | "max" => {
            let (is_max, keep_nan) = (site.name == "max", site.flag("NaN"));
            typed!(element, T in [f32, f64], site.map2(move |a: T, b: T| {
                let (a, b) = (a.flushed(flush), b.flushed(flush));
                let a_is_less = (a < b) | (a == b) & a.is_sign_negative();
                let take_a = if a.is_nan() | b.is_nan() { a.is_nan() == keep_nan } else { a_is_less != is_max };
                if take_a { a } else { b }
            }))
        }
        "testp" => {
            let test = site.one_of(&["finite", "infinite", "number", "notanumber"])?;
            let (finite, nan) = (matches!(test, "finite" | "number"), test == "notanumber");
            let infinite = matches!(test, "infinite" | "number");
            typed!(element, T in [f32, f64], site.map1(move |a: T| {
                finite & a.is_finite() | infinite & a.is_infinite() | nan & a.is_nan()
            }))
        }
        "div" => {
            // The fast form multiplies by a reciprocal that is zero for a huge divisor.
            let limit =
                if site.one_of(&["rn", "full", "approx"])? == "approx" { 2f64.powi(126) } else { f64::INFINITY };
            typed!(element, T in [f32, f64], site.map2(move |a: T, b: T| {
                let b = if b.abs() > limit as T { b * T::INFINITY } else { b.flushed(flush) };
                (a.flushed(flush) / b).flushed(flush)
            }))
        }
        name => {
            let forms: &[&str] = if matches!(name, "rcp" | "sqrt") { &["rn", "approx"] } else { &["approx"] };
            let is_coarse = site.one_of(forms)? == "approx" && flush && element == Type::F64;
            match name {
                "rcp" if is_coarse => site.map1(|a| coarse(coarse(a).recip())),
                "rsqrt" if is_coarse => site.map1(|a| coarse(coarse(a).sqrt().recip())),
                "rcp" => unary!([f32, f64], T, T::recip),
                "sqrt" => unary!([f32, f64], T, T::sqrt),
                "rsqrt" => unary!([f32, f64], T, reciprocal_root::<T>),
                "ex2" => unary!([f32], T, T::exp2),
                "lg2" => unary!([f32], T, T::log2),
                "sin" => unary!([f32], T, T::sin),
                "cos" => unary!([f32], T, T::cos),
                "tanh" => unary!([f32], T, T::tanh),
                _ => fail!(InvalidPtx, "the opcode `{name}` is not modelled"),
            }
        }
    }
}

fn reciprocal_root<T: Float>(x: T) -> T {
    T::nearest(x.into().sqrt().recip())
}

/// The first guesses for a double's reciprocal and root read and write only its upper half.
fn coarse(x: f64) -> f64 {
    if x.is_nan() { x } else { f64::from_bits(x.flushed(true).to_bits() >> 32 << 32) }
}
