//! A trained model that is ready to answer, from weights or from a saved program.

use super::metadata::ModelFile;
use super::report::Outcome;
use super::signals;
use sunstar::{Inputs, Matmul, Program, Result, State, Tensor};

pub struct Served {
    pub file: ModelFile<()>,
    pub program: Program,
    pub state: State,
    pub matmul: Matmul,
}

/// What went into the output, in words and as JSON.
pub struct Written {
    pub what: String,
    pub counts: serde_json::Value,
}

impl Served {
    /// A call may compile, and then has temporary files to clear away.
    pub fn run(&self, inputs: Inputs, output: &str) -> Result<Tensor> {
        signals::after(|| self.program.run(&self.state, &inputs.matmul(self.matmul), output))
    }

    /// Refuses results that are not finite. From here on there is a file to finish, so a signal waits.
    pub fn check(&self, results: &[f32], whose: impl Fn(usize) -> String) -> Outcome {
        signals::defer();
        signals::check()?;
        let Some(at) = results.iter().position(|result| !result.is_finite()) else { return Ok(()) };
        Err(format!("{} {}: check that {} is finite", whose(at), results[at], self.file.path.display()).into())
    }
}
