//! Every integration test, in one binary because each one takes long to link.

mod comparisons;
mod compat;
mod copy;
#[cfg(feature = "delta")]
mod delta;
mod derived;
mod exact_filters;
mod execution;
mod explain;
mod file_choice;
mod imports;
mod insert;
mod joins;
mod lakes;
mod layouts;
mod overwrite;
mod parameters;
mod provider;
mod questions;
mod random;
mod release;
mod report;
mod requests;
mod resolve;
mod session;
mod shapes;
mod stores;
mod support;
mod table;
mod templates;
mod text;
mod versions;
mod write_faults;
