//! What a step asks of the driver once training is under way.

use super::probe;
use crate::fixtures::{VERTICES, classifier, gpu, graph, inputs, step, turn};
use crate::probe::Calls;
use crate::support::awkward_graph;

#[test]
#[ignore = "needs the simulated GPU"]
fn a_steady_step_is_one_graph_and_one_number() {
    let (_turn, probe) = (turn(), probe());
    let (device, program) = (gpu(), classifier());
    let (mut state, inputs) = (program.init(&device, 0).unwrap(), inputs(&device, &graph(0), 0));
    (0..8).for_each(|_| _ = step(&program, &mut state, &inputs).unwrap());
    for _ in 0..8 {
        probe.reset();
        step(&program, &mut state, &inputs).unwrap();
        assert_eq!(probe.calls(), Calls { graph_launches: 1, copies_to_host: 1, bytes_to_host: 4, ..Calls::default() });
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
