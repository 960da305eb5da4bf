//! Device memory and its addresses.
//!
//! Invariant: no device address is a valid host address, and no two objects are neighbours. An access that strays
//! from its allocation or variable therefore lands in a gap, never in other data.

mod buffer;
pub mod heap;

pub use buffer::Buffer;

use crate::ptx::Space;

/// Each shared, local or parameter variable has this many bits of address to itself.
pub const VARIABLE_BITS: u32 = 22;
/// Where a variable starts in its range, leaving room to catch negative indices.
pub const VARIABLE_START: u64 = 1 << (VARIABLE_BITS - 1);

/// The address of a variable within its own space.
pub fn variable_address(index: usize) -> u64 {
    ((index as u64) << VARIABLE_BITS) + VARIABLE_START
}

/// What to add to an address in `space` to make it generic.
pub fn window(space: Space) -> u64 {
    match space {
        Space::Generic | Space::Global | Space::Constant => 0,
        Space::Shared => 1 << 58,
        Space::Local => 2 << 58,
        Space::Parameter => 3 << 58,
    }
}

/// The space that a generic address lies in. Constants are read-only global memory.
pub fn space_of(address: u64) -> Space {
    match address >> 58 {
        1 => Space::Shared,
        2 => Space::Local,
        3 => Space::Parameter,
        _ => Space::Global,
    }
}
