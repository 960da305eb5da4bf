//! The flags that say where to compute, and in what precision.

use super::metadata::{self, Metadata};
use super::report::tell;
use clap::ValueEnum;
use sunstar::{DType, Device, Matmul, Plan, Result};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Auto,
    Cpu,
    Cuda,
    Reference,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F32,
    F16,
    Bf16,
    F64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rounding {
    Full,
    Tf32,
    Bf16,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct Target {
    /// Where to run; auto takes a GPU that works, or else the CPU
    #[arg(long, value_enum, default_value = "auto")]
    device: Kind,
    /// The CPU's threads [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub threads: Option<u16>,
    /// How a GPU may round the operands of f32 matmuls
    #[arg(long, value_enum, default_value = "full")]
    matmul: Rounding,
    #[command(flatten)]
    pub storage: Storage,
}

#[derive(clap::Args)]
pub struct Storage {
    /// How features are stored; with f16 and bf16, weights and arithmetic stay f32
    #[arg(long, value_enum, default_value = "f32")]
    dtype: Precision,
}

impl Target {
    /// Opens the device. `gpu` is the card to take if one is wanted, counting round those that there are.
    pub fn open(&self, gpu: usize, quiet: bool) -> Result<Device> {
        self.choose(|| Device::cuda(gpu % Device::cuda_count().max(1)), quiet)
    }

    /// Opens the device for a saved program's call. A GPU works if it can run that, with or without NVRTC.
    pub fn open_for(&self, plan: &Plan) -> Result<Device> {
        self.choose(|| Device::cuda_without_nvrtc(0).and_then(|gpu| plan.compile(&gpu).map(|()| gpu)), false)
    }

    pub fn matmul(&self) -> Matmul {
        match self.matmul {
            Rounding::Full => Matmul::Full,
            Rounding::Tf32 => Matmul::Tf32,
            Rounding::Bf16 => Matmul::Bf16,
        }
    }

    fn choose(&self, cuda: impl Fn() -> Result<Device>, quiet: bool) -> Result<Device> {
        let cpu = || self.threads.map_or_else(Device::cpu, |threads| Device::cpu_with_threads(threads.into()));
        let device = match self.device {
            Kind::Auto => cuda().unwrap_or_else(|_| cpu()),
            Kind::Cpu => cpu(),
            Kind::Cuda => cuda()?,
            Kind::Reference => Device::reference(),
        };
        if self.device == Kind::Auto && !quiet {
            tell(format_args!("device: {device}"));
        }
        Ok(device)
    }
}

impl Storage {
    pub fn notes(&self) -> Metadata {
        metadata::of([("dtype", metadata::choice(self.dtype))])
    }

    pub fn dtype(&self) -> DType {
        match self.dtype {
            Precision::F32 => DType::F32,
            Precision::F16 => DType::F16,
            Precision::Bf16 => DType::BF16,
            Precision::F64 => DType::F64,
        }
    }
}

/// `cpu`, `cuda` or `reference`.
pub fn kind_of(device: &Device) -> String {
    device.to_string().chars().take_while(char::is_ascii_alphabetic).collect()
}
