//! Workarounds for faults of DataFusion 56, one a file.
//!
//! Each has a test that names it, in `tests/it/compat.rs` or `tests/sql`. Nearly all show the fault in stock
//! DataFusion too. When that half of the test fails, the fault is fixed and the file can go.

mod aggregate_dynamic_filter;
mod arrow_by_position;
mod batch_nullability;
mod date_plus_time;
mod decimal_overflow;
mod decimal_percentile;
mod dictionary_join_key;
mod empty_byte_ranges;
mod estimated_bounds;
mod expressions;
mod fence;
mod float_dynamic_filter;
mod footer_evidence;
mod footer_versions;
mod forgotten_order;
mod grouping_set_constant;
mod huge_limit;
mod ignored_clauses;
mod integer_overflow;
mod merge_join_projection;
mod misplaced_dynamic_filter;
mod misplaced_static_filter;
mod nanosecond_overflow;
mod nested_dynamic_filter;
mod nested_row_filter;
mod padded_constant;
mod piecewise_outer_join;
mod rules;
mod set_operation_counts;
mod strict_sql;
mod sum_overflow;
mod union_constant;
mod zone_cast;

pub(crate) use arrow_by_position::with_checked_arrow;
pub(crate) use batch_nullability::{under_projection, with_declared_schema};
pub(crate) use empty_byte_ranges::get_ranges_that_may_be_empty;
pub(crate) use expressions::rewrite_expressions;
pub(crate) use footer_evidence::{Reliance, with_keys, with_schema, without_false_evidence};
pub(crate) use footer_versions::{footers_of_version, forget_other_version};
pub(crate) use grouping_set_constant::for_each_set;
pub(crate) use nested_row_filter::may_skip_its_filter;
pub(crate) use rules::{install, install_logical, is_installed, repair};
pub(crate) use strict_sql::{install_strict_sql, with_strict_set_operations};
