//! What only the simulator can tell or do.

mod counts;
mod faults;
mod lending;
mod networks;
mod saved;
mod steady;
mod traffic;

use crate::probe::Probe;

fn probe() -> Probe {
    let probe = Probe::find().expect("run this under tests/gpu-sim/run, or leave it out with `--skip simulated`");
    probe.reset();
    probe
}
