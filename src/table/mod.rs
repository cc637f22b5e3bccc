//! The one `TableProvider`, over any index, and what SQL knows of its partitions and its history.

mod inquiries;
mod partitions;
mod provider;

pub(crate) use inquiries::InquiryFunction;
pub(crate) use provider::Declaration;
pub use provider::PartitionedListingTable;
