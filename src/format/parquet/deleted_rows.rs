//! Rows that a table format has deleted without rewriting their file.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_err};
use datafusion::parquet::arrow::arrow_reader::RowSelection;

/// Reads the positions of one file's deleted rows. It is asked only if the file is opened.
#[async_trait]
pub(crate) trait ReadDeletedRows: Send + Sync {
    /// In ascending order, counting from 0.
    async fn positions(&self) -> Result<Vec<u64>>;
}

/// The extension of a `PartitionedFile` that has deleted rows.
#[derive(Clone)]
pub(crate) struct DeletedRows(pub(crate) Arc<dyn ReadDeletedRows>);

/// The extension of a `PartitionedFile` whose index knows how many rows it has, not counting deleted ones.
#[derive(Clone, Copy)]
pub(crate) struct LiveRows(pub(crate) usize);

/// The rows that remain of a file's `total`: `0..2` and `3..5`, if row 2 of 5 is `deleted`.
pub(super) fn remaining(total: usize, deleted: &[u64]) -> Result<RowSelection> {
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
