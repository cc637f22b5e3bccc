//! Rules that choose a cheaper plan by estimates. None changes a query's rows, and each has a setting.
//!
//! | rule | does | setting |
//! | --- | --- | --- |
//! | `totals` | computes several filtered totals of one table in one scan | `dpp.share_subplans` |
//! | `repeats` | runs a repeated subplan once | `dpp.share_subplans` |
//! | `join_order` | orders inner joins, and chooses each hash join's build side | `dpp.reorder_joins` |
//! | `rollup` | computes grouping sets from their finest grouping | `dpp.aggregate_early` |
//! | `below_join` | aggregates a join's input, where that shrinks it | `dpp.aggregate_early` |
//! | `top_ranks` | keeps only the rows that a filter on `rank()` can want | `dpp.rank_early` |
//!
//! They run in that order, after DataFusion has chosen its joins and before it adds shuffles and sorts. `size`
//! makes their estimates, and a rule leaves alone what has none.

mod below_join;
mod join_graph;
mod join_order;
mod join_search;
mod nodes;
mod repeats;
mod rollup;
mod rule;
mod selectivity;
mod shared;
mod size;
mod top_ranks;
mod totals;

pub(crate) use rule::install;
pub(crate) use shared::without_sharing;
