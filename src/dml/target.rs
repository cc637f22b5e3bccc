//! Carries a plan's rows to a write's sink, though they are not the table's own columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, TableReference, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};

use crate::async_method::async_method;
use crate::plan::Plan;
use crate::write::TableWrite;

/// `EXPLAIN` shows it as an insert into the `label`.
pub(super) fn write_rows(
    rows: LogicalPlan,
    write: TableWrite,
    label: String,
) -> Result<LogicalPlan> {
    let target = provider_as_source(Arc::new(Target(write, Arc::clone(rows.schema().inner()))));
    LogicalPlanBuilder::insert_into(rows, TableReference::bare(label), target, InsertOp::Append)?
        .build()
}

/// Takes whatever columns the write's sink wants.
#[derive(Debug)]
struct Target(TableWrite, SchemaRef);

impl Target {
    async fn plan_write(&self, session: &dyn Session, rows: Plan, _: InsertOp) -> Result<Plan> {
        self.0.plan(session, rows).await
    }

    async fn refuse_scan(
        &self,
        _: &dyn Session,
        _: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        internal_err!("A write's target is being read")
    }
}

impl TableProvider for Target {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.1)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async_method!(scan for Target => refuse_scan);

    async_method! {
        fn insert_into<'s>(session: &'s dyn Session, rows: Plan, op: InsertOp) -> Result<Plan>,
        for Target => plan_write
    }
}
