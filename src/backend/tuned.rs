//! What the tuner found, kept with the compiled kernels. An entry serves one program, machine and build.

use super::cache;
use super::device::Backend;
use crate::artifact::Signature;
use crate::base::{Error, Result};
use crate::target::Trial;
use std::path::{Path, PathBuf};
use sysinfo::{CpuRefreshKind, RefreshKind, System};

const KIND: &str = "tuned";

pub(crate) fn recall(device: &dyn Backend, signature: &Signature) -> Option<Trial> {
    let folder = cache::folder(KIND).filter(|folder| folder.exists())?;
    ciborium::from_reader(&cache::read(&entry(&folder, device, signature))?[..]).ok()
}

pub(crate) fn remember(device: &dyn Backend, signature: &Signature, trial: &Trial) -> Result<()> {
    let mut content = Vec::new();
    ciborium::into_writer(trial, &mut content).map_err(|cause| Error::internal(cause.to_string()))?;
    cache::folder(KIND).map_or(Ok(()), |folder| cache::write(KIND, &entry(&folder, device, signature), &content))
}

fn entry(folder: &Path, device: &dyn Backend, signature: &Signature) -> PathBuf {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let processor = system.cpus().first().map_or("", |cpu| cpu.brand());
    let (name, targets) = (device.name(), device.targets().unwrap_or_default().join(" "));
    folder.join(cache::fingerprint(&[env!("SUNSTAR_BUILD"), processor, &name, &targets, &signature.digest.to_string()]))
}
