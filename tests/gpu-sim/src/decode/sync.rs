//! Instructions that involve other threads: barriers, fences and a warp's collectives.

use super::site::{Site, compute};
use crate::error::{Result, ensure};
use crate::machine::code::{Action, BarrierReduction, Collective, CollectiveKind, Shuffle, ShuffleMode};
use crate::machine::lanes::{Mask, Value};
use crate::ptx::{Operand, Type};

pub fn barrier(site: &mut Site) -> Result<Action> {
    if site.flag("warp") {
        site.one_of(&["sync"])?;
        return with_members(site, CollectiveKind::Sync);
    }
    site.flag("cta");
    site.flag("aligned");
    if site.one_of(&["sync", "red"])? == "sync" {
        barrier_number(site)?;
        return Ok(Action::Barrier(None));
    }
    let tally: fn(u32, u32) -> u32 = match site.one_of(&["popc", "and", "or"])? {
        "popc" => |holds, _| holds,
        "and" => |holds, all| predicate(holds == all),
        _ => |holds, _| predicate(holds != 0),
    };
    let element = site.element()?;
    let result = site.destination(element)?;
    barrier_number(site)?;
    Ok(Action::Barrier(Some(BarrierReduction { result, predicate: site.source(Type::Predicate)?, tally })))
}

fn barrier_number(site: &mut Site) -> Result {
    ensure!(matches!(site.operand()?, Operand::Integer(0)), InvalidPtx, "only barrier 0 is modelled");
    Ok(())
}

pub fn fence(site: &mut Site) -> Result<Action> {
    site.any_of(&["sc", "acq_rel"]);
    match site.one_of(&["cta", "gl", "gpu", "sys"])? {
        // This one publishes nothing to other blocks.
        "cta" => compute(|_, _| ()),
        _ => Ok(Action::Fence),
    }
}

pub fn active_mask(site: &mut Site) -> Result<Action> {
    site.one_of(&["b32"])?;
    let result = site.destination(Type::U32)?;
    compute(move |registers, active| registers.set_row(result.row, active, &[active; 32]))
}

pub fn collective(site: &mut Site) -> Result<Action> {
    site.one_of(&["sync"])?;
    let kind = match site.name {
        "shfl" => CollectiveKind::Shuffle(shuffle(site)?),
        "vote" => {
            let tally: fn(Mask, Mask) -> u32 = match site.one_of(&["ballot", "all", "any", "uni"])? {
                "ballot" => |holds, _| holds,
                "all" => |holds, all| predicate(holds == all),
                "any" => |holds, _| predicate(holds != 0),
                _ => |holds, all| predicate(holds == 0 || holds == all),
            };
            site.one_of(&["pred", "b32"])?;
            CollectiveKind::Vote {
                result: site.destination(Type::U32)?,
                predicate: site.source(Type::Predicate)?,
                tally,
            }
        }
        _ => {
            let signed = site.one_of(&["s32", "u32", "b32"])? == "s32";
            let combine: fn(u32, u32) -> u32 = match site.one_of(&["add", "min", "max", "and", "or", "xor"])? {
                "add" => u32::wrapping_add,
                "min" if signed => |a, b| (a as i32).min(b as i32) as u32,
                "max" if signed => |a, b| (a as i32).max(b as i32) as u32,
                "min" => u32::min,
                "max" => u32::max,
                "and" => |a, b| a & b,
                "or" => |a, b| a | b,
                _ => |a, b| a ^ b,
            };
            CollectiveKind::Reduce { result: site.destination(Type::U32)?, value: site.source(Type::U32)?, combine }
        }
    };
    with_members(site, kind)
}

fn shuffle(site: &mut Site) -> Result<Shuffle> {
    site.one_of(&["b32"])?;
    let mode = match site.one_of(&["up", "down", "bfly", "idx"])? {
        "up" => ShuffleMode::Up,
        "down" => ShuffleMode::Down,
        "bfly" => ShuffleMode::Butterfly,
        _ => ShuffleMode::Index,
    };
    let (result, in_range) = match *site.operand()? {
        Operand::Pair(value, in_range) => (
            site.symbols.destination(&Operand::Name(value))?,
            Some(site.symbols.destination(&Operand::Name(in_range))?),
        ),
        ref value => (site.symbols.destination(value)?, None),
    };
    let (value, lane, segment) = (site.source(Type::U32)?, site.source(Type::U32)?, site.source(Type::U32)?);
    Ok(Shuffle { mode, result, in_range, value, lane, segment })
}

fn with_members(site: &mut Site, kind: CollectiveKind) -> Result<Action> {
    Ok(Action::Collective(Box::new(Collective { members: site.source(Type::U32)?, kind })))
}

fn predicate(holds: bool) -> u32 {
    holds.bits() as u32
}
