#[cfg(feature = "data")]
pub(crate) mod mapped;
