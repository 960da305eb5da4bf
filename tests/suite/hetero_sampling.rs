//! Sampling over several relations: for links, by weight and in time.

use crate::support::{assert_close, numbers, on_each_device};
use std::collections::BTreeSet;
use sunstar::nn::*;
use sunstar::{
    Device, Graph, HeteroGraph, HeteroSample, HeteroSampler, Init, Inputs, Loader, Program, Result, Scope, Targets,
    Tensor,
};

const USERS: usize = 40;
const ITEMS: usize = 25;
const EDGES: usize = 300;

fn edges(sources: usize, destinations: usize, seed: u64) -> Graph {
    let mut rng = fastrand::Rng::with_seed(seed);
    Graph::bipartite(
        sources,
        destinations,
        Vec::from_iter((0..EDGES).map(|_| (rng.usize(..sources), rng.usize(..destinations)))),
    )
    .unwrap()
}

fn time(edge: usize) -> i64 {
    (edge * 37 % 100) as i64
}

fn shop(is_timed: bool) -> Result<HeteroGraph> {
    let graph =
        HeteroGraph::new().relation("user", "buys", "item", &edges(USERS, ITEMS, 1))?.reversed("buys", "bought")?;
    let (graph, times) =
        (graph.relation("user", "knows", "user", &edges(USERS, USERS, 2))?, Vec::from_iter((0..EDGES).map(time)));
    if is_timed { graph.times("buys", &times)?.times("knows", &times) } else { Ok(graph) }
}

/// A sampled edge: its layer, its relation, its number, its ends in the whole graph, and its destination's row.
type Drawn<'a> = (usize, &'a str, usize, (usize, usize), usize);

fn drawn<'a>(graph: &'a HeteroGraph, sample: &HeteroSample) -> Vec<Drawn<'a>> {
    let mut all = Vec::new();
    for (layer, [src, name, dst]) in (0..2).flat_map(|layer| graph.relations().map(move |names| (layer, names))) {
        let [sources, destinations] = [src, dst].map(|set| sample.vertices(set).unwrap());
        for ((u, v), edge) in sample.block(layer, name).unwrap().edges().zip(sample.edge_ids(layer, name).unwrap()) {
            assert_eq!(graph.graph(name).unwrap().edges().nth(edge), Some((sources[u], destinations[v])));
            assert_eq!(sample.times(src).unwrap()[u], sample.times(dst).unwrap()[v]);
            all.push((layer, name, edge, (sources[u], destinations[v]), v));
        }
    }
    all
}

#[test]
fn each_relation_and_hop_has_its_fanout_and_the_seed_settles_the_draws() -> Result<()> {
    let (graph, targets) = (shop(false)?, Targets::vertices("user", &[3, 9, 20]));
    let sampler = HeteroSampler::new(&graph, [2, 3]).fanouts("knows", [0, 5])?;
    let sample = sampler.sample(&targets, 7)?;
    let all = drawn(&graph, &sample);
    for (layer, name, fanout) in [(0, "buys", 2), (0, "bought", 2), (1, "bought", 3), (0, "knows", 0), (1, "knows", 5)]
    {
        let vertices = sample.vertices(if name == "buys" { "item" } else { "user" })?;
        for (row, &vertex) in vertices.iter().enumerate().take(sample.block(layer, name)?.destination_count()) {
            let own =
                BTreeSet::from_iter(all.iter().filter(|it| (it.0, it.1, it.4) == (layer, name, row)).map(|it| it.2));
            assert_eq!(own.len(), graph.graph(name)?.edges().filter(|edge| edge.1 == vertex).count().min(fanout));
        }
    }
    assert_eq!(drawn(&graph, &sampler.sample(&targets, 7)?), all);
    assert_ne!(drawn(&graph, &sampler.sample(&targets, 8)?), all);
    Ok(())
}

#[test]
fn edges_are_drawn_by_their_weights() -> Result<()> {
    let graph = HeteroGraph::new().relation("a", "r", "b", &Graph::bipartite(4, 1, (0..4).map(|u| (u, 0)))?)?;
    let (sampler, mut counts) = (HeteroSampler::new(&graph.weights("r", &[1.0, 0.0, 3.0, 6.0])?, [1]), [0.0; 4]);
    for seed in 0..4000 {
        counts[sampler.sample(&Targets::vertices("b", &[0]), seed)?.edge_ids(0, "r")?[0]] += 1.0 / 4000.0;
    }
    // Four deviations of the widest share.
    approx::assert_abs_diff_eq!(counts[..], [0.1, 0.0, 0.3, 0.6][..], epsilon = 0.031);
    assert_eq!(counts[1], 0.0);
    Ok(())
}

#[test]
fn target_links_and_their_reverses_are_left_out_and_negatives_are_no_links() -> Result<()> {
    let graph = shop(false)?;
    for (name, [src, dst]) in [("buys", ["user", "item"]), ("knows", ["user", "user"])] {
        let (known, links) = (graph.graph(name)?, Vec::from_iter(graph.graph(name)?.edges().take(60)));
        let targets = Targets::links(name, links.clone()).negatives(3).filtered(known);
        let sample = HeteroSampler::new(&graph, [usize::MAX; 2]).sample(&targets, 0)?;
        let hides = |relation: &str, (u, v)| {
            let (is_own, is_back) = (relation == name, relation == if name == "buys" { "bought" } else { "knows" });
            is_own && links.contains(&(u, v)) || is_back && links.contains(&(v, u))
        };
        let all = drawn(&graph, &sample);
        for [_, relation, end] in graph.relations() {
            let reached = &sample.vertices(end)?[..sample.block(0, relation)?.destination_count()];
            let kept =
                graph.graph(relation)?.edges().filter(|&edge| reached.contains(&edge.1) && !hides(relation, edge));
            assert_eq!(all.iter().filter(|it| (it.0, it.1) == (0, relation)).count(), kept.count());
        }
        assert!(all.iter().all(|it| !hides(it.1, it.3)));

        let (sources, destinations) = (sample.vertices(src)?, sample.vertices(dst)?);
        let scored = Vec::from_iter(sample.links().unwrap().edges().map(|(u, v)| (sources[u], destinations[v])));
        assert_eq!((&scored[..60], scored.len()), (&links[..], 240));
        for (at, negative) in scored[60..].iter().enumerate() {
            assert!(negative.0 == links[at / 3].0 && known.edges().all(|edge| edge != *negative));
        }
    }
    Ok(())
}

#[test]
fn visible_links_stay_and_a_source_with_every_link_still_has_negatives() -> Result<()> {
    let full = Graph::bipartite(1, 3, (0..3).map(|item| (0, item)))?;
    let sampler = HeteroSampler::new(&HeteroGraph::new().relation("user", "buys", "item", &full)?, [9]);
    let sample = sampler.sample(&Targets::links("buys", full.edges()).visible().negatives(2).filtered(&full), 0)?;
    assert_eq!((sample.edge_ids(0, "buys")?, sample.links().unwrap().edge_count()), (vec![0, 1, 2], 9));
    Ok(())
}

#[test]
fn a_target_sees_all_of_its_past_and_nothing_else() -> Result<()> {
    let graph = shop(true)?;
    let targets = Targets::links("buys", graph.graph("buys")?.edges().take(20))
        .at(&Vec::from_iter((0..20).map(time)))
        .negatives(1);
    let sample = HeteroSampler::new(&graph, [usize::MAX; 2]).sample(&targets, 0)?;
    let all = drawn(&graph, &sample);
    for (layer, [_, name, dst]) in (0..2).flat_map(|layer| graph.relations().map(move |names| (layer, names))) {
        for row in 0..sample.block(layer, name)?.destination_count() {
            let (vertex, now) = (sample.vertices(dst)?[row], sample.times(dst)?[row]);
            let past = graph.graph(name)?.edges().enumerate().filter(|&(edge, (_, v))| v == vertex && time(edge) < now);
            let found = all.iter().filter(|it| (it.0, it.1, it.4) == (layer, name, row)).map(|it| it.2);
            assert_eq!(BTreeSet::from_iter(found), past.map(|(edge, _)| edge).collect());
        }
    }
    Ok(())
}

fn two_layers<'t>(t: Scope<'t>, relations: [&[Relation<'t>]; 2], ids: [sunstar::Vertices<'t>; 2]) -> Tables<'t> {
    let embed = |((set, count), rows): ((&str, usize), sunstar::Vertices<'t>)| {
        (set.to_string(), t.table(set, count, [8], Init::Normal(1.0)).pick(rows.ids(&format!("id.{set}"), count)))
    };
    let h = HgtConv::new(8).heads(2).apply(
        t / 0,
        relations[0],
        &[("user", USERS), ("item", ITEMS)].into_iter().zip(ids).map(embed).collect(),
    );
    HeteroConv::new(|p, relation: &Relation<'_>, ends| SageConv::new(4).apply(p, relation.edges, ends)).apply(
        t / 1,
        relations[1],
        &h,
    )
}

fn with_ids(inputs: Inputs, device: &Device, ids: [&[usize]; 2]) -> Inputs {
    let tensors = ids.map(|ids| Tensor::new(device, [ids.len()], ids).unwrap());
    inputs.tensor("id.user", &tensors[0]).tensor("id.item", &tensors[1])
}

/// Targets of several times share a sample, and each gets what it would on the whole graph of its own past.
fn blocks_give_what_the_graph_of_each_targets_past_does(device: &Device) {
    let graph = shop(true).unwrap();
    let sampled = Program::trace(|t| {
        let blocks = Blocks::new(t, &graph, 2);
        t.output(
            "h",
            two_layers(t, [blocks.layer(0), blocks.layer(1)], ["user", "item"].map(|set| blocks.rows(set)))["user"],
        );
    });
    let whole = Program::trace(|t| {
        let sets = ["user", "item"].map(|set| t.vertices(set));
        let set = |name| sets[usize::from(name == "item")];
        let relations = Vec::from_iter(
            graph.relations().map(|names @ [src, name, dst]| Relation::new(names, t.edges(name, set(src), set(dst)))),
        );
        t.output("h", two_layers(t, [&relations; 2], sets)["user"]);
    });
    let (sampled, whole, users, times) = (sampled.unwrap(), whole.unwrap(), [5, 11, 5, 30], [20, 60, 90, 0]);
    let state = whole.init(device, 0).unwrap();
    let sample =
        HeteroSampler::new(&graph, [usize::MAX; 2]).sample(&Targets::vertices("user", &users).at(&times), 0).unwrap();
    let inputs =
        with_ids(Inputs::new().sample(&sample), device, ["user", "item"].map(|set| sample.vertices(set).unwrap()));
    let found = numbers(&sampled.run(&state, &inputs, "h").unwrap());
    for (row, (user, now)) in users.into_iter().zip(times).enumerate() {
        let mut inputs = with_ids(Inputs::new(), device, [&Vec::from_iter(0..USERS), &Vec::from_iter(0..ITEMS)]);
        for [_, name, _] in graph.relations() {
            let all = graph.graph(name).unwrap();
            let past =
                Vec::from_iter(all.edges().enumerate().filter(|&(edge, _)| time(edge) < now).map(|(_, ends)| ends));
            inputs = inputs.graph(name, &Graph::bipartite(all.source_count(), all.destination_count(), past).unwrap());
        }
        let expected = numbers(&whole.run(&state, &inputs, "h").unwrap());
        assert_close("a target's row", &found[row * 4..][..4], &expected[user * 4..][..4], 1e-5);
    }
}

on_each_device!(blocks_give_what_the_graph_of_each_targets_past_does);

#[test]
fn a_loader_of_links_goes_on_from_any_batch() -> Result<()> {
    let batches = |numbers| {
        Loader::new(&Vec::from_iter(0..10), 4, 1, numbers, |batch, seed| Ok((batch.to_vec(), seed)))?.collect()
    };
    let (all, later): (Result<Vec<_>>, Result<Vec<_>>) = (batches(0..7), batches(4..7));
    assert_eq!(all?[4..], later?);
    Ok(())
}

#[test]
fn misuse_is_refused_with_its_cause() -> Result<()> {
    let graph = shop(false)?;
    let sample = |targets: Targets| HeteroSampler::new(&graph, [1]).sample(&targets, 0).map(drop);
    for (outcome, cause) in [
        (sample(Targets::vertices("usr", &[0])), "\"user\""),
        (sample(Targets::links("buys", [(0, ITEMS)])), "there are 25 of \"item\""),
        (sample(Targets::vertices("user", &[0]).at(&[1, 2])), "2 times for 1 targets"),
        (sample(Targets::vertices("user", &[0]).negatives(1)), "only links have negatives"),
        (graph.clone().weights("buys", &[-1.0]).map(drop), "weighs -1"),
        (graph.clone().times("buys", &[1]).map(drop), "1 times for the 300 edges"),
        (graph.clone().relation("user", "sells", "item", &Graph::new(3, [])?).map(drop), "there are 40 elsewhere"),
        (HeteroSampler::new(&graph, [1]).fanouts("buys", [1, 2]).map(drop), "2 fan-outs"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}
