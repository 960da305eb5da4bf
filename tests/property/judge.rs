//! Judges each element of each result by its own size.
//!
//! Its error against `f64` may be `FACTOR` times the larger of two things: the error of the program as written, in its
//! own precision, and one rounding of the sum of its terms' magnitudes. A result's terms are themselves rounded, so the
//! second is found by drawing: each operator's result moves by that much, and the moves are carried to the end.

use crate::case::{Case, Found};
use sunstar::{DType, Device, Vjp};

const FACTOR: f64 = 8.0;
/// The allowance is the greatest of this many draws. They are made only as they are needed.
const DRAWS: u64 = 48;

pub struct Judge {
    case: Case,
    written: Vjp,
    exact: Vec<Found>,
    /// The greatest error of each element. It is infinite where the program as written, or its exact value, is not finite.
    allowed: Vec<Vec<f64>>,
    draws: u64,
}

impl Judge {
    pub fn new(case: Case) -> Self {
        let written = case.vjp(&case.program.with_rewrites(0)).unwrap();
        let exact = case.evaluate(&written, &Device::reference()).unwrap();
        let floor = |exact: &Found| exact.numbers.iter().map(|x| FACTOR * rounding(exact.dtype, *x)).collect();
        let mut judge = Self { allowed: exact.iter().map(floor).collect(), case, written, exact, draws: 0 };
        judge.draw();
        judge
    }

    /// What is wrong with these results.
    pub fn check(&mut self, found: &[Found]) -> Result<(), String> {
        while let Some(fault) = self.first_fault(found) {
            if self.draws > DRAWS {
                return Err(fault);
            }
            self.draw();
        }
        Ok(())
    }

    /// How many elements are held to a value, and how many there are.
    pub fn counts(&self) -> [usize; 2] {
        let all = || self.allowed.iter().flatten();
        [all().filter(|allowed| **allowed < f64::MAX).count(), all().count()]
    }

    fn draw(&mut self) {
        // The first only rounds. An error within the factor can also cross a kink, as of a ReLU, so every second draw
        // takes part of the factor where the errors arise.
        let reach = match self.draws {
            0 => 0.0,
            draw => [4.0, 1.0][draw as usize % 2],
        };
        let drawn = self.case.evaluate(&self.written, &Device::rounding_reference(self.draws, reach)).unwrap();
        for ((allowed, drawn), exact) in self.allowed.iter_mut().zip(drawn).zip(&self.exact) {
            for ((allowed, drawn), exact) in allowed.iter_mut().zip(drawn.numbers).zip(&exact.numbers) {
                let error = (drawn - exact).abs() * FACTOR / reach.max(1.0);
                *allowed = allowed.max(match error {
                    _ if error.is_finite() => error,
                    _ if reach == 0.0 => f64::INFINITY,
                    // One rounding of its terms is past the range, so it has no digits. It must still be finite.
                    f64::INFINITY => f64::MAX,
                    _ => 0.0,
                });
            }
        }
        self.draws += 1;
    }

    fn first_fault(&self, found: &[Found]) -> Option<String> {
        assert_eq!(found.len(), self.exact.len());
        (0..found.len()).find_map(|result| {
            let (found, exact, allowed) = (&found[result].numbers, &self.exact[result].numbers, &self.allowed[result]);
            assert_eq!(found.len(), exact.len());
            let agrees = |at: usize| allowed[at].is_infinite() || (found[at] - exact[at]).abs() <= allowed[at];
            let at = (0..found.len()).find(|&at| !agrees(at))?;
            let (count, found, exact, allowed) = (found.len(), found[at], exact[at], allowed[at]);
            Some(format!("element {at} of {count} in result {result} is {found:e}, not {exact:e} within {allowed:.1e}"))
        })
    }
}

/// One rounding of `x` as it is stored. Arithmetic promises no digits below its least normal number.
fn rounding(dtype: DType, x: f64) -> f64 {
    let (digits, least) = match dtype {
        DType::F16 => (11, 2f64.powi(-25)),
        DType::BF16 => (8, f32::MIN_POSITIVE.into()),
        DType::F32 => (24, f32::MIN_POSITIVE.into()),
        _ => (53, f64::MIN_POSITIVE),
    };
    (x.abs() * 2f64.powi(-digits)).max(least)
}
