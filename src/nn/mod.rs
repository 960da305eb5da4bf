//! Layers, losses and optimisers, written in the public language alone.
//!
//! A layer with the name of one in PyTorch Geometric computes the same, with the same parameter names, shapes and
//! initial distributions. Each is a builder that ends in `apply`, and its source is a model for writing your own.
//!
//! ```
//! use sunstar::{nn::*, *};
//!
//! let program = Program::trace(|t| {
//!     let papers = t.vertices("papers");
//!     let (cites, x) = (t.edges("cites", papers, papers), papers.input("x", [1433]));
//!     let h = GatConv::new(8).heads(8).dropout(0.6).apply(t / "convs" / 0, cites, x).elu();
//!     let logits = GcnConv::new(7).apply(t / "convs" / 1, cites, h);
//!     let loss = cross_entropy(logits, papers.ids("y", 7)).rows_where(papers.mask("train")).mean();
//!     Adam::new(0.005).weight_decay(5e-4).minimize(t, loss);
//! })?;
//! assert_eq!(program.init(&Device::cpu(), 0)?.get("convs.0.lin.weight")?.shape(), [64, 1433]);
//! # Ok::<(), Error>(())
//! ```

/// Builder methods that each set one field.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $ty:ty $(=> $wrap:path)?;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $ty) -> Self {
            self.$name = $($wrap)?($name);
            self
        }
    )*};
}

mod attention;
mod convolution;
mod equivariant;
mod hetero;
mod linear;
mod link;
mod loss;
mod message;
mod norm;
mod optimizer;
mod pna;
mod pool;
mod relational;
mod sparse;
mod spatial;

pub use attention::{GatConv, GatV2Conv, TransformerConv};
pub use convolution::{Appnp, GcnConv, SageConv};
pub use equivariant::{EquivariantLinear, TensorProductConv, equivariant_gate};
pub use hetero::{Blocks, HeteroConv, HgtConv, Relation, Tables, softmax_across};
pub use linear::Linear;
pub use link::{DistMult, LightGcn, dot_score};
pub use loss::{binary_cross_entropy_with_logits, cross_entropy, squared_error};
pub use message::{EdgeConv, GinConv, GineConv, ResGatedGraphConv};
pub use norm::{BatchNorm, LayerNorm};
pub use optimizer::{Adam, AdamW, Sgd};
pub use pna::{PnaConv, Scaler};
pub use pool::{Aggregation, global_add_pool, global_max_pool, global_mean_pool};
pub use relational::RgcnConv;
pub use sparse::{Adagrad, SparseAdam};
pub use spatial::{EgnnConv, InteractionNetwork, PainnConv};

use crate::{Init, Scope, Value};

/// Ties a builder to a trace before any of its options is a value.
type Traced<'t> = std::marker::PhantomData<Value<'t>>;

/// Adds a `bias` that starts at 0, if one is wanted.
fn biased<'t>(p: Scope<'t>, x: Value<'t>, wanted: bool) -> Value<'t> {
    if wanted { x + along_last(x, p.param("bias", [x.width()], Init::Const(0.0))) } else { x }
}

/// `part`, with axes of length 1 put before its own until it has the rank of `x`, as PyTorch broadcasts.
fn along_last<'t>(x: Value<'t>, part: Value<'t>) -> Value<'t> {
    let missing = x.shape().len().saturating_sub(part.shape().len());
    part.reshape([vec![1; missing], part.shape()].concat())
}
