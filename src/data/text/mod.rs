//! Formats made of lines of text.

mod cell;
mod layout;
mod lines;
mod names;
mod records;
pub mod table;
