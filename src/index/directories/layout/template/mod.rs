//! Path templates, such as `{account}/{day:%Y/%m/%d}/{hour:02}`.

mod grammar;
mod syntax;

pub(crate) use grammar::Template;
