//! The language's operators by name. Their numbers are constants, axes, lengths, or the end of the edges: 0 for dst.

use sunstar::{Edges, Scope, Value, concat};

pub fn apply<'t>(t: Scope<'t>, g: Edges<'t>, name: &str, operands: &[Value<'t>], numbers: &[f64]) -> Option<Value<'t>> {
    let lengths: Vec<usize> = numbers.iter().map(|&number| number as usize).collect();
    Some(match (name, operands, &lengths[..]) {
        ("constant", [], _) => t.constant(numbers.iter().copied()),
        ("reshape", [x], _) => x.reshape(&lengths),
        ("broadcast", [x], _) => x.broadcast(&lengths),
        ("transpose", [x], &[a, b]) => x.transpose(a as isize, b as isize),
        ("slice", [x], &[axis, begin, end]) => x.slice(axis as isize, begin..end),
        ("concat", [_, ..], &[axis]) => concat(operands.iter().copied(), axis as isize),
        ("cross", [a, b], &[axis]) => a.cross(*b, axis as isize),
        ("select", [condition, a, b], []) => condition.select(*a, *b),
        ("total", [x], []) => x.rows().sum(),
        // Each call takes the next site.
        ("dropout", [x], [_]) => g.map(|_, _| x.dropout(numbers[0])),
        ("degree", [], &[end]) => by(g, end).update(|v| v.in_degree()),
        (_, [x], []) => return unary(name, *x),
        (_, [a, b], []) => return binary(name, *a, *b),
        (_, [x], &[number]) => return along(name, *x, number as isize).or_else(|| across(name, by(g, number), *x)),
        _ => return None,
    })
}

fn by(g: Edges<'_>, end: usize) -> Edges<'_> {
    if end == 0 { g } else { g.reversed() }
}

macro_rules! methods {
    ($name:expr, $x:ident $args:tt: $($method:ident)*) => {
        match $name {
            $(stringify!($method) => Some($x.$method $args),)*
            _ => None,
        }
    };
}

fn unary<'t>(name: &str, x: Value<'t>) -> Option<Value<'t>> {
    use std::ops::Neg;
    methods!(name, x(): neg abs sign floor sqrt exp exp_m1 ln ln_1p sin cos acos tanh sigmoid erf relu softplus silu gelu detach)
}

fn binary<'t>(name: &str, a: Value<'t>, b: Value<'t>) -> Option<Value<'t>> {
    use std::ops::{Add, Div, Mul, Sub};
    methods!(name, a(b): add sub mul div pow atan2 minimum maximum lt le gt ge eq ne leaky_relu matmul grad)
}

fn along<'t>(name: &str, x: Value<'t>, axis: isize) -> Option<Value<'t>> {
    methods!(name, x(axis): sum max min norm softmax log_softmax)
}

/// Between edges and their destinations.
fn across<'t>(name: &str, g: Edges<'t>, x: Value<'t>) -> Option<Value<'t>> {
    let terms = |v: sunstar::Vertex<'t>| v.in_neighbors().map(|u| u.edge(x));
    Some(match name {
        "gather" => g.map(|_, v| v.get(x)),
        "scatter_sum" => g.update(|v| terms(v).sum()),
        "scatter_max" => g.update(|v| terms(v).max()),
        "scatter_min" => g.update(|v| terms(v).min()),
        "scatter_softmax" => g.update(|v| terms(v).softmax().per_edge()),
        _ => return None,
    })
}
