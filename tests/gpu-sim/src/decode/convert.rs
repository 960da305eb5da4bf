//! Conversions between types.

use half::{bf16, f16};

use super::float::Float;
use super::rounding::Rounding;
use super::site::{Site, typed, wrong_type};
use crate::error::{Result, ensure, error};
use crate::machine::code::Action;
use crate::machine::lanes::Value;
use crate::ptx::Type;

macro_rules! integers {
    ($element:expr, $T:ident, $body:expr) => {
        typed!($element, $T in [u8, u16, u32, u64, i8, i16, i32, i64], $body)
    };
}

pub fn convert(site: &mut Site) -> Result<Action> {
    let (to, from) = (site.element()?, site.element()?);
    match (from.is_float(), to.is_float()) {
        (false, false) => integers!(from, A, integers!(to, B, site.map1(|a: A| B::from_bits(a.bits())))),
        (false, true) => {
            let rounding = required(Rounding::claim(site, ""))?;
            integers!(
                from,
                A,
                typed!(to, B in [f32, f64], match rounding {
                    Rounding::Nearest => site.map1(|a: A| a as B),
                    _ => site.map1(move |a: A| rounding.adjust(a as B, (i128::from(a) - a as B as i128) as f64)),
                })
            )
        }
        (true, false) => {
            let (rounding, flush) = (required(Rounding::claim(site, "i"))?, site.flag("ftz"));
            // NaN becomes 0, unless either type has 64 bits: then only the top bit is set.
            let nan = if from.size() == 8 || to.size() == 8 { 1 << (8 * to.size() - 1) } else { 0 };
            typed!(from, A in [f32, f64], integers!(to, B, site.map1(move |a: A| {
                if a.is_nan() { B::from_bits(nan) } else { rounding.to_integer(widen(a, flush)) as B }
            })))
        }
        (true, true) => between_floats(site, from, to),
    }
}

fn between_floats(site: &mut Site, from: Type, to: Type) -> Result<Action> {
    if from.size() == 2 {
        return typed!(from, A in [f16, bf16], match to {
            Type::F32 => site.map1(A::to_f32),
            Type::F64 => site.map1(A::to_f64),
            _ => Err(wrong_type(to)),
        });
    }
    if to.size() == 2 {
        site.one_of(&["rn"])?;
        return typed!(to, B in [f16, bf16], match from {
            Type::F32 => site.map1(B::from_f32),
            _ => site.map1(|a: f64| B::from_f32(round_to_odd(a))),
        });
    }
    let (flush, saturate) = (site.flag("ftz"), site.flag("sat"));
    ensure!(!flush || from == Type::F32 || to == Type::F32, InvalidPtx, "only singles can be flushed");
    if to.size() < from.size() {
        let rounding = required(Rounding::claim(site, ""))?;
        return site
            .map1(move |a: f64| rounding.adjust(a as f32, a - f64::from(a as f32)).flushed(flush).saturated(saturate));
    }
    typed!(from, A in [f32, f64], typed!(to, B in [f32, f64], match Rounding::claim(site, "i") {
        Some(rounding) => site.map1(move |a: A| B::nearest(rounding.to_integer(widen(a, flush))).saturated(saturate)),
        None => site.map1(move |a: A| B::nearest(widen(a, flush)).saturated(saturate)),
    }))
}

#[inline(always)]
fn widen<T: Float>(value: T, flush: bool) -> f64 {
    value.flushed(flush).into()
}

/// Keeps in the last bit whether anything was lost, so that a second rounding is still right.
fn round_to_odd(value: f64) -> f32 {
    let truncated = Rounding::Zero.adjust(value as f32, value - f64::from(value as f32));
    f32::from_bits(truncated.to_bits() | u32::from(f64::from(truncated) != value))
}

fn required(rounding: Option<Rounding>) -> Result<Rounding> {
    rounding.ok_or_else(|| error!(InvalidPtx, "the rounding is missing, or not modelled"))
}
