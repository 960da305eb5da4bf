//! Kernels that others wrote: CUB's, from NVIDIA's wheel. Integers make each answer exact, whatever the order of sums.

use std::process::Command;

use crate::support::{Gpu, assert_same, ptx, random};

const THREADS: usize = 128;
const ITEMS: usize = 4;
const COUNT: usize = THREADS * ITEMS;

fn headers(wheel: &str) -> String {
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../fetch-wheel")).arg(wheel).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    format!("-I{}/include", String::from_utf8(output.stdout).unwrap().trim())
}

/// Runs `body`, which changes each thread's `items` with a collective of type `kind`, and compares them all.
fn check(header: &str, kind: &str, body: &str, expected: impl Fn(&[u32], usize) -> u32) {
    let source = format!(
        "#include <cub/{header}.cuh>
        KERNEL(unsigned *numbers) {{
            typedef cub::{kind} Collective;
            __shared__ Collective::TempStorage room[{THREADS} / 32];
            unsigned items[{ITEMS}];
            for (int j = 0; j < {ITEMS}; j++) items[j] = numbers[threadIdx.x * {ITEMS} + j];
            {body};
            for (int j = 0; j < {ITEMS}; j++) numbers[threadIdx.x * {ITEMS} + j] = items[j];
        }}"
    );
    let (gpu, cccl) = (Gpu::new(), headers("cccl") + "/cccl");
    let image = ptx(&source, &["-arch=compute_90", "-default-device", &cccl, &headers("runtime")]);
    let kernel = gpu.load(&image).unwrap_or_else(|_| panic!("{kind}: {}", gpu.message()));
    let numbers: Vec<u32> = random(COUNT, 1).map(|number| number as u32 % 100_000).collect();
    let address = gpu.upload(&numbers);
    gpu.launch(kernel, 1, THREADS as u32, &[address]).unwrap_or_else(|_| panic!("{kind}: {}", gpu.message()));
    assert_same(kind, &gpu.download::<u32>(address, COUNT), |at| expected(&numbers, at));
}

#[test]
fn scans_and_sums_are_exact() {
    for algorithm in ["RAKING", "WARP_SCANS"] {
        let kind = format!("BlockScan<unsigned, {THREADS}, cub::BLOCK_SCAN_{algorithm}>");
        check("block/block_scan", &kind, "Collective(room[0]).InclusiveSum(items, items)", |all, at| {
            all[..=at].iter().sum()
        });
    }
    for algorithm in ["RAKING", "WARP_REDUCTIONS"] {
        let kind = format!("BlockReduce<unsigned, {THREADS}, cub::BLOCK_REDUCE_{algorithm}>");
        let body = "unsigned sum = Collective(room[0]).Sum(items); if (threadIdx.x == 0) items[0] = sum";
        check("block/block_reduce", &kind, body, |all, at| if at == 0 { all.iter().sum() } else { all[at] });
    }
    let body = "Collective(room[threadIdx.x / 32]).ExclusiveSum(items[0], items[0])";
    let before = |all: &[u32], at: usize| all[at - at % (32 * ITEMS)..at].iter().step_by(ITEMS).sum();
    check(
        "warp/warp_scan",
        "WarpScan<unsigned>",
        body,
        |all, at| if at % ITEMS == 0 { before(all, at) } else { all[at] },
    );
}

#[test]
fn sorts_and_exchanges_are_exact() {
    let sorted = |all: &[u32], at: usize| *all.to_vec().select_nth_unstable(at).1;
    let kind = |name: &str| format!("{name}<unsigned, {THREADS}, {ITEMS}>");
    check("block/block_radix_sort", &kind("BlockRadixSort"), "Collective(room[0]).Sort(items)", sorted);
    let body = "Collective(room[0]).BlockedToStriped(items, items)";
    check("block/block_exchange", &kind("BlockExchange"), body, |all, at| all[at % ITEMS * THREADS + at / ITEMS]);
}
