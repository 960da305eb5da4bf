//! The saved form of public types, which thus need not promise serde's traits.

use super::dtype::DType;
use super::init::Init;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "DType")]
pub(crate) enum StoredDType {
    F16,
    BF16,
    F32,
    F64,
    I64,
    Bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Init")]
pub(crate) enum StoredInit {
    Const(f64),
    Uniform(f64),
    Normal(f64),
    Glorot,
}
