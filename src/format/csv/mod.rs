//! CSV, as programs write it and as people save it.
//!
//! DataFusion's reader takes one dialect and one order of columns for a whole table. This one
//! decides both for each file.

mod decoder;
mod format;
mod header;
mod records;
mod rows;
mod top;

pub(super) use format::CSV;
