//! What differs between file formats. The rest of the crate sees only [`Format`].

mod arrow_sink;
mod csv;
mod interface;
mod json;
mod key_filter;
mod other;
mod parquet;
mod registry;
mod schema;
mod sinks;
mod text;
mod unsampled;

pub(crate) use arrow_sink::use_own_arrow_sink;
pub(crate) use interface::{
    FileReader, FileStatistics, Format, Samples, TextOptions, Wanted, WorkerFit,
};
pub(crate) use key_filter::KeyFilter;
#[cfg(feature = "delta")]
pub(crate) use parquet::{DeletedRows, ReadDeletedRows, StoredMember, StoredNames, parquet_format};
pub(crate) use parquet::{LiveRows, SMALL_FILE, with_checked_footers, without_hint};
pub(crate) use registry::{by_file_names, for_stock_format, is_named_for, stem_of_data_file};
#[cfg(feature = "delta")]
pub(crate) use schema::{map_children, roomy};
pub(crate) use sinks::FileSinks;
pub(crate) use text::unopened_reader;
pub(crate) use unsampled::is_unsampled;
