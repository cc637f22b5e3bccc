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
    /// Files that statistics ruled out, by join keys or by a filter: those of a log, or a whole footer's.
    pub files_skipped: usize,
    /// Row groups that join keys or a long `IN` list ruled out.
    pub row_groups_skipped: usize,
    /// The stored size of the files and row groups that were skipped.
    pub bytes_skipped: usize,
    /// Why a join did not prune a large scan, and what would help. It is about the first such scan.
    pub advice: Option<String>,
}

impl PruningSummary {
    pub(crate) fn add(&mut self, other: &Self) {
        self.directories_seen += other.directories_seen;
        self.directories_kept += other.directories_kept;
        self.listings += other.listings;
        self.files_selected += other.files_selected;
        self.files_skipped += other.files_skipped;
        self.row_groups_skipped += other.row_groups_skipped;
        self.bytes_skipped += other.bytes_skipped;
        self.advice = self.advice.take().or_else(|| other.advice.clone());
    }
}

impl fmt::Display for PruningSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "kept {} of {} directories, {} listings, {} files",
            self.directories_kept, self.directories_seen, self.listings, self.files_selected
        )?;
        if self.bytes_skipped > 0 {
            let (files, groups) = (self.files_skipped, self.row_groups_skipped);
            let megabytes = self.bytes_skipped as f64 / 1e6;
            write!(
                f,
                "; statistics skipped {files} files, {groups} row groups, {megabytes:.1} MB"
            )?;
        }
        self.advice
            .iter()
            .try_for_each(|advice| write!(f, "; not pruned: {advice}"))
    }
}
