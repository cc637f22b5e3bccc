//! What one executed plan pruned.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;

use crate::metrics::{PruningSummary, summaries_by_table};
use crate::rule::find_scan;

/// What one plan pruned, by table. Unlike a [`PruningMonitor`](crate::PruningMonitor), it is not
/// mixed with the other queries of a session.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_dpp::datafusion::{self, physical_plan::collect, prelude::*};
/// # use datafusion_dpp::{PruningReport, SessionContextExt};
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// let ctx = SessionContext::new().with_dynamic_partition_pruning();
/// ctx.register_lake("data/lake").await?;
/// let query = ctx.sql("SELECT sum(amount) FROM sales JOIN days USING (day) WHERE holiday").await?;
/// let plan = query.create_physical_plan().await?;
/// collect(Arc::clone(&plan), ctx.task_ctx()).await?;
///
/// let report = PruningReport::of(&plan);
/// let sales = report.tables.iter().find(|table| table.name.ends_with("/sales")).unwrap();
/// assert_eq!((sales.counts.directories_seen, sales.counts.directories_kept), (7, 2));
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PruningReport {
    /// In the order of the plan. A [`PrunableTable`](crate::PrunableTable) is here only if a join
    /// pruned it, since its plan is otherwise the provider's own.
    pub tables: Vec<TableReport>,
}

/// What the scans of one table pruned.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableReport {
    /// The table's location, or the name that its wrapper was given.
    pub name: String,
    /// The sums over its scans. Of another provider, only the files are known.
    pub counts: PruningSummary,
    /// Each join on a partition column, or on any column of a large table, that did not prune, with the reason.
    pub not_pruned: Vec<String>,
}

impl PruningReport {
    /// The report of `plan`, as far as it has run.
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Self {
        let mut report = Self::default();
        let _ = plan.apply(|node| {
            if let Some(scan) = find_scan(node) {
                let (pruning, table) = (scan.pruning(), report.table(scan.table_name()));
                table.not_pruned.extend(pruning.all_refusals().cloned());
                table.not_pruned.extend(
                    pruning
                        .filters
                        .iter()
                        .filter_map(|filter| filter.why_idle()),
                );
            }
            for (name, counts) in summaries_by_table(&node.metrics().unwrap_or_default()) {
                report.table(name).counts.add(&counts);
            }
            Ok(TreeNodeRecursion::Continue)
        });
        report
    }

    /// The sums over all tables.
    pub fn total(&self) -> PruningSummary {
        let mut total = PruningSummary::default();
        self.tables
            .iter()
            .for_each(|table| total.add(&table.counts));
        total
    }

    fn table(&mut self, name: String) -> &mut TableReport {
        let at = self
            .tables
            .iter()
            .position(|table| table.name == name)
            .unwrap_or_else(|| {
                self.tables.push(TableReport {
                    name,
                    ..TableReport::default()
                });
                self.tables.len() - 1
            });
        &mut self.tables[at]
    }
}

impl fmt::Display for PruningReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for TableReport {
            name,
            counts,
            not_pruned,
        } in &self.tables
        {
            writeln!(f, "{name}: {counts}")?;
            not_pruned
                .iter()
                .try_for_each(|reason| writeln!(f, "  not pruned by {reason}"))?;
        }
        Ok(())
    }
}
