//! Follows a column of a logical plan back to a partition column whose type may mislead.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Distinct, Expr, LogicalPlan, MaterializedCteId, MaterializedCtePlan, TableScan,
};

use crate::scan::Lookalike;
use crate::table::PartitionedListingTable;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Origin {
    pub(super) name: String,
    pub(super) location: String,
    pub(super) lookalike: Lookalike,
}

/// The body of each materialized CTE of a statement. Their scans know them only by id.
pub(super) type Ctes = HashMap<MaterializedCteId, Arc<LogicalPlan>>;

/// The relations whose columns one node's expressions can name.
pub(super) struct Scope<'a> {
    inputs: Vec<&'a LogicalPlan>,
    /// The inputs of the queries around this one.
    outer: &'a [LogicalPlan],
    pub(super) ctes: &'a Ctes,
    pub(super) schema: DFSchema,
}

impl<'a> Scope<'a> {
    pub(super) fn new(
        inputs: Vec<&'a LogicalPlan>,
        outer: &'a [LogicalPlan],
        ctes: &'a Ctes,
    ) -> Self {
        Self {
            schema: merge_schema(&inputs),
            inputs,
            outer,
            ctes,
        }
    }

    pub(super) fn origin(&self, expr: &Expr) -> Option<Origin> {
        match expr {
            Expr::Alias(alias) => self.origin(&alias.expr),
            Expr::Column(column) => among(self.inputs.iter().copied(), column, self.ctes),
            Expr::OuterReferenceColumn(_, column) => {
                among(self.outer.iter().rev(), column, self.ctes)
            }
            Expr::ScalarSubquery(subquery) => of_output(&subquery.subquery, 0, self.ctes),
            Expr::ScalarFunction(call) if call.name() == "rtrim" => self
                .origin(call.args.first()?)
                .filter(|origin| origin.lookalike == Lookalike::Padded),
            Expr::AggregateFunction(call) => {
                let picks_a_value =
                    ["min", "max", "first_value", "last_value"].contains(&call.func.name());
                self.origin(call.params.args.first().filter(|_| picks_a_value)?)
            }
            _ => None,
        }
    }
}

/// Whether `expr`, a part of `node`, reads a column of `char(n)`.
#[cfg(feature = "catalogs")]
pub(in crate::sql) fn reads_padded_text(expr: &Expr, node: &LogicalPlan) -> bool {
    (expr.column_refs().into_iter())
        .filter_map(|column| among(node.inputs().into_iter(), column, &Ctes::new()))
        .any(|origin| origin.lookalike == Lookalike::Padded)
}

fn among<'a>(
    mut plans: impl Iterator<Item = &'a LogicalPlan>,
    column: &Column,
    ctes: &Ctes,
) -> Option<Origin> {
    let (plan, at) =
        plans.find_map(|plan| Some((plan, plan.schema().maybe_index_of_column(column)?)))?;
    of_output(plan, at, ctes)
}

fn of_output(plan: &LogicalPlan, at: usize, ctes: &Ctes) -> Option<Origin> {
    let of_expr = |expr: Option<&Expr>| Scope::new(plan.inputs(), &[], ctes).origin(expr?);
    let column = Column::from(plan.schema().qualified_field(at));
    match plan {
        LogicalPlan::TableScan(scan) => of_scan(scan).find(|origin| origin.name == column.name),
        LogicalPlan::Projection(projection) => of_expr(projection.expr.get(at)),
        LogicalPlan::Distinct(Distinct::On(on)) => of_expr(on.select_expr.get(at)),
        LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(with)) => {
            of_output(&with.continuation, at, ctes)
        }
        LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan)) => {
            of_output(ctes.get(&scan.id)?, at, ctes)
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            let data_type = plan.schema().field(at).data_type();
            let origins: Vec<_> = (plan.inputs().into_iter())
                .map(|input| {
                    of_output(input, at, ctes)
                        .filter(|_| input.schema().field(at).data_type() == data_type)
                })
                .collect();
            // Another input's text, such as 'total', need not be a number or a time.
            let is_known = origins.iter().all(Option::is_some) || data_type.is_integer();
            origins.into_iter().flatten().next().filter(|_| is_known)
        }
        LogicalPlan::Aggregate(aggregate) => {
            let first = plan.schema().fields().len() - aggregate.aggr_expr.len();
            match at.checked_sub(first) {
                Some(function) => of_expr(aggregate.aggr_expr.get(function)),
                None => among(plan.inputs().into_iter(), &column, ctes),
            }
        }
        _ => among(plan.inputs().into_iter(), &column, ctes),
    }
}

pub(super) fn of_scan(scan: &TableScan) -> impl Iterator<Item = Origin> + use<> {
    let provider = source_as_provider(&scan.source).ok();
    let table = provider
        .as_ref()
        .and_then(|p| p.downcast_ref::<PartitionedListingTable>());
    let origins = table
        .iter()
        .map(|table| table.metadata())
        .flat_map(|table| {
            let padded = table
                .padded
                .iter()
                .map(|name| (name.clone(), Lookalike::Padded));
            (table.inferred.lookalikes.iter().cloned().chain(padded)).map(|(name, lookalike)| {
                Origin {
                    name,
                    location: table.location.to_string(),
                    lookalike,
                }
            })
        });
    Vec::from_iter(origins).into_iter()
}
