//! Operators whose meaning depends on the closure that they are in.

use crate::support::*;
use sunstar::*;

on_each_device!(dropout_draws_for_each_row_of_its_closure, a_table_made_in_a_closure_keeps_its_draws);
on_each_device!(all_rows_are_those_of_the_running_closure, frequencies_count_equal_ids);

/// What `body` gives in a step, on 1,200 vertices whose `x` is 1. Vertex 0 has an edge from each.
fn stepped(device: &Device, body: impl for<'t> Fn(Scope<'t>, Edges<'t>, Value<'t>) -> Value<'t>) -> Vec<f64> {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        t.output("y", body(t, t.edges("g", vertices, vertices), vertices.input("x", [1])));
    })
    .unwrap();
    let inputs = Inputs::new()
        .graph("g", &Graph::new(1200, (0..1200).map(|u| (u, 0))).unwrap())
        .tensor("x", &tensor(device, [1200], &[1.0; 1200]));
    numbers(&program.step(&mut program.init(device, 3).unwrap(), &inputs, "y").unwrap())
}

fn dropout_draws_for_each_row_of_its_closure(device: &Device) {
    let read = stepped(device, |_, g, x| g.map(|u, _| u.get(x).dropout(0.5)));
    let kept = read.iter().filter(|&&y| y == 2.0).count();
    assert!((530..670).contains(&kept) && read.iter().all(|y| [0.0, 2.0].contains(y)), "{kept}");

    // The site and the rows' numbers are the same in all of these, and so is the mask.
    assert_eq!(stepped(device, |t, g, _| g.map(|_, _| t.constant([1.0]).dropout(0.5))), read);
    assert_eq!(stepped(device, |_, g, x| g.map(|_, v| v.get(x).dropout(0.5))), read);
    assert_eq!(stepped(device, |_, g, x| g.map(|u, _| u.get(x) * x.rows().mean().dropout(0.5))), read);
    assert_eq!(stepped(device, |t, g, x| x * g.update(|_| t.constant([1.0]).dropout(0.5))), read);
    assert_eq!(stepped(device, |t, _, x| x.rows().map(|_| t.constant([1.0]).dropout(0.5)).per_edge()), read);
    let sums = stepped(device, |_, g, x| g.update(|v| v.in_neighbors().map(|_| v.get(x).dropout(0.5)).sum()));
    assert_eq!(sums[0], 2.0 * kept as f64);
}

fn a_table_made_in_a_closure_keeps_its_draws(device: &Device) {
    fn scale(t: Scope<'_>) -> Value<'_> {
        t.constant([1.0; 40]).dropout(0.5).sum(0) + 1.0
    }
    let before = stepped(device, |t, _, x| x * scale(t));
    assert!(before[0] > 1.0 && before.iter().all(|&y| y == before[0]));
    assert_eq!(stepped(device, |t, g, x| g.map(|u, _| u.get(x * scale(t)))), before);
    assert_eq!(stepped(device, |t, g, _| g.map(|u, _| u.get(scale(t)))), before);

    // A vertex's row, dropped before the loop, is the same on all of its edges.
    let once = stepped(device, |_, g, x| {
        g.update(|v| {
            let own = concat([v.get(x); 8], 0).dropout(0.5);
            v.in_neighbors().map(|_| own).per_edge()
        })
    });
    assert!(once.contains(&0.0) && once.chunks(8).all(|row| row == &once[..8]));
}

/// Outputs on the edges 1>0, 2>0, 2>0, 0>1 and 0>2, which have the kinds 3, 1, 3, 3 and 1.
fn on_small_graph(
    device: &Device,
    body: impl for<'t> Fn(Edges<'t>, [Value<'t>; 3]) -> Vec<Value<'t>>,
) -> Vec<Vec<f64>> {
    let mut names = Vec::new();
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let g = t.edges("g", vertices, vertices);
        for value in body(g, [vertices.input("x", [1]), g.ids("kind", 4), g.mask("chosen")]) {
            names.push(names.len().to_string());
            t.output(names.last().unwrap(), value);
        }
    })
    .unwrap();
    let inputs = Inputs::new()
        .graph("g", &Graph::new(3, [(1, 0), (2, 0), (2, 0), (0, 1), (0, 2)]).unwrap())
        .tensor("x", &tensor(device, [3], &[1.0, 10.0, 100.0]))
        .tensor("kind", &Tensor::new(device, [5], &[3, 1, 3, 3, 1]).unwrap())
        .tensor("chosen", &Tensor::new(device, [5], &[true, true, false, true, false]).unwrap());
    let state = program.init(device, 0).unwrap();
    names.iter().map(|name| numbers(&program.run(&state, &inputs, name.as_str()).unwrap())).collect()
}

fn all_rows_are_those_of_the_running_closure(device: &Device) {
    let found = on_small_graph(device, |g, [x, _, chosen]| {
        vec![
            g.update(|v| v.get(x).all_rows().sum()),
            g.map(|_, v| v.get(x).all_rows().sum()),
            g.map(|_, _| x.all_rows().sum()),
            g.map(|u, _| u.get(x)).rows_where(chosen).map(|row| row.all_rows().sum()).max(),
        ]
    });
    assert_eq!(found, [vec![111.0; 3], vec![113.0; 5], vec![111.0; 5], vec![111.0]]);
}

fn frequencies_count_equal_ids(device: &Device) {
    let found = on_small_graph(device, |g, [_, kind, chosen]| {
        let computed = kind.one_hot().argmax(0);
        let mut all = Vec::new();
        for ids in [kind, computed] {
            all.extend(
                [g, g.reversed()].map(|g| g.update(|v| v.in_neighbors().map(|u| u.edge(ids)).frequencies().per_edge())),
            );
            all.extend([ids.rows(), ids.rows_where(chosen)].map(|rows| rows.frequencies().per_edge()));
        }
        all
    });
    let expected = [[2, 1, 2, 1, 1], [1, 1, 1, 1, 1], [3, 2, 3, 3, 2], [2, 1, 0, 2, 0]].map(|row| row.map(f64::from));
    assert_eq!(found, [expected, expected].concat());
}
