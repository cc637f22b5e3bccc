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
//! - [`PartitionedListingTable`] reads partition directories, [`PrunableTable`] wraps any other
//!   provider, and [`DynamicPartitionPruning`] is the rule that prunes both.
//! - [`DppOptions`] holds the settings. [`PruningReport`] tells what one query pruned, and
//!   [`PruningMonitor`] what a session did.
//! - [`Replanner`] lets a table learn the columns that its samples lacked.
//! - [`ResolvingQueryPlanner`] prunes on the coordinator of a cluster.
//!
//! | feature | adds |
//! | --- | --- |
//! | `cloud` | `CloudStores`, which makes S3, GCS and Azure stores from their URLs |
//! | `delta` | Delta Lake tables; needs Rust 1.95 |
//! | `distributed` | installation together with datafusion-distributed |

#![warn(missing_docs)]

mod collect;
mod compat;
mod format;
mod hive;
mod keys;
mod layout;
mod memory;
mod metrics;
mod optimizer;
mod provider;
mod prunable;
mod report;
mod resolve;
mod rule;
mod session;
mod settings;

pub use collect::KeyCollectExec;
/// The version of DataFusion that this crate is built for.
pub use datafusion;
pub use hive::{
    PartitionedListingOptions, PartitionedListingTable, Replanner, stop_writes,
    wait_for_cancelled_writes,
};
pub use metrics::{PruningMonitor, PruningSummary};
pub use provider::PrunableTable;
pub use report::{PruningReport, TableReport};
pub use resolve::ResolvingQueryPlanner;
pub use rule::DynamicPartitionPruning;
#[cfg(feature = "cloud")]
pub use session::CloudStores;
pub use session::{Conversion, SessionContextExt, SessionStateBuilderExt};
pub use settings::DppOptions;
