//! Finds a table's files, and never a mixture of those from before and after a write.

mod disk;
mod jobs;
mod table_listing;
mod walk;
mod watch;
mod whole_partitions;

pub(crate) use table_listing::TableListing;
pub(crate) use walk::Walker;
pub(crate) use watch::{KnownWrites, Watch, Watches};
