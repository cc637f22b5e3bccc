//! Installs this crate in a session.

mod builder;
mod context;
mod notes;
mod other_tables;
mod sealed;

pub use builder::SessionStateBuilderExt;
pub use context::SessionContextExt;
