//! Predicting links, and classifying those that have labels.

mod data;
mod feed;
mod model;
mod network;
mod ranking;
mod schema;
mod serve;

pub use feed::job;
pub use model::{program, served_outputs};
pub use schema::Schema;
pub use serve::Questions;
