//! What an `INSERT` must know of its query's columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, Projection, TableSource,
};

use crate::index::{Intent, KeyOrigins};
use crate::keys::value_type;
use crate::names::same_name;
use crate::table::PartitionedListingTable;

/// `table` as the target of an insert of these `columns`.
pub(super) fn checked_target(
    table: &PartitionedListingTable,
    columns: &Projection,
) -> Result<Arc<dyn TableSource>> {
    table.write(Intent::Insert)?;
    check_order(table, columns)?;
    Ok(provider_as_source(Arc::new(
        table.with_key_origins(key_origins(table, columns)),
    )))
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

/// For each partition column of text, the type of the values that it is given, if that is not text.
fn key_origins(table: &PartitionedListingTable, columns: &Projection) -> KeyOrigins {
    let keys = table.metadata().schema.table_partition_cols().iter();
    let keys = keys.zip(columns.expr.iter().skip(table.metadata().file_columns()));
    keys.map(|(key, column)| {
        typed_origin(column, &columns.input).filter(|_| value_type(key.data_type()).is_string())
    })
    .collect()
}

/// The type of a `column` of `input`, unless it is text. The planner has cast every `VALUES` in the
/// statement to the table's types already, so this looks for the cells that the text comes from.
fn typed_origin(column: &Expr, input: &LogicalPlan) -> Option<DataType> {
    let is_typed = |found: &DataType| !value_type(found).is_string() && !found.is_null();
    let source = source_of(column);
    source
        .get_type(input.schema())
        .ok()
        .filter(is_typed)
        .or_else(|| {
            let mut places = vec![(
                input,
                input.schema().maybe_index_of_column(source.try_as_col()?)?,
            )];
            while let Some((node, at)) = places.pop() {
                match node {
                    LogicalPlan::Values(values) => {
                        let cells = values.values.iter().map(|row| source_of(&row[at]));
                        if let Some(found) = cells
                            .flat_map(|cell| cell.get_type(&values.schema))
                            .find(is_typed)
                        {
                            return Some(found);
                        }
                    }
                    LogicalPlan::Projection(Projection { expr, input, .. }) => {
                        let column = expr[at].clone().unalias();
                        let below = column
                            .try_as_col()
                            .and_then(|column| input.schema().maybe_index_of_column(column));
                        places.extend(below.map(|at| (input.as_ref(), at)));
                    }
                    LogicalPlan::SubqueryAlias(_)
                    | LogicalPlan::Limit(_)
                    | LogicalPlan::Sort(_)
                    | LogicalPlan::Filter(_)
                    | LogicalPlan::Distinct(Distinct::All(_))
                    | LogicalPlan::Union(_) => {
                        places.extend(node.inputs().into_iter().map(|input| (input, at)));
                    }
                    _ => {}
                }
            }
            None
        })
}
