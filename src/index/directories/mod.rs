//! Tables of plain directories, such as `sales/day=2024-03-01/part-0.parquet`.
//!
//! `layout` tells what a path means, and `listing` finds the files. `open` infers the layout and the
//! columns from a `sample`, and `files` offers the result to the scan.

mod estimate;
mod files;
#[cfg(feature = "catalogs")]
mod hive;
mod index;
mod layout;
mod lessons;
mod listing;
mod open;
mod options;
mod sample;

pub(crate) use files::{DirectoryFiles, ListingSource};
#[cfg(feature = "catalogs")]
pub(crate) use hive::{
    Details, HiveTable, RegisteredPartition, Registry, open_projected, open_registered,
    open_unpartitioned,
};
pub(crate) use index::DirectoryIndex;
#[cfg(feature = "catalogs")]
pub(crate) use layout::DEFAULT_PARTITION;
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use layout::ManagedTable;
pub(crate) use layout::{
    KeyValue, Layout, Lookalike, PartitionColumn, Position, check_unmanaged, for_writing,
};
pub(crate) use lessons::Lessons;
pub use lessons::Replanner;
pub(crate) use listing::{COMMITTED, JOURNAL, Manifest, Snapshot, WriteId, beside, read_if_there};
pub(crate) use open::open_directories;
pub use options::PartitionedListingOptions;
pub(crate) use sample::sample;
