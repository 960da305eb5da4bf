//! The graph that a model of links sees, and the inputs that come from it.
//!
//! Invariant: a link that is held out reaches no layer, unless it has a label to guess, or a time that hides it.

use super::data::{Link, Links, mix};
use super::model::{RELATION_ROWS, ROWS, SCORES};
use super::ranking::Embeddings;
use crate::cli::architecture::{Architecture, Kind};
use crate::cli::report::{Outcome, tell};
use ndarray::Array2;
use sunstar::data::VertexSet;
use sunstar::{Device, Graph, HeteroSample, HeteroSampler, Inputs, Result, State, Targets, Tensor};

/// The targets in a call that does not train.
const ANSWERED_AT_ONCE: usize = 4096;

/// Runs the model for one output.
pub type Run<'a> = &'a dyn Fn(Inputs, &str) -> Result<Tensor>;

pub struct Network {
    pub links: Links,
    pub shape: Architecture,
    pub device: Device,
    /// For each relation, the links that layers see, and those as a graph.
    seen: Vec<(Vec<Link>, Graph)>,
    view: View,
    /// For each set that has embeddings, each vertex's row.
    places: Vec<Vec<Option<usize>>>,
    /// Whether the model can answer for a vertex that has none.
    takes_new: bool,
}

enum View {
    Sampled(HeteroSampler),
    Whole(Inputs),
}

impl Network {
    pub fn new(links: Links, shape: &Architecture, fanouts: &[usize], device: &Device, learns: bool) -> Outcome<Self> {
        let (takes_new, mut places) = (!learns && shape.samples_links(), Vec::new());
        for (set, VertexSet { name, vertices, .. }) in links.schema.sets.iter().zip(links.sets.clone()) {
            let rows = match &set.embedded {
                Some(ids) if takes_new => ids.rows(&links.data, vertices)?,
                Some(ids) => ids.all_rows(&links.data, vertices)?.into_iter().map(Some).collect(),
                None => Vec::new(),
            };
            let new = rows.iter().filter(|row| row.is_none()).count();
            (new > 0).then(|| tell(format_args!("note: {new} of {name:?} are new, and have zeros for an embedding")));
            places.push(rows);
        }
        let mut seen = Vec::new();
        for (at, all) in links.all.iter().enumerate() {
            let sees_all = shape.samples_links() && (links.is_timed(at) || !links.schema.classes.is_empty());
            let own: Vec<Link> = all.iter().filter(|link| sees_all || !link.is_held_out()).copied().collect();
            let graph = links.graph(at, &own)?;
            seen.push((own, graph));
        }
        let view = if shape.samples_links() {
            let graph = links.schema.hetero(|at| Ok((seen[at].1.clone(), links.times(at, &seen[at].0))))?;
            View::Sampled(HeteroSampler::new(&graph, fanouts))
        } else {
            View::Whole(whole(&links, &seen, &places, shape, device)?)
        };
        Ok(Self { links, shape: shape.clone(), device: device.clone(), seen, view, places, takes_new })
    }

    /// The inputs that score some links, each given with its relation, and after them so many negatives for each. None
    /// of those is an edge of `known`, or by default of the graph that layers see.
    pub fn inputs(
        &self,
        targets: &[(usize, Link)],
        negatives: usize,
        known: Option<&Graph>,
        seed: u64,
    ) -> Result<Inputs> {
        let sampler = match &self.view {
            View::Sampled(sampler) => sampler,
            View::Whole(inputs) => return self.with_links(inputs.clone(), targets, negatives, seed),
        };
        let (at, links) = (self.links.schema.target(), Vec::from_iter(targets.iter().map(|target| target.1)));
        let relation = &self.links.schema.relations[at];
        let wanted = Targets::links(&relation.name, links.iter().map(Link::pair)).negatives(negatives);
        // In time, a link can come again, and a filter would know the future.
        let wanted = match self.links.times(at, &links) {
            Some(times) => wanted.at(&times),
            None if !self.links.schema.classes.is_empty() => wanted.visible(),
            None => wanted.filtered(known.unwrap_or(&self.seen[at].1)),
        };
        let inputs = self.of_sample(&sampler.sample(&wanted, seed)?)?;
        match relation
            .features
            .as_ref()
            .zip(self.links.data.edge_features())
            .filter(|_| !self.links.schema.classes.is_empty())
        {
            Some((encoder, e)) => {
                Ok(inputs.tensor("e", &encoder.tensor(e, links.iter().map(Link::edge), &self.device)?))
            }
            None => Ok(inputs),
        }
    }

    /// For a sampled model, the scores of some links: for each chunk of them, its rows and then its negatives'.
    pub fn scores(&self, links: &[Link], negatives: usize, known: Option<&Graph>, run: Run) -> Result<Vec<Vec<f32>>> {
        let score = |(seed, chunk): (u64, &[Link])| {
            let targets: Vec<_> = chunk.iter().map(|&link| (self.links.schema.target(), link)).collect();
            run(self.inputs(&targets, negatives, known, seed)?, SCORES)?.to_vec()
        };
        (0..).zip(links.chunks(ANSWERED_AT_ONCE)).map(score).collect()
    }

    /// The rows of all vertices that predicted links join, from the edges before `time` if there is one.
    pub fn embeddings(&self, state: &State, time: Option<i64>, run: Run) -> Result<Embeddings> {
        let (Links { schema, sets, .. }, width) = (&self.links, self.shape.width());
        let matrix =
            |all: Vec<f32>| Array2::from_shape_fn((all.len() / width, width), |(row, at)| all[row * width + at]);
        let mut rows = vec![Array2::zeros((0, width)); sets.len()];
        match &self.view {
            View::Whole(inputs) => {
                let all = run(inputs.clone(), ROWS[0])?.to_vec::<f32>()?;
                rows = sets
                    .iter()
                    .map(|set| matrix(all[set.vertices.start * width..set.vertices.end * width].to_vec()))
                    .collect();
            }
            View::Sampled(sampler) => {
                for (set, output) in schema.relations[schema.target()].ends.into_iter().zip(ROWS) {
                    let (vertices, mut all) = (Vec::from_iter(rows[set].nrows()..sets[set].vertices.len()), Vec::new());
                    for chunk in vertices.chunks(ANSWERED_AT_ONCE) {
                        let targets = Targets::vertices(&sets[set].name, chunk);
                        let targets =
                            time.into_iter().fold(targets, |targets, time| targets.at(&vec![time; chunk.len()]));
                        all.extend(run(self.of_sample(&sampler.sample(&targets, 0)?)?, output)?.to_vec::<f32>()?);
                    }
                    if !all.is_empty() {
                        rows[set] = matrix(all);
                    }
                }
            }
        }
        let relations = (self.shape.model() == Kind::Rgcn).then(|| state.get(RELATION_ROWS)?.to_vec()).transpose()?;
        Ok(Embeddings { rows, relations: relations.map(matrix) })
    }

    fn of_sample(&self, sample: &HeteroSample) -> Result<Inputs> {
        let (Links { data, schema, sets, .. }, mut inputs) = (&self.links, Inputs::new().sample(sample));
        for (at, set) in schema.linked_sets() {
            let (name, vertices) = (&set.name, sample.vertices(&set.name)?);
            if let Some((encoder, x)) = set.features.as_ref().zip(sets[at].features.as_ref()) {
                inputs =
                    inputs.tensor(&format!("x.{name}"), &encoder.tensor(x, vertices.iter().copied(), &self.device)?);
            }
            if set.embedded.is_some() {
                let rows = vertices.iter().map(|&vertex| self.places[at][vertex]);
                let (ids, known): (Vec<usize>, Vec<f32>) =
                    rows.map(|row| (row.unwrap_or(0), f32::from(row.is_some()))).unzip();
                inputs = inputs.tensor(&format!("id.{name}"), &Tensor::new(&self.device, [ids.len()], &ids)?);
                if self.takes_new {
                    inputs = inputs.tensor(&format!("known.{name}"), &Tensor::new(&self.device, [ids.len()], &known)?);
                }
            }
        }
        let Some(e) = data.edge_features().filter(|_| self.shape.reads_edge_features()) else { return Ok(inputs) };
        for (relation, (seen, _)) in schema.relations.iter().zip(&self.seen) {
            let Some(encoder) = &relation.features else { continue };
            for (name, layer) in
                relation.directions().flat_map(|name| (0..self.shape.layers()).map(move |layer| (name.clone(), layer)))
            {
                let edges = sample.edge_ids(layer, &name)?.into_iter().map(|at| seen[at].edge());
                inputs = inputs.tensor(&format!("e{layer}.{name}"), &encoder.tensor(e, edges, &self.device)?);
            }
        }
        Ok(inputs)
    }

    /// Each negative has one end of its link, and a random vertex at the other. As usual for these models, it may
    /// happen to be a link.
    fn with_links(&self, inputs: Inputs, targets: &[(usize, Link)], negatives: usize, seed: u64) -> Result<Inputs> {
        let negative = |(&(relation, link), number): (&(usize, Link), u64)| {
            let (bits, mut ends) = (mix(seed, number), link.ends());
            let end = if self.shape.model() == Kind::Rgcn { bits as usize & 1 } else { 1 };
            ends[end] = (bits >> 1) as usize % self.links.sizes(relation)[end];
            (relation, ends)
        };
        let drawn = targets.iter().flat_map(|target| std::iter::repeat_n(target, negatives)).zip(0..).map(negative);
        let all: Vec<(usize, [usize; 2])> =
            targets.iter().map(|(relation, link)| (*relation, link.ends())).chain(drawn).collect();
        let pairs = all.iter().map(|&(relation, ends)| among_all(&self.links, relation, ends));
        let inputs = inputs.graph("links", &Graph::new(self.links.data.vertex_count(), pairs)?);
        if self.shape.model() != Kind::Rgcn {
            return Ok(inputs);
        }
        Ok(inputs.tensor(
            "relation",
            &Tensor::new(&self.device, [all.len()], &Vec::from_iter(all.iter().map(|link| link.0)))?,
        ))
    }
}

/// A link's ends among the vertices of all sets.
fn among_all(links: &Links, relation: usize, ends: [usize; 2]) -> (usize, usize) {
    [0, 1].map(|end| links.sets[links.schema.relations[relation].ends[end]].vertices.start + ends[end]).into()
}

fn whole(
    links: &Links,
    seen: &[(Vec<Link>, Graph)],
    places: &[Vec<Option<usize>>],
    shape: &Architecture,
    device: &Device,
) -> Result<Inputs> {
    let (count, mut pairs, mut kinds) = (links.data.vertex_count(), Vec::new(), Vec::new());
    for (at, (relation, (own, _))) in links.schema.relations.iter().zip(seen).enumerate() {
        for (u, v) in own.iter().map(|link| among_all(links, at, link.ends())) {
            let directions = if relation.is_symmetric { 1 } else { 2 };
            pairs.extend([(u, v), (v, u)].into_iter().take(directions));
            kinds.extend([at, seen.len() + at].into_iter().take(directions));
        }
    }
    let inputs = Inputs::new().graph("graph", &Graph::new(count, pairs)?);
    // The sets' embeddings are one table.
    let (mut ids, mut first) = (Vec::new(), 0);
    for (rows, set) in places.iter().zip(&links.schema.sets) {
        ids.extend(rows.iter().flatten().map(|row| first + row));
        first += set.embedded.as_ref().map_or(0, |ids| ids.count());
    }
    let inputs = inputs.tensor("id", &Tensor::new(device, [count], &ids)?);
    Ok(if shape.model() == Kind::Rgcn {
        inputs.tensor("kind", &Tensor::new(device, [kinds.len()], &kinds)?)
    } else {
        inputs
    })
}
