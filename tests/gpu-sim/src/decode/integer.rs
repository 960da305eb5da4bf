//! Integer arithmetic, which wraps.

use std::array::from_fn;

use super::site::{Site, compute, typed, wrong_type};
use crate::error::Result;
use crate::machine::code::Action;
use crate::machine::lanes::{Lanes, Value};
use crate::ptx::Type;

macro_rules! integers {
    ($element:expr, $T:ident, $body:expr) => {
        typed!($element, $T in [u16, u32, u64, i16, i32, i64], $body)
    };
}

pub fn arithmetic(site: &mut Site) -> Result<Action> {
    if site.has("cc") {
        return with_carry(site);
    }
    let element = site.element()?;
    match site.name {
        "add" => integers!(element, T, site.map2(T::wrapping_add)),
        "sub" => integers!(element, T, site.map2(T::wrapping_sub)),
        "min" => integers!(element, T, site.map2(<T as Ord>::min)),
        "max" => integers!(element, T, site.map2(<T as Ord>::max)),
        // Dividing by zero does not trap, and its result is unspecified.
        "div" => integers!(element, T, site.map2(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })),
        "rem" => integers!(element, T, site.map2(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })),
        "abs" => typed!(element, T in [i16, i32, i64], site.map1(T::wrapping_abs)),
        "neg" => typed!(element, T in [i16, i32, i64], site.map1(T::wrapping_neg)),
        name => match (name, site.one_of(&["lo", "hi", "wide"])?) {
            ("mul", "lo") => integers!(element, T, site.map2(T::wrapping_mul)),
            ("mul", "hi") => integers!(element, T, site.map2(high_product::<T>)),
            (_, "lo") => integers!(element, T, site.map3(|a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))),
            (_, "hi") => integers!(element, T, site.map3(|a: T, b: T, c: T| high_product(a, b).wrapping_add(c))),
            _ if element.size() == 2 => typed!(element, T in [u16, i16], wide_product::<T, u32>(site)),
            _ => typed!(element, T in [u32, i32], wide_product::<T, u64>(site)),
        },
    }
}

fn high_product<T: Value + Into<i128>>(a: T, b: T) -> T {
    let bits = 8 * size_of::<T>();
    if bits < 64 {
        return T::from_bits(a.bits().wrapping_mul(b.bits()) >> bits);
    }
    T::from_bits((a.into().wrapping_mul(b.into()) >> bits) as u64)
}

fn wide_product<T: Value, Wide: Value>(site: &mut Site) -> Result<Action> {
    if site.name == "mul" {
        return site.map2(|a: T, b: T| Wide::from_bits(a.bits().wrapping_mul(b.bits())));
    }
    site.map3(|a: T, b: T, c: Wide| Wide::from_bits(a.bits().wrapping_mul(b.bits()).wrapping_add(c.bits())))
}

/// The links of a long addition, subtraction or multiplication.
pub fn with_carry(site: &mut Site) -> Result<Action> {
    let element = site.element()?;
    let (takes_carry, gives_carry) = (site.name.ends_with('c'), site.flag("cc"));
    let (subtracts, multiplies) = (site.name.starts_with("sub"), site.name.starts_with("mad"));
    let is_modelled = match element {
        Type::U32 | Type::U64 => true,
        Type::S32 | Type::S64 => !site.has("hi"),
        _ => false,
    };
    if !is_modelled || !(subtracts || multiplies || site.name.starts_with("add")) {
        return Err(wrong_type(element));
    }
    let bits = 8 * element.size();
    let shift = if multiplies && site.one_of(&["lo", "hi"])? == "hi" { bits } else { 0 };
    let (result, first) = (site.destination(element)?, site.source(element)?);
    let factor = if multiplies { site.source(element)? } else { site.symbols.constant(1, false) };
    let (second, carry) = (site.source(element)?, site.symbols.carry());
    compute(move |registers, active| {
        let [first, factor, second, carried] = [first, factor, second, carry].map(|source| registers.bits(source));
        let totals: Lanes<u128> = from_fn(|lane| {
            let first = ((u128::from(first[lane]) * u128::from(factor[lane])) >> shift) % (1 << bits);
            let second = u128::from(second[lane]) + u128::from(takes_carry && carried[lane] != 0);
            if subtracts { first.wrapping_sub(second) } else { first + second }
        });
        registers.set_bits(result, active, &totals.map(|total| total as u64));
        if gives_carry {
            registers.set_row(carry.row, active, &totals.map(|total| u32::from(total >> bits != 0)));
        }
    })
}
