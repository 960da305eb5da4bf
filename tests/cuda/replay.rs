//! A recorded step must never outlive what it recorded.

use crate::fixtures::{VERTICES, classifier, gpu, graph, inputs, step, turn};
use crate::support::{assert_close, awkward_graph};
use sunstar::Device;

/// Losses over changing graphs and inputs. Each is dropped before the next is made, so addresses come round again.
fn losses(device: &Device) -> Vec<f64> {
    let program = classifier();
    let (mut state, mut losses) = (program.init(device, 0).unwrap(), Vec::new());
    let mut steps = |graph: &_, seed| {
        let inputs = inputs(device, graph, seed);
        losses.extend((0..7).map(|_| step(&program, &mut state, &inputs).unwrap()));
    };
    let kept = graph(0);
    (0..3).for_each(|seed| steps(&kept, seed));
    (1..8).for_each(|seed| steps(&graph(seed), 0));
    [149, 151, 3].into_iter().for_each(|hub| steps(&awkward_graph(VERTICES, hub, 0), 0));
    steps(&kept, 0);
    losses
}

#[test]
#[ignore = "needs a GPU, or the simulated one"]
fn changed_graphs_and_inputs_are_seen() {
    let _turn = turn();
    assert_close("losses", &losses(&gpu()), &losses(&Device::reference()), 1e-4);
}
