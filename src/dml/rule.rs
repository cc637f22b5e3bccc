//! Plans a write while its logical plan still shows what the statement said.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use datafusion::optimizer::AnalyzerRule;

use super::delete::plan_delete;
use super::insert::checked_target;

#[derive(Debug)]
pub(crate) struct PlanStatements;

impl AnalyzerRule for PlanStatements {
    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_down(|mut node| {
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
                    statement.target = checked_target(table, columns)?;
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
