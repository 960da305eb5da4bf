//! `sunstar explain`.

use super::architecture::Architecture;
use super::batching::BatchFlags;
use super::job::Setup;
use super::recipe::Recipe;
use super::report::{Outcome, warn_of_unused};
use super::source::Source;
use super::target::Target;
use serde_json::json;
use std::io::Write;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Emit {
    /// The kernels: what each fuses, how it is launched and what it stores
    Plan,
    /// The operator graph
    Ir,
    /// The operator graph, for Graphviz
    Dot,
    /// The kernels as CUDA
    Cuda,
    /// The kernels as PTX, with their registers and spills; needs NVRTC
    Ptx,
    /// The kernels as C
    C,
}

#[derive(clap::Args)]
pub struct Explain {
    /// What to print of a training step
    #[arg(long, value_enum, default_value = "plan")]
    emit: Emit,
    /// The compute capability that PTX is for
    #[arg(long, value_name = "N", default_value_t = 90)]
    arch: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    architecture: Architecture,
    #[command(flatten)]
    recipe: Recipe,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    source: Source,
}

impl Explain {
    pub fn run(mut self, out: &mut dyn Write) -> Outcome {
        let data = self.source.load()?;
        self.architecture.settle(&data);
        let architecture = &self.architecture;
        warn_of_unused(architecture.uses().into_iter().chain(self.recipe.uses(architecture)));
        let setup = Setup {
            architecture,
            learning: self.recipe.learning(architecture, false),
            data: &data,
            earlier: None,
            device: &sunstar::Device::cpu(),
            dtype: self.target.storage.dtype(),
            threads: None,
            batching: BatchFlags::default().batching(architecture),
            split_seed: self.source.split_seed,
        };
        let plan = super::tasks::job(&setup)?.program.plan_step("loss")?;
        let numbered = |kernels: Vec<String>| {
            (1..).zip(kernels).map(|(number, text)| format!("// ---- kernel {number} ----\n{text}\n")).collect()
        };
        let text: String = match self.emit {
            Emit::Plan => plan.to_string(),
            Emit::Ir => plan.ir(),
            Emit::Dot => plan.dot(),
            Emit::Cuda => numbered(plan.cuda()),
            Emit::Ptx => numbered(plan.ptx(self.arch)?),
            Emit::C => numbered(plan.c()?),
        };
        if self.json {
            let object = json!({
                "kernels": plan.kernel_count(), "sweeps": plan.sweep_count(),
                "bytes_per_edge": plan.bytes_per_edge(), "text": text,
            });
            return Ok(writeln!(out, "{object}")?);
        }
        Ok(out.write_all(text.as_bytes())?)
    }
}
