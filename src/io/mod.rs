//! Stores, and the requests that are sent to them: locations, listings, reads of one version of a file,
//! and the caches of both. Knows nothing of tables or rows.

#[cfg(feature = "iceberg")]
mod address;
mod byte_cache;
#[cfg(feature = "cloud")]
mod cloud;
mod file_list;
mod glob;
mod lister;
mod listing_cache;
mod local_file;
mod location;
mod path;
mod pinned;
mod secrets;
mod version;
#[cfg(feature = "cloud")]
mod wide_levels;

pub(crate) use byte_cache::ByteCache;
#[cfg(feature = "cloud")]
pub use cloud::CloudStores;
pub(crate) use file_list::FileList;
pub(crate) use glob::Glob;
pub(crate) use lister::{Lister, PAGE_SIZE, Page};
pub(crate) use listing_cache::{CacheAccess, ListingCache};
pub(crate) use location::Location;
pub(crate) use path::child_path;
pub(crate) use pinned::{FileStore, PinnedFile};
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(crate) use version::LOGGED;
#[cfg(feature = "distributed")]
pub(crate) use version::is_stamped_version;
pub(crate) use version::{FileIdentity, FileVersion, stamp_version};
#[cfg(feature = "catalogs")]
pub(crate) use {
    cloud::{Connections, Renewed},
    secrets::Secrets,
};
