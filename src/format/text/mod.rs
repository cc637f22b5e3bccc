//! What CSV and JSON share: bytes that may be compressed, and values that are spelled out.

mod codec;
mod file;
mod guesses;
mod reader;
mod values;

pub(super) use codec::{Chunks, in_whole_lines};
pub(super) use file::{Author, TextFile};
pub(super) use guesses::{Guesses, looks_typed};
pub(super) use reader::{TextDecoder, TextReader, TextScan};
pub(crate) use reader::{counts_rows, stored_text, unopened_reader};
pub(super) use values::{
    infer_type, is_carried_whole, is_kept_whole, is_plain_decimal, parse_column, respelled_date,
    rounded, tidy,
};
