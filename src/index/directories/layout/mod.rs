//! Which paths belong to a table, and which partition values they spell.

mod column;
mod date_pattern;
mod directory;
mod grammar;
mod key_value;
mod managed;
mod name;
mod table_layout;
mod template;

pub(crate) use column::{PartitionColumn, spells_null};
pub(crate) use directory::{DataFile, Directory, Misfit, Position};
pub(crate) use grammar::Grammar;
pub(crate) use key_value::KeyValue;
#[cfg(feature = "catalogs")]
pub(crate) use managed::for_catalog;
pub(crate) use managed::{
    ManagedTable, check_unmanaged, for_writing, marked_beside, marked_unlisted, refuse_any,
};
pub(crate) use name::{DEFAULT_PARTITION, is_hidden_file, last_name, split};
pub(crate) use table_layout::{FileChoice, Layout, MAX_DEPTH};
pub(crate) use template::Template;
