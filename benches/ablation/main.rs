//! Seastar's ablation, and GCN and GAT beside an edge-parallel baseline. A wrong result stops it.
//!
//! `cargo bench --bench ablation -- --help` lists the options, and docs/gpu.md explains the tables.

mod cpu;
mod gpu;
mod layers;
mod machine;
#[path = "../../tests/cuda/power_law.rs"]
mod power_law;
#[path = "../../tests/gpu-sim/probe.rs"]
mod probe;
mod report;
mod sum;

use clap::Parser;
use machine::Machine;
use report::Report;
use std::path::PathBuf;
use sum::Sum;
use sunstar::data::Reader;
use sunstar::{Device, Graph};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Options {
    /// Graph files, which are made undirected
    graphs: Vec<PathBuf>,
    /// Make a power-law graph of this size [default, if there is no file: one that suits the device]
    #[arg(long, num_args = 2, value_names = ["VERTICES", "EDGES"], value_parser = clap::value_parser!(u32).range(2..))]
    generate: Vec<u32>,
    /// The widths of the sum; give none to leave it out
    #[arg(long, num_args = 0.., value_delimiter = ',', default_value = "1,2,4,8,16,32,64,128,256,512,1024")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    widths: Vec<u16>,
    /// The widths of GCN and GAT; give none to leave them out
    #[arg(long, num_args = 0.., value_delimiter = ',', default_value = "16,64,256")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    layer_widths: Vec<u16>,
    /// Leave out the other ways to sum
    #[arg(long)]
    sunstar_only: bool,
    /// Use the CPU even if there is a GPU
    #[arg(long)]
    cpu: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// A graph as every variant gets it: sorted by destination, which also spares the baseline scattered writes.
struct Edges {
    graph: Graph,
    vertices: usize,
    src: Vec<u32>,
    dst: Vec<u32>,
    degrees: Vec<u32>,
}

impl Edges {
    fn new(vertices: usize, mut pairs: Vec<(usize, usize)>) -> Outcome<Self> {
        pairs.sort_unstable_by_key(|&(src, dst)| (dst, src));
        let mut degrees = vec![0; vertices];
        pairs.iter().for_each(|&(_, dst)| degrees[dst] += 1);
        let (src, dst) = pairs.iter().map(|&(src, dst)| (src as u32, dst as u32)).unzip();
        Ok(Self { graph: Graph::new(vertices, pairs)?, vertices, src, dst, degrees })
    }
}

fn main() -> Outcome {
    let options = Options::parse();
    match (!options.cpu).then(|| Device::cuda(0)) {
        Some(Ok(device)) => return run(&gpu::Gpu::new(device)?, options),
        Some(Err(error)) => eprintln!("using the CPU: {error}"),
        None => {}
    }
    run(&cpu::Cpu::new(), options)
}

fn run(machine: &impl Machine, mut options: Options) -> Outcome {
    let report = Report::begin(machine)?;
    if options.graphs.is_empty() && options.generate.is_empty() {
        options.generate = machine.usual_graph().into();
    }
    let measure = |name: &str, edges: Edges| -> Outcome {
        report.graph(name, &edges);
        for &width in &options.widths {
            let sum = Sum::new(&report, &edges, width.into());
            if !options.sunstar_only {
                sum.handwritten(machine)?;
            }
            sum.generated(machine)?;
        }
        options.layer_widths.iter().try_for_each(|&width| layers::compare(machine, &report, &edges, width.into()))
    };
    for path in &options.graphs {
        let data = Reader::new().undirected(true).open(path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        measure(&name, Edges::new(data.vertex_count(), data.graph().edges().collect())?)?;
    }
    for size in options.generate.chunks(2) {
        let (vertices, edges) = (size[0] as usize, size[1] as usize);
        measure("generated", Edges::new(vertices, power_law::power_law(vertices, edges, 0))?)?;
    }
    Ok(())
}
