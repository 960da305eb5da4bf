//! Neighbour sampling and the loader.

use crate::support::*;
use std::collections::BTreeSet;
use sunstar::*;

type Contents = (Vec<usize>, Vec<Vec<(usize, usize)>>);

fn contents(sample: &Sample) -> Contents {
    (sample.vertices.clone(), sample.blocks.iter().map(|block| block.edges().collect()).collect())
}

#[test]
fn a_block_has_distinct_true_edges_up_to_its_fanout() {
    let (graph, fanouts, targets) = (awkward_graph(300, 400, 0), [2, 90], [0, 299, 5, 3, 5]);
    let (edges, sample) =
        (graph.edges().collect::<Vec<_>>(), Sampler::new(&graph, fanouts).sample(&targets, 1).unwrap());
    assert_eq!(sample.vertices[..5], targets);
    assert_eq!(sample.vertices[4..].iter().collect::<BTreeSet<_>>().len(), sample.vertices.len() - 4);
    let sizes: Vec<_> = sample.blocks.iter().map(|block| (block.source_count(), block.destination_count())).collect();
    assert_eq!(sizes, [(sample.vertices.len(), sizes[1].0), (sizes[0].1, 5)]);
    for (layer, block) in sample.blocks.iter().enumerate() {
        let mut drawn = vec![BTreeSet::new(); block.destination_count()];
        for ((u, v), id) in block.edges().zip(sample.edge_ids(layer).unwrap()) {
            assert!(edges[id] == (sample.vertices[u], sample.vertices[v]) && drawn[v].insert(id));
        }
        for (ids, vertex) in drawn.iter().zip(&sample.vertices) {
            assert_eq!(ids.len(), edges.iter().filter(|edge| edge.1 == *vertex).count().min(fanouts[layer]));
        }
    }
}

#[test]
fn each_edge_is_equally_likely() {
    let graph = Graph::new(41, (1..=40).map(|source| (source, 0))).unwrap();
    for fanout in [4, 30] {
        let (sampler, mut counts, share) = (Sampler::new(&graph, [fanout]), [0.0; 41], fanout as f64 / 40.0);
        (0..4000)
            .flat_map(|seed| sampler.sample(&[0], seed).unwrap().vertices)
            .for_each(|vertex| counts[vertex] += 1.0);
        let deviation = (4000.0 * share * (1.0 - share)).sqrt();
        assert!(counts[1..].iter().all(|count| (count - 4000.0 * share).abs() < 4.5 * deviation), "{counts:?}");
    }
}

#[test]
fn a_sample_follows_from_its_seed_alone() {
    let (sampler, targets) = (Sampler::new(&awkward_graph(20_000, 100, 0), [1, 2]), (0..9000).collect::<Vec<_>>());
    let sample = |threads, seed| contents(&sampler.clone().threads(threads).sample(&targets, seed).unwrap());
    assert!(sample(1, 7) == sample(4, 7) && sample(1, 7) != sample(1, 8));
}

#[test]
fn a_loader_covers_each_pass_and_resumes_at_any_batch() {
    let (sampler, targets) = (Sampler::new(&awkward_graph(50, 5, 0), [2]), (10..33).collect::<Vec<_>>());
    let load = |numbers| -> Vec<(Vec<usize>, Contents)> {
        sampler
            .loader(&targets, 10, 3, numbers, |batch, sample| Ok((batch.to_vec(), contents(&sample))))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    let all = load(0..6);
    let passes: Vec<Vec<usize>> =
        all.chunks(3).map(|pass| pass.iter().flat_map(|batch| batch.0.clone()).collect()).collect();
    assert!(
        passes[0] != passes[1]
            && passes
                .iter()
                .all(|pass| pass.len() == 23 && pass.iter().collect::<BTreeSet<_>>() == targets.iter().collect())
    );
    assert_eq!(load(4..6), all[4..]);
    // Dropping an endless loader must not wait for its end.
    assert!(sampler.loader(&targets, 10, 3, 0..u64::MAX, |_, _| Ok(())).unwrap().next().is_some());
}

#[test]
fn bad_requests_are_errors() {
    let sampler = Sampler::new(&awkward_graph(10, 0, 0), [2]);
    assert_eq!(
        sampler.sample(&[1, 10], 0).unwrap_err().to_string(),
        "target 1 is vertex 10, but there are 10 vertices"
    );
    assert!(sampler.loader(&[1], 0, 0, 0..1, |_, _| Ok(())).is_err());
    let bipartite = Graph::bipartite(2, 3, []).unwrap();
    assert!(Sampler::new(&bipartite, [2]).sample(&[0], 0).is_err() && Graph::batch([&bipartite]).is_err());
}
