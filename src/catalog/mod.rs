//! Turns names and paths into tables.
//!
//! `open` opens all the tables of a statement at once. A plain `ctx.sql` opens them one by one instead, as DataFusion
//! asks a `lake` or `paths` for them. `factory` serves `CREATE EXTERNAL TABLE`. All three open a table the same way.

mod convert;
#[cfg(feature = "catalogs")]
mod external;
mod factory;
mod fallback;
mod lake;
mod listing;
mod open;
mod paths;
mod several_locations;
mod sql_options;
mod unopened;
mod weak_session;

pub use convert::Conversion;
pub(crate) use convert::convert_all;
#[cfg(feature = "catalogs")]
pub use external::Catalog;
#[cfg(feature = "catalogs")]
pub(crate) use external::{CatalogView, ViewDialect, WithDatabases, attach_catalog};
pub(crate) use factory::install_table_factories;
pub(crate) use lake::register_lake;
pub(crate) use listing::Listing;
pub(crate) use open::{OpenTable, has_schema, open_tables, open_unnamed, with_unregistered};
pub(crate) use paths::{check_paths, enable_paths, forbid_paths, named_tables};
pub(crate) use unopened::UnopenedTable;
