//! Files as a Hive table's SerDe describes them. Nothing is guessed: the catalog gives the columns and the options.

mod records;
mod serde;
mod text;

pub(crate) use serde::Serde;
