//! The one `TableProvider`, over any index, and what SQL knows of its partitions and its history.

mod inquiries;
mod partitions;
mod provider;
mod rejects;

pub(crate) use inquiries::InquiryFunction;
pub(crate) use provider::Declaration;
pub use provider::PartitionedListingTable;
pub(crate) use rejects::RejectsFunction;
