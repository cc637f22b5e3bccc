//! CSV, as programs write it and as people save it.
//!
//! DataFusion's reader takes one dialect and one order of columns for a whole table. This one
//! decides both for each file.

mod copy;
mod decoder;
mod format;
mod header;
mod records;
mod rows;
mod top;
mod writer;

pub(super) use format::CSV;
pub(super) use writer::CsvWriter;
