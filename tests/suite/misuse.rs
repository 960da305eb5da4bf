//! Each way of misusing the language gets a message with the user's line. `UPDATE_EXPECT=1` rewrites the messages.

use expect_test::expect_file;
use std::cell::Cell;
use sunstar::nn::*;
use sunstar::*;

/// Traces each statement on its own, checks the line that its error names, and lists the messages.
macro_rules! messages {
    ($t:ident, $g:ident, $x:ident, $e:ident, $other:ident; $($mistake:expr;)*) => {{
        let mut messages = String::new();
        $(
            let error = Program::trace(|$t| {
                let papers = $t.vertices("papers");
                let $g = $t.edges("cites", papers, papers);
                let ($x, $e, $other) = (papers.input("x", [8]), $g.input("e", [8]), $t.vertices("authors").input("a", [8]));
                let _ = ($x, $e, $other, $mistake);
            })
            .expect_err(stringify!($mistake));
            let location = error.location().expect(stringify!($mistake));
            assert_eq!((error.kind(), location.file()), (ErrorKind::Trace, file!()), "{error}");
            let code = stringify!($mistake).split_whitespace().collect::<String>();
            messages += &format!("{code}\n{}\n\n", error.to_string().replace(&format!("{location}: "), ""));
        )*
        messages
    }};
}

#[test]
fn each_mistake_has_its_message() {
    let messages = messages! { t, g, x, e, other;
        g.update(|v| v.in_neighbors().map(|u| u.get(x) * x).sum());
        g.update(|v| v.in_neighbors().map(|_| e).sum());
        g.update(|_| x);
        g.update(|v| v.get(other));
        g.map(|u, _| u.get(e));
        g.map(|u, _| u.edge(x));
        g.map(|u, v| u.get(v.get(x)));
        g.with_self_loops().map(|u, _| u.edge(e));
        g.update(|v| v.in_neighbors().map(|u| v.in_neighbors().map(|w| u.get(x) * w.get(x)).sum()).sum());
        g.update(|v| v.in_neighbors().map(|u| v.in_neighbors().map(|_| u.get(x)).sum()).sum());
        g.update(|v| v.in_neighbors().map(|u| v.in_neighbors().map(|_| u).count()).sum());
        g.update(|v| g.update(|w| w.get(x) + v.get(x)));
        g.update(|v| v.in_neighbors().zip(x.rows()).count());
        g.update(|v| { t.output("y", v.get(x)); v.get(x) });
        { let kept = Cell::new(x); (g.update(|v| { kept.set(v.get(x)); v.get(x) }), kept.get() + x) };
        x.rows().map(|row| row * x).sum();
        x + other;
        x * x.reshape([2, 4]);
        x.lt(0.0).select(x, t.constant([1.0, 2.0]));
        x.reshape([3, 3]);
        x.sum(1);
        x.slice(0, 6..9);
        x.dot(x.sum(0));
        x.matmul(t.param("w", [4, 8], Init::Glorot));
        concat([x, x.reshape([2, 4])], 0);
        concat(Vec::new(), 0);
        x.dropout(1.5);
        x.pick(x);
        x.pick(g.src().ids("y", 9));
        g.src().ids("y", 0);
        x.rows_where(e);
        x.rows().sum().rows();
        x.grad(x);
        x.sum(0).rows().sum().grad(g.src().mask("m"));
        g.src().input("x", [1]);
        t.param("w", [0], Init::Glorot);
        t.param("w", [1 << 20, 1 << 20], Init::Glorot);
        t.with_dtype(DType::I64).param("w", [1], Init::Glorot);
        t.constant([]);
        (x.linear(t / "lin", 4), x.linear(t / "lin", 4));
        (x.linear(t / "lin", 4), x.linear(t.tied() / "lin", 5));
        (t.output("y", x), t.output("y", x));
        t.assign(x, x);
        t.assign(t.buffer("b", [8], Init::Const(0.0)), x);
        { let b = t.buffer("b", [1], Init::Const(0.0)); (t.assign(b, 1.0), t.assign(b, 2.0)) };
        t.edges("writes", t.vertices("people"), g.dst()).with_self_loops();
        GatConv::new(4).apply(t, g, other);
        GatConv::new(4).heads(0).apply(t, g, x);
        Adam::new(0.1).minimize(t, x.linear(t, 1));
        Adam::new(0.1).minimize(t, x.sum(0).rows().sum());
        Adam::new(0.1).minimize(t, x.linear(t, 3).argmax(0).eq(g.src().ids("y", 3)).rows().mean());
        Adam::new(0.1).minimize(t, x.linear(t, 1).select(1.0, x.linear(t / "lin", 1).detach()).rows().mean());
        Adam::new(-0.1).minimize(t, x.linear(t, 1).rows().mean());
        Adam::new(0.1).eps(-1.0).minimize(t, x.linear(t, 1).rows().mean());
        AdamW::new(0.1).weight_decay(f64::NAN).minimize(t, x.linear(t, 1).rows().mean());
        Sgd::new(0.1).clip_norm(-1.0).minimize(t, x.linear(t, 1).rows().mean());
        Sgd::new(0.1).momentum(-0.9).minimize(t, x.linear(t, 1).rows().mean());
        Sgd::new(0.1).nesterov(true).minimize(t, x.linear(t, 1).rows().mean());
        t.param("w", [1], Init::Normal(f64::NAN));
        g.update(|v| v.in_neighbors().map(|u| u.get(x).rows().sum()).sum());
        cross_entropy(x, g.src().ids("y", 9));
        cross_entropy(x.reshape([4, 2]), g.src().ids("y", 2));
        cross_entropy(x, g.src().input("y", [1]));
        binary_cross_entropy_with_logits(x.slice(0, ..2), g.src().ids("y", 2));
        squared_error(x.reshape([8, 1]), x.reshape([1, 8]));
        cross_entropy(x.reshape([2, 4]), x.reshape([4, 2]).argmax(0));
        GatConv::new(4).apply(t, g, x.reshape([2, 4]));
        GcnConv::new(4).normalize(false).add_self_loops(true).apply(t, g, x);
        GcnConv::new(4).edge_weight(x).apply(t, t.edges("block", g.src(), g.src().prefix("first")), x);
        Appnp::new(2, 0.1).apply(t, t.edges("block", g.src(), g.src().prefix("first")), x);
        BatchNorm::new().eps(-1.0).apply(t, x);
        BatchNorm::new().track_running_stats(false).allow_single_element(true).apply(t, x);
        x.require(x.gt(0.0), "x must be positive");
        x.rows().frequencies();
        t.fail("this layer needs an even width");
    };
    expect_file!["misuse.txt"].assert_eq(&messages);
}

#[test]
fn the_first_mistake_is_reported_at_its_own_line() {
    let line = line!() + 4;
    let error = Program::trace(|t| {
        let papers = t.vertices("papers");
        let (g, x) = (t.edges("cites", papers, papers), t.vertices("authors").input("x", [8]));
        let h = GcnConv::new(4).apply(t / "conv", g, x);
        t.output("y", h.reshape([5]));
    });
    assert_eq!(error.unwrap_err().location().unwrap().line(), line);
}
