//! What `INSERT`, `DELETE` and `COPY` need of their logical plans, before those are optimized.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, WriteOp};
use datafusion::optimizer::AnalyzerRule;

use super::delete::plan_delete;
use super::table::PartitionedListingTable;
use super::write::KeyOrigins;
use crate::format::use_own_arrow_sink;
use crate::keys::value_type;
use crate::layout::same_name;

#[derive(Debug)]
pub(crate) struct PlanStatements;

impl AnalyzerRule for PlanStatements {
    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_down(|mut node| {
            if let LogicalPlan::Copy(copy) = &mut node {
                let is_changed = use_own_arrow_sink(copy);
                return Ok(Transformed::new_transformed(node, is_changed));
            }
            let LogicalPlan::Dml(statement) = &mut node else {
                return Ok(Transformed::no(node));
            };
            let target = source_as_provider(&statement.target).ok();
            let table = target.as_ref().and_then(|table| table.downcast_ref());
            match (table, &statement.op, statement.input.as_ref()) {
                (Some(table), WriteOp::Delete, input) => {
                    plan_delete(table, input).map(Transformed::yes)
                }
                (Some(table), WriteOp::Insert(_), LogicalPlan::Projection(columns)) => {
                    check_order(table, columns)?;
                    let table = table.with_key_origins(key_origins(table, columns));
                    statement.target = provider_as_source(Arc::new(table));
                    Ok(Transformed::yes(node))
                }
                _ => Ok(Transformed::no(node)),
            }
        })
        .data()
    }

    fn name(&self) -> &str {
        "PlanStatements"
    }
}

/// The SQL planner gives each column as `CAST(source AS type) AS name`. This is the source.
fn source_of(column: &Expr) -> &Expr {
    match column {
        Expr::Alias(alias) => source_of(&alias.expr),
        Expr::Cast(cast) => &cast.expr,
        other => other,
    }
}

/// Fails if the query's columns go by position to others than their names suggest.
///
/// That is when they are the table's in another order, or when one has the name of a partition column
/// that another fills. A table has its keys last, wherever the query that started it had them.
fn check_order(table: &PartitionedListingTable, columns: &Projection) -> Result<()> {
    let (source, files) = (columns.input.schema(), &table.files);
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
    let first = match wanted.iter().all(is_given) {
        true => 0,
        false => files.file_columns(),
    };
    match (first..wanted.len()).find(is_misplaced) {
        None => Ok(()),
        Some(at) => plan_err!(
            "The query's columns are {given:?}, and those of {} are {wanted:?}, so '{}' would go into \
             '{}'. Write INSERT … BY NAME, or list the columns after the table in the query's order. If \
             that is meant, rename the query's columns with AS",
            files.layout.location,
            given[at],
            wanted[at]
        ),
    }
}

/// For each partition column of text, the type of the values that it is given, if that is not text.
fn key_origins(table: &PartitionedListingTable, columns: &Projection) -> KeyOrigins {
    let input = columns.input.as_ref();
    let is_typed = |found: &DataType| !value_type(found).is_string() && !found.is_null();
    let origin = |column: &Expr| match (source_of(column), input) {
        // The planner has cast these to the table's types already.
        (Expr::Column(column), LogicalPlan::Values(values)) => {
            let at = values.schema.maybe_index_of_column(column)?;
            let cells = values.values.iter().map(|row| source_of(&row[at]));
            cells
                .flat_map(|cell| cell.get_type(&values.schema))
                .find(is_typed)
        }
        (source, _) => source.get_type(input.schema()).ok().filter(is_typed),
    };
    let keys = table.files.layout.columns().iter();
    let keys = keys.zip(columns.expr.iter().skip(table.files.file_columns()));
    keys.map(|(key, column)| origin(column).filter(|_| value_type(&key.data_type).is_string()))
        .collect()
}
