//! Filters that drop rows inside a scan, wherever their keys lie.
//!
//! They spare the work between the scan and the join: lower joins, shuffles, and above all a grouping. In
//! `parts JOIN (SELECT part, avg(quantity) … GROUP BY part)`, only the wanted parts are averaged. They also carry keys
//! along a chain of joins, since a scan that is filtered gives fewer keys to the next.
//!
//! Their keys come only from build sides, which run first anyway, and a scan gives up a filter that drops few rows. So
//! no saving need be shown in advance.

use datafusion::physical_expr::utils::collect_columns;

use super::fallible::never_fails;
use super::traced_filter::TracedFilter;
use crate::keys::{equal_means_identical, substitute_columns};
use crate::plan::Plan;
use crate::prunable::PrunableScan;
use crate::settings::DppOptions;

/// Stands in for the width of a row in a table without a count of rows.
const ROW_BYTES: usize = 50;

/// What is left of a filter on the output of `plan` that its `scan` can test rows by.
pub(super) fn by_rows(
    plan: &Plan,
    scan: &dyn PrunableScan,
    traced: &TracedFilter,
    options: &DppOptions,
) -> Option<TracedFilter> {
    let (files, (_, bytes)) = (scan.as_file_scan()?.config(), scan.stored_size()?);
    let is_open = traced.blocked_by.is_none() && plan.fetch().is_none();
    (options.filter_rows && is_open && bytes >= options.min_skipped_size).then_some(())?;

    let (mut traced, schema) = (traced.clone(), plan.schema());
    traced.condition.filter = None;
    let mut operands = traced.operands.clone();
    for operand in &mut operands {
        operand.take_if(|operand| {
            let data_type = operand.data_type(&schema);
            !never_fails(operand, &schema)
                || !data_type.is_ok_and(|own| equal_means_identical(&own))
        });
    }
    let mut traced = traced.with_operands(operands)?;
    let of_table = substitute_columns(&traced.operands, &scan.outputs());
    let mut columns = of_table.iter().flatten().flat_map(collect_columns);
    let stored_columns = files.file_schema().fields().len();
    columns
        .any(|column| column.index() < stored_columns)
        .then_some(())?;
    let rows = files.statistics().num_rows.get_value().copied();
    traced.tested_rows = Some(rows.unwrap_or(bytes / ROW_BYTES));
    Some(traced)
}
