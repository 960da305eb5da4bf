//! The matrix product itself, with the checks that a kernel's accesses get.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Result, ensure, fail};
use crate::memory::heap::{self, Allocation};

type Product<T> =
    unsafe fn(usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize);

pub trait Scalar: Copy + Default + PartialEq + Send + Sync + 'static {
    const PRODUCT: Product<Self>;

    /// The nearest number with so many significant bits.
    fn rounded(self, _bits: u32) -> Self {
        self
    }
}

impl Scalar for f32 {
    const PRODUCT: Product<f32> = matrixmultiply::sgemm;

    fn rounded(self, bits: u32) -> Self {
        let half = 1 << (23 - bits);
        if self.is_finite() { f32::from_bits((self.to_bits() + half) & !(2 * half - 1)) } else { self }
    }
}

impl Scalar for f64 {
    const PRODUCT: Product<f64> = matrixmultiply::dgemm;
}

/// `C = alpha A B + beta C` for each batch, where A is m by k and B is k by n.
pub struct Gemm<T> {
    pub alpha: T,
    pub beta: T,
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batches: usize,
    /// What A and B are rounded to, as on tensor cores.
    pub bits: Option<u32>,
}

impl<T: Scalar> Gemm<T> {
    pub fn run(&self) -> Result {
        if self.m == 0 || self.n == 0 {
            return Ok(());
        }
        let zero = T::default();
        // With nothing to add, A and B are not read.
        let k = if self.alpha == zero { 0 } else { self.k };
        let mut written = Vec::new();
        let mut read = Vec::new();
        for batch in 0..self.batches {
            let c = self.c.place::<T>(batch, self.beta != zero)?;
            let input = |matrix: &Matrix| (k > 0).then(|| matrix.place::<T>(batch, true)).transpose();
            let (a, b) = (input(&self.a)?, input(&self.b)?);
            for input in a.iter().chain(&b) {
                ensure!(!overlap(c.addresses().collect(), input.addresses_near(&c)), LaunchFailed, "{OVERLAP}");
            }
            let copies = [&a, &b].map(|matrix| Some(matrix.as_ref()?.rounded::<T>(self.bits?)));
            let pointer = |matrix: &Option<Placed>, copy: &Option<Vec<T>>| match (matrix, copy) {
                (_, Some(copy)) => copy.as_ptr(),
                (Some(matrix), None) => matrix.pointer(),
                (None, None) => std::ptr::dangling(),
            };
            let ([a_row, a_column], [b_row, b_column]) = (self.a.steps(), self.b.steps());
            // SAFETY: `place` checked bounds and alignment and keeps the memory alive, and C overlaps neither input.
            // A and B dangle only if k is 0, when they are not read.
            unsafe {
                let (a, b) = (pointer(&a, &copies[0]), pointer(&b, &copies[1]));
                let (m, n, lead) = (self.m, self.n, self.c.lead as isize);
                T::PRODUCT(
                    m,
                    k,
                    n,
                    self.alpha,
                    a,
                    a_row,
                    a_column,
                    b,
                    b_row,
                    b_column,
                    self.beta,
                    c.pointer(),
                    1,
                    lead,
                );
            }
            c.runs().for_each(|run| c.allocation.buffer.mark(run));
            if self.batches > 1 {
                written.extend(c.addresses());
                read.extend(a.iter().chain(&b).flat_map(|input| input.addresses_near(&c)));
            }
        }
        // A card runs the batches at the same time.
        ensure!(!overlap(written, read), LaunchFailed, "{OVERLAP}");
        Ok(())
    }
}

const OVERLAP: &str = "race: C overlaps A, B or another batch of C";

/// Whether any of `written` meets another, or one of `read`.
fn overlap(mut written: Vec<Range<u64>>, read: Vec<Range<u64>>) -> bool {
    written.sort_by_key(|range| range.start);
    let is_written = |range: &Range<u64>| {
        let next = written.partition_point(|other| other.end <= range.start);
        written.get(next).is_some_and(|other| other.start < range.end)
    };
    written.windows(2).any(|pair| pair[0].end > pair[1].start) || read.iter().any(is_written)
}

/// Stored a column at a time. The sizes are in elements, and are those before any transposition.
pub struct Matrix {
    name: &'static str,
    address: u64,
    rows: usize,
    columns: usize,
    lead: usize,
    stride: i64,
    is_transposed: bool,
}

impl Matrix {
    /// `rows` and `columns` are those after the operation.
    pub fn new(name: &'static str, rows: usize, columns: usize, layout: (u64, u32, i32, i64)) -> Result<Matrix> {
        let (address, operation, lead, stride) = layout;
        ensure!(operation <= 2, InvalidValue, "{operation} is not an operation for {name}");
        let is_transposed = operation != 0;
        let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
        let least = rows.max(1);
        ensure!(lead >= least as i32, InvalidValue, "the leading dimension of {name} is {lead}, less than {least}");
        Ok(Matrix { name, address, rows, columns, lead: lead as usize, stride, is_transposed })
    }

    /// From one row to the next and from one column to the next, after the operation.
    fn steps(&self) -> [isize; 2] {
        if self.is_transposed { [self.lead as isize, 1] } else { [1, self.lead as isize] }
    }

    fn place<T>(&self, batch: usize, is_read: bool) -> Result<Placed> {
        let (name, element) = (self.name, size_of::<T>());
        let address = self.address.wrapping_add_signed(self.stride.wrapping_mul((batch * element) as i64));
        ensure!(address.is_multiple_of(element as u64), Misaligned, "misaligned: {name} is at {address:#x}");
        let size = ((self.columns - 1) * self.lead + self.rows).saturating_mul(element);
        let (allocation, offset) = heap::span(address, size).map_err(|error| error.within(name))?;
        let (run, pitch) =
            if self.lead == self.rows { (size, size) } else { (self.rows * element, self.lead * element) };
        let placed = Placed { allocation, bytes: offset..offset + size, run, pitch };
        if is_read && let Some(byte) = placed.runs().find_map(|run| placed.allocation.buffer.first_unwritten(run)) {
            fail!(LaunchFailed, "uninitialised: element {} of {name}", (byte - offset) / element);
        }
        Ok(placed)
    }
}

/// One batch of a matrix in its allocation: runs of `run` bytes, `pitch` apart.
struct Placed {
    allocation: Arc<Allocation>,
    bytes: Range<usize>,
    run: usize,
    pitch: usize,
}

impl Placed {
    fn pointer<T>(&self) -> *mut T {
        self.allocation.buffer.pointer(self.bytes.start, self.bytes.len()).cast()
    }

    fn rounded<T: Scalar>(&self, bits: u32) -> Vec<T> {
        // SAFETY: these bytes are aligned, and within an allocation that this keeps alive.
        let all = unsafe { std::slice::from_raw_parts(self.pointer::<T>(), self.bytes.len() / size_of::<T>()) };
        all.iter().map(|number| number.rounded(bits)).collect()
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.bytes.clone().step_by(self.pitch).map(|start| start..start + self.run)
    }

    fn addresses(&self) -> impl Iterator<Item = Range<u64>> {
        let base = self.allocation.address;
        self.runs().map(move |run| base + run.start as u64..base + run.end as u64)
    }

    /// Nothing, unless `other` is in the same allocation.
    fn addresses_near(&self, other: &Placed) -> Vec<Range<u64>> {
        if Arc::ptr_eq(&self.allocation, &other.allocation) { self.addresses().collect() } else { Vec::new() }
    }
}
