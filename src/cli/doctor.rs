//! `sunstar doctor`.

use super::report::Outcome;
use super::signals;
use serde_json::json;
use std::io::Write;
use sunstar::{Device, Graph, Inputs, Program, Tensor};

#[derive(clap::Args)]
pub struct Doctor {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self, out: &mut dyn Write) -> Outcome {
        let devices = [("cpu", Ok(Device::cpu())), ("cuda", Device::cuda(0)), ("reference", Ok(Device::reference()))];
        signals::defer();
        let mut object = json!({});
        for (name, device) in devices {
            let verdict = device.map_err(Into::into).and_then(|device| try_out(&device));
            signals::check()?;
            let (works, detail) = (verdict.is_ok(), verdict.unwrap_or_else(|error| error.to_string()));
            if !self.json {
                let detail = detail.replace('\n', &format!("\n{:23}", ""));
                writeln!(out, "{name:11}{:12}{detail}", if works { "works" } else { "unavailable" })?;
            }
            object[name] = json!({ "works": works, "detail": detail });
        }
        if self.json {
            writeln!(out, "{object}")?;
        }
        Ok(())
    }
}

/// Compiles and runs a sweep and a matmul, and describes the device.
fn try_out(device: &Device) -> Outcome<String> {
    let compiler = device.compiler()?;
    let program = Program::trace(|t| {
        let vertices = t.vertices("vertices");
        let x = vertices.input("x", [2]).matmul(t.constant([1.0, 10.0]).reshape([2, 1]));
        t.output("y", t.edges("edges", vertices, vertices).update(|v| v.in_neighbors().map(|u| u.get(x)).sum()));
    })?;
    let (graph, x) = (Graph::new(2, [(0, 1), (1, 1)])?, Tensor::new(device, [2, 2], &[1.0f32, 2.0, 3.0, 4.0])?);
    let y = program.run(&program.init(device, 0)?, &Inputs::new().graph("edges", &graph).tensor("x", &x), "y")?;
    match y.to_vec::<f32>()?[..] {
        [0.0, 64.0] => Ok(format!("{device}, with {compiler}")),
        ref wrong => Err(format!("{device} computed {wrong:?} in place of [0, 64]").into()),
    }
}
