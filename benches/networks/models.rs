//! The models of `peers/edge_networks.py`, with the same names for their weights.

use std::f64::consts::PI;
use sunstar::nn::*;
use sunstar::*;

const SPECIES: usize = 4;
const CUTOFF: f64 = 5.0;
const NEIGHBORS: f64 = 40.0;
const FORCE_WEIGHT: f64 = 100.0;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Model {
    Edgeconv,
    Egnn,
    Painn,
    Mgn,
    Nequip,
}

impl Model {
    pub fn loss<'t>(self, t: Scope<'t>, gaunt: &[f32]) -> Value<'t> {
        let vertices = t.vertices("vertices");
        let g = t.edges("graph", vertices, vertices);
        match self {
            Self::Edgeconv => edgeconv(t, g),
            Self::Mgn => mgn(t, g),
            Self::Egnn => potential(t, g, 64, 16, egnn),
            Self::Painn => potential(t, g, 64, 20, painn),
            Self::Nequip => potential(t, g, 32, 8, |t, g, bonds, h| nequip(t, g, bonds, h, gaunt)),
        }
    }
}

fn mlp<'t>(p: Scope<'t>, x: Value<'t>, widths: &[usize], act: fn(Value<'t>) -> Value<'t>) -> Value<'t> {
    widths.iter().enumerate().fold(x, |x, (at, &width)| if at > 0 { act(x) } else { x }.linear(p / at, width))
}

fn mix<'t>(p: Scope<'t>, x: Value<'t>, width: usize) -> Value<'t> {
    Linear::new(width).bias(false).apply(p, x)
}

fn sum<'t>(g: Edges<'t>, messages: Value<'t>) -> Value<'t> {
    g.update(|v| v.in_neighbors().map(|u| u.edge(messages)).sum())
}

/// The destination's row, the source's, and the edge's.
fn ends<'t>(g: Edges<'t>, h: Value<'t>, e: Value<'t>) -> Value<'t> {
    g.map(|u, v| concat([v.get(h), u.get(h), u.edge(e)], -1))
}

fn chunks<const N: usize>(x: Value<'_>) -> [Value<'_>; N] {
    std::array::from_fn(|at| x.slice(-1, at * x.width() / N..(at + 1) * x.width() / N))
}

fn edgeconv<'t>(t: Scope<'t>, g: Edges<'t>) -> Value<'t> {
    let layer = |x, at| EdgeConv::new(|p, e| mlp(p, e, &[64; 3], Value::relu)).apply(t / "layers" / at, g, x).relu();
    let logits = (0..3).fold(g.dst().input("x", [3]), layer).linear(t / "head", 8);
    cross_entropy(logits, g.dst().ids("y", 8)).rows().mean()
}

fn mgn<'t>(t: Scope<'t>, g: Edges<'t>) -> Value<'t> {
    let block = |p: Scope<'t>, x| {
        LayerNorm::new().per_vertex(true).apply(p / "norm", mlp(p / "mlp", x, &[128; 3], Value::relu))
    };
    let (mut h, mut e) =
        (block(t / "node_encoder", g.dst().input("x", [12])), block(t / "edge_encoder", g.input("edge_attr", [3])));
    for p in (0..8).map(|at| t / "layers" / at) {
        let message = block(p / "edge", ends(g, h, e));
        (h, e) = (h + block(p / "node", concat([h, sum(g, message)], -1)), e + message);
    }
    squared_error(mlp(t / "head", h, &[128, 128, 2], Value::relu), g.dst().input("y", [2])).rows().mean()
}

#[derive(Clone, Copy)]
struct Bonds<'t> {
    direction: Value<'t>,
    basis: Value<'t>,
    envelope: Value<'t>,
}

fn potential<'t>(
    t: Scope<'t>,
    g: Edges<'t>,
    width: usize,
    bessels: u32,
    body: impl Fn(Scope<'t>, Edges<'t>, Bonds<'t>, Value<'t>) -> Value<'t>,
) -> Value<'t> {
    let (atoms, shift) = (g.dst(), g.input("shift", [3]));
    let position = atoms.input("position", [3]);
    let vector = g.map(|u, v| u.get(position) - v.get(position) + u.edge(shift));
    let r = vector.norm(-1);
    let basis = (r * t.constant((1..=bessels).map(|n| f64::from(n) * PI / CUTOFF))).sin() / r;
    let bonds = Bonds { direction: vector / r, basis, envelope: 0.5 * ((r * (PI / CUTOFF)).cos() + 1.0) };
    let h = t.param("embedding.weight", [SPECIES, width], Init::Normal(1.0)).pick(atoms.ids("species", SPECIES));
    let energy = mlp(t / "head", body(t / "layers", g, bonds, h), &[width, 1], Value::silu);
    let force = -energy.rows().sum().grad(position);
    squared_error(energy.rows().mean(), t.input("energy", [1]))
        + FORCE_WEIGHT * squared_error(force, atoms.input("force", [3])).rows().mean()
}

fn egnn<'t>(t: Scope<'t>, g: Edges<'t>, bonds: Bonds<'t>, h: Value<'t>) -> Value<'t> {
    (0..4).map(|at| t / at).fold(h, |h, p| {
        let message = mlp(p / "edge", ends(g, h, bonds.basis), &[64, 64], Value::silu).silu() * bonds.envelope;
        h + mlp(p / "node", concat([h, sum(g, message)], -1), &[64, 64], Value::silu)
    })
}

fn painn<'t>(t: Scope<'t>, g: Edges<'t>, bonds: Bonds<'t>, h: Value<'t>) -> Value<'t> {
    let (mut s, mut w) = (h, None::<Value<'t>>);
    let row = |x: Value<'t>| x.reshape([1, 64]);
    for p in (0..3).map(|at| t / at) {
        let (phi, filter) =
            (mlp(p / "phi", s, &[64, 192], Value::silu), bonds.basis.linear(p / "filter", 192) * bonds.envelope);
        let [scalar, along, carried] = chunks(g.map(|u, _| u.get(phi)) * filter);
        let vector = row(along) * bonds.direction.reshape([3, 1]);
        s += sum(g, scalar);
        let moved = match w {
            None => sum(g, vector),
            Some(w) => w + sum(g, vector + row(carried) * g.map(|u, _| u.get(w))),
        };
        let (uw, vw) = (mix(p / "u", moved, 64), mix(p / "v", moved, 64));
        let length = (vw.square().sum(0).flatten() + 1e-8).sqrt();
        let [ss, sv, vv] = chunks(mlp(p / "gate", concat([s, length], -1), &[64, 192], Value::silu));
        (s, w) = (s + ss + sv * (uw * vw).sum(0).flatten(), Some(moved + row(vv) * uw));
    }
    s
}

/// The real spherical harmonics of degrees 0 to 2, each with a mean square of 1. The first is 1, and is left out.
fn harmonics(direction: Value<'_>) -> [Value<'_>; 8] {
    let ([x, y, z], [a, b, c]) = (chunks(direction), [3f64.sqrt(), 15f64.sqrt(), 5f64.sqrt() / 2.0]);
    [a * x, a * y, a * z, b * x * y, b * y * z, c * (3.0 * z * z - 1.0), b * x * z, b / 2.0 * (x * x - y * y)]
}

fn nequip<'t>(t: Scope<'t>, g: Edges<'t>, bonds: Bonds<'t>, h: Value<'t>, gaunt: &[f32]) -> Value<'t> {
    let (y, mut features) = (concat(harmonics(bonds.direction), -1), vec![h.reshape([1, 32])]);
    let orders = |degree: usize| degree * degree..(degree + 1) * (degree + 1);
    for (p, top) in [2, 2, 0].into_iter().enumerate().map(|(at, top)| (t / at, top)) {
        let ends = (0..features.len()).flat_map(|a| (0..=top).map(move |c| (a, c)));
        let paths: Vec<_> =
            ends.flat_map(|(a, c)| (a.abs_diff(c)..=2.min(a + c)).step_by(2).map(move |b| (a, b, c))).collect();
        let weights = mlp(p / "radial", bonds.basis, &[64, 64, 32 * paths.len()], Value::silu) * bonds.envelope;
        let x: Vec<_> = features.iter().enumerate().map(|(a, &old)| mix(p / "before" / a, old, 32)).collect();
        let mut sums = vec![Vec::new(); top + 1];
        for (at, &(a, b, c)) in paths.iter().enumerate() {
            let mut product = g.map(|u, _| u.get(x[a]));
            if b > 0 {
                let block = orders(b)
                    .flat_map(|i| orders(c).flat_map(move |j| orders(a).map(move |k| gaunt[(i * 9 + j) * 9 + k])));
                let block = t.constant(block.map(f64::from)).reshape([2 * b + 1, (2 * c + 1) * (2 * a + 1)]);
                let coupling = y.slice(-1, b * b - 1..b * b + 2 * b).matmul(block).reshape([2 * c + 1, 2 * a + 1]);
                let term = |k: usize| coupling.slice(1, k..k + 1) * product.slice(0, k..k + 1);
                product = (1..2 * a + 1).fold(term(0), |sum, k| sum + term(k));
            }
            sums[c].push(sum(g, weights.slice(-1, 32 * at..32 * at + 32).reshape([1, 32]) * product));
        }
        let after = |(c, sums): (usize, Vec<Value<'t>>)| {
            let width = if c == 0 { 32 * (top + 1) } else { 32 };
            let mixed = mix(p / "after" / c, concat(sums, -1) / NEIGHBORS.sqrt(), width);
            features.get(c).map_or(mixed, |&old| mixed + mix(p / "skip" / c, old, width))
        };
        let mixed: Vec<_> = sums.into_iter().enumerate().map(after).collect();
        let gate = |c: usize| mixed[0].silu().slice(-1, 32 * c..32 * c + 32);
        features = (0..=top).map(|c| if c == 0 { gate(0) } else { gate(c) * mixed[c] }).collect();
    }
    features[0].flatten()
}
