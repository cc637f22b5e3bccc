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
//! - [`SessionStateBuilderExt`] and [`SessionContextExt`] install everything in one call.
//! - [`PartitionedListingTable`] is the table that can be pruned, and [`DynamicPartitionPruning`]
//!   the rule that prunes it.
//! - [`DppOptions`] holds the settings, and [`PruningMonitor`] tells what was pruned.
//! - [`ResolvingQueryPlanner`] prunes on the coordinator of a cluster. The `distributed` feature
//!   installs it together with datafusion-distributed.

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
mod prunable;
mod resolve;
mod rule;
mod session;
mod settings;

pub use collect::KeyCollectExec;
/// The version of DataFusion that this crate is built for.
pub use datafusion;
pub use hive::{PartitionedListingOptions, PartitionedListingTable};
pub use metrics::{PruningMonitor, PruningSummary};
pub use resolve::ResolvingQueryPlanner;
pub use rule::DynamicPartitionPruning;
pub use session::{SessionContextExt, SessionStateBuilderExt};
pub use settings::DppOptions;
