//! Tables of plain directories, such as `sales/day=2024-03-01/part-0.parquet`.
//!
//! `layout` tells what a path means, and `listing` finds the files. `open` infers the layout and the
//! columns from a `sample`, and `files` offers the result to the scan. A `transaction` changes the files, by the
//! `protocol` that readers and writers share.

mod estimate;
mod file_index;
mod files;
#[cfg(feature = "catalogs")]
mod hive;
mod index;
mod kept_columns;
mod layout;
mod lessons;
mod listing;
mod open;
mod options;
mod placement;
mod protocol;
mod replaceable;
mod sample;
mod transaction;

#[cfg(feature = "catalogs")]
pub(crate) use hive::{
    Details, HiveTable, RegisteredPartition, Registry, open_projected, open_registered,
    open_unpartitioned,
};
#[cfg(feature = "catalogs")]
pub(crate) use layout::DEFAULT_PARTITION;
pub(crate) use layout::check_unmanaged;
pub(crate) use lessons::Lessons;
pub use lessons::Replanner;
pub(crate) use listing::Watches;
pub(crate) use open::Found;
pub use options::PartitionedListingOptions;
pub(crate) use transaction::begin_copy;
