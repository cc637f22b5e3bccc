//! What a session gains: installation, and `CREATE EXTERNAL TABLE`.

mod extensions;
mod factory;
mod sql_options;

pub use extensions::{SessionContextExt, SessionStateBuilderExt};
