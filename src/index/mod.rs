//! The kinds of table, a folder each. Each implements [`FileIndex`](crate::scan::FileIndex).

#[cfg(feature = "delta")]
mod delta;
mod directories;
#[cfg(feature = "iceberg")]
mod iceberg;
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
#[cfg(feature = "catalogs")]
pub(crate) use {
    delta::open as open_delta,
    directories::{
        DEFAULT_PARTITION, Details, HiveTable, RegisteredPartition, Registry, open_projected,
        open_registered, open_unpartitioned,
    },
    iceberg::{open_described_iceberg, open_iceberg_file},
};
