//! Shuffles, votes and reductions among the lanes of a warp, and the rules for their masks.

use std::array::from_fn;

use super::code::{CollectiveKind, Shuffle, ShuffleMode};
use super::lanes::{Lanes, Mask, Registers, first_lane, lanes, lanes_where};
use crate::error::{Result, ensure};

/// Those of the `arrived` lanes that have nobody left to wait for. As on a card, nobody waits for an exited lane.
pub fn complete_groups(members: &Lanes<Mask>, arrived: Mask, live: Mask) -> Result<Mask> {
    let mut complete = 0;
    let mut rest = arrived;
    while rest != 0 {
        let mask = members[first_lane(rest)];
        let group = arrived & lanes_where(|lane| members[lane] == mask);
        let (outside, dissenting) = (group & !mask, mask & arrived & !group);
        ensure!(
            outside == 0,
            IllegalInstruction,
            "wrong mask: lane {} is not in its own mask {mask:#010x}",
            first_lane(outside)
        );
        ensure!(
            dissenting == 0,
            IllegalInstruction,
            "wrong mask: {mask:#010x} names lane {}, which gives a different mask",
            first_lane(dissenting)
        );
        if mask & live == group {
            complete |= group;
        }
        rest &= !group;
    }
    Ok(complete)
}

pub fn execute(kind: &CollectiveKind, registers: &mut Registers, members: &Lanes<Mask>, active: Mask) -> Result {
    match *kind {
        CollectiveKind::Sync => {}
        CollectiveKind::Shuffle(ref operands) => shuffle(operands, registers, members, active)?,
        CollectiveKind::Vote { result, predicate, tally } => {
            let holds = registers.mask(predicate);
            registers.set_row(result.row, active, &members.map(|mask| tally(holds & mask & active, mask & active)));
        }
        CollectiveKind::Reduce { result, value, combine } => {
            let values = registers.row(value);
            let totals = members.map(|mask| lanes(mask & active).map(|lane| values[lane]).reduce(combine).unwrap_or(0));
            registers.set_row(result.row, active, &totals);
        }
    }
    Ok(())
}

fn shuffle(shuffle: &Shuffle, registers: &mut Registers, members: &Lanes<Mask>, active: Mask) -> Result {
    let (operands, segments) = (registers.row(shuffle.lane), registers.row(shuffle.segment));
    let mut sources = [0; 32];
    let mut in_range = [0; 32];
    for index in 0..32 {
        let (lane, operand) = (index as i32, operands[index] as i32 & 31);
        let (clamp, segment) = (segments[index] as i32 & 31, segments[index] as i32 >> 8 & 31);
        let bound = lane & segment | clamp & !segment;
        let source = match shuffle.mode {
            ShuffleMode::Up => lane - operand,
            ShuffleMode::Down => lane + operand,
            ShuffleMode::Butterfly => lane ^ operand,
            ShuffleMode::Index => lane & segment | operand & !segment,
        };
        let valid = if matches!(shuffle.mode, ShuffleMode::Up) { source >= bound } else { source <= bound };
        sources[index] = if valid { source } else { lane } as u32 % 32;
        in_range[index] = if valid { u32::MAX } else { 0 };
    }
    let strays = active & lanes_where(|lane| (members[lane] & active) >> sources[lane] & 1 == 0);
    let stray = first_lane(strays);
    ensure!(
        strays == 0,
        IllegalInstruction,
        "wrong mask: lane {stray} reads lane {}, which has exited or is outside {:#010x}",
        sources[stray],
        members[stray]
    );
    let values = registers.row(shuffle.value);
    let values = from_fn(|lane| values[sources[lane] as usize % 32]);
    registers.set_row(shuffle.result.row, active, &values);
    if let Some(predicate) = shuffle.in_range {
        registers.set_row(predicate.row, active, &in_range);
    }
    Ok(())
}
