//! The counts that users see.

use std::fmt;

/// Totals over scans of [`PartitionedListingTable`](crate::PartitionedListingTable)s.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PruningSummary {
    /// Partition directories that listings showed, on all levels.
    pub directories_seen: usize,
    /// Those of them that were not pruned.
    pub directories_kept: usize,
    /// Listings asked of the store. A long one takes a request for each page.
    pub listings: usize,
    /// Files handed on to be read.
    pub files_selected: usize,
}

impl PruningSummary {
    pub(crate) fn add(&mut self, other: &Self) {
        self.directories_seen += other.directories_seen;
        self.directories_kept += other.directories_kept;
        self.listings += other.listings;
        self.files_selected += other.files_selected;
    }
}

impl fmt::Display for PruningSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "kept {} of {} directories, {} listings, {} files",
            self.directories_kept, self.directories_seen, self.listings, self.files_selected
        )
    }
}
