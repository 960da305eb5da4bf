//! The built-in graph: papers that mostly cite their own field, and whose words hint at it.

use super::edges::Edges;
use super::features::Features;
use super::labels::Labels;
use super::parts::Parts;
use crate::base::hash::Stream;
use std::collections::BTreeSet;

pub const NAME: &str = "the built-in graph";

const PAPERS: usize = 2400;
const FIELDS: usize = 6;
const WORDS_A_FIELD: usize = 50;
const WORDS_A_PAPER: usize = 14;
/// The chance that a word comes from the paper's own field and not from the whole vocabulary.
const OWN_WORD: f64 = 0.2;
/// The chance that a citation is drawn from the paper's own field and not from any.
const OWN_CITATION: f64 = 0.82;
/// Training, validation and test take these ranges of papers.
const SPLITS: [std::ops::Range<usize>; 3] = [0..240, 240..740, 1400..PAPERS];

pub fn generate() -> Parts {
    let mut stream = Stream::new(0, "built-in graph");
    let fields: Vec<usize> = (0..PAPERS).map(|_| stream.below(FIELDS)).collect();
    Parts {
        format: "generated",
        vertices: PAPERS,
        edges: citations(&fields, &mut stream),
        features: words(&fields, &mut stream),
        labels: Some(Labels::numbered(fields.into_iter().map(Some), FIELDS)),
        masks: Some(SPLITS.map(|range| (0..PAPERS).map(|paper| range.contains(&paper)).collect())),
        ..Parts::default()
    }
}

/// Both directions of each citation. A cited paper grows likelier to be cited again, which makes hubs.
fn citations(fields: &[usize], stream: &mut Stream) -> Edges {
    let mut tickets = vec![Vec::new(); FIELDS];
    fields.iter().zip(0u32..).for_each(|(&field, paper)| tickets[field].push(paper));
    let mut pairs = BTreeSet::new();
    for (&own, paper) in fields.iter().zip(0u32..) {
        for _ in 0..1 + stream.below(4) {
            let field = if stream.uniform() < OWN_CITATION { own } else { stream.below(FIELDS) };
            let cited = tickets[field][stream.below(tickets[field].len())];
            if cited != paper {
                tickets[field].extend([cited; 2]);
                pairs.extend([(paper, cited), (cited, paper)]);
            }
        }
    }
    let (src, dst) = pairs.into_iter().unzip();
    Edges { src, dst, ..Edges::default() }
}

/// Bags of words whose rows sum to 1, like Planetoid's, so that the same recipes suit both.
fn words(fields: &[usize], stream: &mut Stream) -> Option<Features> {
    let width = FIELDS * WORDS_A_FIELD;
    let mut values = vec![0.0; PAPERS * width];
    for (row, &own) in values.chunks_mut(width).zip(fields) {
        for _ in 0..WORDS_A_PAPER {
            let field = if stream.uniform() < OWN_WORD { own } else { stream.below(FIELDS) };
            row[field * WORDS_A_FIELD + stream.below(WORDS_A_FIELD)] += 1.0 / WORDS_A_PAPER as f32;
        }
    }
    Features::new(values, width)
}
