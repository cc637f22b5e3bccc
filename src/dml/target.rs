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
    into_target(rows, Sink::Files(Box::new(write)), label)
}

/// The same, for the node that `sink` puts above the rows.
pub(super) fn send_rows(
    rows: LogicalPlan,
    label: String,
    sink: impl Fn(Plan) -> Plan + Send + Sync + 'static,
) -> Result<LogicalPlan> {
    into_target(rows, Sink::Other(Box::new(sink)), label)
}

fn into_target(rows: LogicalPlan, sink: Sink, label: String) -> Result<LogicalPlan> {
    let target = provider_as_source(Arc::new(Target(sink, Arc::clone(rows.schema().inner()))));
    LogicalPlanBuilder::insert_into(rows, TableReference::bare(label), target, InsertOp::Append)?
        .build()
}

enum Sink {
    Files(Box<TableWrite>),
    Other(Box<dyn Fn(Plan) -> Plan + Send + Sync>),
}

/// Takes whatever columns the write's sink wants.
struct Target(Sink, SchemaRef);

impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Target")
    }
}

impl Target {
    async fn plan_write(&self, session: &dyn Session, rows: Plan, _: InsertOp) -> Result<Plan> {
        match &self.0 {
            Sink::Files(write) => write.plan(session, rows).await,
            Sink::Other(sink) => Ok(sink(rows)),
        }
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
