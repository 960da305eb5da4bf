//! Turns a schedule into an artifact: generates its kernels, and puts buffers in the place of nodes.

use super::traffic::Traffic;
use super::waves;
use super::{
    Action, Artifact, Code, ExchangeStep, GemmStep, KernelStep, ScatterStep, Signature, Step, Table, WavesStep,
};
use crate::codegen::{self, Source};
use crate::ir::{Exchange, NodeId, SetId, SetKind};
use crate::schedule::{self, Buffer, BufferId, BufferKind, Domain, Exchanges, Gemm, Kernel, Scatter, Schedule, Waves};
use crate::target::{Choices, Language, Target};

pub(crate) fn from_schedule(schedule: &Schedule, signature: Signature, target: Target, choices: Choices) -> Artifact {
    let mut builder = Builder { schedule, target, choices, kernels: Vec::new(), matmul: None, passes: 0 };
    let mut phases = schedule.phases.each_ref().map(|steps| steps.iter().map(|step| builder.step(step)).collect());
    waves::cut_alike(&mut phases, &target, &choices.work);
    let declared = &schedule.ir.declared;
    let constant = |(at, buffer): (usize, &Buffer)| {
        let BufferKind::Table(table) = buffer.kind else { return None };
        let (numbers, size) = (&declared.tables[table as usize], declared.real.size());
        let mut bytes = vec![0; numbers.len() * size];
        numbers.iter().zip(bytes.chunks_mut(size)).for_each(|(&number, bytes)| declared.real.write(number, bytes));
        Some((BufferId::new(at), bytes))
    };
    Artifact {
        target,
        choices,
        signature,
        kernels: builder.kernels,
        optional: waves::optional(&phases, &schedule.buffers),
        phases,
        buffers: schedule.buffers.clone(),
        constants: schedule.buffers.iter().enumerate().filter_map(constant).collect(),
        results: schedule.results.iter().map(|&node| schedule.buffer(node)).collect(),
        static_inputs: schedule.static_inputs.clone(),
    }
}

struct Builder<'a> {
    schedule: &'a Schedule,
    target: Target,
    choices: Choices,
    kernels: Vec<Code>,
    /// The one kernel that does all of a CPU's products, once there is a use for it.
    matmul: Option<usize>,
    passes: usize,
}

impl Builder<'_> {
    fn step(&mut self, step: &schedule::Step) -> Step {
        let action = match step {
            schedule::Step::Kernel(kernel) => Action::Kernel(self.kernel(kernel)),
            schedule::Step::Gemm(gemm) if self.is_grouped(gemm) => Action::Kernel(self.grouped(gemm)),
            schedule::Step::Gemm(gemm) => Action::Gemm(self.gemm(gemm)),
            schedule::Step::Exchange(exchanges) => Action::Exchange(self.exchanges(exchanges)),
            schedule::Step::Waves(waves) => Action::Waves(self.pass(waves)),
            schedule::Step::Scatter(scatter) => Action::Scatter(self.scatter(scatter)),
        };
        let frames = [self.schedule.source(step), vec![self.schedule.title(step)]].concat();
        Step { action, frames, traffic: Traffic::of(&self.schedule.ir, step) }
    }

    fn kernel(&mut self, kernel: &Kernel) -> KernelStep {
        let (source, launch) = codegen::generate(&self.schedule.ir, kernel, &self.target, &self.choices);
        let launch = launch.on(|node| self.schedule.buffer(node));
        KernelStep { kernel: self.add(source), domain: kernel.domain, launch }
    }

    /// Whether a GPU would make too many calls of its library, one for each matrix.
    fn is_grouped(&self, gemm: &Gemm) -> bool {
        let sets = self.schedule.ir.sets();
        let is_few = match sets.map(gemm.map).to {
            SetId::SHARED => true,
            set => matches!(*sets.set(set), SetKind::Fixed(matrices) if matrices <= self.choices.work.library_matrices),
        };
        self.target.language == Language::Cuda && !is_few
    }

    fn grouped(&mut self, gemm: &Gemm) -> KernelStep {
        let (source, launch) = codegen::grouped(gemm, self.schedule.ir.declared.real);
        let launch = launch.on(|node| self.schedule.buffer(node));
        KernelStep { kernel: self.add(source), domain: Domain::Sweep(gemm.map), launch }
    }

    fn gemm(&mut self, &Gemm { node, kind, map, operands, stack, widths }: &Gemm) -> GemmStep {
        let dtype = self.schedule.ir.declared.real;
        if self.target.language == Language::C && self.matmul.is_none() {
            self.matmul = Some(self.add(codegen::gemm(dtype, &self.target)));
        }
        let (operands, result) = (operands.map(|node| self.schedule.buffer(node)), self.schedule.buffer(node));
        GemmStep { kernel: self.matmul, kind, dtype, map, operands, result, stack, widths }
    }

    fn pass(&mut self, Waves { network, steps, .. }: &Waves) -> WavesStep {
        let steps: Vec<Step> = steps.iter().map(|step| self.step(step)).collect();
        let scratch = waves::lay_out(&steps, &self.schedule.buffers);
        self.passes += 1;
        WavesStep {
            number: self.passes,
            by: network.by,
            other: network.other,
            style: Default::default(),
            steps,
            scratch,
        }
    }

    fn scatter(&mut self, &Scatter { node, operand }: &Scatter) -> ScatterStep {
        let (dtype, width) = (self.schedule.ir.declared.real, self.schedule.ir[node].ty.shape.size());
        let kernel = self.add(codegen::scatter(dtype, width, &self.target));
        ScatterStep { kernel, dtype, operand: self.schedule.buffer(operand), result: self.schedule.buffer(node), width }
    }

    fn exchanges(&self, exchanges: &Exchanges) -> Vec<ExchangeStep> {
        let ir = &self.schedule.ir;
        let table = |stored, node: NodeId| Table { buffer: self.schedule.buffer(stored), set: ir[node].ty.set };
        let step = |((kind, &node), &operand): ((Exchange, &NodeId), &NodeId)| ExchangeStep {
            kind,
            dtype: ir.storage(node),
            row_bytes: ir[node].ty.shape.size() * ir.storage(node).size(),
            operand: table(operand, ir[node].args[0]),
            result: table(node, node),
        };
        exchanges.kinds(ir).zip(&exchanges.nodes).zip(&exchanges.operands).map(step).collect()
    }

    fn add(&mut self, source: Source) -> usize {
        self.kernels.push(Code::Source(source));
        self.kernels.len() - 1
    }
}
