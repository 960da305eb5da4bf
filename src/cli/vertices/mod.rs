//! Classifying vertices.

mod feed;
mod model;
mod serve;

pub use feed::job;
pub use serve::{check_data, model_of, write_logits};
