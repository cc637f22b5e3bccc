//! The kinds of table, a folder each. Each implements [`FileIndex`].

mod common;
#[cfg(feature = "delta")]
mod delta;
mod directories;
#[cfg(feature = "iceberg")]
mod iceberg;
mod open;

pub use common::{FileIndex, TableVersion, WriteCounts, stop_writes, wait_for_cancelled_writes};
pub(crate) use common::{
    Inquiry, Intent, KeyOrigins, Transaction, WriteTally, cancel_writes_of, register,
    wait_for_cancelled_writes_of,
};
#[cfg(feature = "delta")]
pub(crate) use delta::DeltaLogs;
pub(crate) use directories::{Lessons, Watches, begin_copy, check_unmanaged};
pub use directories::{PartitionedListingOptions, Replanner};
pub(crate) use open::open_index;
#[cfg(feature = "catalogs")]
pub(crate) use {
    common::{Definitions, Followed},
    delta::open as open_delta,
    directories::{
        DEFAULT_PARTITION, Details, HiveTable, RegisteredPartition, Registry, open_projected,
        open_registered, open_unpartitioned,
    },
    iceberg::{open_described_iceberg, open_iceberg_file},
};
