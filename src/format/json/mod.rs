//! JSON Lines, and files that hold one JSON array.
//!
//! Arrow's reader truncates fractions and passes over keys in another case. So each piece of a file
//! is checked first, and only then handed to it.

mod check;
mod copy;
mod decoder;
mod finite;
mod format;
mod hive_keys;
mod pieces;
mod sieve;

pub(super) use finite::check_finite;
pub(super) use format::JSON;
#[cfg(feature = "catalogs")]
pub(super) use {format::hive_json, hive_keys::HiveKeys};
