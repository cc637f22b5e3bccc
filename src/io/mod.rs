//! Stores, and the requests that are sent to them: locations, listings, reads of one version of a file,
//! and the caches of both. Knows nothing of tables or rows.

mod byte_cache;
mod file_list;
mod glob;
mod lister;
mod listing_cache;
mod local_file;
mod location;
mod path;
mod pinned;
mod secrets;
#[cfg(feature = "cloud")]
mod stores;
mod version;
#[cfg(feature = "cloud")]
mod wide_levels;

pub(crate) use byte_cache::ByteCache;
pub(crate) use file_list::FileList;
pub(crate) use glob::Glob;
pub(crate) use lister::{Lister, PAGE_SIZE, Page};
pub(crate) use listing_cache::{CacheAccess, ListingCache};
pub(crate) use location::Location;
pub(crate) use path::child_path;
pub(crate) use pinned::{FileStore, PinnedFile};
#[cfg(feature = "cloud")]
pub use stores::CloudStores;
pub(crate) use version::FileVersion;
#[cfg(feature = "delta")]
pub(crate) use version::LOGGED;
