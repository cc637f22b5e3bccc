//! The wrapper that users put around a provider.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{ScanArgs, Session, TableProvider};
use datafusion::common::{Constraints, DFSchemaRef, Result, Statistics};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{InsertOp, MergeIntoClause};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlanProperties;

use super::exec::LateScanExec;
use super::late_scan::{LateScan, Wrapped};
use crate::async_method::async_method;
use crate::format::with_checked_footers;
use crate::plan::{Plan, Provider};
use crate::prunable::RULE_NAME;

/// Lets joins prune any [`TableProvider`].
///
/// When a join's keys are known, the provider's `scan` is called with them as ordinary filters on
/// the given columns: an `IN` list, or a range once there are too many, and `IS NULL` apart. It may
/// use or ignore them. A filter that it reports as `Unsupported` is not sent.
///
/// **`scan` may be called twice for one query**: while planning, without keys, and again while the
/// query runs. The first plan gives the statistics, and is the one that runs if no join prunes.
/// Both calls must give the same schema, and should read the same version of the data.
///
/// ```
#[doc = include_str!("../../examples/own_provider.rs")]
/// ```
#[derive(Debug, Clone)]
pub struct PrunableTable(Wrapped);

impl PrunableTable {
    /// Wraps `provider`. Fails if it lacks one of the `columns`, which are those that it can skip
    /// data by.
    pub fn try_new(
        provider: Provider,
        columns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let schema = provider.schema();
        let columns = columns
            .into_iter()
            .map(|name| schema.index_of(name.as_ref()));
        Ok(Self(Wrapped {
            columns: columns.collect::<Result<_, _>>()?,
            provider,
            name: "table".to_owned(),
            max_list_size: 1000,
        }))
    }

    /// Names the table in `EXPLAIN` and in a [`PruningReport`](crate::PruningReport).
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.0.name = name.into();
        self
    }

    /// Sets the most values in an `IN` list, which is 1,000 by default. Past it, the provider gets
    /// their range.
    pub fn with_max_list_size(mut self, max_list_size: usize) -> Self {
        self.0.max_list_size = max_list_size;
        self
    }

    /// The names of the columns that joins can prune by.
    pub fn columns(&self) -> Vec<String> {
        let schema = self.inner().schema();
        self.0
            .columns
            .iter()
            .map(|at| schema.field(*at).name().clone())
            .collect()
    }

    /// The provider inside.
    pub fn inner(&self) -> &Arc<dyn TableProvider> {
        &self.0.provider
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let arguments = ScanArgs::default()
            .with_projection(projection)
            .with_filters(Some(filters))
            .with_limit(limit);
        let own = self.inner().scan_with_args(session, arguments).await?;
        let own = with_checked_footers(own.into_inner())?;
        let has_key = self
            .0
            .columns
            .iter()
            .any(|at| projection.is_none_or(|p| p.contains(at)));
        let has_rule = session
            .physical_optimizers()
            .iter()
            .any(|rule| rule.name() == RULE_NAME);
        let can_prune = has_key && has_rule && limit.is_none() && !own.boundedness().is_unbounded();
        let Some(state) = session
            .as_any()
            .downcast_ref::<SessionState>()
            .filter(|_| can_prune)
        else {
            return Ok(own);
        };
        Ok(Arc::new(LateScanExec::new(LateScan {
            table: self.0.clone(),
            state: state.clone(),
            projection: projection.map(Vec::from),
            filters: filters.to_vec(),
            own,
        })))
    }

    async fn plan_insert(
        &self,
        session: &dyn Session,
        input: Plan,
        insert_op: InsertOp,
    ) -> Result<Plan> {
        self.inner().insert_into(session, input, insert_op).await
    }

    async fn plan_delete(&self, session: &dyn Session, filters: Vec<Expr>) -> Result<Plan> {
        self.inner().delete_from(session, filters).await
    }

    async fn plan_update(
        &self,
        session: &dyn Session,
        assignments: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<Plan> {
        self.inner().update(session, assignments, filters).await
    }

    async fn plan_truncate(&self, session: &dyn Session) -> Result<Plan> {
        self.inner().truncate(session).await
    }

    async fn plan_merge(
        &self,
        session: &dyn Session,
        source: Plan,
        merge_schema: DFSchemaRef,
        on: Expr,
        clauses: Vec<MergeIntoClause>,
    ) -> Result<Plan> {
        self.inner()
            .merge_into(session, source, merge_schema, on, clauses)
            .await
    }
}

impl TableProvider for PrunableTable {
    async_method!(scan for PrunableTable => plan_scan);

    fn schema(&self) -> SchemaRef {
        self.inner().schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.inner().constraints()
    }

    fn table_type(&self) -> TableType {
        self.inner().table_type()
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.inner().get_table_definition()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.inner().get_logical_plan()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.inner().get_column_default(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.inner().supports_filters_pushdown(filters)
    }

    fn statistics(&self) -> Option<Statistics> {
        self.inner().statistics()
    }

    async_method! {
        fn insert_into<'s>(session: &'s dyn Session, input: Plan, insert_op: InsertOp) -> Result<Plan>,
        for PrunableTable => plan_insert
    }

    async_method! {
        fn delete_from<'s>(session: &'s dyn Session, filters: Vec<Expr>) -> Result<Plan>,
        for PrunableTable => plan_delete
    }

    async_method! {
        fn update<'s>(session: &'s dyn Session, values: Vec<(String, Expr)>, filters: Vec<Expr>) -> Result<Plan>,
        for PrunableTable => plan_update
    }

    async_method! {
        fn truncate<'s>(session: &'s dyn Session) -> Result<Plan>,
        for PrunableTable => plan_truncate
    }

    async_method! {
        fn merge_into<'s>(
            session: &'s dyn Session, source: Plan, schema: DFSchemaRef, on: Expr, clauses: Vec<MergeIntoClause>
        ) -> Result<Plan>,
        for PrunableTable => plan_merge
    }
}
