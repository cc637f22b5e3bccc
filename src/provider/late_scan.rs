//! Plans a provider's scan with the keys, and fits the plan to what was declared without them.

use std::sync::Arc;

use datafusion::catalog::ScanArgs;
use datafusion::common::{DFSchema, Result, SchemaExt};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_expr::{Partitioning, conjunction_opt};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_planner::DefaultPhysicalPlanner;

use super::key_filters::filter_of;
use crate::format::with_checked_footers;
use crate::keys::{Domain, KeyedFilter};
use crate::plan::{Plan, Provider};

#[derive(Debug, Clone)]
pub(super) struct Wrapped {
    pub(super) provider: Provider,
    pub(super) columns: Vec<usize>,
    pub(super) name: String,
    pub(super) max_list_size: usize,
}

/// One call of `scan`, kept so that it can be made again.
#[derive(Debug)]
pub(super) struct LateScan {
    pub(super) table: Wrapped,
    pub(super) state: SessionState,
    pub(super) projection: Option<Vec<usize>>,
    pub(super) filters: Vec<Expr>,
    /// The provider's plan without keys.
    pub(super) own: Plan,
}

impl LateScan {
    pub(super) fn partitions(&self) -> usize {
        self.own.output_partitioning().partition_count().max(1)
    }

    pub(super) async fn plan(&self, keyed: &[KeyedFilter]) -> Result<Plan> {
        let Wrapped {
            provider,
            columns,
            name,
            max_list_size,
        } = &self.table;
        let schema = provider.schema();
        let mut key_filters = vec![];
        for column in columns {
            match KeyedFilter::domain(keyed, &schema, *column) {
                Some(domain) if domain == Domain::default() => {
                    return Ok(Arc::new(
                        EmptyExec::new(self.own.schema()).with_partitions(self.partitions()),
                    ));
                }
                domain => key_filters.extend(
                    domain.and_then(|d| filter_of(&d, schema.field(*column), *max_list_size)),
                ),
            }
        }
        let all: Vec<_> = self.filters.iter().chain(&key_filters).collect();
        let support = provider.supports_filters_pushdown(&all)?;
        let (mut sent, mut inexact) = (vec![], vec![]);
        for (at, (filter, support)) in all.into_iter().zip(support).enumerate() {
            if at < self.filters.len() || support != TableProviderFilterPushDown::Unsupported {
                sent.push(filter.clone());
            }
            if support == TableProviderFilterPushDown::Inexact && !filter.is_volatile() {
                inexact.push(filter);
            }
        }
        let arguments = ScanArgs::default()
            .with_projection(self.projection.as_deref())
            .with_filters(Some(&sent));
        let plan = provider.scan_with_args(&self.state, arguments).await;
        let plan =
            plan.map_err(|e| e.context(format!("Cannot plan the scan of {name} with its keys")))?;
        let plan = with_checked_footers(plan.into_inner())?;
        (self
            .own
            .schema()
            .logically_equivalent_names_and_types(&plan.schema()))
        .map_err(|error| {
            error.context(format!("The columns of {name} changed during the query"))
        })?;
        self.fit(self.filtered(plan, &inexact)?)
    }

    /// Applies the filters that the provider may apply only in part.
    ///
    /// For the keys this is needed: an aggregate above may bear the loss of a whole group, but not
    /// of half of one. For the query's own, it lets the optimizer push them into a file scan.
    fn filtered(&self, plan: Plan, filters: &[&Expr]) -> Result<Plan> {
        let schema = DFSchema::try_from(plan.schema())?;
        let planned = filters.iter().filter_map(|filter| {
            self.state
                .create_physical_expr(unnormalize_col((*filter).clone()), &schema)
                .ok()
        });
        Ok(match conjunction_opt(planned) {
            Some(predicate) => Arc::new(FilterExec::try_new(predicate, plan)?),
            None => plan,
        })
    }

    fn fit(&self, plan: Plan) -> Result<Plan> {
        let plan = DefaultPhysicalPlanner::default().optimize_physical_plan(
            plan,
            &self.state,
            |_, _| {},
        )?;
        Ok(match plan.output_partitioning().partition_count() {
            count if count == self.partitions() => plan,
            0 => Arc::new(EmptyExec::new(plan.schema()).with_partitions(self.partitions())),
            _ => Arc::new(RepartitionExec::try_new(
                plan,
                Partitioning::RoundRobinBatch(self.partitions()),
            )?),
        })
    }
}
