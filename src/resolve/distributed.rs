//! Installation with datafusion-distributed.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::union::UnionExec;
use datafusion_distributed::SessionStateBuilderExt;

use super::planner::{Resolved, ResolvingQueryPlanner, reads_row_ids};
use crate::async_method::async_method;
use crate::format;
use crate::metrics::PruningMonitor;
use crate::plan::Plan;
use crate::provider::PrunableTable;
use crate::write::STORED_EXACTLY;

/// Marks a session in which the planners are installed.
#[derive(Debug)]
struct Installed;

pub(crate) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let config = builder.config().get_or_insert_default();
    if config.get_extension::<Installed>().is_some() {
        return builder;
    }
    config.set_extension(Arc::new(Installed));
    let resolving = Arc::new(ResolvingQueryPlanner {
        inner: builder.query_planner().take(),
    });
    // The engine wraps the planner that is there before it.
    let mut builder = builder
        .with_query_planner(Arc::clone(&resolving) as _)
        .with_distributed_planner();
    match builder.query_planner().take() {
        Some(engine) => builder.with_query_planner(Arc::new(Coordinator { engine, resolving })),
        None => builder,
    }
}

/// The outermost planner, which keeps on the coordinator the statements that workers cannot run.
#[derive(Debug)]
struct Coordinator {
    resolving: Arc<ResolvingQueryPlanner>,
    engine: Arc<dyn QueryPlanner + Send + Sync>,
}

impl QueryPlanner for Coordinator {
    async_method! {
        fn create_physical_plan<'l, 's>(logical: &'l LogicalPlan, session: &'s dyn Session) -> Result<Plan>,
        for Coordinator => plan
    }
}

fn must_stay_here(plan: &LogicalPlan, config: &ConfigOptions) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| {
        let stays = match node {
            // The engine would cut the recursive term into stages, which can run only once.
            LogicalPlan::RecursiveQuery(_) => true,
            // Its scans share a buffer in one process.
            LogicalPlan::MaterializedCte(_) => true,
            // The engine's messages hold a limit in 32 bits.
            LogicalPlan::Limit(limit) => {
                let parts = limit.skip.iter().chain(&limit.fetch);
                parts
                    .filter_map(|rows| rows.as_literal())
                    .any(|rows| *rows > ScalarValue::from(i64::from(i32::MAX)))
            }
            LogicalPlan::Sort(sort) => sort.fetch > Some(i32::MAX as usize),
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source)
                .is_ok_and(|table| is_stock_table_that_workers_misread(table.as_ref(), config)),
            _ => false,
        };
        Ok(if stays {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// Only with strict SQL do the workers know the function that checks an insert's values.
fn needs_strict_workers(plan: &LogicalPlan, session: &dyn Session) -> Result<bool> {
    let name = STORED_EXACTLY.name();
    let is_check =
        |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(call) if call.name() == name));
    let has_check = |node: &LogicalPlan| {
        Ok(node
            .expressions()
            .iter()
            .any(|expr| expr.exists(is_check).unwrap_or(true)))
    };
    Ok(!session.scalar_functions().contains_key(name) && plan.exists(has_check)?)
}

/// Our own scans answer for themselves, when the plan is resolved.
fn is_stock_table_that_workers_misread(table: &dyn TableProvider, config: &ConfigOptions) -> bool {
    if let Some(wrapper) = table.downcast_ref::<PrunableTable>() {
        return is_stock_table_that_workers_misread(wrapper.inner().as_ref(), config);
    }
    let stock = table.downcast_ref::<ListingTable>();
    let format = stock.map(|stock| format::for_stock_format(&stock.options().format));
    format.is_some_and(|format| format.option_that_workers_lose(config).is_some())
}

impl Coordinator {
    async fn plan(&self, logical: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let state = session.as_any().downcast_ref::<SessionState>();
        let stays = must_stay_here(logical, session.config_options())?
            || reads_row_ids(logical)?
            || needs_strict_workers(logical, session)?;
        let Some(mut state) = state.filter(|_| !stays).cloned() else {
            return self.resolving.unresolved(logical, session).await;
        };
        let monitor =
            matches!(logical, LogicalPlan::Analyze(_)).then(Arc::<PruningMonitor>::default);
        if let Some(monitor) = &monitor {
            state.config_mut().set_extension(Arc::clone(monitor));
        }
        match self.resolving.resolved(logical, &state).await? {
            Ok(plan) => state.config_mut().set_extension(Arc::new(Resolved(plan))),
            Err(unfit) => {
                log::info!("Running a query on the coordinator. {unfit}");
                return self.resolving.unresolved(logical, session).await;
            }
        }
        let plan = self.engine.create_physical_plan(logical, &state).await?;
        match monitor {
            Some(monitor) => with_pruning_row(plan, &monitor, session),
            None => Ok(plan),
        }
    }
}

/// Adds a row about pruning to an `EXPLAIN ANALYZE`, since the workers' metrics know nothing of it.
fn with_pruning_row(
    analyze: Plan,
    monitor: &PruningMonitor,
    session: &dyn Session,
) -> Result<Plan> {
    let summary = monitor.take();
    if let Some(session_monitor) = session.config().get_extension::<PruningMonitor>() {
        session_monitor.add(&summary);
    }
    let report = format!(
        "directories_seen={}, directories_kept={}, listings={}, files_selected={}, \
             files_skipped={}, row_groups_skipped={}, bytes_skipped={}",
        summary.directories_seen,
        summary.directories_kept,
        summary.listings,
        summary.files_selected,
        summary.files_skipped,
        summary.row_groups_skipped,
        summary.bytes_skipped
    );
    let cells = ["Pruning on the coordinator".to_owned(), report];
    let columns = cells.map(|cell| Arc::new(StringArray::from(vec![cell])) as _);
    let row = RecordBatch::try_new(analyze.schema(), columns.into())?;
    let report = MemorySourceConfig::try_new_exec(&[vec![row]], analyze.schema(), None)?;
    UnionExec::try_new(vec![report, analyze])
}
