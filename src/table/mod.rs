//! The one `TableProvider`, over any index, and what SQL knows of its partitions.

mod partitions;
mod provider;

pub(crate) use partitions::PartitionsFunction;
pub(crate) use provider::Declaration;
pub use provider::PartitionedListingTable;
