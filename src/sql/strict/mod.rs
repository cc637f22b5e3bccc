//! Where our SQL differs from DataFusion's, because DataFusion gives a wrong answer. `docs/sql.md` lists the cases.
//!
//! Corrections apply to a statement's syntax (`statement`), to each table as it is planned (`relations`), and to the
//! plan once its types are known (`typed`). Each correction has a section of its name in `tests/sql/strict_*.slt`, which also shows DataFusion's answer.

mod any_of_list;
mod clauses;
mod column_copies;
mod comparison;
mod constants;
mod correlated_names;
mod ctes;
mod date_plus_time;
mod decimal_overflow;
mod far_times;
mod float_keys;
mod floats;
mod frames;
mod install;
mod integer_overflow;
mod intervals;
mod list_order;
mod percentiles;
mod relations;
mod set_operation_counts;
mod shared_types;
mod statement;
mod string_agg_order;
mod substring;
mod sum_overflow;
mod times_of_day;
mod typed;
mod using_joins;
mod using_names;
mod zones;

pub(crate) use install::install_strict_sql;
pub(super) use install::is_strict;
pub(super) use set_operation_counts::count_copies;
pub(super) use statement::correct_statement;
pub(super) use typed::correct_view;
