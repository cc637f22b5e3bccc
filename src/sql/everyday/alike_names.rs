//! Finds where names that differ only in case would give a plan another meaning than other engines give it.

use std::collections::HashSet;

use datafusion::common::tree_node::TreeNodeRecursion::Continue;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::names::same_name;

/// Whether a subquery of `plan` reads an outer column whose name some column has in another case.
pub(super) fn may_read_the_wrong_scope(plan: &LogicalPlan) -> Result<bool> {
    let (mut outer, mut is_alike) = (HashSet::new(), false);
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Subquery(query) => outer.extend(
                query
                    .outer_ref_columns
                    .iter()
                    .filter_map(|column| match column {
                        Expr::OuterReferenceColumn(_, column) => Some(column.name.clone()),
                        _ => None,
                    }),
            ),
            _ if outer.is_empty() => {}
            _ => {
                let mut names = node.schema().fields().iter().map(|field| field.name());
                is_alike |= names.any(|name| {
                    name.contains(char::is_uppercase) && outer.contains(&name.to_lowercase())
                });
            }
        }
        Ok(Continue)
    })?;
    Ok(is_alike)
}

/// Fails on names that would lose values in silence.
pub(super) fn check_names(plan: &LogicalPlan) -> Result<()> {
    if let LogicalPlan::Copy(copy) = plan {
        let mut seen = HashSet::new();
        if let Some(field) = copy
            .input
            .schema()
            .fields()
            .iter()
            .find(|field| !seen.insert(field.name()))
        {
            return plan_err!(
                "A file cannot have two columns \"{}\". Rename one with AS",
                field.name()
            );
        }
    }
    check_unions_by_name(plan)
}

/// `UNION BY NAME` would make two columns of `id` and `"Id"`, each half NULL.
fn check_unions_by_name(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::Union(union) = node else {
            return Ok(Continue);
        };
        let padded = union.inputs.iter().flat_map(|input| input.expressions());
        for column in padded {
            if let Expr::Alias(column) = column
                && column
                    .expr
                    .as_literal()
                    .is_some_and(|value| value.is_null())
                && let Some(other) = union
                    .schema
                    .fields()
                    .iter()
                    .map(|field| field.name())
                    .find(|name| **name != column.name && same_name(name, &column.name))
            {
                return plan_err!(
                    "A union has both \"{}\" and \"{other}\". Give them one spelling with AS",
                    column.name
                );
            }
        }
        Ok(Continue)
    })?;
    Ok(())
}
