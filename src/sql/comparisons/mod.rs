//! Compares inferred partition columns by what their values plainly mean.
//!
//! `day=20240304` is inferred as an integer, and `rate=9.75` as text, so that no value is altered.
//! Left alone, DataFusion would take that day for a count of days since 1970, and put `'9.75'` after
//! `'10.5'`. Before types are coerced, this casts such a column wherever it is compared or sorted.

mod meaning;
mod origin;
mod rule;

#[cfg(feature = "catalogs")]
pub(super) use origin::reads_padded_text;
pub(crate) use rule::CompareByMeaning;
