//! The kinds of table, a folder each. Each implements [`FileIndex`](crate::scan::FileIndex).

#[cfg(feature = "delta")]
mod delta;
mod directories;
mod open;

#[cfg(feature = "delta")]
pub(crate) use delta::DeltaLogs;
pub(crate) use directories::{
    COMMITTED, DirectoryFiles, DirectoryIndex, JOURNAL, KeyValue, Layout, Lessons, ListingSource,
    Lookalike, Manifest, PartitionColumn, Position, Snapshot, WriteId, beside, check_unmanaged,
    for_writing, read_if_there, sample,
};
pub use directories::{PartitionedListingOptions, Replanner};
pub(crate) use open::open_index;
