//! A decoded kernel: what `decode` makes and the machine runs.

use super::lanes::{Mask, Register, Registers};
use crate::ptx::{Space, Type};

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Calls are expanded in place, and the last step exits.
    pub steps: Vec<Step>,
    /// For each step, its place in the order in which diverged lanes run.
    pub ranks: Vec<u32>,
    /// For each step, the line and the opcode that it came from.
    pub origins: Vec<(u32, String)>,
    pub rows: u32,
    /// Rows that hold a literal in every lane.
    pub constants: Vec<(u32, u32)>,
    pub specials: Vec<(u32, Special)>,
    pub parameters: Vec<Slot>,
    pub shared: Vec<Slot>,
    pub locals: Vec<Slot>,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
}

/// A variable outside global memory.
pub struct Slot {
    pub name: String,
    /// Dynamic shared memory has none.
    pub size: Option<usize>,
    /// The arguments of calls are copied with their padding, which nothing writes.
    pub may_be_unwritten: bool,
}

pub fn total_size(slots: &[Slot]) -> usize {
    slots.iter().filter_map(|slot| slot.size).sum()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
}

pub struct Step {
    /// The predicate, and whether it is negated.
    pub guard: Option<(Register, bool)>,
    pub action: Action,
}

pub type Compute = Box<dyn Fn(&mut Registers, Mask) + Send + Sync>;

pub enum Action {
    Compute(Compute),
    Access(Box<Access>),
    Branch(usize),
    /// Comes before a label, so that lanes which fall through wait for those that jump. Not an instruction.
    Join,
    Collective(Box<Collective>),
    Barrier(Option<BarrierReduction>),
    Fence,
    Trap,
    Exit,
}

pub struct Access {
    pub kind: AccessKind,
    pub space: Space,
    pub base: Option<Register>,
    /// Added to the base, it makes a generic address.
    pub offset: u64,
    pub element: Type,
    /// One for each element: loaded, stored, or given an atomic's old value.
    pub registers: Vec<Register>,
}

pub enum AccessKind {
    Load,
    /// Through the cache that does not see the kernel's own stores.
    LoadNonCoherent,
    Store,
    /// `update` takes the old value and the two operands.
    Atomic {
        operands: [Register; 2],
        update: fn(u64, u64, u64) -> u64,
    },
}

impl Access {
    pub fn size(&self) -> usize {
        self.element.size() * self.registers.len()
    }

    pub fn writes(&self) -> bool {
        matches!(self.kind, AccessKind::Store | AccessKind::Atomic { .. })
    }
}

/// An instruction that the lanes named by `members` execute together.
pub struct Collective {
    pub members: Register,
    pub kind: CollectiveKind,
}

pub enum CollectiveKind {
    Sync,
    Shuffle(Shuffle),
    /// `tally` takes the members whose predicate holds, and all the members.
    Vote {
        result: Register,
        predicate: Register,
        tally: fn(Mask, Mask) -> u32,
    },
    Reduce {
        result: Register,
        value: Register,
        combine: fn(u32, u32) -> u32,
    },
}

pub struct Shuffle {
    pub mode: ShuffleMode,
    pub result: Register,
    pub in_range: Option<Register>,
    pub value: Register,
    pub lane: Register,
    pub segment: Register,
}

#[derive(Clone, Copy)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy)]
pub struct BarrierReduction {
    pub result: Register,
    pub predicate: Register,
    /// Takes the number of threads whose predicate holds, and the number of threads.
    pub tally: fn(u32, u32) -> u32,
}
