//! Matrix products, cut into tiles by their shapes alone, so that the thread count never changes a bit.

use super::Cpu;
use super::compiler::Library;
use crate::backend::executable::Product;
use crate::base::{DType, Result};
use num_traits::Float;

/// The most rows of the result in one tile. Each tile packs the matrix anew, which this many rows make cheap.
const TILE_ROWS: usize = 768;
const BLOCK_ROWS: usize = 24;
/// A long sum is cut into parts of at least this many terms, and into at most this many parts and elements in all.
const PART_TERMS: usize = 1024;
const MAX_PARTS: usize = 64;
const MAX_PART_ELEMENTS: usize = 1 << 22;

/// About how many vector operations the products take.
fn cost(products: &[Product]) -> usize {
    products.iter().map(|product| product.sizes.iter().product::<usize>() / 16).sum()
}

/// # Safety
/// The products must describe live matrices of `real`s, and results that overlap nothing else.
pub(super) unsafe fn multiply(
    cpu: &Cpu,
    kernel: &Library,
    products: &[Product],
    real: DType,
    timed: bool,
) -> Result<Option<f64>> {
    // SAFETY: passed on to the caller.
    unsafe {
        if real == DType::F64 {
            tiled::<f64>(cpu, kernel, products, timed)
        } else {
            tiled::<f32>(cpu, kernel, products, timed)
        }
    }
}

/// Some rows of one product, summed over some of its terms into `c`.
struct Tile {
    product: usize,
    rows: std::ops::Range<usize>,
    terms: std::ops::Range<usize>,
    c: u64,
}

/// # Safety
/// The products must describe live matrices of `T`s, and `kernel` must be the one for `T`.
unsafe fn tiled<T: Float>(cpu: &Cpu, kernel: &Library, products: &[Product], timed: bool) -> Result<Option<f64>> {
    let size = size_of::<T>();
    let parts = |&Product { sizes: [m, n, k], .. }: &Product| {
        (k / PART_TERMS).min(MAX_PARTS).min(MAX_PART_ELEMENTS / (m * n) / products.len()).max(1)
    };
    // The first part goes straight into the result.
    let spare = |product: &Product| (parts(product) - 1) * product.sizes[0] * product.sizes[1] * size;
    let scratch = cpu.pool.allocate(products.iter().map(spare).sum())?;
    let (mut tiles, mut later_parts, mut next) = (Vec::new(), Vec::new(), scratch.address());
    for (at, product) in products.iter().enumerate() {
        let ([m, n, k], parts) = (product.sizes, parts(product));
        // Equal tiles, of the kernel's whole blocks, so that a few of them still share out evenly.
        let height = m.div_ceil(m.div_ceil(TILE_ROWS).max(1)).max(1).next_multiple_of(BLOCK_ROWS);
        for part in 0..parts {
            let mut c = product.c;
            if part > 0 {
                (c, next) = (next, next + (m * n * size) as u64);
                later_parts.push((c, product));
            }
            let terms = k * part / parts..k * (part + 1) / parts;
            tiles.extend((0..m).step_by(height).map(|row| Tile {
                product: at,
                rows: row..m.min(row + height),
                terms: terms.clone(),
                c,
            }));
        }
    }
    // SAFETY: a tile lies within its product's matrices, and no two tiles write the same element.
    let imbalance = cpu.team.share(tiles.len(), cost(products), timed, |_, at| unsafe {
        tile(kernel, &products[tiles[at].product], &tiles[at], size)
    });
    for (part, &Product { sizes: [m, n, _], c, .. }) in later_parts {
        // SAFETY: both are `m * n` elements that the tiles have written, and one is in the scratch memory.
        let (sum, part) = unsafe {
            (std::slice::from_raw_parts_mut(c as *mut T, m * n), std::slice::from_raw_parts(part as *const T, m * n))
        };
        sum.iter_mut().zip(part).for_each(|(sum, &term)| *sum = *sum + term);
    }
    Ok(imbalance)
}

/// # Safety
/// As for [`tiled`], with elements of `size` bytes. The tile lies within the product, and nobody else writes its `c`.
unsafe fn tile(kernel: &Library, product: &Product, Tile { rows, terms, c, .. }: &Tile, size: usize) {
    let [m, n, k] = product.sizes;
    // The steps to the next row and to the next column.
    let (a_steps, b_steps) = (if product.a.1 { (1, m) } else { (k, 1) }, if product.b.1 { (1, k) } else { (n, 1) });
    let at = |base: u64, elements: usize| base as usize + elements * size;
    let a = at(product.a.0, rows.start * a_steps.0 + terms.start * a_steps.1);
    let (b, c) = (at(product.b.0, terms.start * b_steps.0), at(*c, rows.start * n));
    let args =
        [rows.len(), n, terms.len(), a, a_steps.0, a_steps.1, b, b_steps.0, b_steps.1, c].map(|word| word as u64);
    // SAFETY: the caller vouches for the matrices, and the tile's ranges are within their sizes.
    unsafe { (kernel.entry)(args.as_ptr(), std::ptr::null(), 0, 0, 0) }
}
