//! Apache Iceberg tables, of format versions 1 to 3.
//!
//! ```text
//! metadata file ──▶ manifest list ──▶ manifests ──▶ data files and delete files
//!  columns, specs    for each manifest, the         for each file, its partition
//!  and snapshots     range of its partitions        and its columns' bounds
//! ```
//!
//! `index` opens the first two, and `files` fetches the manifests that a scan's keys leave. `pruning` carries
//! the keys through the partition `transform`s, and `deletes` finds each data file's deleted rows.

mod avro;
mod avro_blocks;
mod delete_files;
mod deletes;
mod estimate;
mod files;
mod folder;
mod index;
mod inquiries;
mod manifest;
mod metadata;
mod pruning;
mod schema;
mod snapshot;
mod transform;
mod value;

pub(super) use folder::open_folder;
pub(super) use index::is_metadata_file;
#[cfg(feature = "catalogs")]
pub(crate) use index::open_described as open_described_iceberg;
pub(crate) use index::open_file as open_iceberg_file;
