//! What differs between file formats. The rest of the crate sees only [`Format`].

mod arrow_sink;
mod byte_cache;
mod csv;
mod interface;
mod json;
mod other;
mod parquet;
mod pinned;
mod registry;
mod schema;
mod sinks;
mod text;
mod unsampled;

pub(crate) use arrow_sink::use_own_arrow_sink;
pub(crate) use byte_cache::ByteCache;
pub(crate) use interface::Wanted;
pub(crate) use interface::{FileReader, Format, Samples, StockFit, TextOptions};
pub(crate) use parquet::{SMALL_FILE, with_checked_footers, without_hint};
pub(crate) use pinned::FileStore;
pub(crate) use registry::{by_file_names, for_stock_format, is_named_for, stem_of_data_file};
pub(crate) use sinks::FileSinks;
pub(crate) use text::unopened_reader;
pub(crate) use unsampled::is_unsampled;
