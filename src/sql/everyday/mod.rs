//! The SQL that people bring from DuckDB, Athena and Spark. `docs/everyday.md` lists it.
//!
//! All of it becomes SQL that DataFusion has, so it is corrected, pruned and sent to workers like any other:
//!
//! 1. `tokens` marks what the parser would refuse, and `spellings`, `from_clause` and `copy_options` rewrite the tree.
//! 2. `readers` opens the files of `read_parquet` and its kin.
//! 3. `functions` writes out other engines' functions, by the table in `docs/functions.md`.
//! 4. `relations` plans `PIVOT` and `SUMMARIZE`. If a name is not found, `names` looks for it in a second attempt.
//! 5. `subqueries` makes joins of the correlated subqueries that DataFusion cannot run.

mod alike_names;
mod copy_options;
mod from_clause;
mod functions;
#[cfg(feature = "everyday")]
mod install;
mod names;
mod pivots;
mod plan;
mod readers;
mod relations;
mod repeated_names;
mod session;
mod shadows;
mod spellings;
#[cfg(feature = "everyday")]
mod subqueries;
mod tokens;
mod write_names;

pub(super) use copy_options::take_overwrite;
pub(super) use functions::names_of_functions;
#[cfg(feature = "everyday")]
pub(crate) use install::install_everyday_sql;
pub(super) use plan::plan_everyday;
pub(super) use readers::open_readers;
pub(super) use session::{is_everyday, use_as_setting};
pub(super) use spellings::respell;
pub(super) use tokens::mark_everyday;
pub(super) use write_names::respell_write;
