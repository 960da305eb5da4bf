//! Graphs, features and labels from files, recognised by their content.
//!
//! Everything here is in host memory. A file that is broken or could mean two things gives an error that names the
//! file, the line and the cause. What a reader skipped or assumed is in [`Dataset::notes`].
//!
//! ```
//! use sunstar::data::{Dataset, Split};
//!
//! let data = Dataset::builtin(); // or Dataset::open("graph.npz")?
//! let (features, labels) = data.check_trainable()?;
//! assert_eq!(features.rows(), labels.len());
//! assert_eq!(data.mask(Split::Test).iter().filter(|&&held_out| held_out).count(), 1000);
//! # Ok::<(), sunstar::Error>(())
//! ```

mod arrays;
mod builtin;
mod dataset;
mod described;
mod detect;
#[cfg(feature = "download")]
mod download;
mod edges;
mod entry;
mod features;
mod folder;
mod ids;
mod join;
mod labels;
mod limits;
mod open;
mod parquet;
#[cfg(feature = "partition")]
pub(crate) mod partition;
mod parts;
mod reader;
mod sets;
mod split;
mod structure;
mod text;
mod write;
mod xyz;

pub use dataset::Dataset;
pub use features::Features;
#[cfg(feature = "partition")]
pub use partition::Partition;
pub use parts::VertexSet;
pub use reader::{Column, Reader};
pub use split::Split;
pub use structure::Structure;
pub use write::{write_csv, write_npy};
pub use xyz::read_xyz;
