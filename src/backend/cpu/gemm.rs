//! Matrix products, cut into tiles by their shapes alone, so that the thread count never changes a bit.

use super::compiler::Library;
use super::workers::Workers;
use crate::backend::engine::Product;
use crate::base::DType;
use crate::target::Work;
use num_traits::Float;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// A whole number of the blocks of rows that `kernels/gemm.c` takes at a time.
const BLOCK_ROWS: usize = 24;

/// About how many vector operations the products take.
fn cost(products: &[Product]) -> usize {
    products.iter().map(|product| product.sizes.iter().product::<usize>() / 16).sum()
}

/// How many parts a long sum is cut into, in one of so many products.
fn parts(&Product { sizes: [m, n, k], .. }: &Product, products: usize, choices: &Work) -> usize {
    // Two threads gain from the halves of a sum that is too short to cut otherwise.
    let wanted = (k / choices.part_terms).max(if 2 * k >= choices.part_terms { 2 } else { 1 });
    wanted.min(choices.product_parts).min(choices.part_elements / (m * n) / products).max(1)
}

/// Room for all parts but the first, which goes straight into the result.
pub(super) fn working_bytes(products: &[Product], real: DType, choices: &Work) -> usize {
    let spare = |product: &Product| (parts(product, products.len(), choices) - 1) * product.sizes[0] * product.sizes[1];
    products.iter().map(spare).sum::<usize>() * real.size()
}

/// # Safety
/// The products must describe live matrices of `real`s, and results that overlap nothing else. So must the `working`
/// memory, of [`working_bytes`].
pub(super) unsafe fn multiply(
    kernel: &Library,
    products: &[Product],
    real: DType,
    workers: &Workers<'_>,
    working: u64,
) -> Option<f64> {
    let (size, tile_rows) = (real.size(), workers.choices.tile_rows);
    let (mut tiles, mut later_parts, mut next) = (Vec::new(), Vec::new(), working);
    for (at, product) in products.iter().enumerate() {
        let ([m, n, k], parts) = (product.sizes, parts(product, products.len(), workers.choices));
        // Equal tiles, of the kernel's whole blocks, so that a few of them still share out evenly.
        let height = m.div_ceil(m.div_ceil(tile_rows).max(1)).max(1).next_multiple_of(BLOCK_ROWS);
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
    let imbalance = workers.share(tiles.len(), cost(products), |_, at| unsafe {
        tile(kernel, &products[tiles[at].product], &tiles[at], size)
    });
    for (part, &Product { sizes: [m, n, _], c, .. }) in later_parts {
        // SAFETY: both are `m * n` elements that the tiles have written, and one is in the scratch memory.
        unsafe { add(real, c, part, m * n) };
    }
    imbalance
}

/// Adds one matrix of `count` elements to another.
///
/// # Safety
/// Both are live and apart, and nobody else uses `sum`.
pub(super) unsafe fn add(real: DType, sum: u64, part: u64, count: usize) {
    fn add_slices<T: Float>(sum: &mut [T], part: &[T]) {
        sum.iter_mut().zip(part).for_each(|(sum, &term)| *sum = *sum + term);
    }
    // SAFETY: passed on to the caller.
    unsafe {
        match real {
            DType::F64 => add_slices::<f64>(from_raw_parts_mut(sum as _, count), from_raw_parts(part as _, count)),
            _ => add_slices::<f32>(from_raw_parts_mut(sum as _, count), from_raw_parts(part as _, count)),
        }
    }
}

/// One product, on the caller's thread.
///
/// # Safety
/// As for [`multiply`].
pub(super) unsafe fn whole(kernel: &Library, product: &Product, real: DType) {
    let all = Tile { product: 0, rows: 0..product.sizes[0], terms: 0..product.sizes[2], c: product.c };
    // SAFETY: passed on to the caller.
    unsafe { tile(kernel, product, &all, real.size()) }
}

/// Some rows of one product, summed over some of its terms into `c`.
struct Tile {
    product: usize,
    rows: std::ops::Range<usize>,
    terms: std::ops::Range<usize>,
    c: u64,
}

/// # Safety
/// As for [`multiply`], with elements of `size` bytes. The tile lies within the product, and nobody else writes its `c`.
unsafe fn tile(kernel: &Library, product: &Product, Tile { rows, terms, c, .. }: &Tile, size: usize) {
    let [m, n, k] = product.sizes;
    // The steps to the next row and to the next column.
    let (a_steps, b_steps) = (if product.a.1 { (1, m) } else { (k, 1) }, if product.b.1 { (1, k) } else { (n, 1) });
    let at = |base: u64, elements: usize| base as usize + elements * size;
    let a = at(product.a.0, rows.start * a_steps.0 + terms.start * a_steps.1);
    let (b, c) = (at(product.b.0, terms.start * b_steps.0), at(*c, rows.start * n));
    // Only the first part goes into the result.
    let adds = usize::from(product.adds && terms.start == 0);
    let args =
        [rows.len(), n, terms.len(), a, a_steps.0, a_steps.1, b, b_steps.0, b_steps.1, c, adds].map(|word| word as u64);
    // SAFETY: the caller vouches for the matrices, and the tile's ranges are within their sizes.
    unsafe { (kernel.entry)(args.as_ptr(), std::ptr::null(), 0, 0, 0) }
}
