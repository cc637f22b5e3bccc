//! Keeps the columns of a correlated subquery apart.
//!
//! DataFusion makes a join of `EXISTS (SELECT 1 FROM u, v WHERE u.id = w.x AND v.id = w.y)`, and gives the subquery one
//! name. Both its columns are then called `id`, and the first is taken for the second. So each gets a name of its own.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};

/// Corrects a `node` that is a subquery.
pub(super) fn name_keys_apart(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut query = match node {
        LogicalPlan::Subquery(query) if !query.outer_ref_columns.is_empty() => query,
        other => return Ok(Transformed::no(other)),
    };
    let mut shared = HashSet::new();
    query.subquery.apply(|node| {
        let mut seen = HashSet::new();
        let names = node
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone());
        shared.extend(names.filter(|name| !seen.insert(name.clone())));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let renamed = LogicalPlan::clone(&query.subquery).transform_up(|node| match node {
        LogicalPlan::Filter(filter) if !shared.is_empty() => with_own_names(filter, &shared),
        other => Ok(Transformed::no(other)),
    })?;
    Ok(renamed.update_data(|plan| {
        query.subquery = Arc::new(plan);
        LogicalPlan::Subquery(query)
    }))
}

fn with_own_names(filter: Filter, shared: &HashSet<String>) -> Result<Transformed<LogicalPlan>> {
    let own_name = |key: &Column| format!("__{}", key.flat_name());
    let mut keys = BTreeSet::new();
    let mut rename = |part: Expr| match part {
        Expr::Column(key) if key.relation.is_some() && shared.contains(&key.name) => {
            let renamed = Column::from_name(own_name(&key));
            keys.insert(key);
            Ok(Transformed::yes(Expr::Column(renamed)))
        }
        other => Ok(Transformed::no(other)),
    };
    let tests = split_conjunction_owned(filter.predicate.clone()).into_iter();
    let tests = tests.map(|test| match test.contains_outer() {
        true => test.transform_up(&mut rename).data(),
        false => Ok(test),
    });
    let condition = conjunction(tests.collect::<Result<Vec<_>>>()?);
    let Some(condition) = condition.filter(|_| !keys.is_empty()) else {
        return Ok(Transformed::no(LogicalPlan::Filter(filter)));
    };
    let columns = Vec::from_iter(
        filter
            .input
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column),
    );
    let copies = keys
        .iter()
        .map(|key| Expr::Column(key.clone()).alias(own_name(key)));
    let with_copies = Projection::try_new(
        columns.iter().cloned().chain(copies).collect(),
        filter.input,
    )?;
    let filter = Filter::try_new(condition, Arc::new(LogicalPlan::Projection(with_copies)))?;
    let result = Projection::try_new(columns, Arc::new(LogicalPlan::Filter(filter)))?;
    Ok(Transformed::yes(LogicalPlan::Projection(result)))
}

/// In `x IN (SELECT CAST(k AS BIGINT) … WHERE k = outer.k)` the result and the correlated column are both called `k`,
/// and DataFusion fails to make a join of it.
pub(super) fn name_result_apart(mut expr: Expr) -> Result<Transformed<Expr>> {
    let query = match &mut expr {
        Expr::InSubquery(test) => &mut test.subquery,
        Expr::SetComparison(test) => &mut test.subquery,
        _ => return Ok(Transformed::no(expr)),
    };
    if let LogicalPlan::Projection(columns) = &*query.subquery
        && let [result @ (Expr::Cast(_) | Expr::Alias(_))] = &columns.expr[..]
        && !query.outer_ref_columns.is_empty()
    {
        let result = vec![result.clone().unalias().alias("__result")];
        let columns = Projection::try_new(result, Arc::clone(&columns.input))?;
        query.subquery = Arc::new(LogicalPlan::Projection(columns));
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
