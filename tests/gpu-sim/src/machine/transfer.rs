//! Moves the data of an access that has passed its checks.

use std::array::from_fn;

use super::code::{Access, AccessKind};
use super::lanes::{Lanes, Mask, Registers, first_lane, lanes};
use crate::memory::Buffer;

/// A warp's access to one buffer.
pub struct Request {
    pub active: Mask,
    /// Idle lanes repeat an active lane's offset, so that loops need not skip them.
    pub offsets: Lanes<usize>,
    /// The bytes that each lane moves.
    pub size: usize,
    pub is_aligned: bool,
    /// All 32 lanes are active, and each starts where the last one ends.
    pub is_contiguous: bool,
    /// Every byte is known to be written already.
    pub is_written: bool,
}

impl Request {
    #[inline]
    pub fn new(access: &Access, active: Mask, addresses: &Lanes<u64>, start: u64) -> Request {
        let size = access.size();
        let mut offsets: Lanes<usize> = from_fn(|lane| addresses[lane].wrapping_sub(start) as usize);
        let first = offsets[first_lane(active)];
        lanes(!active).for_each(|lane| offsets[lane] = first);
        let strays = (0..32).fold(0, |any, lane| any | offsets[lane] ^ first.wrapping_add(lane << size.ilog2()));
        let is_aligned = offsets.iter().fold(0, |any, offset| any | offset) & (size - 1) == 0;
        Request { active, offsets, size, is_aligned, is_contiguous: strays == 0, is_written: false }
    }

    #[inline]
    pub fn ends_within(&self, limit: usize) -> bool {
        // Offsets are far from overflowing, so a sign bit marks one that is negative or too great.
        let last = limit.wrapping_sub(self.size);
        self.offsets.iter().fold(0, |any, &offset| any | offset | last.wrapping_sub(offset)) as isize >= 0
    }
}

pub fn transfer(access: &Access, buffer: &Buffer, registers: &mut Registers, request: &Request) {
    let is_plain = !matches!(access.kind, AccessKind::Atomic { .. }) && access.registers.iter().all(|r| !r.wide);
    match (access.element.size(), access.registers.len()) {
        (4, 1) if is_plain => words::<1>(access, buffer, registers, request),
        (4, 2) if is_plain => words::<2>(access, buffer, registers, request),
        (4, 4) if is_plain => words::<4>(access, buffer, registers, request),
        (1, _) => elements::<1>(access, buffer, registers, request),
        (2, _) => elements::<2>(access, buffer, registers, request),
        (4, _) => elements::<4>(access, buffer, registers, request),
        _ => elements::<8>(access, buffer, registers, request),
    }
}

/// The usual case: each lane loads or stores `COUNT` values of 32 bits.
fn words<const COUNT: usize>(access: &Access, buffer: &Buffer, registers: &mut Registers, request: &Request) {
    let Request { active, ref offsets, is_contiguous, .. } = *request;
    match (access.writes(), COUNT == 1 && is_contiguous) {
        (true, true) => buffer.write_words(offsets[0], *registers.row(access.registers[0])),
        (false, true) => registers.set_row(access.registers[0].row, active, &buffer.read_words(offsets[0])),
        (true, false) => {
            let rows: [_; COUNT] = from_fn(|position| registers.row(access.registers[position]));
            lanes(active).for_each(|lane| buffer.write_words(offsets[lane], rows.map(|row| row[lane])));
        }
        (false, false) => {
            let loaded: Lanes<[u32; COUNT]> = from_fn(|lane| buffer.read_words(offsets[lane]));
            for (position, register) in access.registers[..COUNT].iter().enumerate() {
                registers.set_row(register.row, active, &from_fn(|lane| loaded[lane][position]));
            }
        }
    }
}

fn elements<const SIZE: usize>(access: &Access, buffer: &Buffer, registers: &mut Registers, request: &Request) {
    let active = request.active;
    for (position, &register) in access.registers.iter().enumerate() {
        let offset = |lane: usize| request.offsets[lane] + position * SIZE;
        match access.kind {
            AccessKind::Load | AccessKind::LoadNonCoherent => {
                registers.set_bits(
                    register,
                    active,
                    &from_fn(|lane| extend(access, buffer.read::<SIZE>(offset(lane)))),
                );
            }
            AccessKind::Store => {
                let values = registers.bits(register);
                lanes(active).for_each(|lane| buffer.write::<SIZE>(offset(lane), values[lane]));
            }
            AccessKind::Atomic { operands, update } => {
                let [first, second] = operands.map(|operand| registers.bits(operand));
                let mut old = [0; 32];
                for lane in lanes(active) {
                    old[lane] = buffer.read::<SIZE>(offset(lane));
                    buffer.write::<SIZE>(offset(lane), update(old[lane], first[lane], second[lane]));
                }
                registers.set_bits(register, active, &old);
            }
        }
    }
}

pub fn read(buffer: &Buffer, offset: usize, size: usize) -> u64 {
    match size {
        1 => buffer.read::<1>(offset),
        2 => buffer.read::<2>(offset),
        4 => buffer.read::<4>(offset),
        _ => buffer.read::<8>(offset),
    }
}

/// A signed load fills a wider register with its sign.
#[inline]
pub fn extend(access: &Access, bits: u64) -> u64 {
    let unused = if access.element.is_signed() { 64 - 8 * access.element.size() } else { 0 };
    ((bits << unused) as i64 >> unused) as u64
}
