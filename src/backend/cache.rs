//! Compiled kernels: on disk between runs, and in memory while some program uses them.
//!
//! An entry is a file that ends in the SHA-256 of what comes before. It is written under another name and renamed, so
//! processes can share the folder. A damaged entry is built again, and a folder that cannot be written only costs time.

use crate::base::Result;
use crate::base::files::{cache_folder, write_atomically};
use crate::base::fork::Lock;
use crate::base::parallel::{cores, in_parallel};
use crate::codegen::Source;
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

/// A name that follows from all the parts.
pub(super) fn fingerprint(parts: &[&str]) -> String {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0]));
    hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The folder of one target's entries.
pub(super) fn folder(target: &str) -> Option<PathBuf> {
    Some(cache_folder()?.join("kernels-v1").join(target))
}

/// An entry's content, if it is whole.
pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    let mut content = std::fs::read(path).ok()?;
    let sum = content.split_off(content.len().checked_sub(32)?);
    (Sha256::digest(&content)[..] == sum[..]).then_some(content)
}

/// Adds an entry if it can.
pub(super) fn write(path: &Path, content: &[u8]) {
    if path.parent().is_some_and(|folder| std::fs::create_dir_all(folder).is_ok()) {
        _ = write_atomically(path, |file| file.write_all(&[content, &Sha256::digest(content)].concat()));
    }
}

/// The kernels that are loaded, by the fingerprint of their source.
pub(super) struct Loaded<T>(Lock<HashMap<String, Weak<T>>>);

impl<T> Default for Loaded<T> {
    fn default() -> Self {
        Self(Lock::default())
    }
}

impl<T: Send + Sync> Loaded<T> {
    /// A kernel for each source. Those that are not loaded are `build`t once each, side by side, and then `load`ed.
    pub fn get<B: Send>(
        &self,
        sources: &[&Source],
        build: impl Fn(&Source) -> Result<B> + Sync,
        load: impl Fn(B) -> Result<T>,
    ) -> Result<Vec<Arc<T>>> {
        let names: Vec<String> = sources.iter().map(|source| fingerprint(&[&source.text])).collect();
        let (mut found, mut missing) = (HashMap::new(), Vec::new());
        for (name, source) in names.iter().zip(sources) {
            found.entry(name).or_insert_with(|| {
                let loaded = self.0.lock().get(name).and_then(Weak::upgrade);
                missing.extend(loaded.is_none().then_some((name, *source)));
                loaded
            });
        }
        // The longest first, so that no core is left with a large kernel at the end.
        missing.sort_by_key(|(_, source)| std::cmp::Reverse(source.text.len()));
        for ((name, _), built) in missing.iter().zip(in_parallel(cores(), &missing, |(_, source)| build(source))?) {
            let kernel = Arc::new(load(built)?);
            self.0.lock().insert((*name).clone(), Arc::downgrade(&kernel));
            found.insert(name, Some(kernel));
        }
        self.0.lock().retain(|_, kernel| kernel.strong_count() > 0);
        Ok(names.iter().filter_map(|name| found[name].clone()).collect())
    }
}
