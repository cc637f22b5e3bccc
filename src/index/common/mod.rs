//! What every kind of table implements or may use.

mod file_index;
#[cfg(feature = "iceberg")]
mod following;
#[cfg(any(feature = "delta", feature = "iceberg"))]
mod listed_memory;
#[cfg(any(feature = "delta", feature = "iceberg"))]
mod per_statement;
mod running;
mod transaction;

pub(crate) use file_index::Inquiry;
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use file_index::refuse;
pub use file_index::{FileIndex, TableVersion};
#[cfg(feature = "iceberg")]
pub(crate) use following::{Definitions, Followed};
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use listed_memory::memory_for_files;
#[cfg(feature = "delta")]
pub(crate) use per_statement::PerStatement;
pub use running::{WriteCounts, stop_writes, wait_for_cancelled_writes};
pub(crate) use running::{
    WriteTally, cancel_writes_of, is_awaited_here, register, wait_for_cancelled_writes_of,
};
pub(crate) use transaction::{Intent, KeyOrigins, Transaction};
