//! The query planner that resolves plans.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};

use super::resolver::Resolver;
use crate::async_method::async_method;
use crate::optimizer::remove_pruning;
use crate::planner::without_sharing;
use crate::rule::find_scan;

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
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = match &self.inner {
            Some(inner) => inner.create_physical_plan(plan, session).await,
            None => {
                DefaultPhysicalPlanner::default()
                    .create_physical_plan(plan, session)
                    .await
            }
        };
        without_sharing(plan?)
    }

    async fn plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.unresolved(logical, session).await?;
        let outline =
            |plan: &Arc<dyn ExecutionPlan>| displayable(plan.as_ref()).indent(false).to_string();
        let first_outline = outline(&plan);
        let mut resolver = Resolver::try_new(&plan, session.task_ctx())?;
        let resolved = resolver.resolve(&plan, &plan).await?;
        if !resolver.abandoned_a_source() {
            return Ok(resolved);
        }

        // The nodes of a half-run source hold state, so take fresh ones from a second plan.
        let fresh = self.unresolved(logical, session).await?;
        if outline(&fresh) == first_outline {
            return resolver.resolve(&plan, &fresh).await;
        }
        log::warn!("Not pruning a query whose plan changed while it was being resolved");
        let unpruned = remove_pruning(fresh, find_scan)?;
        Resolver::try_new(&unpruned, session.task_ctx())?
            .resolve(&unpruned, &unpruned)
            .await
    }
}

impl QueryPlanner for ResolvingQueryPlanner {
    async_method! {
        fn create_physical_plan<'l, 's>(logical: &'l LogicalPlan, session: &'s dyn Session) -> Result<Arc<dyn ExecutionPlan>>,
        for ResolvingQueryPlanner => plan
    }
}
