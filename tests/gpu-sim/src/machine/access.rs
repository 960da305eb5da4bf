//! Loads, stores and atomics, with their checks.

use std::array::from_fn;
use std::sync::Arc;

use super::Launch;
use super::code::{Access, AccessKind, Action, Kernel, Slot};
use super::counts::Counter;
use super::lanes::{Lanes, Mask, Register, Registers, first_lane, lanes, lanes_where};
use super::races::{Races, Shadow};
use super::transfer::{Request, extend, read, transfer};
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
            Some(base) if active == Mask::MAX && self.access_contiguous(access, warp, base) => return Ok(()),
            Some(base) => {
                let bases = warp.registers.bits(base);
                from_fn(|lane| bases[lane].wrapping_add(access.offset))
            }
            None if self.load_parameter(access, &mut warp.registers, active) => return Ok(()),
            None => [access.offset; 32],
        };
        let mut rest = active;
        while rest != 0 {
            let address = addresses[first_lane(rest)];
            let bits = if space_of(address) == Space::Global { SLOT_BITS } else { VARIABLE_BITS };
            let apart = |other: u64| (other ^ address) >> bits;
            let all_together = addresses.iter().fold(0, |any, &other| any | apart(other)) == 0;
            let together = if all_together { rest } else { rest & lanes_where(|lane| apart(addresses[lane]) == 0) };
            self.access_one_target(access, warp, together, &addresses)?;
            rest &= !together;
        }
        Ok(())
    }

    /// The short way for a whole warp to load or store one stretch of global memory, as most maps do. Declines
    /// anything that might be a fault.
    fn access_contiguous(&mut self, access: &Access, warp: &mut Warp, base: Register) -> bool {
        if access.space != Space::Global || !base.wide || self.counter.counts_traffic() {
            return false;
        }
        let size = access.size();
        let Some(address) = warp.registers.progression(base, size.ilog2()) else { return false };
        let address = address.wrapping_add(access.offset);
        let Ok(target) = global_target(&mut self.global, self.global_shift, address) else { return false };
        // Constants have no shadow.
        let (Some(shadow), offset) = (target.shadow, address.wrapping_sub(target.address) as usize) else {
            return false;
        };
        let end = offset.saturating_add(32 * size);
        let is_written = end <= target.buffer.known_written();
        let is_allowed = match access.kind {
            AccessKind::Store => end <= target.size,
            AccessKind::Atomic { .. } => false,
            _ => is_written,
        };
        if !is_allowed || offset & (size - 1) != 0 {
            return false;
        }
        let offsets = from_fn(|lane| offset + lane * size);
        let request = Request { active: Mask::MAX, offsets, size, is_aligned: true, is_contiguous: true, is_written };
        if CARD.check_races && !self.races.claim_untouched(shadow, &access.kind, warp.index, &request) {
            return false;
        }
        transfer(access, target.buffer, &mut warp.registers, &request);
        if !is_written {
            target.buffer.mark(offset..end);
        }
        true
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
        let mut request = Request::new(access, active, addresses, target.address);
        check(access, &target, &mut request).map_err(|(lanes, error)| in_target(error.within(thread(lanes))))?;

        if let AccessKind::Atomic { .. } = access.kind {
            ensure!(space != Space::Local, IllegalAddress, "{}: an atomic on local memory", thread(active));
            self.counter.atomics(access, active);
            lanes(active).for_each(|lane| self.races.signal(addresses[lane]));
        }
        if let Some(shadow) = target.shadow.take().filter(|_| CARD.check_races) {
            self.races.check(shadow, &access.kind, warp.index, &request).map_err(in_target)?;
        }
        if space == Space::Global && !target.read_only {
            self.counter.request(access, addresses, active);
        }
        transfer(access, target.buffer, &mut warp.registers, &request);
        if !request.is_written && matches!(access.kind, AccessKind::Store) {
            lanes(active).for_each(|lane| target.buffer.mark_aligned(request.offsets[lane], request.size));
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
        allocation.buffer.survey();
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

/// Checks the request, and moves it to the lanes' own copies if the target is local. An error names the lanes at fault.
#[inline]
fn check(access: &Access, target: &Target, request: &mut Request) -> std::result::Result<(), (Mask, Error)> {
    let (size, active) = (request.size, request.active);
    if request.is_aligned && request.ends_within(target.buffer.known_written()) {
        request.is_written = true;
        return Ok(());
    }
    let offsets = request.offsets;
    if !request.ends_within(target.size) {
        let lanes = active & lanes_where(|lane| offsets[lane].saturating_add(size) > target.size);
        return Err((lanes, heap::out_of_bounds(offsets[first_lane(lanes)], size, target.size)));
    }
    if !request.is_aligned {
        let lanes = active & lanes_where(|lane| !offsets[lane].is_multiple_of(size));
        return Err((lanes, error!(Misaligned, "misaligned: {size} bytes at offset {}", offsets[first_lane(lanes)])));
    }
    if target.lane_stride > 0 {
        request.offsets = from_fn(|lane| offsets[lane] + lane * target.lane_stride);
        request.is_contiguous = false;
    }
    let must_be_written = !matches!(access.kind, AccessKind::Store) && !target.slot.is_some_and(|s| s.may_be_unwritten);
    let is_unwritten = |&lane: &usize| !target.buffer.is_written(request.offsets[lane], size);
    if must_be_written && let Some(lane) = lanes(active).find(is_unwritten) {
        return Err((1 << lane, error!(LaunchFailed, "uninitialised: {size} bytes read at offset {}", offsets[lane])));
    }
    Ok(())
}
