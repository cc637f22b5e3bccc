//! Dynamic partition pruning for [Apache DataFusion](https://datafusion.apache.org).
//!
//! When a large partitioned table is joined to a small filtered one, this crate collects the small
//! side's keys while the query runs, and skips the large table's other directories before they are
//! listed.
//!
//! ```
#![doc = include_str!("../examples/quickstart.rs")]
//! ```
//!
//! - [`SessionStateBuilderExt`] and [`SessionContextExt`] install everything in one call. The
//!   latter also opens tables, lakes and paths, and converts the tables that a session has.
//! - [`PartitionedListingTable`] reads partition directories, Delta and Iceberg tables, [`PrunableTable`] wraps any other
//!   provider, and [`DynamicPartitionPruning`] is the rule that prunes both.
//! - [`DppOptions`] holds the settings. [`PruningReport`] tells what one query pruned, and
//!   [`PruningMonitor`] what a session did.
//! - [`Query`] runs a statement to its end, and lets its tables learn the columns that their samples lacked.
//! - [`FileIndex`] gives a catalog or table format of your own this crate's scan, and all its pruning.
//! - [`ErrorKind`] and [`TableError`] tell failures apart.
//! - [`ResolvingQueryPlanner`] prunes on the coordinator of a cluster.
//!
//! | feature | adds |
//! | --- | --- |
//! | `catalogs` | `Catalog`, for AWS Glue, a Hive Metastore or an Iceberg REST catalog; also `cloud`, `delta` and `iceberg` |
//! | `cloud` | `CloudStores`, which makes S3, GCS and Azure stores from their URLs |
//! | `delta` | Delta Lake tables |
//! | `distributed` | installation together with datafusion-distributed, and `Cluster`, which secures its workers |
//! | `everyday` | `with_everyday_sql`: the functions, subqueries and syntax of DuckDB, Athena and Spark |
//! | `iceberg` | Apache Iceberg tables |
//! | `resources` | `Resources`, which fits a session to the memory of its machine or container |

#![warn(missing_docs)]

mod async_method;
mod catalog;
#[cfg(feature = "distributed")]
mod cluster;
mod collect;
mod compat;
mod derived;
mod dml;
mod error;
mod format;
mod index;
mod io;
mod keys;
mod memory;
mod metrics;
mod names;
mod operators;
mod optimizer;
mod plain_words;
mod plan;
mod planner;
mod provider;
mod prunable;
mod report;
mod resolve;
#[cfg(feature = "resources")]
mod resources;
mod rule;
mod scan;
mod session;
mod settings;
mod sql;
mod table;
mod write;

#[cfg(feature = "catalogs")]
pub use catalog::Catalog;
pub use catalog::Conversion;
#[cfg(feature = "distributed")]
pub use cluster::{Cluster, WorkerServer};
pub use collect::KeyCollectExec;
/// The version of DataFusion that this crate is built for.
pub use datafusion;
pub use error::{ErrorKind, TableError, error_message, is_transient};
pub use format::{DeletedRows, LiveRows, ReadDeletedRows};
pub use index::{
    FileIndex, PartitionedListingOptions, Replanner, TableVersion, WriteCounts, stop_writes,
    wait_for_cancelled_writes,
};
#[cfg(feature = "cloud")]
pub use io::CloudStores;
pub use metrics::{PruningMonitor, PruningSummary};
pub use provider::PrunableTable;
pub use report::{PruningReport, TableReport};
pub use resolve::ResolvingQueryPlanner;
#[cfg(feature = "resources")]
pub use resources::Resources;
pub use rule::DynamicPartitionPruning;
pub use scan::{
    Estimate, FilePages, FileSet, Partition, PartitionFilter, ScanRequest, TableMetadata,
};
pub use session::{SessionContextExt, SessionStateBuilderExt};
pub use settings::DppOptions;
pub use sql::{Query, ScriptStatement};
pub use table::PartitionedListingTable;
