//! What a session gains: installation, `CREATE EXTERNAL TABLE`, lakes, paths and stores.

mod by_name;
mod convert;
mod extensions;
mod factory;
mod lake;
mod notes;
mod open;
mod other_tables;
mod parameters;
mod sampled_tables;
mod script;
mod several_locations;
mod sql_options;
mod statement;
mod stock_scans;
#[cfg(feature = "cloud")]
mod stores;
mod syntax;
mod unopened;
#[cfg(feature = "cloud")]
mod wide_levels;

pub use convert::Conversion;
pub use extensions::{SessionContextExt, SessionStateBuilderExt};
#[cfg(feature = "cloud")]
pub use stores::CloudStores;
