//! Turns a name, a path or a statement into tables.
//!
//! `statement` runs a statement: `statement_tables` opens all its tables at once, and only then is it
//! planned. A plain `ctx.sql` opens them one by one instead, as DataFusion asks a `lake` or `paths` for
//! them. `factory` serves `CREATE EXTERNAL TABLE`. All three open a table the same way.

mod by_name;
mod chains;
mod convert;
mod copy_target;
#[cfg(feature = "catalogs")]
mod external;
mod factory;
mod fallback;
mod lake;
mod parameters;
mod paths;
mod qualified_star;
mod sampled_tables;
mod script;
mod several_locations;
mod show;
mod sql_options;
mod statement;
mod statement_tables;
mod syntax;
mod time_travel;
mod unopened;
mod weak_session;

pub use convert::Conversion;
pub(crate) use convert::convert_all;
#[cfg(feature = "catalogs")]
pub use external::Catalog;
#[cfg(feature = "catalogs")]
pub(crate) use external::attach_catalog;
pub(crate) use factory::install_table_factories;
pub(crate) use lake::register_lake;
pub(crate) use paths::{enable_paths, forbid_paths};
pub use script::ScriptStatement;
pub(crate) use script::parse_script;
pub(crate) use statement::execute_statement;
