//! Path templates, such as `{account}/{day:%Y/%m/%d}/{hour:02}`.

mod grammar;
#[cfg(feature = "catalogs")]
mod readings;
mod syntax;

pub(crate) use grammar::Template;
