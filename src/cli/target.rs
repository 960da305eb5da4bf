//! The flags that say where to compute, and in what precision.

use super::notes::{self, Notes};
use super::tell;
use clap::ValueEnum;
use sunstar::{DType, Device, Result};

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

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct Target {
    /// Where to run; auto takes a GPU that works, or else the CPU
    #[arg(long, value_enum, default_value = "auto")]
    device: Kind,
    /// The CPU's threads [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub threads: Option<u16>,
    /// How features are stored; with f16 and bf16, weights and arithmetic stay f32
    #[arg(long, value_enum, default_value = "f32")]
    dtype: Precision,
}

impl Target {
    /// Opens the device. `gpu` is the card to take if one is wanted, counting round those that there are.
    pub fn open(&self, gpu: usize, quiet: bool) -> Result<Device> {
        let cpu = || self.threads.map_or_else(Device::cpu, |threads| Device::cpu_with_threads(threads.into()));
        let cuda = || Device::cuda(gpu % Device::cuda_count().max(1));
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

    pub fn notes(&self) -> Notes {
        notes::of([("dtype", notes::choice(self.dtype))])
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
