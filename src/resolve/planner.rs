//! The query planner that resolves plans.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::source_as_provider;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::displayable;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::resolver::Resolver;
use crate::async_method::async_method;
use crate::operators::with_stock_operators;
use crate::optimizer::{remove_pruning, without_row_filters};
use crate::plan::Plan;
use crate::planner::without_sharing;
use crate::rule::find_scan;
use crate::scan::UnfitForWorkers;
use crate::table::PartitionedListingTable;

/// A query planner whose plans hold only stock DataFusion nodes, for any engine that sends plans
/// to other processes.
///
/// While planning, it runs each source of keys once and puts its rows into the plan. It then
/// lists the directories that survive, and plans an ordinary scan of their files. So planning
/// reads data, and a plan is good for one execution. A plain `EXPLAIN` runs nothing.
///
/// Install it before the engine's own planner, which must wrap it. Turn
/// `datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery` off, or joins in a query
/// with such a subquery will not prune.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_dpp::datafusion::execution::SessionStateBuilder;
/// # use datafusion_dpp::{ResolvingQueryPlanner, SessionStateBuilderExt};
/// let state = SessionStateBuilder::new()
///     .with_default_features()
///     .with_dynamic_partition_pruning()
///     .with_query_planner(Arc::new(ResolvingQueryPlanner::new()))
///     .build();
/// ```
#[derive(Debug, Default)]
pub struct ResolvingQueryPlanner {
    pub(super) inner: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

impl ResolvingQueryPlanner {
    /// Resolves the plans of DataFusion's default planner.
    pub fn new() -> Self {
        Self::default()
    }

    /// Resolves the plans of `inner` instead.
    pub fn with_inner(mut self, inner: Arc<dyn QueryPlanner + Send + Sync>) -> Self {
        self.inner = Some(inner);
        self
    }

    pub(super) async fn unresolved(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let plan = match &self.inner {
            Some(inner) => inner.create_physical_plan(plan, session).await,
            None => {
                DefaultPhysicalPlanner::default()
                    .create_physical_plan(plan, session)
                    .await
            }
        };
        without_row_filters(without_sharing(with_stock_operators(plan?)?)?, find_scan)
    }

    async fn plan(&self, logical: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        if let Some(known) = session.config().get_extension::<Resolved>() {
            return Ok(Arc::clone(&known.0));
        }
        if reads_row_ids(logical)? {
            return self.unresolved(logical, session).await;
        }
        let resolved = self.resolved(logical, session).await?;
        resolved.map_err(|unfit| DataFusionError::External(Box::new(unfit)))
    }

    /// The plan in stock nodes, or the reason why workers cannot run it.
    pub(super) async fn resolved(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Result<Plan, UnfitForWorkers>> {
        let plan = self.unresolved(logical, session).await?;
        let outline = |plan: &Plan| displayable(plan.as_ref()).indent(false).to_string();
        let first_outline = outline(&plan);
        let mut resolver = Resolver::try_new(&plan, session.task_ctx())?;
        let mut resolved = resolver.resolve(&plan, &plan).await?;
        if resolver.abandoned_a_source() && resolver.unfit.is_none() {
            // The nodes of a half-run source hold state, so take fresh ones from a second plan.
            let fresh = self.unresolved(logical, session).await?;
            resolved = if outline(&fresh) == first_outline {
                resolver.resolve(&plan, &fresh).await?
            } else {
                log::warn!("Not pruning a query whose plan changed while it was being resolved");
                let unpruned = remove_pruning(fresh, find_scan)?;
                resolver = Resolver::try_new(&unpruned, session.task_ctx())?;
                resolver.resolve(&unpruned, &unpruned).await?
            };
        }
        Ok(resolver.unfit.map_or(Ok(resolved), Err))
    }
}

/// A plan that a coordinator has resolved already, for the engine's planner to get from this one.
#[derive(Debug)]
pub(super) struct Resolved(pub(super) Plan);

/// A statement that changes rows must find them in the process that holds its transaction.
pub(super) fn reads_row_ids(plan: &LogicalPlan) -> Result<bool> {
    plan.exists(|node| match node {
        LogicalPlan::TableScan(scan) => Ok(source_as_provider(&scan.source).is_ok_and(|table| {
            table
                .downcast_ref()
                .is_some_and(PartitionedListingTable::has_row_ids)
        })),
        _ => Ok(false),
    })
}

impl QueryPlanner for ResolvingQueryPlanner {
    async_method! {
        fn create_physical_plan<'l, 's>(logical: &'l LogicalPlan, session: &'s dyn Session) -> Result<Plan>,
        for ResolvingQueryPlanner => plan
    }
}
