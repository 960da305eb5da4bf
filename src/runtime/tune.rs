//! Times a plan under other choices, one at a time, and keeps those that are faster.

use super::{Device, Inputs, Plan, State};
use crate::backend::{Call, Runnable, tuned};
use crate::base::{Error, Result};
use crate::schedule::Phase;
use crate::target::{Knob, Trial};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A challenger must take at most this share of the best's time, since less of a gain is mostly noise.
const MARGIN: f64 = 0.98;
/// The two take at least this many turns, and go on for this long.
const TURNS: usize = 3;
const DUEL: Duration = Duration::from_millis(100);

/// What [`Plan::tune`] found. It prints as a line for a person to read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// How many settings were timed.
    pub tried: usize,
    /// How many times as fast as the defaults the chosen ones ran.
    pub speedup: f64,
    chosen: Trial,
}

impl Plan {
    /// Looks for faster kernels for this plan on these inputs, and starts no trial that would end after `time`.
    ///
    /// Only choices that leave every bit alone are varied, such as how far ahead rows are fetched. The state does not
    /// change. Calls use the result at once, and so do later runs on this machine, which find it in the kernel cache.
    /// Of a [`Vjp`](crate::Vjp)'s plan, the forward call is timed.
    pub fn tune(&self, state: &State, inputs: &Inputs, time: Duration) -> Result<Tuning> {
        let (began, device, request) = (Instant::now(), state.device(), &self.request);
        if inputs.halo().is_some() || device.0.targets()?.is_empty() {
            return Err(Error::input("only one process's kernels can be tuned, on the CPU or a GPU"));
        }
        let (_, call) = request.begin(state, inputs, request.common.interface.leaves.len())?;
        let mut best = request.trying(device, &Trial::default())?;
        let mut found = Tuning { tried: 0, speedup: 1.0, chosen: Trial::default() };
        let mut longest = began.elapsed().max(DUEL) + timed(&*best, &call, device)? * 2 * (TURNS as u32 + 1);
        let knobs = Knob::all(device.is_host()).iter();
        for (knob, &value) in knobs.flat_map(|knob| knob.values.iter().map(move |value| (knob, value))) {
            let (mut trial, start) = (found.chosen.clone(), Instant::now());
            if began.elapsed() + longest > time {
                break;
            }
            trial.0.insert(knob.name.into(), value);
            let challenger = request.trying(device, &trial)?;
            let [old, new] = duel([&best, &challenger], &call, device)?;
            if new < old * MARGIN {
                (best, found.chosen, found.speedup) = (challenger, trial, found.speedup * old / new);
            }
            (found.tried, longest) = (found.tried + 1, longest.max(start.elapsed()));
        }
        if found.tried > 0 {
            tuned::remember(&*device.0, best.signature(), &found.chosen)?;
            request.adopt(device, &best);
        }
        Ok(found)
    }
}

/// Each one's best seconds, by turns, since noise only adds time.
fn duel(both: [&Arc<dyn Runnable>; 2], call: &Call, device: &Device) -> Result<[f64; 2]> {
    let (began, mut best, mut turns) = (Instant::now(), [f64::INFINITY; 2], 0);
    while turns < TURNS || began.elapsed() < DUEL {
        for (best, runnable) in best.iter_mut().zip(both) {
            *best = best.min(timed(&**runnable, call, device)?.as_secs_f64());
        }
        turns += 1;
    }
    Ok(best)
}

fn timed(runnable: &dyn Runnable, call: &Call, device: &Device) -> Result<Duration> {
    let began = Instant::now();
    runnable.run(Phase::Main, &mut call.clone())?;
    device.synchronize().map(|()| began.elapsed())
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chosen: Vec<String> = self.chosen.0.iter().map(|(name, value)| format!("{name} {value}")).collect();
        match chosen.join(", ") {
            _ if self.tried == 0 => f.write_str("there was no time to try any setting"),
            list if list.is_empty() => write!(f, "none of {} settings was faster than the defaults", self.tried),
            list => write!(f, "{:.2} times as fast with {list}, of {} settings", self.speedup, self.tried),
        }
    }
}
