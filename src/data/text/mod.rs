//! Formats made of lines of text.

pub mod cell;
mod counts;
mod edge_columns;
pub mod edge_list;
pub mod json;
mod kinds;
mod layout;
pub mod lines;
pub mod matrix_market;
mod names;
mod notation;
mod numbers;
pub mod ogb;
mod records;
pub mod table;
pub mod tu;
mod vertex_columns;
pub mod vertex_table;
