//! Workarounds for faults of DataFusion 56, one a file.
//!
//! Each has a test that names it, in `tests/it/compat.rs` or `tests/sql`. It shows the fault in stock DataFusion
//! too. When that half of the test fails, the fault is fixed and the file can go.

mod arrow_by_position;
mod batch_nullability;
mod date_plus_time;
mod decimal_overflow;
mod decimal_percentile;
mod estimated_bounds;
mod expressions;
mod footer_evidence;
mod footer_versions;
mod huge_limit;
mod ignored_clauses;
mod integer_overflow;
mod nanosecond_overflow;
mod nested_dynamic_filter;
mod rules;
mod set_operation_counts;
mod strict_sql;
mod sum_overflow;

pub(crate) use arrow_by_position::with_checked_arrow;
pub(crate) use batch_nullability::{under_projection, with_declared_schema};
pub(crate) use expressions::rewrite_expressions;
pub(crate) use footer_evidence::{Reliance, with_keys, with_schema, without_false_evidence};
pub(crate) use footer_versions::{footers_of_version, forget_other_version};
pub(crate) use rules::{install, install_logical};
pub(crate) use strict_sql::{install_strict_sql, with_strict_set_operations};
