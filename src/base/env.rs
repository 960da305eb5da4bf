//! Sizes that the environment sets.

use super::error::{Error, Result};

/// The bytes that a variable gives, as in `512M` or `2G`, unless it is unset or empty.
pub(crate) fn bytes_from_env(name: &str) -> Result<Option<u64>> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else { return Ok(None) };
    let bytes = parse_size::Config::new().with_binary().parse_size(text.as_encoded_bytes());
    let refused = |_| Error::input(format!("{name} is {text:?}")).help("give a number of bytes, such as 500M or 2G");
    bytes.map(Some).map_err(refused)
}
