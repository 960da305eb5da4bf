//! Formats made of lines of text.

mod adjacency;
pub mod cell;
mod counts;
pub mod edge_columns;
pub mod edge_list;
pub mod edge_values;
pub mod json;
mod kinds;
pub mod known;
mod layout;
pub mod lines;
pub mod matrix_market;
mod names;
mod notation;
mod numbers;
pub mod ogb;
mod records;
pub mod table;
pub mod times;
pub mod tu;
mod vertex_columns;
pub mod vertex_table;
