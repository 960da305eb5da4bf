//! Scores every candidate for a vertex's link: for its best ones, and for the figures that rank those held out.

use super::data::{Link, Links};
use crate::cli::figures::{Figure, Figures};
use crate::cli::report::tell;
use ndarray::{Array2, Axis, s};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use sunstar::data::Split;

/// The scores that a thread holds, and the most rows of them.
const SCORES_AT_ONCE: usize = 1 << 22;
const ROWS_AT_ONCE: usize = 128;
/// Recall and NDCG are of as many sources as have this many scores.
const MOST_SCORES: usize = 1 << 29;

pub struct Embeddings {
    /// For each set.
    pub rows: Vec<Array2<f32>>,
    /// DistMult's weights.
    pub relations: Option<Array2<f32>>,
}

impl Embeddings {
    /// What `judge` makes of each of some vertices at one `end` of a relation, by its place among them and its scores
    /// with all at the other end.
    fn judge<T: Send>(
        &self,
        (links, relation, end): (&Links, usize, usize),
        vertices: &[usize],
        judge: impl Fn(usize, &mut [f32]) -> T + Sync,
    ) -> Vec<T> {
        let [own, others] = [end, 1 - end].map(|end| &self.rows[links.schema.relations[relation].ends[end]]);
        let at_once = (SCORES_AT_ONCE / others.nrows().max(1)).clamp(16, ROWS_AT_ONCE);
        let chunk = |scores: &mut Array2<f32>, (number, chunk): (usize, &[usize])| {
            let (mut queries, mut scores) = (own.select(Axis(0), chunk), scores.slice_mut(s![..chunk.len(), ..]));
            self.relations.iter().for_each(|all| queries *= &all.row(relation));
            ndarray::linalg::general_mat_mul(1.0, &queries, &others.t(), 0.0, &mut scores);
            let rows = scores.rows_mut().into_iter().zip(number * at_once..);
            rows.map(|(row, place)| judge(place, row.into_slice().unwrap_or_default())).collect::<Vec<T>>()
        };
        let room = || Array2::zeros((at_once.min(vertices.len()), others.nrows()));
        let chunks = vertices.par_chunks(at_once).enumerate().with_min_len(4);
        chunks.map_init(room, chunk).flatten_iter().collect()
    }

    /// The `count` best destinations for each source, with their scores. Without times, the links that are `known` are
    /// left out, and so is the source itself.
    pub fn best(
        &self,
        links: &Links,
        relation: usize,
        sources: &[usize],
        count: usize,
        known: impl Fn(&Link) -> bool,
    ) -> Vec<Vec<(usize, f32)>> {
        let known = if links.is_timed(relation) { FxHashMap::default() } else { links.neighbors(relation, 0, known) };
        let [from, to] = links.schema.relations[relation].ends;
        self.judge((links, relation, 0), sources, |place, scores| {
            let left_out =
                known.get(&sources[place]).into_iter().flatten().chain((from == to).then_some(&sources[place]));
            left_out.for_each(|&other| scores[other] = f32::NEG_INFINITY);
            let (mut best, mut least): (Vec<(usize, f32)>, _) = (Vec::new(), f32::NEG_INFINITY);
            for (other, &score) in scores.iter().enumerate() {
                if score > least {
                    best.insert(best.partition_point(|kept| kept.1 >= score), (other, score));
                    best.truncate(count);
                    least = best.get(count - 1).map_or(least, |last| last.1);
                }
            }
            best
        })
    }

    /// Recall and NDCG of the `count` best, as the mean over the sources of a split's links.
    pub fn recall(&self, links: &Links, split: Split, count: usize) -> Figures {
        let (mut recalls, mut gains) = (Vec::new(), Vec::new());
        for relation in 0..links.all.len() {
            let wanted = links.neighbors(relation, 0, |link| link.split == Some(split));
            let mut sources: Vec<usize> = wanted.keys().copied().collect();
            sources.sort_unstable();
            let step = (sources.len() * links.sizes(relation)[1]).div_ceil(MOST_SCORES).max(1);
            (step > 1).then(|| tell(format_args!("note: recall and NDCG are of one in {step} of the sources")));
            let sources: Vec<usize> = sources.into_iter().step_by(step).collect();
            let best = self.best(links, relation, &sources, count, |link| link.split < Some(split));
            for (wanted, best) in sources.iter().map(|source| &wanted[source]).zip(best) {
                let hits = (0..best.len()).filter(|&rank| wanted.binary_search(&best[rank].0).is_ok());
                let gain = |rank: usize| (rank as f64 + 2.0).log2().recip();
                recalls.push(hits.clone().count() as f64 / wanted.len() as f64);
                gains.push(hits.map(gain).sum::<f64>() / (0..wanted.len().min(count)).map(gain).sum::<f64>());
            }
        }
        let [recall, gain] = ["recall", "ndcg"].map(|name| format!("{name}_at_{count}"));
        Figure::mean(recall, recalls).into_iter().chain(Figure::mean(gain, gains)).collect()
    }

    /// MRR and hits of both ends of a split's links, each ranked among the vertices that make no link of any split.
    /// A tie counts by half.
    pub fn ranks(&self, links: &Links, split: Split) -> Figures {
        let mut ranks: Vec<f64> = Vec::new();
        for (relation, end) in (0..links.all.len()).flat_map(|relation| [(relation, 0), (relation, 1)]) {
            let wanted: Vec<[usize; 2]> = links.of_split(relation, split).iter().map(Link::ends).collect();
            let (known, vertices) =
                (links.neighbors(relation, end, |_| true), Vec::from_iter(wanted.iter().map(|ends| ends[end])));
            ranks.extend(self.judge((links, relation, end), &vertices, |place, scores| {
                let own = scores[wanted[place][1 - end]];
                known[&vertices[place]].iter().for_each(|&other| scores[other] = f32::NEG_INFINITY);
                1.0 + f64::from(
                    scores.iter().map(|&score| u32::from(score > own) + u32::from(score >= own)).sum::<u32>(),
                ) / 2.0
            }));
        }
        let hits =
            |k: u8| Figure::mean(format!("hits_at_{k}"), ranks.iter().map(|&rank| f64::from(rank <= f64::from(k))));
        Figure::mean("mrr", ranks.iter().map(|rank| rank.recip()))
            .into_iter()
            .chain([1, 3, 10].into_iter().filter_map(hits))
            .collect()
    }
}
