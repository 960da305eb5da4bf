//! Builds a kernel's loop IR, for any mapping. Each file uses only those before it: `builder`, `access`, `reduction`,
//! `value`, `needs`, `block`, `tile`, `sweep`.

mod access;
mod block;
mod builder;
mod needs;
mod reduction;
mod sweep;
mod tile;
mod value;

pub(super) use builder::{Builder, STATE};
pub(super) use needs::Defined;
pub(super) use sweep::{MERGING, SLOT, Walk};
pub(super) use tile::UNIT;
