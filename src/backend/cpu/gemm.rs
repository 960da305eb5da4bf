//! Matrix products, cut into tiles by their shapes alone, so that the thread count never changes a bit.

use super::compiler::Library;
use super::workers::Workers;
use crate::backend::engine::Product;
use crate::backend::memory::Memory;
use crate::base::{DType, Result};
use crate::target::Work;
use num_traits::Float;

/// A whole number of the blocks of rows that `kernels/gemm.c` takes at a time.
const BLOCK_ROWS: usize = 24;

type Allocate<'a> = &'a dyn Fn(usize) -> Result<Memory>;

/// About how many vector operations the products take.
fn cost(products: &[Product]) -> usize {
    products.iter().map(|product| product.sizes.iter().product::<usize>() / 16).sum()
}

/// # Safety
/// The products must describe live matrices of `real`s, and results that overlap nothing else.
pub(super) unsafe fn multiply(
    kernel: &Library,
    products: &[Product],
    real: DType,
    workers: &Workers<'_>,
    allocate: Allocate<'_>,
) -> Result<Option<f64>> {
    // SAFETY: passed on to the caller.
    unsafe {
        if real == DType::F64 {
            tiled::<f64>(kernel, products, workers, allocate)
        } else {
            tiled::<f32>(kernel, products, workers, allocate)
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
unsafe fn tiled<T: Float>(
    kernel: &Library,
    products: &[Product],
    workers: &Workers<'_>,
    allocate: Allocate<'_>,
) -> Result<Option<f64>> {
    let (size, &Work { tile_rows, part_terms, product_parts, part_elements, .. }) = (size_of::<T>(), workers.choices);
    let parts = |&Product { sizes: [m, n, k], .. }: &Product| {
        (k / part_terms).min(product_parts).min(part_elements / (m * n) / products.len()).max(1)
    };
    // The first part goes straight into the result.
    let spare = |product: &Product| (parts(product) - 1) * product.sizes[0] * product.sizes[1] * size;
    let scratch = allocate(products.iter().map(spare).sum())?;
    let (mut tiles, mut later_parts, mut next) = (Vec::new(), Vec::new(), scratch.address());
    for (at, product) in products.iter().enumerate() {
        let ([m, n, k], parts) = (product.sizes, parts(product));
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
