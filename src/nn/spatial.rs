//! Layers that run a network on each edge of a molecule, a point cloud or a mesh.

use super::{Linear, Traced};
use crate::{Edges, Ends, Init, Scope, Value, concat};

/// Two dense layers with SiLU between them, named as in a PyTorch `Sequential`.
#[track_caller]
fn mlp<'t>(p: Scope<'t>, x: Value<'t>, hidden: usize, width: usize) -> Value<'t> {
    x.linear(p / 0, hidden).silu().linear(p / 2, width)
}

#[track_caller]
fn sum<'t>(g: Edges<'t>, messages: Value<'t>) -> Value<'t> {
    g.update(|v| v.in_neighbors().map(|u| u.edge(messages)).sum())
}

/// The E(n)-equivariant layer (Satorras et al., 2021), with the parameter names of its authors' `E_GCL`.
///
/// A message is `edge_mlp(own ++ neighbour ++ squared distance ++ edge_attr)`. The features gain `node_mlp(own ++ the sum
/// of the messages)`. A vertex moves away from its neighbours by the mean of their vectors, each times `coord_mlp(message)`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct EgnnConv<'t> {
    width: usize,
    edge_attr: Option<Value<'t>>,
    edge_weight: Option<Value<'t>>,
}

impl<'t> EgnnConv<'t> {
    /// A layer whose messages and hidden layers have this width.
    pub fn new(width: usize) -> Self {
        Self { width, edge_attr: None, edge_weight: None }
    }

    options! {
        /// Features of the edges.
        edge_attr: Value<'t> => Some;
        /// A factor on each message, such as the envelope that a smooth energy needs.
        edge_weight: Value<'t> => Some;
    }

    /// Declares the parameters under `p`, and gives the new features and how far each vertex moves. `vector` is a table
    /// of the edges, and leads from the destination to the source.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: Value<'t>, vector: Value<'t>) -> (Value<'t>, Value<'t>) {
        let (own, other) = g.map(|u, v| (v.get(x), u.get(x)));
        let joined = concat([own, other, vector.dot(vector)].into_iter().chain(self.edge_attr), -1);
        let message = mlp(p / "edge_mlp", joined, self.width, self.width).silu();
        let message = self.edge_weight.map_or(message, |weight| message * weight);
        // Small first moves keep training stable.
        let last = Linear::new(1).bias(false).init(Init::Uniform(1e-3 * (6.0 / (self.width as f64 + 1.0)).sqrt()));
        let push = vector * -last.apply(p / "coord_mlp.2", message.linear(p / "coord_mlp.0", self.width).silu());
        let x = g.dst().get(x);
        let change = mlp(p / "node_mlp", concat([x, sum(g, message)], -1), self.width, x.width());
        (x + change, g.update(|v| v.in_neighbors().map(|u| u.edge(push)).mean()))
    }
}

/// PaiNN's message and update (Schütt et al., 2021), on scalars of `[1, channels]` and vectors of `[3, channels]`.
///
/// The network `message` of the source's scalars, times the edge's filter, gives three parts: new scalars, a factor on the
/// edge's direction, and one on the source's vectors. Then `u` and `v` mix each vertex's vectors, and the network `update`
/// couples them with its scalars.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PainnConv<'t> {
    direction: Value<'t>,
    eps: f64,
}

impl<'t> PainnConv<'t> {
    /// A layer along these unit vectors, a table of the edges.
    pub fn new(direction: Value<'t>) -> Self {
        Self { direction, eps: 1e-8 }
    }

    options! {
        /// What is added to a vector's squared length before its root is taken: by default 1e-8.
        eps: f64;
    }

    /// Declares the parameters under `p`, and gives the new scalars and vectors. The first layer's `features` may lack
    /// vectors. `filter` is told how many numbers an edge needs, and gives a table of the edges with so many.
    #[track_caller]
    pub fn apply(
        self,
        p: Scope<'t>,
        g: Edges<'t>,
        features: &[Value<'t>],
        filter: impl FnOnce(usize) -> Value<'t>,
    ) -> Vec<Value<'t>> {
        let (width, shapes) =
            (features.first().map_or(1, |x| x.width()), Vec::from_iter(features.iter().map(|x| x.shape())));
        if shapes != [[1, width]] && shapes != [[1, width], [3, width]] {
            p.fail(format!("`PainnConv` takes scalars of [1, channels] and vectors of [3, channels], not {shapes:?}"));
            return features.to_vec();
        }
        let (sent, filter) =
            (mlp(p / "message", features[0], width, 3 * width), filter(3 * width).reshape([1, 3 * width]));
        // Split first, so that each part is one product that fuses into its sum.
        let (sent, filter) = (sent.split(1, [width; 3]), filter.split(1, [width; 3]));
        let part = |at: usize| g.map(|u, _| u.get(sent[at])) * filter[at];
        let (scalars, along) = (g.dst().get(features[0]) + sum(g, part(0)), part(1) * self.direction.reshape([3, 1]));
        let vectors = match features.get(1) {
            Some(&old) => g.dst().get(old) + sum(g, along + part(2) * g.map(|u, _| u.get(old))),
            None => sum(g, along),
        };

        let [u, v] = ["u", "v"].map(|name| Linear::new(width).bias(false).apply(p / name, vectors));
        let lengths = (v.square().sum(0) + self.eps).sqrt();
        let gates = mlp(p / "update", concat([scalars, lengths], 1), width, 3 * width).split(1, [width; 3]);
        vec![scalars + gates[0] + gates[1] * (u * v).sum(0), vectors + gates[2] * u]
    }
}

/// The block of MeshGraphNet and of weather models (Battaglia et al., 2016), which keeps features on edges too.
///
/// Each edge gains `edge_nn(edge ++ source ++ destination)`, and each vertex `vertex_nn(own ++ the sum of those gains)`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct InteractionNetwork<'t, F> {
    network: F,
    traced: Traced<'t>,
}

impl<'t, F: Fn(Scope<'t>, Value<'t>) -> Value<'t>> InteractionNetwork<'t, F> {
    /// A block around a network, which is given the scope `edge_nn` and then `vertex_nn`.
    pub fn new(network: F) -> Self {
        Self { network, traced: Traced::default() }
    }

    /// Declares the parameters under `p`, and gives the new features of the destinations and of the edges. Both are as
    /// wide as the network's result.
    #[track_caller]
    pub fn apply(self, p: Scope<'t>, g: Edges<'t>, x: impl Ends<'t>, edge_attr: Value<'t>) -> (Value<'t>, Value<'t>) {
        let (src, dst) = x.ends();
        let gain = (self.network)(p / "edge_nn", g.map(|u, v| concat([u.edge(edge_attr), u.get(src), v.get(dst)], -1)));
        let own = g.dst().get(dst);
        (own + (self.network)(p / "vertex_nn", concat([own, sum(g, gain)], -1)), edge_attr + gain)
    }
}
