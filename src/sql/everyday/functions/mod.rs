//! Other engines' functions. Most are a line of SQL in the `table`. The rest are the libraries', or are computed here.

#[cfg(feature = "everyday")]
mod by_type;
mod constants;
#[cfg(feature = "everyday")]
mod dates;
mod formats;
#[cfg(feature = "everyday")]
mod libraries;
#[cfg(feature = "everyday")]
mod patterns;
mod table;
#[cfg(feature = "everyday")]
mod values;
mod write_out;

pub(in crate::sql) use table::names_of_functions;
pub(super) use write_out::write_out_functions;
#[cfg(feature = "everyday")]
pub(super) use {by_type::ByType, libraries::scalar_functions};
