//! An array of indices, on the host and on devices.

use super::memo::Memo;
use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

/// The target of a row that a partial map leaves out.
pub(crate) const NONE: u32 = u32::MAX;

/// An array of indices that remembers its copies on devices.
pub(crate) struct Indices {
    values: Vec<u32>,
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only a GPU has copies"))]
    copies: Memo<(), dyn Any + Send + Sync>,
}

impl Indices {
    pub fn new(values: Vec<u32>) -> Arc<Self> {
        Arc::new(Self { values, copies: Memo::default() })
    }

    /// The copy on the device that holds `device`, made by `upload` the first time. Those of closed devices go.
    #[cfg(feature = "cuda")]
    pub fn copy_on<T: Any + Send + Sync, E>(
        &self,
        device: &Arc<()>,
        upload: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let copy = self.copies.try_get(device, || Ok(Arc::new(upload()?)))?;
        Ok(copy.downcast().expect("a device has one type of copy"))
    }
}

impl Deref for Indices {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.values
    }
}
