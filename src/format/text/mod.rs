//! What CSV and JSON share: bytes that may be compressed, and values that are spelled out.

mod codec;
mod file;
mod lookalike;
mod reader;
mod values;

pub(super) use file::{Chunks, TextFile, is_engine_output};
pub(super) use lookalike::Lookalikes;
pub(super) use reader::{TextDecoder, TextReader, TextScan, finish_inferred};
pub(super) use values::{is_exact_double, parse_column};
