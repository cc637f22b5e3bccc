//! Workarounds for faults of DataFusion 56, one a file.
//!
//! Each has a test that names it, in `tests/it/compat.rs` or `footers.rs`. It shows the fault in stock DataFusion
//! too. When that half of the test fails, the fault is fixed and the file can go.

mod batch_nullability;
mod equal_times;
mod estimated_bounds;
mod expressions;
mod filter_below_total;
mod footer_evidence;
mod footer_versions;
mod huge_limit;
mod nanosecond_overflow;
mod nested_dynamic_filter;
mod null_equal_keys;
mod rules;

pub(crate) use batch_nullability::{under_projection, with_declared_schema};
pub(crate) use expressions::{is_comparison, rewrite_expressions, rewrite_whole_expressions};
pub(crate) use footer_evidence::{Reliance, with_keys, with_schema, without_false_evidence};
pub(crate) use footer_versions::{footers_of_version, forget_other_version};
pub(crate) use rules::{install, install_logical};
