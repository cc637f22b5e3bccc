//! Workarounds for faults of DataFusion 55, one a file.
//!
//! Each has a test of the same name in `tests/it/compat.rs`, which shows the fault in stock
//! DataFusion. When that half of the test fails, the fault is fixed and the file can go.

mod aggregate_dynamic_filter;
mod batch_nullability;
mod empty_byte_ranges;
mod estimated_bounds;
mod fence;
mod float_dynamic_filter;
mod footer_versions;
mod merge_join_projection;
mod misplaced_dynamic_filter;
mod misplaced_static_filter;
mod nested_dynamic_filter;
mod padded_constant;
mod piecewise_outer_join;
mod rules;

pub(crate) use batch_nullability::{under_projection, with_declared_schema};
pub(crate) use empty_byte_ranges::get_ranges_that_may_be_empty;
pub(crate) use footer_versions::{footers_of_version, forget_other_version};
pub(crate) use rules::{install, is_installed, repair};
