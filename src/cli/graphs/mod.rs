//! Classifying whole graphs, and predicting their numbers.

mod feed;
mod members;
mod model;
mod serve;

pub use feed::job;
pub use model::{OUTPUT, Schema};
pub use serve::write_answers;
