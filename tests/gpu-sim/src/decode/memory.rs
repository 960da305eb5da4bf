//! Instructions that take an address.

use super::float::Float;
use super::site::{Site, compute, typed, wrong_type};
use super::symbols::Symbol;
use crate::error::{Result, ensure, error, fail};
use crate::machine::code::{Access, AccessKind, Action};
use crate::machine::lanes::{Register, Value};
use crate::memory::window;
use crate::ptx::{Operand, Space, Type};

/// Modifiers that only say how a card should cache the data.
const CACHE_HINTS: &[&str] = &[
    "ca",
    "cg",
    "cs",
    "lu",
    "cv",
    "wb",
    "wt",
    "L1::evict_normal",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
    "L2::64B",
    "L2::128B",
    "L2::256B",
];

pub fn load_or_store(site: &mut Site) -> Result<Action> {
    let (space, element) = (claim_space(site), site.element()?);
    let count = match site.any_of(&["v2", "v4"]) {
        Some("v2") => 2,
        Some(_) => 4,
        None => 1,
    };
    ensure!(count * element.size() <= 16, InvalidPtx, "accesses of more than 16 bytes are not modelled");
    // Every access goes straight to memory anyway.
    site.flag("volatile");
    while site.any_of(CACHE_HINTS).is_some() {}

    let is_store = site.name == "st";
    let (first, second) = (site.operand()?, site.operand()?);
    let (address, values) = if is_store { (first, second) } else { (second, first) };
    let values = match values {
        Operand::List(values) => values,
        value => std::slice::from_ref(value),
    };
    ensure!(values.len() == count, InvalidPtx, "expected {count} values");
    let registers = values
        .iter()
        .map(|value| if is_store { site.symbols.source(value, element) } else { site.symbols.destination(value) })
        .collect::<Result<Vec<_>>>()?;
    ensure!(element.size() < 8 || registers.iter().all(|r| r.wide), InvalidPtx, "a register is too narrow");
    let kind = if is_store {
        AccessKind::Store
    } else if site.name == "ldu" || site.flag("nc") {
        AccessKind::LoadNonCoherent
    } else {
        AccessKind::Load
    };
    let (space, base, offset) = resolve(site, address, space)?;
    Ok(Action::Access(Box::new(Access { kind, space, base, offset, element, registers })))
}

pub fn atomic(site: &mut Site) -> Result<Action> {
    let (space, element) = (claim_space(site), site.element()?);
    site.flag("relaxed");
    site.any_of(&["gpu", "sys"]);
    let operation = site.one_of(&["add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"])?;
    let update = atomic_update(operation, element, space)?;
    let old = if site.name == "atom" { site.destination(element)? } else { site.symbols.new_register(false) };
    let address = site.operand()?;
    let (space, base, offset) = resolve(site, address, space)?;
    let first = site.source(element)?;
    let second = if operation == "cas" { site.source(element)? } else { first };
    let kind = AccessKind::Atomic { operands: [first, second], update };
    Ok(Action::Access(Box::new(Access { kind, space, base, offset, element, registers: vec![old] })))
}

fn atomic_update(operation: &str, element: Type, space: Space) -> Result<fn(u64, u64, u64) -> u64> {
    fn of<T: Value>(bits: u64) -> T {
        T::from_bits(bits)
    }
    match (operation, element) {
        ("add", Type::F32) if space == Space::Shared => Ok(|old, a, _| (of::<f32>(old) + of::<f32>(a)).bits()),
        // In global memory, this addition flushes subnormals.
        ("add", Type::F32) => {
            Ok(|old, a, _| (of::<f32>(old).flushed(true) + of::<f32>(a).flushed(true)).flushed(true).bits())
        }
        ("add", Type::F64) => Ok(|old, a, _| (of::<f64>(old) + of::<f64>(a)).bits()),
        _ if element.is_float() => Err(wrong_type(element)),
        ("add", _) => Ok(|old, a, _| old.wrapping_add(a)),
        ("and", _) => Ok(|old, a, _| old & a),
        ("or", _) => Ok(|old, a, _| old | a),
        ("xor", _) => Ok(|old, a, _| old ^ a),
        ("exch", _) => Ok(|_, a, _| a),
        ("inc", _) => Ok(|old, limit, _| if old >= limit { 0 } else { old + 1 }),
        ("dec", _) => Ok(|old, limit, _| if old == 0 || old > limit { limit } else { old - 1 }),
        ("min", _) => typed!(element, T in [u32, u64, i32, i64], Ok(|old, a, _| of::<T>(old).min(of(a)).bits())),
        ("max", _) => typed!(element, T in [u32, u64, i32, i64], Ok(|old, a, _| of::<T>(old).max(of(a)).bits())),
        _ => typed!(element, T in [u16, u32, u64], Ok(|old, a, new| if of::<T>(old) == of(a) { new } else { old })),
    }
}

pub fn convert_address(site: &mut Site) -> Result<Action> {
    let space = site.claim(Space::named).ok_or_else(|| error!(InvalidPtx, "the address space is not modelled"))?;
    site.one_of(&["u64"])?;
    let shift = if site.flag("to") { window(space).wrapping_neg() } else { window(space) };
    site.map1(move |address: u64| address.wrapping_add(shift))
}

/// A prefetch changes nothing and never faults.
pub fn prefetch(site: &mut Site) -> Result<Action> {
    let space = claim_space(site);
    site.one_of(&["L1", "L2", "L2::evict_last", "L2::evict_normal"])?;
    let address = site.operand()?;
    resolve(site, address, space)?;
    compute(|_, _| ())
}

fn claim_space(site: &mut Site) -> Space {
    site.claim(Space::named).unwrap_or(Space::Generic)
}

/// The space that is really accessed, and the register and the offset that add up to a generic address.
fn resolve<'a>(site: &mut Site<'_, 'a>, address: &Operand<'a>, space: Space) -> Result<(Space, Option<Register>, u64)> {
    let &Operand::Address(name, offset) = address else { fail!(InvalidPtx, "{address:?} is not an address") };
    match site.symbols.find(name)? {
        Symbol::Register(base) => Ok((space, Some(base), window(space).wrapping_add_signed(offset))),
        Symbol::Variable(space, address) => Ok((space, None, (window(space) + address).wrapping_add_signed(offset))),
        Symbol::Label(_) => fail!(InvalidPtx, "`{name}` is a label"),
    }
}
