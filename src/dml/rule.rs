//! Plans a write while its logical plan still shows what the statement said.

use std::sync::Arc;

use datafusion::catalog::MemTable;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, WriteOp, lit};
use datafusion::optimizer::AnalyzerRule;

use super::changes::{Action, name_and_condition};
use super::compaction::plan_compaction;
use super::delete::plan_delete;
use super::in_memory::InMemory;
use super::insert::checked_insert;
use super::merge::{plan_merge, plan_merge_in_memory};
use super::update::plan_update;
use crate::index::Intent;
use crate::plan::Provider;
use crate::table::PartitionedListingTable;

#[derive(Debug)]
pub(crate) struct PlanStatements;

impl AnalyzerRule for PlanStatements {
    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_down(|mut node| {
            let LogicalPlan::Dml(statement) = &mut node else {
                return Ok(Transformed::no(node));
            };
            let target = source_as_provider(&statement.target).ok();
            let table = target
                .as_ref()
                .and_then(|table| table.downcast_ref::<PartitionedListingTable>());
            // A read-only table may be planned as a view, which is no reason to give.
            if let Some(table) = table.filter(|table| !table.metadata().padded.is_empty()) {
                table.write(Intent::Delete)?;
            }
            match (table, &statement.op, statement.input.as_ref()) {
                (Some(table), WriteOp::Delete, input) => {
                    plan_delete(table, input).map(Transformed::yes)
                }
                (Some(table), WriteOp::Update, input) => {
                    plan_update(table, input).map(Transformed::yes)
                }
                (Some(table), WriteOp::MergeInto(merge), source) => {
                    plan_merge(table, merge, source).map(Transformed::yes)
                }
                (Some(table), WriteOp::Insert(op), input @ LogicalPlan::Projection(columns)) => {
                    if *op == InsertOp::Overwrite
                        && let Some(compaction) = plan_compaction(table, input)?
                    {
                        return Ok(Transformed::yes(compaction));
                    }
                    let (target, rows) = checked_insert(table, columns)?;
                    (statement.target, statement.input) =
                        (provider_as_source(Arc::new(target)), Arc::new(rows));
                    Ok(Transformed::yes(node))
                }
                (None, _, _)
                    if let Some(target) = &target
                        && let Some(plan) = plan_in_memory(target, statement)? =>
                {
                    Ok(Transformed::yes(plan))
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

/// `None` unless the `target` is in memory, and DataFusion cannot run the `statement`.
fn plan_in_memory(target: &Provider, statement: &DmlStatement) -> Result<Option<LogicalPlan>> {
    let (mut has_subquery, input) = (false, statement.input.as_ref());
    input.apply(|node| {
        node.apply_subqueries(|_| {
            has_subquery = true;
            Ok(TreeNodeRecursion::Stop)
        })
    })?;
    let (rows, action) = match (&statement.op, input) {
        (WriteOp::MergeInto(merge), source) => {
            let table = InMemory::of(target, merge.target_qualifier().clone())?;
            return table
                .map(|table| plan_merge_in_memory(table, merge, source))
                .transpose();
        }
        _ if !has_subquery || !target.is::<MemTable>() => return Ok(None),
        (WriteOp::Delete, rows) => (rows, Action::Delete),
        (WriteOp::Update, LogicalPlan::Projection(columns)) => {
            let values = columns.schema.fields().iter().zip(&columns.expr);
            (
                &*columns.input,
                Action::Update(
                    values
                        .map(|(field, value)| (field.name().clone(), value.clone().unalias()))
                        .collect(),
                ),
            )
        }
        _ => return Ok(None),
    };
    let (name, condition) = name_and_condition(rows)?;
    let plan = |table: InMemory| {
        let rows = table.scan()?.filter(condition)?;
        table.plan(rows, vec![(lit(true), action)])
    };
    InMemory::of(target, name)?.map(plan).transpose()
}
