//! Remembers what was derived from something else, for as long as that lives.

use crate::base::fork::Lock;
use std::convert::Infallible;
use std::sync::{Arc, Weak};

/// A `T` for each `K`. Entries for keys that are gone are dropped as new ones come.
pub(super) struct Memo<K, T: ?Sized>(Lock<Vec<(Weak<K>, Arc<T>)>>);

impl<K, T: ?Sized> Default for Memo<K, T> {
    fn default() -> Self {
        Self(Lock::default())
    }
}

impl<K, T: ?Sized> Memo<K, T> {
    pub fn get(&self, key: &Arc<K>, derive: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let Ok(found) = self.try_get(key, || Ok::<_, Infallible>(derive()));
        found
    }

    pub fn try_get<E>(&self, key: &Arc<K>, derive: impl FnOnce() -> Result<Arc<T>, E>) -> Result<Arc<T>, E> {
        let mut entries = self.0.lock();
        if let Some((_, found)) = entries.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(key)) {
            return Ok(found.clone());
        }
        entries.retain(|(known, _)| known.strong_count() > 0);
        let derived = derive()?;
        entries.push((Arc::downgrade(key), derived.clone()));
        Ok(derived)
    }
}
