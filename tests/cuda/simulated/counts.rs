//! The targets that the template is tuned to, forward and backward. docs/gpu.md defines each figure.
//!
//! `--nocapture` prints them, and `SUNSTAR_COUNT_GRAPH=FILE` holds another graph to the targets.

use super::probe;
use crate::fixtures::{Layer, gpu, turn};
use crate::power_law::power_law;
use crate::probe::{Counts, Launch};
use crate::support::{random, tensor};
use std::collections::BTreeSet;
use sunstar::data::Reader;
use sunstar::{Graph, Inputs, Mode};

const SECTOR: usize = 32;
/// Sectors, over the least that a sweep needs.
const TARGET: f64 = 1.15;

/// Each sweep's source and launches, in a forward and a backward call. The graph must be undirected.
fn sweeps(layer: Layer, graph: &Graph) -> Vec<(String, Vec<Launch>)> {
    let (probe, device, (program, vjp), mode) = (probe(), gpu(), layer.trace(), Mode::Train { seed: 1 });
    let x = tensor(&device, [graph.source_count(), layer.width()], &random(graph.source_count() * layer.width(), 0));
    let (state, inputs) = (program.init(&device, 0).unwrap(), Inputs::new().graph("graph", graph).tensor("x", &x));
    let plan = vjp.plan(mode).unwrap();
    plan.prepare(&device, &inputs).and_then(|()| device.synchronize()).unwrap();
    probe.record(true);
    vjp.forward(&state, &inputs, mode).unwrap().1.backward(&[x]).unwrap();
    probe.record(false);
    let (sources, mut launches) = (plan.cuda(), probe.launches());
    let all: Counts = launches.iter().map(Launch::total).sum();
    assert_eq!((all.float_atomics, all.integer_atomics), (0, 0), "{layer:?} uses atomics");

    // Both directions have the same degrees, so each sweep has as many levels, and any other kernel has one.
    let is_sweep = |source: &String| source.contains("items[item]");
    let count = sources.iter().filter(|source| is_sweep(source)).count();
    // Attention's last sweep relays a sum, whose scatter follows it.
    let scatters = usize::from(plan.to_string().contains(". scatter"));
    let levels = 1 + (launches.len() - sources.len() - scatters) / count;
    let mut found = Vec::new();
    for source in sources {
        let own = launches.drain(..if is_sweep(&source) { levels } else { 1 }).collect();
        let is_last = is_sweep(&source) && found.len() + 1 == count;
        found.extend(is_sweep(&source).then_some((source, own)));
        launches.drain(..if is_last { scatters } else { 0 });
    }
    assert!(launches.is_empty() && count + scatters >= if matches!(layer, Layer::Gcn(_)) { 2 } else { 3 });
    found
}

fn leading_number(text: &str) -> usize {
    text[..text.find(|c: char| !c.is_ascii_digit()).unwrap()].parse().unwrap()
}

/// The sectors that a sweep cannot do without: those of each gathered row, once an edge, and of each array that it
/// goes through (offsets, neighbours, edge numbers, and the vertices' own rows), packed and once in all.
fn least_sectors(source: &str, graph: &Graph) -> f64 {
    let (body, vertices) = (source.split_once("ss_kernel(").unwrap().1, graph.source_count());
    // Each use of a table reads `p<table> + (u64)r<row> * <floats>`, with no factor for one float.
    let tables: BTreeSet<[usize; 3]> = (body.match_indices(" + (u64)r"))
        .map(|(at, mark)| {
            let (table, rest) = (&body[body[..at].rfind('p').unwrap() + 1..], &body[at + mark.len()..]);
            let floats = rest.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(" * ").unwrap_or("1;");
            [table, rest, floats].map(leading_number)
        })
        .collect();
    let columns: BTreeSet<usize> = (body.match_indices("[e]").chain(body.match_indices(", begin, end)")))
        .map(|(at, _)| leading_number(&body[body[..at].rfind('p').unwrap() + 1..]))
        .collect();
    assert!(tables.len() >= 2 && !columns.is_empty(), "the source has changed its form");

    let bytes = tables.iter().map(|&[_, row, floats]| {
        let (is, size) = (|what: &str| body.contains(&format!("const u32 r{row} = {what};")), 4 * floats);
        let spanned = |row: usize| (((row + 1) * size).div_ceil(SECTOR) - row * size / SECTOR) * SECTOR;
        match (is("0"), is("own")) {
            (true, _) => size,
            (_, true) => size * vertices,
            _ => graph.edges().map(|(source, _)| spanned(source)).sum(),
        }
    });
    (bytes.sum::<usize>() + 4 * (vertices + 1 + columns.len() * graph.edge_count())) as f64 / SECTOR as f64
}

#[test]
#[ignore = "needs the simulated GPU"]
fn sweeps_waste_few_sectors_and_lanes() {
    let _turn = turn();
    let graph = match std::env::var_os("SUNSTAR_COUNT_GRAPH") {
        Some(path) => Reader::new().undirected(true).open(path).unwrap().graph().clone(),
        None => Graph::new(2000, power_law(2000, 30_000, 0)).unwrap(),
    };
    let (looped, mut misses) = (graph.with_self_loops().unwrap(), Vec::new());
    for layer in Layer::tuned() {
        for (sweep, (source, launches)) in sweeps(layer, &graph).into_iter().enumerate() {
            let (counts, least) = (launches.iter().map(Launch::total).sum::<Counts>(), least_sectors(&source, &looped));
            let asked = (counts.sectors_loaded + counts.sectors_stored) as f64 / least;
            let after_l1 = (counts.sectors_loaded_after_l1 + counts.sectors_stored_after_l1) as f64 / least;
            let line = format!(
                "{layer:?}, sweep {sweep}: {asked:.3} times the least sectors, {after_l1:.3} after L1; \
                 {:.1}% of lanes; {:.1} instructions an edge",
                100.0 * counts.lane_use(),
                counts.instructions as f64 / looped.edge_count() as f64,
            );
            println!("{line}");
            misses.extend((asked > TARGET || counts.lane_use() < 0.8).then_some(line));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
#[ignore = "needs the simulated GPU"]
fn the_busiest_block_does_not_grow_with_the_hub() {
    let _turn = turn();
    // A block has 128 threads, and each part of a hub 128 edges. So the smaller hub is enough to fill one.
    for (layer, edges_in_a_block) in [(Layer::Gcn(16), 4096), (Layer::Gat(8, 8), 1024), (Layer::Gcn(256), 512)] {
        let busiest = |hub: usize| -> Vec<u64> {
            let star = (0..hub).map(|edge| 1 + edge % 512).flat_map(|leaf| [(leaf, 0), (0, leaf)]);
            let blocks = |launches: Vec<Launch>| launches.into_iter().flat_map(|launch| launch.blocks);
            let sweeps = sweeps(layer, &Graph::new(513, star).unwrap()).into_iter();
            sweeps.map(|(_, launches)| blocks(launches).map(|block| block.instructions).max().unwrap()).collect()
        };
        let (small, large) = (busiest(edges_in_a_block), busiest(10 * edges_in_a_block));
        // Which edges raise a softmax's shift depends on the data.
        assert!(small.iter().zip(&large).all(|(small, large)| *large <= small + small / 50), "{small:?}, {large:?}");
    }
}
