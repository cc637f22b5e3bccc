//! What CSV and JSON share: bytes that may be compressed, and values that are spelled out.

mod codec;
mod file;
mod lookalike;
mod reader;
mod values;

pub(super) use file::{Author, Chunks, TextFile};
pub(super) use lookalike::{Lookalikes, looks_typed};
pub(super) use reader::{TextDecoder, TextReader, TextScan, finish_inferred};
pub(super) use values::{has_leading_zero, is_kept_whole, parse_column, respelled_date, tidy};
