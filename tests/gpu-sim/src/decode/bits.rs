//! Moves, comparisons, logic and bit fields.

use std::array::from_fn;

use super::float::Float;
use super::site::{Site, compute, typed, wrong_type};
use crate::error::Result;
use crate::machine::code::Action;
use crate::machine::lanes::Value;
use crate::ptx::{Operand, Type};

pub fn logic(site: &mut Site) -> Result<Action> {
    let element = site.element()?;
    match site.name {
        "mov" => copy(site, element),
        "selp" => {
            let result = site.destination(element)?;
            let (yes, no, choice) = (site.source(element)?, site.source(element)?, site.source(Type::Predicate)?);
            compute(move |registers, active| {
                for half in 0..=usize::from(result.wide) {
                    let [yes, no] = [yes, no].map(|source| &registers.0[source.row as usize + half].0);
                    let choice = registers.row(choice);
                    let values = from_fn(|lane| if choice[lane] != 0 { yes[lane] } else { no[lane] });
                    registers.set_row(result.row + half as u32, active, &values);
                }
            })
        }
        "and" => typed!(element, T in [bool, u16, u32, u64], site.map2(|a: T, b: T| a & b)),
        "or" => typed!(element, T in [bool, u16, u32, u64], site.map2(|a: T, b: T| a | b)),
        "xor" => typed!(element, T in [bool, u16, u32, u64], site.map2(|a: T, b: T| a ^ b)),
        "not" => typed!(element, T in [bool, u16, u32, u64], site.map1(|a: T| !a)),
        "shl" => typed!(element, T in [u16, u32, u64], site.map2(|a: T, by: u32| a.unbounded_shl(by))),
        _ => typed!(element, T in [u16, u32, u64, i16, i32, i64], site.map2(|a: T, by: u32| a.unbounded_shr(by))),
    }
}

/// Moves bits without looking at them, and packs or unpacks `{low, high}`.
fn copy(site: &mut Site, element: Type) -> Result<Action> {
    let part_type = |parts: &[Operand]| match (element.size(), parts.len()) {
        (4, 2) | (8, 4) => Ok(Type::U16),
        (8, 2) => Ok(Type::U32),
        _ => Err(wrong_type(element)),
    };
    match site.remaining_operands() {
        [Operand::List(parts), _] => {
            let width = 8 * part_type(parts)?.size();
            site.operand()?;
            let parts = parts.iter().map(|part| site.symbols.destination(part)).collect::<Result<Vec<_>>>()?;
            let whole = site.source(element)?;
            compute(move |registers, active| {
                let whole = registers.bits(whole);
                for (index, part) in parts.iter().enumerate() {
                    registers.set_row(part.row, active, &from_fn(|lane| (whole[lane] >> (index * width)) as u32));
                }
            })
        }
        [_, Operand::List(parts)] => {
            let (part_type, whole) = (part_type(parts)?, site.destination(element)?);
            site.operand()?;
            let parts = parts.iter().map(|part| site.symbols.source(part, part_type)).collect::<Result<Vec<_>>>()?;
            let width = 8 * part_type.size();
            compute(move |registers, active| {
                let mut bits = [0; 32];
                for (index, &part) in parts.iter().enumerate() {
                    let part = registers.row(part);
                    bits = from_fn(|lane| bits[lane] | (u64::from(part[lane]) % (1 << width)) << (index * width));
                }
                registers.set_bits(whole, active, &bits);
            })
        }
        _ => {
            let (result, source) = (site.destination(element)?, site.source(element)?);
            compute(move |registers, active| {
                for half in 0..=u32::from(result.wide) {
                    let values = registers.0[(source.row + half) as usize].0;
                    registers.set_row(result.row + half, active, &values);
                }
            })
        }
    }
}

pub fn compare(site: &mut Site) -> Result<Action> {
    let element = site.element()?;
    let relation = site.one_of(if element.is_float() {
        &["eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"]
    } else {
        &["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"]
    })?;
    let unordered = relation.ends_with('u') || relation == "nan";
    let [less, equal, greater] = match relation.trim_end_matches('u') {
        "eq" => [false, true, false],
        "ne" => [true, false, true],
        "lt" | "lo" => [true, false, false],
        "le" | "ls" => [true, true, false],
        "gt" | "hi" => [false, false, true],
        "ge" | "hs" => [false, true, true],
        "num" => [true; 3],
        _ => [false; 3],
    };
    if element.is_float() {
        let flush = element == Type::F32 && site.flag("ftz");
        return typed!(element, T in [f32, f64], site.map2(move |a: T, b: T| {
            let (a, b) = (a.flushed(flush), b.flushed(flush));
            less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & (a.is_nan() | b.is_nan())
        }));
    }
    typed!(element, T in [u16, u32, u64, i16, i32, i64], site.map2(move |a: T, b: T| {
        less & (a < b) | equal & (a == b) | greater & (a > b)
    }))
}

pub fn field(site: &mut Site) -> Result<Action> {
    let element = site.element()?;
    match site.name {
        "popc" => typed!(element, T in [u32, u64], site.map1(T::count_ones)),
        "clz" => typed!(element, T in [u32, u64], site.map1(T::leading_zeros)),
        "brev" => typed!(element, T in [u32, u64], site.map1(T::reverse_bits)),
        "bfind" => {
            let as_shift = site.flag("shiftamt");
            typed!(element, T in [u32, u64], site.map1(move |a: T| match a {
                0 => u32::MAX,
                _ if as_shift => a.leading_zeros(),
                _ => a.ilog2(),
            }))
        }
        "bfe" => typed!(element, T in [u32, u64, i32, i64], site.map3(|a: T, start: u32, length: u32| {
            let unused = T::BITS.saturating_sub(length & 255);
            a.unbounded_shr(start & 255).unbounded_shl(unused).unbounded_shr(unused)
        })),
        "bfi" => typed!(element, T in [u32, u64], site.map4(|field: T, into: T, start: u32, length: u32| {
            let mask = (!T::MAX.unbounded_shl(length & 255)).unbounded_shl(start & 255);
            into & !mask | field.unbounded_shl(start & 255) & mask
        })),
        _ if element != Type::U32 => Err(wrong_type(element)),
        "bmsk" => {
            let kept = if site.one_of(&["clamp", "wrap"])? == "clamp" { u32::MAX } else { 31 };
            site.map2(move |start: u32, length: u32| {
                (!u32::MAX.unbounded_shl(length & kept)).unbounded_shl(start & kept)
            })
        }
        "prmt" => site.map3(permute),
        "lop3" => site.map4(|a: u32, b: u32, c: u32, table: u32| {
            let term = |row: u32, bit: u32, value: u32| if row & bit != 0 { value } else { !value };
            let rows = (0..8).filter(|row| table >> row & 1 != 0);
            rows.fold(0, |result, row| result | term(row, 4, a) & term(row, 2, b) & term(row, 1, c))
        }),
        _ => {
            let left = site.one_of(&["l", "r"])? == "l";
            let clamp = site.one_of(&["clamp", "wrap"])? == "clamp";
            site.map3(move |low: u32, high: u32, by: u32| {
                let (both, by) = (high.bits() << 32 | low.bits(), if clamp { by.min(32) } else { by % 32 });
                (if left { both << by >> 32 } else { both >> by }) as u32
            })
        }
    }
}

/// Each nibble of `selector` picks a byte, and its top bit asks for that byte's sign instead.
fn permute(low: u32, high: u32, selector: u32) -> u32 {
    let bytes = (high.bits() << 32 | low.bits()).to_le_bytes();
    u32::from_le_bytes(from_fn(|index| {
        let nibble = selector as usize >> (4 * index);
        if nibble & 8 != 0 { (bytes[nibble & 7] as i8 >> 7) as u8 } else { bytes[nibble & 7] }
    }))
}
