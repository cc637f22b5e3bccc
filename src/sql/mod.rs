//! The way of one statement, from its text to its last row.
//!
//! 1. `parse` makes a syntax tree, and `chains` and `copies` check that it is small enough to be planned.
//! 2. `rewrite` turns the syntax that DataFusion lacks into syntax that it has, and `everyday` that of other engines.
//! 3. `open` opens all the statement's tables at once. A view whose tables have changed since is planned
//!    again (`definitions`), and a prepared statement always is (`prepared`).
//! 4. `plan` makes the logical plan, with the corrections in `strict` and `comparisons`. A clause that the plan would
//!    not use is an error, and `advice` words it for people.
//! 5. `execute` carries out a `CREATE` or a `SET`, and returns any other statement as a data frame.
//! 6. `query` runs that frame, and starts again if a table learns a column or loses a file meanwhile.

mod advice;
#[cfg(feature = "catalogs")]
mod catalog_views;
mod chains;
mod comparisons;
mod copies;
mod definitions;
mod everyday;
mod execute;
mod function;
mod memory_tables;
mod open;
mod parse;
mod plan;
mod prepared;
mod query;
mod rewrite;
mod sampled_tables;
mod secrets;
mod strict;
mod syntax;
mod table_columns;

pub(crate) use comparisons::CompareByMeaning;
pub(crate) use definitions::Definitions;
#[cfg(feature = "everyday")]
pub(crate) use everyday::install_everyday_sql;
pub(crate) use execute::execute_statement;
pub(crate) use memory_tables::MemoryTables;
pub use parse::ScriptStatement;
pub(crate) use parse::parse_script;
pub(crate) use prepared::PreparedStatements;
pub use query::Query;
pub(crate) use strict::install_strict_sql;
