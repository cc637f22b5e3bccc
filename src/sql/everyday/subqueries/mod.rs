//! Makes joins of the correlated subqueries that DataFusion cannot run. Any other stays as it is.
//!
//! `keyed` computes a subquery for all values of its outer columns at once, with those values as further columns.
//! `rule` joins that to the outer query.

mod keyed;
mod outer;
mod rule;

pub(super) use rule::{JoinSubqueries, ONLY_ROW};
