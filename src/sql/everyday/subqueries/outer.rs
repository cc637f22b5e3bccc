//! The columns that a subquery reads of the queries around it.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Subquery};

use crate::compat::rewrite_expressions;

pub(super) type Columns = BTreeSet<Column>;

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(query) => Some(query),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

pub(super) fn subquery_mut(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(query) => Some(query),
        Expr::Exists(test) => Some(&mut test.subquery),
        Expr::InSubquery(test) => Some(&mut test.subquery),
        Expr::SetComparison(test) => Some(&mut test.subquery),
        _ => None,
    }
}

/// The subquery that the `right` side of a join is, if that is lateral.
pub(super) fn lateral(right: &LogicalPlan) -> Option<&Subquery> {
    match right {
        LogicalPlan::Subquery(query) => Some(query),
        LogicalPlan::SubqueryAlias(table) => lateral(&table.input),
        _ => None,
    }
}

/// Those of `plan`, and of its subqueries, that are no columns of its own tables.
pub(super) fn outer_columns(plan: &LogicalPlan) -> Result<Columns> {
    let mut columns = own_outer_columns(plan)?;
    for (place, input) in plan.inputs().into_iter().enumerate() {
        let mut below = outer_columns(input)?;
        if let (LogicalPlan::Join(join), 1) = (plan, place)
            && lateral(input).is_some()
        {
            below.retain(|column| !join.left.schema().has_column(column));
        }
        columns.extend(below);
    }
    Ok(columns)
}

/// The same, for the expressions of one `node`.
pub(super) fn own_outer_columns(node: &LogicalPlan) -> Result<Columns> {
    let mut columns = Columns::new();
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            if let Expr::OuterReferenceColumn(_, column) = part {
                columns.insert(column.clone());
            } else if let Some(query) = subquery_of(part) {
                let here = merge_schema(&node.inputs());
                columns.extend(
                    outer_columns(&query.subquery)?
                        .into_iter()
                        .filter(|column| !here.has_column(column)),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(columns)
}

/// Outer columns, each with the name of the column that is to stand for it.
pub(super) type Keys = [(Column, String)];

/// The `node`, reading the `keys` from an input of the `new` columns, and not from the outer query. Only its
/// expressions are of use.
pub(super) fn with_keys(node: LogicalPlan, keys: &Keys, new: &DFSchema) -> Result<LogicalPlan> {
    let (mut renamed, here) = (vec![], merge_schema(&node.inputs()));
    for (column, name) in keys {
        renamed.push((
            column.clone(),
            Column::from(new.qualified_field_with_unqualified_name(name)?),
        ));
    }
    let visible = Vec::from_iter(
        renamed
            .iter()
            .filter(|(old, _)| !here.has_column(old))
            .cloned(),
    );
    let node = rewrite_expressions(over(node, new)?, &|part| match &part {
        Expr::OuterReferenceColumn(_, column)
            if let Some((_, key)) = renamed.iter().find(|(old, _)| old == column) =>
        {
            Ok(Transformed::yes(Expr::Column(key.clone())))
        }
        _ => in_subquery(part, &visible),
    });
    Ok(node?.data)
}

/// The `node` over an input of these `columns`, which a projection needs before its expressions can change.
pub(super) fn over(node: LogicalPlan, columns: &DFSchema) -> Result<LogicalPlan> {
    let input = LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema: Arc::new(columns.clone()),
    });
    node.map_children(|_| Ok(Transformed::yes(input.clone())))
        .data()
}

/// A subquery further inside now finds the `renamed` columns one level nearer.
fn in_subquery(mut expr: Expr, renamed: &[(Column, Column)]) -> Result<Transformed<Expr>> {
    let Some(query) = subquery_mut(&mut expr) else {
        return Ok(Transformed::no(expr));
    };
    let plan = LogicalPlan::clone(&query.subquery).transform_up(|node| {
        let here = merge_schema(&node.inputs());
        let visible = Vec::from_iter(
            renamed
                .iter()
                .filter(|(old, _)| !here.has_column(old))
                .cloned(),
        );
        rewrite_expressions(node, &|part| match part {
            Expr::OuterReferenceColumn(field, column)
                if let Some((_, key)) = renamed.iter().find(|(old, _)| *old == column) =>
            {
                Ok(Transformed::yes(Expr::OuterReferenceColumn(
                    field,
                    key.clone(),
                )))
            }
            other => in_subquery(other, &visible),
        })
    })?;
    query.outer_ref_columns = plan.data.all_out_ref_exprs();
    query.subquery = Arc::new(plan.data);
    Ok(Transformed::new_transformed(expr, plan.transformed))
}
