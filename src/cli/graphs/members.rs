//! A data set taken apart into its graphs, and put together in batches.

use super::model::{DEGREES, Head, OUTPUT, Schema};
use sunstar::data::Dataset;
use sunstar::{Device, Graph, Inputs, Result, Tensor};

/// The graphs in a call that does not train.
const ANSWERED_AT_ONCE: usize = 256;

pub struct Members {
    pub data: Dataset,
    pub schema: Schema,
    members: Vec<Member>,
    degrees: Vec<u32>,
}

#[derive(Clone, Default)]
struct Member {
    vertices: Vec<usize>,
    /// Each edge's number in the data, and its ends' among those vertices.
    edges: Vec<[u32; 3]>,
}

impl Members {
    /// Data of one graph is a set of one.
    pub fn new(data: &Dataset, schema: Schema) -> Self {
        let owner = |vertex: usize| data.membership().map_or(0, |all| all[vertex] as usize);
        let (mut members, mut places) = (vec![Member::default(); data.graph_count()], Vec::new());
        for vertex in 0..data.vertex_count() {
            places.push(members[owner(vertex)].vertices.len() as u32);
            members[owner(vertex)].vertices.push(vertex);
        }
        let mut degrees = vec![0; data.vertex_count()];
        for (edge, (u, v)) in data.graph().edges().enumerate() {
            members[owner(u)].edges.push([edge as u32, places[u], places[v]]);
            degrees[v] = (degrees[v] + 1).min(DEGREES as u32 - 1);
        }
        Self { data: data.clone(), schema, members, degrees }
    }

    /// What the model reads of these graphs.
    pub fn inputs(&self, graphs: &[usize], device: &Device) -> Result<Inputs> {
        let (mut vertices, mut owners, mut pairs, mut edges) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (place, member) in graphs.iter().map(|&graph| &self.members[graph]).enumerate() {
            let first = vertices.len();
            pairs.extend(member.edges.iter().map(|&[_, u, v]| (first + u as usize, first + v as usize)));
            edges.extend(member.edges.iter().map(|&[edge, ..]| edge as usize));
            vertices.extend(&member.vertices);
            owners.resize(vertices.len(), place);
        }
        let (Self { data, schema, .. }, count) = (self, vertices.len());
        let x = match schema.vertices.as_ref().zip(data.features()) {
            Some((encoder, x)) => encoder.tensor(x, vertices.into_iter(), device)?,
            None => {
                Tensor::new(device, [count], &Vec::from_iter(vertices.iter().map(|&at| self.degrees[at] as usize)))?
            }
        };
        let membership = Graph::bipartite(count, graphs.len(), owners.into_iter().enumerate())?;
        let mut inputs = Inputs::new().graph("graph", &Graph::new(count, pairs)?).graph("membership", &membership);
        if let Some((encoder, e)) = schema.edges.as_ref().zip(data.edge_features()) {
            inputs = inputs.tensor("e", &encoder.tensor(e, edges.iter().copied(), device)?);
        }
        if let Some(relations) = data.relations().filter(|_| !schema.relations.is_empty()) {
            let name = |edge: usize| &data.relation_names()[relations[edge] as usize];
            let row = |&edge: &usize| schema.relations.iter().map(move |known| f32::from(known == name(edge)));
            let rows: Vec<f32> = edges.iter().flat_map(row).collect();
            inputs = inputs.tensor("relation", &Tensor::new(device, [edges.len(), schema.relations.len()], &rows)?);
        }
        Ok(inputs.tensor("x", &x))
    }

    /// A row for each of these graphs: logits, or numbers in the data's own units.
    pub fn answers(
        &self,
        graphs: &[usize],
        device: &Device,
        run: impl Fn(Inputs, &str) -> Result<Tensor>,
    ) -> Result<Vec<f32>> {
        let mut all = Vec::new();
        for chunk in graphs.chunks(ANSWERED_AT_ONCE) {
            all.extend(run(self.inputs(chunk, device)?, OUTPUT)?.to_vec::<f32>()?);
        }
        if let Head::Values(scales) = &self.schema.head {
            all.iter_mut().zip(scales.iter().cycle()).for_each(|(y, [mean, deviation])| *y = *y * deviation + mean);
        }
        Ok(all)
    }
}
