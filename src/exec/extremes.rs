//! Finds the least or greatest value of a partition column without reading the whole table.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::common::Result;
use futures::TryStreamExt;

use super::open::FileOpener;
use super::select::partitioned_file;
use crate::layout::{DataFile, Directory, Layout, Walker};

/// A `min` or `max` of the partition column at `level`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extreme {
    pub(crate) level: usize,
    pub(crate) is_max: bool,
}

impl Extreme {
    pub(super) fn describe(&self, layout: &Layout) -> String {
        let function = if self.is_max { "max" } else { "min" };
        format!("{function}({})", layout.columns[self.level].name)
    }
}

/// For each extreme, one file that has rows with that value.
pub(super) async fn find(
    extremes: &[Extreme],
    walker: &Arc<Walker>,
    opener: &FileOpener,
) -> Result<Vec<DataFile>> {
    let mut files = vec![];
    for same_level in extremes.chunk_by(|a, b| a.level == b.level) {
        let level = same_level[0].level;
        let mut directories = walker.directories(level).await?;
        directories.retain(|directory| !directory.values[level].is_null());
        directories.sort_by(|a, b| {
            let order = a.values[level].partial_cmp(&b.values[level]);
            order.unwrap_or(Ordering::Equal)
        });
        for extreme in same_level {
            let mut in_order: Vec<_> = directories.iter().collect();
            if extreme.is_max {
                in_order.reverse();
            }
            files.extend(first_with_rows(in_order, walker, opener).await?);
        }
    }
    Ok(files)
}

async fn first_with_rows(
    directories: Vec<&Directory>,
    walker: &Arc<Walker>,
    opener: &FileOpener,
) -> Result<Option<DataFile>> {
    for directory in directories {
        let mut pages = walker.files(directory.clone(), None);
        while let Some(page) = pages.try_next().await? {
            for file in page {
                if opener.has_rows(partitioned_file(file.clone())).await? {
                    return Ok(Some(file));
                }
            }
        }
    }
    Ok(None)
}
