//! An overwrite that only passes rows of its own table on keeps the spelling of their values, such as `1.10` and `""`.

use std::sync::Arc;

use datafusion::common::{Column, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::target::write_rows;
use super::values::source_of;
use crate::format::Wanted;
use crate::index::Intent;
use crate::scan::text_columns;
use crate::table::PartitionedListingTable;

/// The write for `INSERT OVERWRITE t SELECT * FROM t [WHERE …] [ORDER BY …]`, if `input` is that and values have spellings.
pub(super) fn plan_compaction(
    table: &PartitionedListingTable,
    input: &LogicalPlan,
) -> Result<Option<LogicalPlan>> {
    let texts = text_columns(table.metadata());
    let Some(rows) = (!texts.is_empty())
        .then(|| with_texts(input, table))
        .flatten()
        .transpose()?
    else {
        return Ok(None);
    };
    let names = table
        .metadata()
        .columns
        .fields()
        .iter()
        .map(|field| field.name())
        .chain(&texts);
    let rows = rows
        .project(names.map(|name| Expr::Column(Column::from_name(name))))?
        .build()?;
    write_rows(
        rows,
        table.write(Intent::Overwrite)?,
        format!("{} as stored", table.metadata().location.name()),
    )
    .map(Some)
}

/// `plan` without its projections and with the stored texts, if it yields rows of the `table` unchanged.
fn with_texts(
    plan: &LogicalPlan,
    table: &PartitionedListingTable,
) -> Option<Result<LogicalPlanBuilder>> {
    let below = || with_texts(plan.inputs().first()?, table);
    match plan {
        LogicalPlan::TableScan(scan) => {
            let source = source_as_provider(&scan.source).ok()?;
            Arc::ptr_eq(
                source.downcast_ref::<PartitionedListingTable>()?.metadata(),
                table.metadata(),
            )
            .then_some(())?;
            let with_ids = provider_as_source(Arc::new(table.with_row_ids(Wanted::Everything)));
            Some(LogicalPlanBuilder::scan(
                scan.table_name.clone(),
                with_ids,
                None,
            ))
        }
        LogicalPlan::Projection(columns) => {
            let own = || {
                table
                    .metadata()
                    .columns
                    .fields()
                    .iter()
                    .map(|field| Some(field.name()))
            };
            let sources = columns
                .expr
                .iter()
                .map(|column| match column.clone().unalias() {
                    Expr::Column(_) => Some(&source_of(column).try_as_col()?.name),
                    _ => None,
                });
            let names = columns
                .schema
                .fields()
                .iter()
                .map(|field| Some(field.name()));
            (sources.eq(own()) && names.eq(own())).then(below)?
        }
        LogicalPlan::Filter(filter) => {
            Some(below()?.and_then(|rows| rows.filter(filter.predicate.clone())))
        }
        LogicalPlan::Sort(sort) => {
            Some(below()?.and_then(|rows| rows.sort_with_limit(sort.expr.clone(), sort.fetch)))
        }
        LogicalPlan::SubqueryAlias(table) => {
            Some(below()?.and_then(|rows| rows.alias(table.alias.clone())))
        }
        _ => None,
    }
}
