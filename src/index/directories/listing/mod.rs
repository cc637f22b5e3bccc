//! Finds a table's files, and never a mixture of those from before and after a write.

mod consistent;
mod disk;
mod jobs;
mod manifest;
mod snapshot;
mod walk;
mod whole_partitions;

pub(crate) use manifest::{COMMITTED, JOURNAL, Manifest, WriteId, beside, read_if_there};
pub(crate) use snapshot::Snapshot;
pub(crate) use walk::Walker;
