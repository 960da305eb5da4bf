//! Compiles artifacts ahead of time, for targets that this machine need not be.

use super::cpu::{Processor, compiler};
use super::device::Source;
use crate::artifact::{Artifact, Code};
use crate::base::parallel::{cores, in_parallel};
use crate::base::{Error, Result};
use crate::codegen;

/// An artifact whose kernels are binaries for the target that a user has named, and the name under which devices look
/// for it.
pub(crate) fn compile_ahead(source: &dyn Source, target: &str) -> Result<(String, Artifact)> {
    if let Some(level) = Processor::named(target) {
        let binary = |source: &codegen::Source| compiler::binary(level, source);
        return Ok((level.full_name(), with_binaries(source.artifact(level.target)?, binary)?));
    }
    match target.strip_prefix("sm_").and_then(|arch| arch.parse::<u32>().ok()) {
        #[cfg(feature = "cuda")]
        Some(arch) => {
            let binary = |source: &codegen::Source| Ok(super::cuda::nvrtc::compile(&source.text, arch)?.to_bytes());
            Ok((super::cuda::target_name(arch), with_binaries(source.artifact(crate::target::Target::CUDA)?, binary)?))
        }
        #[cfg(not(feature = "cuda"))]
        Some(arch) => Err(super::device::built_without_cuda().context(format_args!("cannot compile for sm_{arch}"))),
        None => Err(Error::input(format!("there is no target {target:?}"))
            .help(format!("name {}, or a compute capability such as sm_90", Processor::names().join(", ")))),
    }
}

fn with_binaries(artifact: Artifact, binary: impl Fn(&codegen::Source) -> Result<Vec<u8>> + Sync) -> Result<Artifact> {
    let compile = |code: &Code| match code {
        Code::Source(source) => binary(source).map(Code::Binary),
        Code::Binary(bytes) => Ok(Code::Binary(bytes.clone())),
    };
    Ok(Artifact { kernels: in_parallel(cores(), &artifact.kernels, compile)?, ..artifact })
}
