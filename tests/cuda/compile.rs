//! What NVRTC and ptxas make of the kernels. This takes no GPU.

use crate::fixtures::{Layer, printed, sunstar};
use sunstar::Mode;

const ARCHITECTURES: [u32; 2] = [80, 90];

/// The number before each `words` in a log.
fn figures(log: &str, words: &str) -> Vec<usize> {
    log.match_indices(words).map(|(at, _)| log[..at].rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn every_model_compiles_to_cubins() {
    for model in ["gcn", "gat", "gatv2", "sage", "gin", "transformer", "appnp"] {
        for arch in ARCHITECTURES {
            let text = printed(&mut sunstar(&format!("explain --model {model} --emit ptx --arch {arch}")));
            let kernels: Vec<&str> = text.split("// ---- kernel").skip(1).collect();
            assert!(kernels.len() > 4, "{model} has {} kernels", kernels.len());
            for kernel in kernels {
                assert!(kernel.contains("// cubin: ") && !kernel.contains("// cubin: 0 "), "{model}: no cubin");
                assert!(kernel.contains(&format!("for 'sm_{arch}'")), "{model}: ptxas did not run for sm_{arch}");
                assert!(!kernel.contains("warning"), "{model}: {kernel}");
            }
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn gcn_and_gat_stay_in_registers() {
    for layer in Layer::tuned() {
        let plan = layer.trace().1.plan(Mode::Train { seed: 0 }).unwrap();
        for arch in ARCHITECTURES {
            let log = plan.ptx(arch).unwrap().concat();
            // An array that is indexed at run time goes to the stack without counting as a spill.
            for kind in [" bytes spill stores", " bytes spill loads", " bytes stack frame"] {
                assert_eq!(figures(&log, kind), vec![0; plan.kernel_count()], "{layer:?} on sm_{arch}:{kind}");
            }
            println!("{layer:?} on sm_{arch}: {:?} registers", figures(&log, " registers"));
        }
    }
}

/// The PTX of the sweeps of a layer's forward and backward calls.
fn sweeps(layer: Layer) -> Vec<String> {
    let plan = layer.trace().1.plan(Mode::Train { seed: 0 }).unwrap();
    let all = plan.cuda().into_iter().zip(plan.ptx(90).unwrap());
    all.filter_map(|(source, ptx)| source.contains("ss_take(list").then_some(ptx)).collect()
}

/// The most numbers that are loaded, one after another, before anything but a move uses one of them.
fn numbers_in_flight(ptx: &str) -> usize {
    let (mut pending, mut loaded, mut most) = (Vec::new(), 0, 0);
    for line in ptx.lines().map(str::trim) {
        let registers: Vec<&str> =
            line.split([' ', '\t', ',', ';', '{', '}']).filter(|word| word.starts_with("%f")).collect();
        if line.starts_with("ld.global") {
            loaded += registers.len();
            most = most.max(loaded);
            pending.extend(registers);
        } else if registers.iter().skip(1).any(|register| pending.contains(register)) {
            match line.starts_with("mov") {
                true => pending.push(registers[0]),
                false => (pending, loaded) = (Vec::new(), 0),
            }
        }
    }
    most
}

#[test]
#[ignore = "needs NVRTC"]
fn rows_of_odd_widths_have_four_edges_in_flight() {
    // A thread has 3 columns of 47, 4 of 64, and 8 of 100, of which it may lack the last.
    for (width, columns) in [(47, 3), (64, 4), (100, 8)] {
        for ptx in sweeps(Layer::Gcn(width)) {
            assert!(numbers_in_flight(&ptx) >= 4 * columns, "{} at width {width}", numbers_in_flight(&ptx));
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn four_edges_share_one_hash_and_whole_warps_one_mask() {
    // Each mix multiplies by this once. One is for the site, two for an edge's key, and one for each edge's draw.
    let mixes = |ptx: &str| ptx.matches(&0x7feb_352d.to_string()).count();
    assert!(sweeps(Layer::Gat(8, 8)).iter().all(|ptx| (4..=2 + 4).contains(&mixes(ptx))));
    for ptx in sweeps(Layer::Gat(8, 32)) {
        let shuffles: Vec<&str> = ptx.lines().filter(|line| line.contains("shfl.sync")).collect();
        assert!(!shuffles.is_empty() && !ptx.contains("%laneid"));
        let mask = |line: &str| line.trim_end_matches(';').rsplit(' ').next().unwrap().to_string();
        assert!(shuffles.iter().all(|line| mask(line) == "-1" || ptx.contains(&format!("{}, -1;", mask(line)))));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn no_kernel_of_the_commands_models_spills_or_crowds_the_card() {
    for model in ["gcn", "gat", "gatv2", "sage", "gin", "transformer", "appnp", "gatv2 --heads 1 --hidden 40"] {
        let text = printed(&mut sunstar(&format!("explain --model {model} --emit ptx --arch 90")));
        let (spills, registers) = (figures(&text, " bytes spill stores"), figures(&text, " registers"));
        println!("{model}: {registers:?} registers");
        assert!(spills.len() > 4 && spills.iter().all(|&bytes| bytes == 0), "{model}: {spills:?}");
        // Four blocks fit on a multiprocessor, or three for the widest heads.
        let most = if model.contains("--hidden 40") { 168 } else { 128 };
        assert!(registers.iter().all(|&count| count <= most), "{model}: {registers:?}");
    }
}
