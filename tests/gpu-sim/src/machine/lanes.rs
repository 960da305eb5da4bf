//! A warp's registers, laid out so that an operation on all 32 lanes compiles to vector code.

use std::array::from_fn;

use half::{bf16, f16};

use crate::ptx::Type;

/// A bit for each lane.
pub type Mask = u32;
pub type Lanes<T> = [T; 32];

/// 32 bits of each lane. A predicate is all ones or zero; the bits above a narrower value mean nothing.
#[derive(Clone)]
#[repr(align(64))]
pub struct Row(pub Lanes<u32>);

/// A wide register has its high halves in the next row.
#[derive(Clone, Copy)]
pub struct Register {
    pub row: u32,
    pub wide: bool,
}

pub struct Registers(pub Vec<Row>);

/// A register's rows, borrowed for reading.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    low: &'a Row,
    high: &'a Row,
}

impl Source<'_> {
    #[inline(always)]
    pub fn get<T: Value>(self, lane: usize) -> T {
        let high = if T::WIDE { u64::from(self.high.0[lane]) << 32 } else { 0 };
        T::from_bits(high | u64::from(self.low.0[lane]))
    }
}

/// The result of an operation, before it is written to the active lanes.
pub struct Results {
    low: Row,
    high: Row,
}

impl Results {
    #[inline(always)]
    pub fn of<T: Value>(value: impl Fn(usize) -> T) -> Results {
        let mut results = Results { low: Row([0; 32]), high: Row([0; 32]) };
        for lane in 0..32 {
            let bits = value(lane).bits();
            results.low.0[lane] = bits as u32;
            results.high.0[lane] = (bits >> 32) as u32;
        }
        results
    }
}

impl Registers {
    #[inline(always)]
    pub fn source<T: Value>(&self, register: Register) -> Source<'_> {
        let row = register.row as usize;
        Source { low: &self.0[row], high: &self.0[row + usize::from(T::WIDE)] }
    }

    #[inline(always)]
    pub fn set<T: Value>(&mut self, register: Register, active: Mask, results: &Results) {
        self.set_row(register.row, active, &results.low.0);
        if T::WIDE {
            self.set_row(register.row + 1, active, &results.high.0);
        }
    }

    #[inline(always)]
    pub fn row(&self, register: Register) -> &Lanes<u32> {
        &self.0[register.row as usize].0
    }

    #[inline(always)]
    pub fn set_row(&mut self, row: u32, active: Mask, values: &Lanes<u32>) {
        let row = &mut self.0[row as usize].0;
        if active == Mask::MAX {
            *row = *values;
            return;
        }
        for (lane, (old, new)) in row.iter_mut().zip(values).enumerate() {
            let chosen = if active & (1 << lane) != 0 { u32::MAX } else { 0 };
            *old ^= (*old ^ new) & chosen;
        }
    }

    /// A register of either width, extended with zeros.
    #[inline]
    pub fn bits(&self, register: Register) -> Lanes<u64> {
        if register.wide {
            let source = self.source::<u64>(register);
            from_fn(|lane| source.get(lane))
        } else {
            let row = self.row(register);
            from_fn(|lane| row[lane].into())
        }
    }

    #[inline]
    pub fn set_bits(&mut self, register: Register, active: Mask, values: &Lanes<u64>) {
        self.set_row(register.row, active, &from_fn(|lane| values[lane] as u32));
        if register.wide {
            self.set_row(register.row + 1, active, &from_fn(|lane| (values[lane] >> 32) as u32));
        }
    }

    /// A wide register's first lane, if each lane after it is greater by `1 << shift`.
    #[inline]
    pub fn progression(&self, register: Register, shift: u32) -> Option<u64> {
        let source = self.source::<u64>(register);
        let (low, high) = (&source.low.0, &source.high.0);
        low[0].checked_add(31 << shift)?;
        let differs = |lane: usize| (low[lane] ^ (low[0] + ((lane as u32) << shift))) | (high[lane] ^ high[0]);
        ((0..32).fold(0, |any, lane| any | differs(lane)) == 0).then(|| source.get(0))
    }

    /// The lanes in which a predicate holds.
    #[inline]
    pub fn mask(&self, predicate: Register) -> Mask {
        let row = self.row(predicate);
        lanes_where(|lane| row[lane] != 0)
    }
}

#[inline(always)]
pub fn lanes_where(holds: impl Fn(usize) -> bool) -> Mask {
    (0..32).fold(0, |mask, lane| mask | Mask::from(holds(lane)) << lane)
}

#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first_lane(mask))?;
        mask &= mask - 1;
        Some(lane)
    })
}

#[inline(always)]
pub fn first_lane(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % 32
}

/// The Rust type that stands for a PTX type.
pub trait Value: Copy + Send + Sync + 'static {
    const TYPE: Type;
    const WIDE: bool = size_of::<Self>() == 8;
    /// Ignores the bits above its own.
    fn from_bits(bits: u64) -> Self;
    /// Extends the sign, if it is a signed integer.
    fn bits(self) -> u64;
}

macro_rules! values {
    ($($rust:ty, $ptx:ident, |$bits:ident| $from:expr, |$value:ident| $to:expr;)+) => {$(
        impl Value for $rust {
            const TYPE: Type = Type::$ptx;
            #[inline(always)]
            fn from_bits($bits: u64) -> Self { $from }
            #[inline(always)]
            fn bits(self) -> u64 { let $value = self; $to }
        }
    )+};
}

values! {
    bool, Predicate, |bits| bits as u32 != 0, |value| -i64::from(value) as u64;
    u8, U8, |bits| bits as u8, |value| value.into();
    u16, U16, |bits| bits as u16, |value| value.into();
    u32, U32, |bits| bits as u32, |value| value.into();
    u64, U64, |bits| bits, |value| value;
    i8, S8, |bits| bits as i8, |value| value as u64;
    i16, S16, |bits| bits as i16, |value| value as u64;
    i32, S32, |bits| bits as i32, |value| value as u64;
    i64, S64, |bits| bits as i64, |value| value as u64;
    f64, F64, |bits| f64::from_bits(bits), |value| value.to_bits();
    // A card's NaN has every payload bit set, which matters to code that rounds by adding to the bits.
    f32, F32, |bits| f32::from_bits(bits as u32), |x| if x.is_nan() { 0x7fff_ffff } else { x.to_bits() }.into();
    f16, F16, |bits| f16::from_bits(bits as u16), |x| if x.is_nan() { 0x7fff } else { x.to_bits() }.into();
    bf16, BF16, |bits| bf16::from_bits(bits as u16), |x| if x.is_nan() { 0x7fff } else { x.to_bits() }.into();
}
