//! The SQL planner passes over `VERSION AS OF`, `TABLESAMPLE` and their kin, and reads the whole of
//! the newest table. Here they are errors.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24754>

use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;

#[derive(Debug)]
pub(super) struct RefuseIgnoredClauses;

impl RelationPlanner for RefuseIgnoredClauses {
    fn plan_relation(
        &self,
        relation: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let clause = match &relation {
            TableFactor::Table {
                version: Some(version),
                ..
            } => version.to_string(),
            TableFactor::Table {
                sample: Some(_), ..
            }
            | TableFactor::Derived {
                sample: Some(_), ..
            } => "TABLESAMPLE".to_owned(),
            TableFactor::Table { partitions, .. } if !partitions.is_empty() => {
                "PARTITION (…)".to_owned()
            }
            TableFactor::Table {
                with_ordinality: true,
                ..
            } => "WITH ORDINALITY".to_owned(),
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        not_impl_err!("{} is not supported after a table", clause.trim())
    }
}
