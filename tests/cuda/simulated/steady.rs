//! What a step asks of the driver once training is under way.

use super::probe;
use crate::fixtures::{VERTICES, classifier, gpu, graph, inputs, step, turn};
use crate::probe::Calls;
use crate::support::awkward_graph;
use sunstar::Program;
use sunstar::nn::{Adam, GatConv, cross_entropy};

/// Many small parameters, whose blocks the pool could deal out in another order each step.
fn attention() -> Program {
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let g = t.edges("graph", vertices, vertices);
        let layer = |x, index: usize| GatConv::new(3).dropout(0.5).apply(t / index, g, x).elu();
        let loss = cross_entropy((0..3).fold(vertices.input("x", [4]), layer), vertices.ids("y", 3)).rows().mean();
        t.output("loss", loss);
        Adam::new(0.01).minimize(t, loss);
    });
    program.unwrap()
}

#[test]
#[ignore = "needs the simulated GPU"]
fn a_steady_step_is_one_graph_and_one_wait() {
    let (_turn, probe) = (turn(), probe());
    // The one kernel puts the loss, as an output and as a check, beside the word that says if the weights are finite.
    let (kernel_launches, bytes_to_host) = (1, 24);
    let steady = Calls {
        graph_launches: 1,
        kernel_launches,
        copies_to_host: 1,
        bytes_to_host,
        host_waits: 1,
        ..Calls::default()
    };
    for program in [classifier(), attention()] {
        let device = gpu();
        let (mut state, inputs) = (program.init(&device, 0).unwrap(), inputs(&device, &graph(0), 0));
        let calls = (0..16).map(|_| {
            probe.reset();
            step(&program, &mut state, &inputs).unwrap();
            probe.calls()
        });
        let unsteady: Vec<_> = calls.enumerate().filter(|(_, calls)| *calls != steady).collect();
        // The state alternates between two sets of addresses, and each is recorded when it comes again.
        assert!(unsteady.iter().all(|(step, _)| *step < 5), "{unsteady:?}");
    }
}

#[test]
#[ignore = "needs the simulated GPU"]
fn a_graph_of_another_shape_is_not_replayed() {
    let (_turn, probe) = (turn(), probe());
    let (device, program) = (gpu(), classifier());
    let state = program.init(&device, 0).unwrap();
    for hub in [150, 300, 3] {
        let inputs = inputs(&device, &awkward_graph(VERTICES, hub, 0), 0);
        let replays = (0..4).map(|_| {
            probe.reset();
            program.run(&state, &inputs, "logits").unwrap();
            probe.calls().graph_launches
        });
        assert!(matches!(replays.collect::<Vec<_>>()[..], [0, _, _, 1]), "with a hub of {hub}");
    }
}
