//! A result that a call is asked for.

use crate::base::DType;
use crate::ir::NodeId;

#[derive(Clone)]
pub(super) struct Wanted {
    pub name: String,
    pub node: NodeId,
    pub dtype: DType,
}
