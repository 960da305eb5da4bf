//! Traces a user's closures into the operator graph.
//!
//! Handles never return `Result`: the first mistake is kept with the user's line, an operand stands in for the
//! result, and tracing goes on to the end. Nothing here rewrites, so each node is one that the user asked for.

mod builder;
mod coupling;
mod each;
mod einsum;
mod handle;
mod items;
mod kind;
mod math;
mod matrix;
mod operand;
mod place;
mod precision;
mod radial;
mod reach;
mod rotation;
mod scope;
mod sets;
mod shaping;
mod tape;
mod trace;
mod update;
mod value;
mod vertex;

pub use builder::Builder;
pub use each::{Each, begin_loop, end_loop, loop_item};
pub use einsum::einsum;
pub use handle::Handle;
pub use items::{Items, Values};
pub use operand::{Ends, Operand};
pub use scope::Scope;
pub use sets::{Edges, Vertices};
pub use shaping::concat;
pub use update::{begin_update, end_update};
pub use value::Value;
pub use vertex::{Neighbor, Vertex};

pub(crate) use reach::computed;
pub(crate) use tape::{Guard, Output, Traced};
