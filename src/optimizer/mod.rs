//! Plan time: finds which joins can prune which scans, and wires them together.
//!
//! ```text
//! before                                    after
//!
//! HashJoinExec: on=[k = p]                  HashJoinExec: on=[k = p]
//!   FilterExec: holiday                       KeyCollectExec: id=#1, keys=[k]
//!     scan of days                              FilterExec: holiday
//!   ProjectionExec: day + 0 AS p                  scan of days
//!     scan of sales                           ProjectionExec: day + 0 AS p
//!                                               scan of sales, pruned_by=[#1: day + 0 = k]
//! ```
//!
//! The join's condition is a *pruning filter* of its right input: a row that equals no `k` cannot
//! match. The left input is the filter's *source*, and the values of `k` are its *keys*.
//!
//! 1. `edges` makes such a filter for each side of each join that [`join`] allows.
//! 2. `lineage` restates it, node by node, until it is over a scan's columns.
//!    A filter that ends at stored columns is kept only if `stored` expects it to pay. `rows` makes another
//!    of it, which tests each row.
//! 3. `cost` drops the edges whose source is too dear to run first.
//! 4. `cycles` drops the edges that would make scans wait for each other.
//! 5. `rewrite` puts a collector above each source, and the filters into the scans.

mod asof;
mod column_mapping;
mod cost;
mod cycles;
mod edges;
mod extended;
mod fallible;
mod join;
mod join_hints;
mod lineage;
mod member;
mod needs;
mod passes;
mod rewrite;
mod rows;
mod side_effects;
mod stored;
mod traced_filter;
mod tree;
mod window;

pub(crate) use cost::{FILE_COST, stored_size};
pub(crate) use fallible::never_fails;
pub(crate) use join::Join;
pub(crate) use passes::{
    prune, pruning_joins, remove_pruning, with_estimated_bounds, without_row_filters,
};
pub(crate) use stored::is_large_scan;
pub(crate) use tree::{NodeId, Tree};
