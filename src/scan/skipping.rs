//! Skips files by an index's statistics, before any request for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, sort_to_indices};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::physical_expr::utils::collect_columns;

use super::file_set::FileSet;
use super::metadata::TableMetadata;
use crate::format::{KeyFilter, LiveRows};
use crate::keys::{KeyedFilter, WantedValues};
use crate::metrics::ScanMetrics;
use crate::prunable::Top;

/// The values that `filters`, which are over a table's columns, leave of each stored column.
pub(super) fn wanted_values(
    filters: &[KeyedFilter],
    table: &TableMetadata,
) -> Vec<(FieldRef, WantedValues)> {
    let operands = filters
        .iter()
        .flat_map(|filter| filter.operands.iter().flatten());
    let columns = BTreeSet::from_iter(
        operands
            .flat_map(collect_columns)
            .map(|column| column.index()),
    );
    let wanted = |column: usize| {
        let field = table.schema.file_schema().fields().get(column)?;
        Some((
            Arc::clone(field),
            WantedValues::of(filters, table.schema.table_schema(), column)?,
        ))
    };
    columns.into_iter().filter_map(wanted).collect()
}

/// Drops the `files` in which the index's bounds leave no room for a value that `keys` want.
pub(super) fn skip_by_bounds(
    files: &mut Vec<PartitionedFile>,
    keys: &KeyFilter,
    index: &dyn FileSet,
    metrics: &ScanMetrics,
) -> Result<()> {
    for (field, wanted) in keys.columns() {
        let column = index
            .metadata()
            .schema
            .file_schema()
            .index_of(field.name())?;
        let keeps = match wanted.is_empty() {
            true => Some(vec![false; files.len()]),
            false => index
                .bounds(column, files)
                .and_then(|bounds| wanted.may_be_in(&bounds).ok()),
        };
        retain(files, keeps.unwrap_or_default(), metrics);
    }
    Ok(())
}

/// Puts the files that are best for a top-n first, and drops those that cannot be in it.
///
/// For `ORDER BY id DESC LIMIT 150`, take files of 100 rows with the ids [900, 999], [850, 950] and [0, 800].
/// The first two hold 200 rows of at least 850, so no row of the third can be among the first 150.
pub(super) fn keep_top(
    mut files: Vec<PartitionedFile>,
    top: Top,
    index: &dyn FileSet,
    metrics: &ScanMetrics,
) -> Result<Vec<PartitionedFile>> {
    let Some(bounds) = index.bounds(top.column, &files) else {
        return Ok(files);
    };
    // The ends of each file's range that sort first and last.
    let (best, worst) = match top.order.descending {
        true => (&bounds.maxes, &bounds.mins),
        false => (&bounds.mins, &bounds.maxes),
    };
    let unknown_last = SortOptions::new(top.order.descending, false);
    let (mut rows, by_worst) = (0, sort_to_indices(worst, Some(unknown_last), None)?);
    let mut by_worst = by_worst
        .values()
        .iter()
        .map(|at| *at as usize)
        .filter(|at| worst.is_valid(*at));
    let threshold = by_worst.find(|at| {
        // NULLs that sort last are worse than any bound.
        if top.order.nulls_first || !bounds.may_have_null(*at) {
            rows += files[*at].extension().map_or(0, |LiveRows(rows)| *rows);
        }
        top.count.is_some_and(|count| rows >= count)
    });

    let compare = make_comparator(best, worst, unknown_last)?;
    let may_win = |at: usize| {
        (top.order.nulls_first && bounds.may_have_null(at))
            || best.is_null(at)
            || threshold.is_none_or(|threshold| compare(at, threshold).is_le())
    };
    let keeps = Vec::from_iter((0..files.len()).map(may_win));

    // With these, DataFusion opens the best files first, and skips the others once the top-n has its rows.
    let exact = |ends: &dyn Array, at| match ends.is_valid(at) {
        true => ScalarValue::try_from_array(ends, at).map(Precision::Exact),
        false => Ok(Precision::Absent),
    };
    for (at, file) in files.iter_mut().enumerate().filter(|(at, _)| keeps[*at]) {
        let mut statistics = Statistics::new_unknown(index.metadata().schema.file_schema());
        let column = &mut statistics.column_statistics[top.column];
        (column.min_value, column.max_value) =
            (exact(&bounds.mins, at)?, exact(&bounds.maxes, at)?);
        if !bounds.may_have_null(at) {
            column.null_count = Precision::Exact(0);
        }
        *file = file.clone().with_statistics(Arc::new(statistics));
    }
    retain(&mut files, keeps, metrics);
    Ok(files)
}

fn retain(files: &mut Vec<PartitionedFile>, keeps: Vec<bool>, metrics: &ScanMetrics) {
    let mut keeps = keeps.into_iter();
    for skipped in files.extract_if(.., |_| keeps.next() == Some(false)) {
        metrics.files_skipped.add(1);
        metrics.bytes_skipped.add(skipped.object_meta.size as usize);
    }
}
