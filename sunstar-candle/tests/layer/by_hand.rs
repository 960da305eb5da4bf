//! PyG's `GATConv` twice: from Sunstar, and in candle's own `index_select` and `index_add`.

use candle_core::{Device::Cpu, Result, Tensor};
use candle_nn::{VarBuilder, ops::leaky_relu};
use sunstar::{Graph, Program, nn::GatConv};

/// Takes "edges" and "x", and gives "y" and "attention".
pub fn program(features: usize, heads: usize, width: usize) -> Program {
    let traced = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let (g, x) = (t.edges("edges", vertices, vertices), vertices.input("x", [features]));
        let (y, attention) = GatConv::new(width).heads(heads).apply_with_attention(t, g, x);
        t.output("y", y);
        t.output("attention", attention);
    });
    traced.unwrap()
}

/// The sources and the destinations: the edges that are no loops, and then one loop a vertex.
pub fn looped_ends(graph: &Graph) -> Result<[Tensor; 2]> {
    let loops = (0..graph.source_count()).map(|v| (v, v));
    let edges = graph.edges().filter(|(u, v)| u != v).chain(loops);
    let (src, dst): (Vec<u32>, Vec<u32>) = edges.map(|(u, v)| (u as u32, v as u32)).unzip();
    Ok([Tensor::new(src, &Cpu)?, Tensor::new(dst, &Cpu)?])
}

/// The same two outputs, from the same weights.
pub fn gat(
    weights: &VarBuilder,
    [src, dst]: &[Tensor; 2],
    x: &Tensor,
    heads: usize,
    width: usize,
) -> Result<[Tensor; 2]> {
    let (vertices, features) = x.dims2()?;
    let h = x.matmul(&weights.get((heads * width, features), "lin.weight")?.t()?)?.reshape((vertices, heads, width))?;
    let end = |name, ends| h.broadcast_mul(&weights.get((1, heads, width), name)?)?.sum(2)?.index_select(ends, 0);
    let score = leaky_relu(&(end("att_src", src)? + end("att_dst", dst)?)?, 0.2)?;
    // Candle has no maximum by index, so each head is shifted by its maximum over all edges.
    let weight = score.broadcast_sub(&score.detach().max_keepdim(0)?)?.exp()?;
    let total = Tensor::zeros((vertices, heads), x.dtype(), &Cpu)?.index_add(dst, &weight, 0)?;
    let attention = (weight / total.index_select(dst, 0)?)?;
    let messages = h.index_select(src, 0)?.broadcast_mul(&attention.unsqueeze(2)?)?;
    let y = h.zeros_like()?.index_add(dst, &messages, 0)?.flatten_from(1)?;
    Ok([y.broadcast_add(&weights.get(heads * width, "bias")?)?, attention])
}
