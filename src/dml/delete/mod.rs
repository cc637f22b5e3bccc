//! `DELETE`, planned from its logical plan.
//!
//! `TableProvider::delete_from` is told only the filters that DataFusion could extract, and takes none
//! to mean every row. So the statement becomes a scan of a [`Deletion`], which runs it:
//!
//! 1. The condition runs as a query, pruned like any other, and finds the partitions with a match.
//! 2. If it looks only at partition columns, their files go, and that query has opened none.
//! 3. Otherwise each of their files is searched, and those with a match are written again without it.

mod condition;
mod deletion;
mod provider;

pub(crate) use provider::plan_delete;
