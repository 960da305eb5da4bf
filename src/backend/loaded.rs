//! Kernels in memory, each loaded once for as long as some program uses it.

use super::cache::fingerprint;
use crate::artifact::Code;
use crate::base::Result;
use crate::base::fork::Lock;
use crate::base::parallel::{cores, in_parallel};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

/// By the fingerprint of their code.
pub(super) struct Loaded<T>(Lock<HashMap<String, Weak<T>>>);

impl<T> Default for Loaded<T> {
    fn default() -> Self {
        Self(Lock::default())
    }
}

impl<T: Send + Sync> Loaded<T> {
    /// A kernel for each code. Those that are not loaded go through `build` once each, side by side, and then `load`.
    pub fn get<B: Send>(
        &self,
        codes: &[Code],
        build: impl Fn(&Code) -> Result<B> + Sync,
        load: impl Fn(B) -> Result<T>,
    ) -> Result<Vec<Arc<T>>> {
        let names: Vec<String> = codes.iter().map(|code| fingerprint(&[code.bytes()])).collect();
        let (mut found, mut missing) = (HashMap::new(), Vec::new());
        for (name, code) in names.iter().zip(codes) {
            found.entry(name).or_insert_with(|| {
                let loaded = self.0.lock().get(name).and_then(Weak::upgrade);
                missing.extend(loaded.is_none().then_some((name, code)));
                loaded
            });
        }
        // The longest first, so that no core is left with a large kernel at the end.
        missing.sort_by_key(|(_, code)| std::cmp::Reverse(code.bytes().len()));
        for ((name, _), built) in missing.iter().zip(in_parallel(cores(), &missing, |(_, code)| build(code))?) {
            let kernel = Arc::new(load(built)?);
            self.0.lock().insert((*name).clone(), Arc::downgrade(&kernel));
            found.insert(name, Some(kernel));
        }
        self.0.lock().retain(|_, kernel| kernel.strong_count() > 0);
        Ok(names.iter().filter_map(|name| found[name].clone()).collect())
    }
}
