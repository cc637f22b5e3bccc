//! Where a table's files are, what their paths mean, and walks over them. Knows nothing of joins.

mod column;
mod date_pattern;
mod directory;
mod disk;
mod file_list;
mod glob;
mod grammar;
mod jobs;
mod key_value;
mod lister;
mod listing_cache;
mod location;
mod managed;
mod manifest;
mod name;
mod opening;
mod sample;
mod secrets;
mod settle;
mod snapshot;
mod table_layout;
mod template;
mod walk;
mod whole_partitions;

pub(crate) use column::{Lookalike, PartitionColumn};
pub(crate) use directory::{DataFile, Directory, Position, child_path};
pub(crate) use grammar::Grammar;
pub(crate) use key_value::KeyValue;
pub(crate) use lister::Lister;
pub(crate) use listing_cache::ListingCache;
pub(crate) use location::Location;
#[cfg(feature = "delta")]
pub(crate) use managed::ManagedTable;
pub(crate) use managed::{check_unmanaged, for_writing};
pub(crate) use manifest::{
    COMMITTED, FileVersion, JOURNAL, Manifest, WriteId, beside, read_if_there,
};
pub(crate) use name::same_name;
pub(crate) use opening::OpeningListings;
pub(crate) use sample::{Sample, check_enclosing_table, sample, sample_further};
#[cfg(feature = "cloud")]
pub(crate) use secrets::{Secrets, WithoutSecrets};
pub(crate) use settle::{changed, is_changed};
pub(crate) use snapshot::Snapshot;
pub(crate) use table_layout::{FileChoice, Layout};
pub(crate) use template::Template;
pub(crate) use walk::{DirectoryFilter, KeepAll, Walker};
