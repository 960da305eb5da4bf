//! `sunstar explain`.

use super::model::{Architecture, Model, Recipe};
use super::report::Outcome;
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
    pub fn run(self, out: &mut dyn Write) -> Outcome {
        let data = self.source.load()?;
        let features = data.check_trainable()?.0.width();
        let model = Model {
            architecture: self.architecture,
            features,
            classes: data.class_count(),
            dtype: self.target.storage.dtype(),
        };
        let plan = model.on_graph(Some(&self.recipe), false)?.plan_step("loss")?;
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
