//! Filters on stored columns, which skip files, row groups and rows by their statistics.
//!
//! A partition holds all the rows of a value, and statistics promise no such thing. Of the rows with the
//! key 7, which no join wants, one row group may be skipped and another kept for the sake of the key 8.
//! So these filters do not pass where a group must keep all of its rows or none.
//!
//! They also help only if the rows are clustered by the column. So unlike a filter on a partition column,
//! each must show a likely saving, and none is allowed to slow a plan that it cannot help.

use datafusion::physical_expr::utils::collect_columns;

use super::traced_filter::TracedFilter;
use crate::keys::{Domain, columns_of, has_reliable_bounds};
use crate::prunable::PrunableScan;
use crate::settings::DppOptions;

/// A scan of this many times `dpp.min_skipped_size` is large enough to say why it is not pruned.
const LARGE_SCAN: usize = 16;

pub(crate) fn is_large_scan(bytes: usize, options: &DppOptions) -> bool {
    bytes >= options.min_skipped_size.saturating_mul(LARGE_SCAN)
}

/// What is left of a filter on a table's columns that `scan` can test against statistics. If that is
/// nothing, and the scan is large, it is a blocked filter that says why.
pub(super) fn by_statistics(
    scan: &dyn PrunableScan,
    traced: &TracedFilter,
    options: &DppOptions,
) -> Option<TracedFilter> {
    let stored_columns = scan.as_file_scan()?.config().file_schema().fields().len();
    let table = scan.table_schema();
    let mut stored = columns_of(&table);
    for (at, column) in stored.iter_mut().enumerate() {
        column.take_if(|_| at >= stored_columns);
    }
    let mut traced = traced.through(&stored)?;
    let mut read = Vec::from_iter(
        traced
            .operands
            .iter()
            .flatten()
            .flat_map(collect_columns)
            .map(|c| c.index()),
    );
    read.sort_unstable();
    read.dedup();

    let (mut useful, mut saving, mut obstacle) = (vec![None; stored.len()], 0.0_f64, None);
    let least_saving = options.min_skipped_size as f64;
    for at in read {
        let (field, name) = (table.field(at), table.field(at).name());
        let reason = if !has_reliable_bounds(field.data_type()) {
            format!("type: statistics do not bound a {}", field.data_type())
        } else if !Domain::can_narrow(&traced.condition, &traced.operands, &table, at) {
            format!("shape: statistics serve only comparisons of {name} itself")
        } else {
            match scan.skippable_bytes(at) {
                // Keys prune partitions however small the table is.
                Some(bytes) if bytes >= least_saving || scan.is_partitioned_by(at) => {
                    useful[at].clone_from(&stored[at]);
                    saving = saving.max(bytes).max(least_saving);
                    continue;
                }
                Some(_) => format!(
                    "layout: {name} is scattered over the files; sort or partition the table by it"
                ),
                None => format!(
                    "format: the files have no statistics; partition by {name}, or use Parquet sorted by it"
                ),
            }
        };
        obstacle.get_or_insert(reason);
    }
    traced = match (traced.through(&useful), obstacle) {
        (Some(useful), _) => useful,
        (None, Some(reason)) => traced.blocked(reason),
        (None, None) => return None,
    };
    if !traced.effects.tolerates_partial_groups() {
        traced = traced.blocked("blocked by an expression that could fail on part of a group");
    }
    traced.skippable_bytes = Some(saving);
    let is_large = scan
        .stored_size()
        .is_some_and(|(_, bytes)| is_large_scan(bytes, options));
    (traced.blocked_by.is_none() || is_large).then_some(traced)
}
