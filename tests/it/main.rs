//! Every integration test, in one binary because each one takes long to link.

#[cfg(feature = "distributed")]
mod cluster;
mod comparisons;
mod compat;
mod copy;
mod delete;
#[cfg(feature = "delta")]
mod delta;
mod derived;
mod drift;
mod errors;
mod exact_filters;
mod execution;
mod explain;
mod file_choice;
mod footers;
mod imports;
mod indexes;
mod insert;
mod joins;
mod lakes;
mod layouts;
mod model;
mod overwrite;
mod parameters;
mod planner;
mod provider;
mod questions;
mod random;
mod release;
mod report;
mod requests;
mod resolve;
mod session;
mod shapes;
mod skipping;
mod sql_files;
mod stores;
mod support;
mod table;
mod templates;
mod text;
mod times;
mod versions;
mod write_faults;
