//! The programs for links: on sampled blocks of several sets, or on the whole graph as one set.

use super::schema::{Schema, Set};
use crate::cli::architecture::{Architecture, Kind};
use crate::cli::recipe::Learning;
use sunstar::nn::*;
use sunstar::{Edges, Graph, Init, Program, Result, Scope, Value, concat};

/// The outputs: a row for each target link, and the vertices' rows at the sources and destinations of links.
pub const SCORES: &str = "scores";
pub const ROWS: [&str; 2] = ["sources", "destinations"];
/// DistMult's row for each relation.
pub const RELATION_ROWS: &str = "decoder.rel_emb.weight";
/// With more relations than this, R-GCN's matrices are mixtures of so many.
const BASES: usize = 30;

/// What `infer` asks for.
pub fn served_outputs(schema: &Schema, shape: &Architecture) -> &'static [&'static str] {
    match (shape.samples_links(), schema.classes.is_empty()) {
        (true, true) => &ROWS,
        (true, false) => &[SCORES],
        (false, _) => &ROWS[..1],
    }
}

/// If it learns, `y` gives `loss`: each link's class, or else 1 for a link that is there and 0 for a negative.
pub fn program(schema: &Schema, shape: &Architecture, learning: Option<Learning>) -> Result<Program> {
    let dropout = learning.map_or(0.0, |learning| learning.dropout);
    let empty = schema.hetero(|_| Ok((Graph::new(0, [])?, None)))?;
    Program::trace(|t| {
        let (links, scores) = match shape.samples_links() {
            true => on_blocks(t, &Blocks::new(t, &empty, shape.layers()), schema, shape, learning),
            false => on_graph(t, schema, shape, dropout),
        };
        t.output(SCORES, scores);
        let Some(learning) = learning else { return };
        let each = match schema.classes.len() {
            0 => binary_cross_entropy_with_logits(scores, links.input("y", [1])),
            classes => cross_entropy(scores, links.ids("y", classes)),
        };
        t.output("loss", each.rows().mean());
        learning.minimize(t, each.rows().mean(), &[]);
    })
}

/// The inputs are a sample, `x.SET`, `id.SET`, `eLAYER.RELATION`, and for labelled links their own features, `e`.
/// Unless it learns, `known.SET` is 0 for a vertex that has no embedding.
fn on_blocks<'t>(
    t: Scope<'t>,
    blocks: &Blocks<'t>,
    schema: &Schema,
    shape: &Architecture,
    learning: Option<Learning>,
) -> (Edges<'t>, Value<'t>) {
    let dropout = learning.map_or(0.0, |learning| learning.dropout);
    let first = |(_, Set { name, features, embedded }): (usize, &Set)| {
        let (rows, width) = (blocks.rows(name), shape.width());
        let read = features.iter().map(|encoder| {
            rows.input(&format!("x.{name}"), [encoder.width()]).linear(t / "lins" / name.as_str(), width)
        });
        let learned = embedded.iter().map(|ids| ids.count().max(1)).map(|count| {
            let table = (t / "embeddings" / name.as_str()).table("weight", count, [width], Init::Normal(0.1));
            let own = table.pick(rows.ids(&format!("id.{name}"), count));
            if learning.is_some() { own } else { own * rows.input(&format!("known.{name}"), [1]) }
        });
        Some((name.clone(), read.chain(learned).reduce(|a, b| a + b)?))
    };
    let mut h: Tables = schema.linked_sets().filter_map(first).collect();
    for layer in 0..shape.layers() {
        h.values_mut().for_each(|rows| *rows = if layer > 0 { shape.activate(*rows) } else { *rows }.dropout(dropout));
        let conv = |p, relation: &Relation<'t>, ends| {
            let own = schema.relations.iter().find(|own| own.directions().any(|name| name == relation.name));
            let encoder = own.and_then(|own| own.features.as_ref()).filter(|_| shape.reads_edge_features());
            let e =
                encoder.map(|encoder| relation.edges.input(&format!("e{layer}.{}", relation.name), [encoder.width()]));
            shape.conv((p, relation.edges), (ends, e), [shape.heads(), shape.hidden()], dropout)
        };
        let (p, relations) = (t / "convs" / layer, blocks.layer(layer));
        h = match shape.model() {
            Kind::Hgt => HgtConv::new(shape.width()).heads(shape.heads()).apply(p, relations, &h),
            _ => HeteroConv::new(conv).apply(p, relations, &h),
        };
    }
    let target = &schema.relations[schema.target()];
    let [src, dst] = target.ends.map(|end| schema.sets[end].name.as_str());
    let (links, rows) = (blocks.links(src, dst), [h[src], h[dst]]);
    ROWS.into_iter().zip(rows).for_each(|(name, rows)| t.output(name, rows));
    if schema.classes.is_empty() {
        return (links, dot_score(links, (rows[0], rows[1])));
    }
    let own = target.features.as_ref().map(|encoder| links.input("e", [encoder.width()]));
    let joined = links.map(|u, v| {
        let (a, b) = (u.get(rows[0]), v.get(rows[1]));
        concat([a, b, a * b].into_iter().chain(own.map(|own| u.edge(own))), 0)
    });
    (links, joined.linear(t / "head" / 0, shape.width()).relu().linear(t / "head" / 2, schema.classes.len()))
}

/// The inputs are `graph`, which has each edge both ways, `id`, `links`, and for R-GCN `kind` and `relation`.
fn on_graph<'t>(t: Scope<'t>, schema: &Schema, shape: &Architecture, dropout: f64) -> (Edges<'t>, Value<'t>) {
    let (vertices, width) = (t.vertices("vertices"), shape.width());
    let count = schema.sets.iter().filter_map(|set| Some(set.embedded.as_ref()?.count())).sum();
    let (g, links, ids) =
        (t.edges("graph", vertices, vertices), t.edges("links", vertices, vertices), vertices.ids("id", count));
    if shape.model() == Kind::Lightgcn {
        let h = LightGcn::new(width, shape.layers()).apply(t, g, ids);
        t.output(ROWS[0], h);
        return (links, dot_score(links, h));
    }
    let (relations, mut h) =
        (schema.relations.len(), (t / "embedding").param("weight", [count, width], Init::Normal(0.1)).pick(ids));
    let conv = RgcnConv::new(width, g.ids("kind", 2 * relations));
    let conv = if 2 * relations > BASES { conv.num_bases(BASES) } else { conv };
    for layer in 0..shape.layers() {
        h = conv.apply(t / "convs" / layer, g, if layer > 0 { shape.activate(h) } else { h }.dropout(dropout));
    }
    t.output(ROWS[0], h);
    (links, DistMult::new(links.ids("relation", relations)).apply(t / "decoder", links, h))
}
