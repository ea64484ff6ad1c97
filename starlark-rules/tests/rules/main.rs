//! Tests of analysis: real build files in, graphs and errors out.

mod errors;
mod fuzz;
mod labels;
mod language;
mod limits;
mod releases;
mod standard;
mod workspace;
