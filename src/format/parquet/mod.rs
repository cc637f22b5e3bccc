//! Parquet, read by DataFusion's reader with fewer requests and by more lenient names.

mod adapter;
mod backoff;
mod fetch;
mod footers;
mod format;
mod reader;
mod widening;

pub(crate) use fetch::SMALL_FILE;
pub(super) use format::PARQUET;
