//! What an `INSERT` must know of its query's columns.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::values::{source_of, sources, stored_as, text_origin};
use crate::index::Intent;
use crate::names::same_name;
use crate::table::PartitionedListingTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlanBuilder;

/// The `table` as the target of an insert of these `columns`, and the columns with a check of each value that is cast.
pub(super) fn checked_insert(
    table: &PartitionedListingTable,
    columns: &Projection,
) -> Result<(PartitionedListingTable, LogicalPlan)> {
    table.write(Intent::Insert)?;
    check_order(table, columns)?;
    let metadata = table.metadata();
    let (mut input, mut values, mut origins) = (columns.input.as_ref().clone(), vec![], vec![]);
    for (column, field) in columns.expr.iter().zip(metadata.columns.fields()) {
        origins.push(text_origin(source_of(column), &columns.input, field));
        // The planner has cast the cells of a `VALUES` already.
        if let LogicalPlan::Values(rows) = &mut input
            && let Some(at) = source_of(column)
                .try_as_col()
                .and_then(|own| rows.schema.maybe_index_of_column(own))
        {
            let no_columns = LogicalPlanBuilder::empty(true).build()?;
            for row in &mut rows.values {
                row[at] = stored_as(
                    row[at].clone(),
                    source_of(&row[at]),
                    &no_columns,
                    field,
                    metadata,
                )?;
            }
        }
        values.push(
            stored_as(
                column.clone().unalias(),
                source_of(column),
                &columns.input,
                field,
                metadata,
            )?
            .alias(field.name()),
        );
    }
    let mut target = table.with_key_origins(origins.split_off(metadata.file_columns()));
    if let Some(named) = &mut target.named_partition {
        *named = values[metadata.file_columns()..]
            .iter()
            .map(|key| constant(key, &columns.input))
            .collect::<Result<_>>()?;
    }
    Ok((
        target,
        LogicalPlan::Projection(Projection::try_new(values, Arc::new(input))?),
    ))
}

/// The value of a `key` that `PARTITION (…)` has put among the columns of the `input`.
fn constant(key: &Expr, input: &LogicalPlan) -> Result<Expr> {
    let value = key
        .clone()
        .transform_up(|part| match sources(&part, input)[..] {
            [(value, _)] if part.try_as_col().is_some() => Ok(Transformed::yes(value.clone())),
            _ => Ok(Transformed::no(part)),
        });
    match value?.data {
        value if value.any_column_refs() || value.is_volatile() => {
            plan_err!("PARTITION takes constants, and not {}", value.unalias())
        }
        value => Ok(value),
    }
}

/// Fails if the query's columns go by position to others than their names suggest.
///
/// `SELECT b, a` into `t (a, b)` is refused, since two names are out of place. For a partition column one is
/// enough: a table has those last, wherever the `COPY` that started it had them.
fn check_order(table: &PartitionedListingTable, columns: &Projection) -> Result<()> {
    let (source, files) = (columns.input.schema(), table.metadata());
    let is_in_place = |(at, column): (usize, &Expr)| match source_of(column) {
        Expr::Column(column) => source.maybe_index_of_column(column) == Some(at),
        _ => false,
    };
    let wanted = Vec::from_iter(
        files
            .schema
            .table_schema()
            .fields()
            .iter()
            .map(|f| f.name()),
    );
    let given = Vec::from_iter(source.fields().iter().map(|field| field.name()));
    if given.len() != wanted.len() || !columns.expr.iter().enumerate().all(is_in_place) {
        return Ok(());
    }
    let is_given = |name: &&String| given.iter().any(|given| same_name(given, name));
    let is_misplaced = |at: &usize| is_given(&wanted[*at]) && !same_name(given[*at], wanted[*at]);
    let first = match (0..wanted.len()).filter(is_misplaced).count() > 1 {
        true => 0,
        false => files.file_columns(),
    };
    match (first..wanted.len()).find(is_misplaced) {
        None => Ok(()),
        Some(at) => plan_err!(
            "The query's columns are {given:?}, and those of {} are {wanted:?}, so '{}' would go into \
             '{}'. Write INSERT … BY NAME, or list the columns after the table in the query's order. If \
             that is meant, rename the query's columns with AS",
            files.location,
            given[at],
            wanted[at]
        ),
    }
}
