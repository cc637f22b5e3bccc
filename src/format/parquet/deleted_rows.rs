//! Rows that a table format has deleted without rewriting their file.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_err};
use datafusion::parquet::arrow::arrow_reader::RowSelection;

/// Reads the positions of one file's deleted rows. It is asked only if the file is opened.
#[async_trait]
pub trait ReadDeletedRows: Send + Sync {
    /// The positions in any order, counting from 0.
    async fn positions(&self) -> Result<Vec<u64>>;
}

/// The extension of a `PartitionedFile` that has deleted rows.
#[derive(Clone)]
pub struct DeletedRows(pub Arc<dyn ReadDeletedRows>);

impl fmt::Debug for DeletedRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DeletedRows")
    }
}

/// The extension of a `PartitionedFile` whose index knows how many rows it has, not counting deleted ones.
#[derive(Debug, Clone, Copy)]
pub struct LiveRows(pub usize);

/// The rows that remain of a file's `total`: `0..2` and `3..5`, if row 2 of 5 is `deleted`.
pub(super) fn remaining(total: usize, mut deleted: Vec<u64>) -> Result<RowSelection> {
    deleted.sort_unstable();
    deleted.dedup();
    if let Some(last) = deleted.last().filter(|last| **last >= total as u64) {
        return exec_err!(
            "The table's log deletes row {last} of this file, which has {total} rows"
        );
    }
    let deleted = deleted.iter().map(|row| *row as usize);
    let starts = [0].into_iter().chain(deleted.clone().map(|row| row + 1));
    let ranges = starts
        .zip(deleted.chain([total]))
        .map(|(start, end)| start..end);
    Ok(RowSelection::from_consecutive_ranges(ranges, total))
}
