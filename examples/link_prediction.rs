//! Completes a knowledge graph: R-GCN (Schlichtkrull et al., 2018) encodes the entities, and DistMult scores answers.
//!
//! `cargo run --release --example link_prediction -- [PATH] [--epochs N] [--seed N]`, where `PATH` is a folder with
//! `train.txt`, `valid.txt` and `test.txt` of `head relation tail` lines, such as UMLS or WN18RR.

mod common;

use common::{Args, Outcome};
use ndarray::{Array2, Axis};
use std::collections::HashMap;
use std::path::Path;
use sunstar::data::{Dataset, Split};
use sunstar::{nn::*, *};

const WIDTH: usize = 64;
/// The answers to choose from in training: the right one, and random others.
const CHOICES: usize = 32;

/// Head, relation and tail.
type Fact = [usize; 3];

struct Knowledge {
    entities: usize,
    relations: usize,
    /// For training, validation and testing.
    parts: [Vec<Fact>; 3],
}

fn model(entity_count: usize, relations: usize) -> Result<Program> {
    Program::trace(|t| {
        let (entities, questions) = (t.vertices("entities"), t.vertices("questions"));
        let known = t.edges("known", entities, entities);
        let x = t.param("entity", [entity_count, WIDTH], Init::Normal(0.3)).pick(entities.ids("id", entity_count));
        let h = x + RgcnConv::new(WIDTH, known.ids("kind", relations)).root_weight(false).apply(t / "conv", known, x);
        t.output("h", h);

        // A question is a vertex too, with an edge from its head and one from each of the answers to choose from.
        let (heads, choices) = (t.edges("heads", entities, questions), t.edges("choices", entities, questions));
        let relation = t.param("relation", [relations, WIDTH], Init::Normal(0.3));
        let head = heads.update(|q| q.in_neighbors().map(|u| u.get(h)).sum());
        let query = head.dropout(0.2) * relation.pick(questions.ids("asked", relations));
        let is_right = choices.mask("right");
        let chance = choices.update(|q| {
            let chances = q.in_neighbors().map(|u| u.get(h).dot(q.get(query))).softmax();
            q.in_neighbors().zip(chances).map(|(u, chance)| u.edge(is_right).select(chance, 0.0)).sum()
        });
        let loss = -(chance + 1e-12).ln().rows().mean();
        AdamW::new(0.02).weight_decay(0.1).minimize(t, loss);
        t.output("loss", loss);
    })
}

impl Knowledge {
    /// Each fact, and its inverse under a relation of its own: asking for that tail is asking for the head.
    fn both_ways(&self, facts: &[Fact]) -> Vec<Fact> {
        facts.iter().flat_map(|&[head, r, tail]| [[head, r, tail], [tail, r + self.relations, head]]).collect()
    }

    /// What the encoder needs.
    fn known(&self, device: &Device, facts: &[Fact]) -> Result<Inputs> {
        let facts = self.both_ways(facts);
        Ok(Inputs::new()
            .graph("known", &Graph::new(self.entities, facts.iter().map(|&[head, _, tail]| (head, tail)))?)
            .tensor("kind", &column(device, facts.iter().map(|fact| fact[1]))?)
            .tensor("id", &column(device, 0..self.entities)?))
    }

    /// Asks about a fifth of the facts, and hides those from the encoder, as the test's will be.
    fn lesson(&self, device: &Device, rng: &mut fastrand::Rng) -> Result<Inputs> {
        let mut facts = self.parts[0].clone();
        rng.shuffle(&mut facts);
        let (hidden, shown) = facts.split_at(facts.len().div_ceil(5));
        let asked = self.both_ways(hidden);
        let heads = asked.iter().enumerate().map(|(question, fact)| (fact[0], question));
        let choices = (0..asked.len() * CHOICES).map(|at| {
            (if at % CHOICES == 0 { asked[at / CHOICES][2] } else { rng.usize(..self.entities) }, at / CHOICES)
        });
        Ok(self
            .known(device, shown)?
            .graph("heads", &Graph::bipartite(self.entities, asked.len(), heads)?)
            .graph("choices", &Graph::bipartite(self.entities, asked.len(), choices)?)
            .tensor("asked", &column(device, asked.iter().map(|fact| fact[1]))?)
            .tensor("right", &column(device, (0..asked.len() * CHOICES).map(|at| at % CHOICES == 0))?))
    }

    /// The filtered rank of each head and tail among all entities: other true answers are left out, ties count half.
    fn ranks(&self, facts: &[Fact], h: &Array2<f32>, relation: &Array2<f32>) -> Vec<f64> {
        let mut answers: HashMap<_, Vec<usize>> = HashMap::new();
        for [head, r, tail] in self.both_ways(&self.parts.concat()) {
            answers.entry((head, r)).or_default().push(tail);
        }
        let mut ranks = Vec::new();
        for chunk in self.both_ways(facts).chunks(256) {
            let [heads, relations] = [0, 1].map(|part| Vec::from_iter(chunk.iter().map(|fact| fact[part])));
            let mut scores = (h.select(Axis(0), &heads) * relation.select(Axis(0), &relations)).dot(&h.t());
            for (&[head, r, tail], mut row) in chunk.iter().zip(scores.rows_mut()) {
                let right = row[tail];
                answers[&(head, r)].iter().for_each(|&answer| row[answer] = f32::NEG_INFINITY);
                let halves =
                    row.fold(0, |halves, &score| halves + u32::from(score > right) + u32::from(score >= right));
                ranks.push(1.0 + f64::from(halves) / 2.0);
            }
        }
        ranks
    }
}

fn column<T: Element>(device: &Device, items: impl Iterator<Item = T>) -> Result<Tensor> {
    let items: Vec<T> = items.collect();
    Tensor::new(device, [items.len()], &items)
}

fn train(args: &Args) -> Outcome {
    let (device, mut rng) = (Device::best()?, fastrand::Rng::with_seed(args.seed));
    let data = args.path.as_deref().map_or_else(|| Ok(generate()), read)?;
    let program = model(data.entities, 2 * data.relations)?;
    let mut state = program.init(&device, args.seed)?;
    for epoch in 1..=args.epochs {
        let loss = program.step(&mut state, &data.lesson(&device, &mut rng)?, "loss")?;
        if args.reports(epoch) {
            println!("epoch {epoch}: loss {:.4}", loss.scalar()?);
        }
    }
    let h = program.run(&state, &data.known(&device, &data.parts[0])?, "h")?.to_array()?;
    for (name, facts) in [("validation", &data.parts[1]), ("test", &data.parts[2])] {
        let ranks = data.ranks(facts, &h, &state.get("relation")?.to_array()?);
        let mrr = ranks.iter().map(|rank| rank.recip()).sum::<f64>() / ranks.len() as f64;
        let hits = ranks.iter().filter(|&&rank| rank <= 10.0).count() as f64 / ranks.len() as f64;
        println!("{name}: filtered MRR {mrr:.3}, hits at 10 {hits:.3}");
    }
    Ok(())
}

fn read(path: &Path) -> Outcome<Knowledge> {
    let data = Dataset::open(path)?;
    let part = |split| {
        let facts =
            data.graph().edges().zip(data.relations()?).zip(data.edge_mask(split)?).filter(|(_, is_in)| **is_in);
        let facts: Vec<Fact> = facts.map(|(((head, tail), &r), _)| [head, r as usize, tail]).collect();
        (!facts.is_empty()).then_some(facts)
    };
    let [Some(train), Some(valid), Some(test)] = [Split::Train, Split::Valid, Split::Test].map(part) else {
        return Err(format!("{} is not a folder of triples in train, valid and test files", path.display()).into());
    };
    Ok(Knowledge { entities: data.vertex_count(), relations: data.relation_names().len(), parts: [train, valid, test] })
}

/// 40 hidden groups of 6 entities. Each relation leads from a group to one other, and holds for most of their pairs.
fn generate() -> Knowledge {
    let (mut rng, mut facts) = (fastrand::Rng::with_seed(0), Vec::new());
    for (group, r) in (0..40).flat_map(|group| (0..4).map(move |r| (group, r))) {
        let other = rng.usize(..40);
        facts.extend((0..36).filter(|_| rng.f32() < 0.8).map(|pair| [6 * group + pair / 6, r, 6 * other + pair % 6]));
    }
    rng.shuffle(&mut facts);
    let [valid, test] = [(); 2].map(|()| facts.split_off(facts.len() - 300));
    Knowledge { entities: 240, relations: 4, parts: [facts, valid, test] }
}

fn main() -> std::process::ExitCode {
    common::run(200, train)
}
