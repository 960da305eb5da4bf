//! The ways to look at how a request is computed.

use super::device::Device;
use super::inputs::Inputs;
use super::request::Request;
use crate::backend::cpu::Processor;
use crate::base::{Error, Result};
use crate::codegen;
use crate::ir::NodeId;
use crate::schedule::{Schedule, Step};
use crate::target::{Choices, Target};
use std::fmt;
use std::sync::Arc;

/// How one kind of call is computed. It prints as a list of kernels: what each fuses, how it is launched, and what it
/// stores and why. None of this needs a GPU.
///
/// | in the text | meaning |
/// |---|---|
/// | `sweep 8x16`, `rows`, `total`, `shared` | A loop over each vertex's edges, with rows of 8 heads by 16; work on each row; a reduction over a whole table; work on shared values |
/// | `matmul`, `outer` | A table times a matrix, and that matrix's gradient |
/// | `waves of`, `scatter` | A pass over an edge network, whose steps take a few edges at a time; and its sum by the edges' other end |
/// | `V:`, `E:`, `P:` | An operator on vertices, on edges, or on shared values such as parameters |
/// | `S`, `D`, `A:` | A read from an edge's source or destination, and a reduction over edges |
/// | `keep`, `shift` | Dropout's draw, and the number that a softmax subtracts from its scores |
///
/// The texts are for people, and may change between releases.
///
/// ```
/// # use sunstar::{nn::*, *};
/// let program = Program::trace(|t| {
///     let papers = t.vertices("papers");
///     t.output("y", GatConv::new(8).heads(8).apply(t, t.edges("cites", papers, papers), papers.input("x", [64])));
/// })?;
/// let plan = program.plan_run("y")?;
/// println!("{plan}");
/// assert_eq!((plan.sweep_count(), plan.bytes_per_edge()), (1, 0));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Plan {
    pub(super) request: Arc<Request>,
    /// The processor's, which the counts and texts describe.
    schedule: Arc<Schedule>,
}

/// This processor, or one that any can stand in for if `SUNSTAR_CPU` names none.
fn host() -> Target {
    Processor::chosen().map_or(Target::cpu(16), |processor| processor.target)
}

fn sources(schedule: &Schedule, target: &Target) -> Vec<String> {
    let choices = Choices::of(target);
    schedule.kernels().map(|kernel| codegen::generate(&schedule.ir, kernel, target, &choices).0.text).collect()
}

impl Plan {
    pub(super) fn of(request: &Arc<Request>) -> Result<Self> {
        Ok(Self { request: request.clone(), schedule: request.schedule(host())? })
    }

    fn on_cuda(&self) -> Arc<Schedule> {
        self.request.schedule(Target::CUDA).expect("only the passes can fail, and they are the same for each target")
    }

    /// Builds the kernels for a device now, rather than in the first call.
    pub fn compile(&self, device: &Device) -> Result<()> {
        self.request.compile(device)
    }

    /// Checks inputs, and sorts their graphs and copies them to the device as this plan's calls will need.
    ///
    /// A call does this itself, once a graph. A loader calls it ahead, while the device works on the last batch.
    pub fn prepare(&self, device: &Device, inputs: &Inputs) -> Result<()> {
        self.request.rehearse(device, inputs).map(drop)
    }

    /// The most bytes that a call with these inputs will take at once on a device, under their
    /// [budget](Inputs::memory_budget). That includes its results, and a step's new state. The inputs, their graphs'
    /// sorted lists and the old state come on top. This compiles and [prepares](Self::prepare), and runs nothing.
    pub fn peak_bytes(&self, device: &Device, inputs: &Inputs) -> Result<usize> {
        self.request
            .rehearse(device, inputs)?
            .ok_or_else(|| Error::input("the reference device does not plan its memory"))
    }

    /// The number of generated kernels, sweeps included.
    pub fn kernel_count(&self) -> usize {
        self.schedule.kernels().count()
    }

    /// The number of passes over edges in one call, not counting those that are made once a graph.
    pub fn sweep_count(&self) -> usize {
        let is_sweep = |step: &&Step| matches!(step, Step::Kernel(kernel) if kernel.walks_groups(&self.schedule.ir));
        self.schedule.phases[1..].iter().flatten().flat_map(Step::parts).filter(is_sweep).count()
    }

    /// The bytes of intermediate values that are stored for each edge, under a budget of 0.
    pub fn bytes_per_edge(&self) -> usize {
        self.schedule.bytes_per_edge()
    }

    /// The operator graph, after differentiating and rewriting.
    pub fn ir(&self) -> String {
        self.schedule.ir.listing(&self.named_results())
    }

    /// The operator graph in Graphviz's language.
    pub fn dot(&self) -> String {
        self.schedule.ir.dot(&self.named_results())
    }

    /// The C source of each kernel, for this processor.
    pub fn c(&self) -> Result<Vec<String>> {
        Ok(sources(&self.schedule, &Processor::chosen()?.target))
    }

    /// The CUDA source of each kernel.
    pub fn cuda(&self) -> Vec<String> {
        sources(&self.on_cuda(), &Target::CUDA)
    }

    /// Each kernel's loop IR under CUDA's mapping, before any transform.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn loops(&self) -> Vec<String> {
        let (schedule, choices) = (self.on_cuda(), Choices::of(&Target::CUDA));
        schedule.kernels().map(|kernel| codegen::loops(&schedule.ir, kernel, &Target::CUDA, &choices)).collect()
    }

    /// The PTX of each kernel for a compute capability such as 90, after comments with its registers and spills.
    /// This compiles each to a cubin, and so needs NVRTC.
    pub fn ptx(&self, arch: u32) -> Result<Vec<String>> {
        #[cfg(feature = "cuda")]
        {
            let sources = self.cuda();
            let images = crate::backend::cuda::nvrtc::compile_all(
                &sources.iter().map(String::as_str).collect::<Vec<_>>(),
                arch,
            )?;
            Ok(images.iter().map(crate::backend::cuda::nvrtc::Image::annotated).collect())
        }
        #[cfg(not(feature = "cuda"))]
        Err(crate::backend::built_without_cuda().context(format_args!("cannot compile for sm_{arch}")))
    }

    fn named_results(&self) -> Vec<(String, NodeId)> {
        self.request
            .results
            .iter()
            .map(|wanted| wanted.name.clone())
            .zip(self.schedule.results.iter().copied())
            .collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets = [("cuda", Target::CUDA), ("cpu", host())];
        let text = |schedule: &Schedule, targets: &[(&str, Target)]| {
            schedule.text(|kernel| {
                let on = |(name, target): &(&str, Target)| {
                    format!("{name}: {}", codegen::describe(&schedule.ir, kernel, target, &Choices::of(target)))
                };
                targets.iter().map(on).collect::<Vec<_>>().join("; ")
            })
        };
        let (kernels, matmuls) =
            (self.kernel_count(), self.schedule.steps().filter(|step| matches!(step, Step::Gemm(_))).count());
        writeln!(
            f,
            "{kernels} kernels ({} sweeps) and {matmuls} matmuls; {} bytes stored an edge",
            self.sweep_count(),
            self.bytes_per_edge()
        )?;
        let on_cuda = self.on_cuda();
        match text(&self.schedule, &[]) == text(&on_cuda, &[]) {
            true => f.write_str(&text(&self.schedule, &targets))?,
            false => write!(
                f,
                "{}CUDA fuses otherwise.\n{}",
                text(&self.schedule, &targets[1..]),
                text(&on_cuda, &targets[..1])
            )?,
        }
        targets.iter().try_for_each(|(name, target)| writeln!(f, "{name}:\n{target:?}\n{}", Choices::of(target)))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
