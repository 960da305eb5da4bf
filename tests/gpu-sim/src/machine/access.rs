//! Loads, stores and atomics, with their checks.

use std::array::from_fn;
use std::sync::Arc;

use super::Launch;
use super::code::{Access, AccessKind, Action, Kernel, Slot};
use super::counts::Counter;
use super::lanes::{Lanes, Mask, Registers, first_lane, lanes, lanes_where};
use super::races::{Races, Shadow};
use super::warp::Warp;
use crate::card::CARD;
use crate::error::{Error, Result, ensure, error, fail};
use crate::memory::heap::{self, Allocation, SLOT_BITS};
use crate::memory::{Buffer, VARIABLE_BITS, VARIABLE_START, space_of, window};
use crate::ptx::Space;

/// All the memory that a launch can see, apart from each warp's local variables.
pub struct Memory<'a> {
    pub races: Races,
    pub counter: Counter,
    kernel: &'a Kernel,
    parameters: &'a [Buffer],
    shared: Vec<(Buffer, Shadow)>,
    /// The allocations used so far, which saves locking the heap for each access.
    global: Vec<(u64, Arc<Allocation>, Shadow)>,
    global_shift: u32,
}

/// The allocation or variable that some lanes address.
struct Target<'a> {
    buffer: &'a Buffer,
    address: u64,
    size: usize,
    /// The distance between the lanes' own copies of a local variable.
    lane_stride: usize,
    shadow: Option<&'a mut Shadow>,
    slot: Option<&'a Slot>,
    read_only: bool,
}

pub fn local_stride(slot: &Slot) -> usize {
    slot.size.unwrap_or(0).next_multiple_of(16)
}

impl<'a> Memory<'a> {
    pub fn new(kernel: &'a Kernel, launch: &'a Launch, record: bool) -> Memory<'a> {
        let shared_shift = smallest_store(kernel, Space::Shared).ilog2();
        let shared = kernel.shared.iter().map(|slot| slot.size.unwrap_or(launch.dynamic_shared));
        Memory {
            races: Races::new(),
            counter: Counter::new(record),
            kernel,
            parameters: &launch.parameters,
            shared: shared.map(|size| (Buffer::new(size), Shadow::new(size, shared_shift, true))).collect(),
            global: Vec::new(),
            global_shift: smallest_store(kernel, Space::Global).ilog2(),
        }
    }

    pub fn begin_block(&mut self) {
        self.races.begin_block();
        self.counter.begin_block();
        self.shared.iter().for_each(|(buffer, _)| buffer.forget());
    }

    pub fn access(&mut self, access: &Access, warp: &mut Warp, active: Mask) -> Result {
        let addresses = match access.base {
            Some(base) => warp.registers.bits(base).map(|base| base.wrapping_add(access.offset)),
            None if self.load_parameter(access, &mut warp.registers, active) => return Ok(()),
            None => [access.offset; 32],
        };
        let mut rest = active;
        while rest != 0 {
            let address = addresses[first_lane(rest)];
            let bits = if space_of(address) == Space::Global { SLOT_BITS } else { VARIABLE_BITS };
            let together = rest & lanes_where(|lane| (addresses[lane] ^ address) >> bits == 0);
            self.access_one_target(access, warp, together, &addresses)?;
            rest &= !together;
        }
        Ok(())
    }

    /// The short way to read a parameter, which all lanes share. Declines anything that might be a fault.
    fn load_parameter(&self, access: &Access, registers: &mut Registers, active: Mask) -> bool {
        if access.space != Space::Parameter || access.writes() {
            return false;
        }
        let (index, start) = variable_at(access.offset, Space::Parameter);
        let offset = access.offset.wrapping_sub(start) as usize;
        let fits = |buffer: &&Buffer| offset < buffer.size() && access.size() <= buffer.size() - offset;
        let Some(buffer) = self.parameters.get(index).filter(fits) else { return false };
        for (position, &register) in access.registers.iter().enumerate() {
            let bits = read(buffer, offset + position * access.element.size(), access.element.size());
            let bits = extend(access, bits);
            registers.set_row(register.row, active, &[bits as u32; 32]);
            if register.wide {
                registers.set_row(register.row + 1, active, &[(bits >> 32) as u32; 32]);
            }
        }
        true
    }

    fn access_one_target(&mut self, access: &Access, warp: &mut Warp, active: Mask, addresses: &Lanes<u64>) -> Result {
        let address = addresses[first_lane(active)];
        let space = space_of(address);
        let thread = |lanes: Mask| format!("thread {}", warp.thread(first_lane(lanes)));
        if access.space != Space::Generic && window(access.space) != window(space) {
            fail!(IllegalAddress, "{}: {address:#x} is not in {:?} memory", thread(active), access.space);
        }
        let target = match space {
            Space::Global => global_target(&mut self.global, self.global_shift, address),
            _ => variable_target(self.kernel, self.parameters, &mut self.shared, &warp.locals, address),
        };
        let mut target = target.map_err(|error| error.within(thread(active)))?;
        let (slot, size) = (target.slot, target.size);
        let in_target = |error: Error| match slot {
            Some(slot) => error.within(format_args!("`{}`", slot.name)),
            None => error.within(format_args!("an allocation of {size} bytes")),
        };
        ensure!(!(target.read_only && access.writes()), IllegalAddress, "{}: the memory is read-only", thread(active));
        let offsets = check(access, &target, active, addresses)
            .map_err(|(lanes, error)| in_target(error.within(thread(lanes))))?;

        if let AccessKind::Atomic { .. } = access.kind {
            ensure!(space != Space::Local, IllegalAddress, "{}: an atomic on local memory", thread(active));
            self.counter.atomics(access, active);
            lanes(active).for_each(|lane| self.races.signal(addresses[lane]));
        }
        if let Some(shadow) = target.shadow.take().filter(|_| CARD.check_races) {
            self.races.check(shadow, &access.kind, warp.index, active, &offsets, access.size()).map_err(in_target)?;
        }
        if space == Space::Global && !target.read_only {
            self.counter.request(access, addresses, active);
        }
        match access.element.size() {
            1 => transfer::<1>(access, target.buffer, &mut warp.registers, active, &offsets),
            2 => transfer::<2>(access, target.buffer, &mut warp.registers, active, &offsets),
            4 => transfer::<4>(access, target.buffer, &mut warp.registers, active, &offsets),
            _ => transfer::<8>(access, target.buffer, &mut warp.registers, active, &offsets),
        }
        Ok(())
    }
}

fn smallest_store(kernel: &Kernel, space: Space) -> usize {
    let sizes = kernel.steps.iter().filter_map(|step| match &step.action {
        Action::Access(access) if access.writes() && [space, Space::Generic].contains(&access.space) => {
            Some(access.size())
        }
        _ => None,
    });
    sizes.min().unwrap_or(16)
}

fn global_target(known: &mut Vec<(u64, Arc<Allocation>, Shadow)>, shift: u32, address: u64) -> Result<Target<'_>> {
    let index = known.iter().position(|(slot, ..)| *slot == address >> SLOT_BITS).unwrap_or(known.len());
    if index == known.len() {
        let allocation = heap::find(address)?;
        let shadow = Shadow::new(allocation.buffer.size(), shift, false);
        known.push((address >> SLOT_BITS, allocation, shadow));
    }
    let (_, allocation, shadow) = &mut known[index];
    Ok(Target {
        buffer: &allocation.buffer,
        address: allocation.address,
        size: allocation.buffer.size(),
        lane_stride: 0,
        shadow: (!allocation.is_constant).then_some(shadow),
        slot: None,
        read_only: allocation.is_constant,
    })
}

fn variable_target<'a>(
    kernel: &'a Kernel,
    parameters: &'a [Buffer],
    shared: &'a mut [(Buffer, Shadow)],
    locals: &'a [Buffer],
    address: u64,
) -> Result<Target<'a>> {
    let space = space_of(address);
    let (index, start) = variable_at(address, space);
    let slots = match space {
        Space::Shared => &kernel.shared,
        Space::Local => &kernel.locals,
        _ => &kernel.parameters,
    };
    let Some(slot) = slots.get(index) else { fail!(IllegalAddress, "out of bounds: {address:#x} is in no variable") };
    let (buffer, shadow, lane_stride) = match space {
        Space::Shared => {
            let (buffer, shadow) = &mut shared[index];
            (&*buffer, Some(shadow), 0)
        }
        Space::Local => (&locals[index], None, local_stride(slot)),
        _ => (&parameters[index], None, 0),
    };
    let (size, read_only) = (slot.size.unwrap_or(buffer.size()), space == Space::Parameter);
    Ok(Target { buffer, address: start, size, lane_stride, shadow, slot: Some(slot), read_only })
}

/// The number of the variable that a generic address is in or near, and where that variable starts.
fn variable_at(address: u64, space: Space) -> (usize, u64) {
    let index = address.wrapping_sub(window(space)) >> VARIABLE_BITS;
    (index as usize, (address >> VARIABLE_BITS << VARIABLE_BITS) + VARIABLE_START)
}

/// Gives each lane's offset in the target's buffer, or the lanes at fault.
#[inline]
fn check(
    access: &Access,
    target: &Target,
    active: Mask,
    addresses: &Lanes<u64>,
) -> std::result::Result<Lanes<usize>, (Mask, Error)> {
    let size = access.size();
    let offsets: Lanes<usize> = from_fn(|lane| addresses[lane].wrapping_sub(target.address) as usize);
    let limit = (target.size + 1).saturating_sub(size);
    let faulty = active & lanes_where(|lane| (offsets[lane] >= limit) | (offsets[lane] & (size - 1) != 0));
    if faulty != 0 {
        let offset = offsets[first_lane(faulty)];
        if offset >= limit {
            return Err((faulty, heap::out_of_bounds(offset, size, target.size)));
        }
        return Err((faulty, error!(Misaligned, "misaligned: {size} bytes at offset {offset}")));
    }
    let placed = match target.lane_stride {
        0 => offsets,
        stride => from_fn(|lane| offsets[lane].wrapping_add(lane * stride)),
    };
    let must_be_written = !matches!(access.kind, AccessKind::Store) && !target.slot.is_some_and(|s| s.may_be_unwritten);
    if must_be_written && let Some(lane) = lanes(active).find(|&lane| !target.buffer.is_written(placed[lane], size)) {
        return Err((1 << lane, error!(LaunchFailed, "uninitialised: {size} bytes read at offset {}", offsets[lane])));
    }
    Ok(placed)
}

fn transfer<const SIZE: usize>(
    access: &Access,
    buffer: &Buffer,
    registers: &mut Registers,
    active: Mask,
    offsets: &Lanes<usize>,
) {
    for (position, &register) in access.registers.iter().enumerate() {
        let offset = |lane: usize| offsets[lane] + position * SIZE;
        match access.kind {
            AccessKind::Load | AccessKind::LoadNonCoherent if SIZE <= 4 && !register.wide => {
                let mut values = [0; 32];
                lanes(active).for_each(|lane| values[lane] = buffer.read::<SIZE>(offset(lane)) as u32);
                if SIZE < 4 {
                    values = values.map(|bits| extend(access, bits.into()) as u32);
                }
                registers.set_row(register.row, active, &values);
            }
            AccessKind::Load | AccessKind::LoadNonCoherent => {
                let mut values = [0; 32];
                lanes(active).for_each(|lane| values[lane] = extend(access, buffer.read::<SIZE>(offset(lane))));
                registers.set_bits(register, active, &values);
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
    if let AccessKind::Store = access.kind {
        let size = access.size();
        lanes(active).for_each(|lane| buffer.mark_aligned(offsets[lane], size));
    }
}

fn read(buffer: &Buffer, offset: usize, size: usize) -> u64 {
    match size {
        1 => buffer.read::<1>(offset),
        2 => buffer.read::<2>(offset),
        4 => buffer.read::<4>(offset),
        _ => buffer.read::<8>(offset),
    }
}

/// A signed load fills a wider register with its sign.
#[inline]
fn extend(access: &Access, bits: u64) -> u64 {
    let unused = if access.element.is_signed() { 64 - 8 * access.element.size() } else { 0 };
    ((bits << unused) as i64 >> unused) as u64
}
