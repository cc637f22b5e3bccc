//! Hive's `PARTITION (…)`, which gives the values of an insert's partition columns.
//!
//! ```text
//! INSERT OVERWRITE t PARTITION (day = 4, hour) SELECT id, hour FROM s
//! INSERT OVERWRITE t (id, hour, day) SELECT *, 4 FROM (SELECT id, hour FROM s)
//! ```
//!
//! If every key has a value, an overwrite empties that partition even without rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Insert, ObjectName, SelectItem, SetExpr,
};

use super::writes::table_of;
use crate::names::same_name;
use crate::sql::syntax::{query_of, select_all, subquery};
use crate::table::PartitionedListingTable;

/// Returns whether the `insert` overwrites one partition, which it names.
pub(crate) async fn list_partition(insert: &mut Insert, state: &SessionState) -> Result<bool> {
    let Some(given) = insert.partitioned.take() else {
        return Ok(false);
    };
    let (name, table) = table_of(&insert.table, state).await?;
    let keys = table
        .downcast_ref()
        .map(PartitionedListingTable::table_partition_cols)
        .unwrap_or_default();
    let keys = Vec::from_iter(keys.iter().map(|(key, _)| key));
    let (mut unnamed, mut values) = (keys.clone(), vec![]);
    for item in &given {
        let (key, value) = match item {
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            } => (&**left, Some(right.as_ref().clone())),
            key => (key, None),
        };
        let is_named =
            |known: &&String| matches!(key, Expr::Identifier(key) if same_name(known, &key.value));
        let Some(key) = unnamed
            .iter()
            .position(is_named)
            .map(|at| unnamed.remove(at))
        else {
            return plan_err!(
                "PARTITION names {key}, and the partition columns of {name} are {keys:?}"
            );
        };
        values.extend(value.map(|value| (key, value)));
    }
    if !unnamed.is_empty() {
        return plan_err!(
            "PARTITION must also name {unnamed:?}: with a value, or without one to take it from the query"
        );
    }
    let Some(source) = insert.source.take_if(|_| !values.is_empty()) else {
        return Ok(false);
    };
    let quoted = |name: &String| ObjectName::from(Ident::with_quote('"', name));
    insert
        .columns
        .extend(insert.after_columns.drain(..).map(ObjectName::from));
    if insert.columns.is_empty() {
        let schema = table.schema();
        let names = schema.fields().iter().map(|field| field.name());
        insert.columns.extend(
            names
                .filter(|name| values.iter().all(|(key, _)| key != name))
                .map(quoted),
        );
    }
    let names_one = insert.overwrite && values.len() == keys.len();
    let mut rows = select_all(vec![subquery(*source, None)]);
    if let SetExpr::Select(select) = &mut rows {
        for (at, (key, expr)) in values.into_iter().enumerate() {
            insert.columns.push(quoted(key));
            select.projection.push(SelectItem::ExprWithAlias {
                expr,
                alias: Ident::new(format!("__key_{at}")),
            });
        }
    }
    insert.source = Some(Box::new(query_of(rows)));
    Ok(names_one)
}

/// Tells the target of the overwrite in `plan` that its partition is named.
pub(crate) fn with_named_partition(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_down(|mut node| {
        if let LogicalPlan::Dml(overwrite) = &mut node
            && let Some(table) =
                source_as_provider(&overwrite.target)?.downcast_ref::<PartitionedListingTable>()
        {
            let mut table = table.clone();
            table.named_partition = Some(vec![]);
            overwrite.target = provider_as_source(Arc::new(table));
            return Ok(Transformed::yes(node));
        }
        Ok(Transformed::no(node))
    })
    .data()
}
