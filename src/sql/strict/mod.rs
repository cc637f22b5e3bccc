//! Where our SQL differs from DataFusion's, because DataFusion gives a wrong answer. `docs/sql.md` lists the cases.
//!
//! Each file has a section of its name in `tests/sql/strict_sql.slt`, which also shows DataFusion's answer.

mod date_plus_time;
mod decimal_overflow;
mod decimal_percentile;
mod ignored_clauses;
mod install;
mod integer_overflow;
mod set_operation_counts;
mod sum_overflow;

pub(crate) use install::{install_strict_sql, with_strict_set_operations};
