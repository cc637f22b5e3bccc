//! Key sets, and the test of candidate values against them. Knows nothing of plans or stores.

mod bounds;
mod casts;
mod columns;
mod condition;
mod domain;
mod exprs;
mod keyed_filter;
mod matcher;
mod members;
mod set;
mod sieve;

pub(crate) use bounds::{Bounds, WantedValues, has_reliable_bounds};
pub(crate) use casts::{column_behind, is_lossless_cast, value_type};
pub(crate) use columns::{Columns, keep_failures};
pub(crate) use condition::{Condition, Equality};
pub(crate) use domain::{Domain, Interval};
pub(crate) use exprs::{
    Exprs, column, columns_of, equal_means_identical, is_repeatable, is_too_large, substitute,
    substitute_columns,
};
pub(crate) use keyed_filter::KeyedFilter;
pub(crate) use matcher::Matcher;
pub(crate) use members::Members;
pub(crate) use set::{Keys, head_and_tail};
pub(crate) use sieve::Sieve;
