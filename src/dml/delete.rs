//! `DELETE` as an ordinary plan, which is pruned like any query:
//!
//! ```text
//! DELETE FROM t WHERE condition   →   INSERT INTO <deleted rows of t> SELECT __file, __row FROM t WHERE condition
//! ```
//!
//! `TableProvider::delete_from` would not do, since it is told no subquery.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue, TableReference, internal_err, not_impl_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, col, lit};

use crate::async_method::async_method;
use crate::format::Wanted;
use crate::index::Intent;
use crate::plan::Plan;
use crate::scan::{FILE, ROW};
use crate::table::PartitionedListingTable;
use crate::write::TableWrite;

/// The plan that deletes the rows of `input` from `table`. `input` is as the SQL planner has made it.
pub(super) fn plan_delete(
    table: &PartitionedListingTable,
    input: &LogicalPlan,
) -> Result<LogicalPlan> {
    let write = table.write(Intent::Delete)?;
    let (condition, below) = match input {
        LogicalPlan::Filter(filter) => (filter.predicate.clone(), filter.input.as_ref()),
        other => (lit(true), other),
    };
    let name = match below {
        LogicalPlan::TableScan(scan) => &scan.table_name,
        LogicalPlan::SubqueryAlias(table) if let LogicalPlan::TableScan(_) = *table.input => {
            &table.alias
        }
        _ => return not_impl_err!("DELETE takes a WHERE clause, and no LIMIT"),
    };
    let is_stored = |column: &Column| table.file_schema().index_of(&column.name).is_ok();
    let mut reads_rows = condition.column_refs().into_iter().any(is_stored);
    input.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            if expr.is_volatile() {
                return not_impl_err!(
                    "DELETE needs a condition that gives one answer for a row, as random() does not"
                );
            }
            reads_rows |= expr.exists(|part| {
                Ok(matches!(part, Expr::OuterReferenceColumn(_, c) if is_stored(c)))
            })?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    // A condition on partition columns alone takes whole files, which then stay unopened.
    let (wanted, row) = match reads_rows {
        true => (Wanted::Named, col(ROW)),
        false => (Wanted::NoRows, lit(ScalarValue::Int64(None)).alias(ROW)),
    };
    let with_ids = provider_as_source(Arc::new(table.with_row_ids(wanted)));
    let rows = LogicalPlanBuilder::scan(name.clone(), with_ids, None)?;
    let ids = rows.filter(condition)?.project([col(FILE), row])?.build()?;
    let name = TableReference::bare(format!("deleted rows of {name}"));
    let target = provider_as_source(Arc::new(DeletedRowIds(
        write,
        Arc::clone(ids.schema().inner()),
    )));
    LogicalPlanBuilder::insert_into(ids, name, target, InsertOp::Append)?.build()
}

/// Takes the ids of the rows to delete, and so carries them to the write's sink.
#[derive(Debug)]
struct DeletedRowIds(TableWrite, SchemaRef);

impl DeletedRowIds {
    async fn plan_write(&self, session: &dyn Session, ids: Plan, _: InsertOp) -> Result<Plan> {
        self.0.plan(session, ids).await
    }

    async fn refuse_scan(
        &self,
        _: &dyn Session,
        _: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        internal_err!("The target of a DELETE is being read")
    }
}

impl TableProvider for DeletedRowIds {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.1)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async_method!(scan for DeletedRowIds => refuse_scan);

    async_method! {
        fn insert_into<'s>(session: &'s dyn Session, ids: Plan, op: InsertOp) -> Result<Plan>,
        for DeletedRowIds => plan_write
    }
}
