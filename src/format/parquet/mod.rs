//! Parquet, read by DataFusion's reader with fewer requests and by more lenient names.

mod adapter;
mod backoff;
mod calendar;
mod chunks;
mod conform;
mod copy;
mod defaults;
mod deleted_rows;
mod distinct;
mod evidence;
mod fetch;
mod footers;
mod foreign;
mod format;
mod int96;
mod intervals;
mod late_decoding;
#[cfg(feature = "iceberg")]
mod plain_columns;
mod reader;
mod row_test;
mod skipping;
mod stored_keys;
mod stored_names;
mod widening;

pub(crate) use backoff::without_hint;
pub use deleted_rows::{DeletedRows, LiveRows, ReadDeletedRows};
pub(crate) use fetch::SMALL_FILE;
pub(crate) use foreign::with_checked_footers;
pub(super) use format::PARQUET;
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use format::parquet_format;
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use stored_names::{StoredMember, StoredNames};
#[cfg(feature = "iceberg")]
pub(crate) use {
    defaults::Defaults,
    plain_columns::{member_at, read_columns},
};
