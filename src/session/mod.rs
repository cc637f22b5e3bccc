//! Installs this crate in a session.

mod extensions;
mod notes;
mod other_tables;
mod stock_scans;

pub use extensions::{SessionContextExt, SessionStateBuilderExt};
