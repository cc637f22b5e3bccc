//! Finds scans that only feed `min` and `max` of their partition columns.

use std::sync::Arc;

use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::split_conjunction;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::projection::ProjectionExec;

use super::lineage::partition_columns;
use super::passage::{Passage, only_moves_rows};
use super::trace::{Exprs, equal_means_identical, substitute_columns};
use super::tree::{NodeId, Tree};
use crate::exec::{DeferredScan, Extreme};

/// If node `id` is such an aggregate: its scan, and the values that it needs from it.
pub(super) fn find(tree: &Tree, mut id: NodeId) -> Option<(NodeId, Vec<Extreme>)> {
    let aggregate = tree[id].plan.downcast_ref::<AggregateExec>()?;
    if aggregate.mode().input_mode() != AggregateInputMode::Raw
        || !aggregate.group_expr().is_true_no_grouping()
        || aggregate.filter_expr().iter().any(Option::is_some)
    {
        return None;
    }
    let mut is_max = vec![];
    let mut arguments = Exprs::new();
    for function in aggregate.aggr_expr() {
        let implementation = function.fun().inner();
        if !implementation.is::<Max>() && !implementation.is::<Min>() {
            return None;
        }
        is_max.push(implementation.is::<Max>());
        arguments.push(function.expressions().first().map(Arc::clone));
    }

    let scan = loop {
        id = *tree[id].children.first()?;
        let plan = &tree[id].plan;
        if let Some(scan) = DeferredScan::of(plan) {
            break scan;
        }
        if !only_moves_rows(plan) && !plan.is::<ProjectionExec>() {
            return None;
        }
        arguments = substitute_columns(&arguments, &Passage::of(plan, plan.children()[0]).open);
    };
    let source = &scan.template.file_source;
    // A dynamic filter that is still here is the aggregate's own, and drops no extreme.
    let keeps_every_row = source.filter().is_none_or(|filter| {
        split_conjunction(&filter)
            .iter()
            .all(|e| e.is::<DynamicFilterPhysicalExpr>() || **e == lit(true))
    });
    if !keeps_every_row || scan.template.limit.is_some() || !scan.table.format.is::<ParquetFormat>()
    {
        return None;
    }
    let over_table = substitute_columns(
        &arguments,
        &Passage::of_projection(source.projection()?).open,
    );
    let over_levels = substitute_columns(&over_table, &partition_columns(scan));
    let extremes = over_levels.iter().zip(is_max).map(|(argument, is_max)| {
        let level = argument.as_ref()?.downcast_ref::<Column>()?.index();
        let is_ordered = equal_means_identical(&scan.table.layout.columns[level].data_type);
        is_ordered.then_some(Extreme { level, is_max })
    });
    Some((id, extremes.collect::<Option<_>>()?))
}
