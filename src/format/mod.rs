//! What differs between file formats. The rest of the crate sees only [`Format`].

mod annotations;
mod arrow;
mod arrow_sink;
mod copy;
mod csv;
#[cfg(feature = "catalogs")]
mod hive;
mod interface;
mod json;
mod key_filter;
mod other;
mod parquet;
mod registry;
mod rejects;
mod retyped;
mod schema;
mod sinks;
mod text;
mod unsampled;

pub(crate) use arrow::install_arrow_format;
pub(crate) use copy::{FileCopy, Removed};
#[cfg(feature = "catalogs")]
pub(crate) use hive::Serde;
pub(crate) use interface::{
    FileReader, FileStatistics, Format, Samples, TextOptions, Wanted, WorkerFit,
};
pub(crate) use key_filter::KeyFilter;
#[cfg(feature = "iceberg")]
pub(crate) use parquet::{Defaults, member_at, read_columns};
pub use parquet::{DeletedRows, LiveRows, ReadDeletedRows};
pub(crate) use parquet::{SMALL_FILE, with_checked_footers, without_hint};
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use parquet::{StoredMember, StoredNames, parquet_format};
pub(crate) use registry::{
    by_file_names, ending_of, for_stock_format, is_named_for, stem_of_data_file,
};
pub(crate) use rejects::Rejects;
pub(crate) use schema::{find_field, parts_of};
#[cfg(feature = "delta")]
pub(crate) use schema::{map_children, roomy};
pub(crate) use sinks::FileSinks;
pub(crate) use text::{counts_rows, stored_text, unopened_reader};
pub(crate) use unsampled::is_unsampled;
