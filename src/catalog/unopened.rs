//! Stands for a table of a lake that cannot be opened.
//!
//! `information_schema` asks for every table, and gives up at the first error. So the lake answers
//! with this instead, and the error is raised only where a statement uses the table.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::sql::sqlparser::ast::TableFactor;

use crate::plan::Plan;

#[derive(Debug)]
pub(crate) struct UnopenedTable(pub(super) Arc<DataFusionError>);

impl UnopenedTable {
    /// If `table` is an [`UnopenedTable`], fails with the reason why it could not be opened.
    pub(super) fn check(table: &dyn TableProvider) -> Result<()> {
        table.downcast_ref::<Self>().map_or(Ok(()), Self::fail)
    }

    fn fail<T>(&self) -> Result<T> {
        Err(DataFusionError::Shared(Arc::clone(&self.0)))
    }
}

#[async_trait]
impl TableProvider for UnopenedTable {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        self.fail()
    }

    async fn insert_into(&self, _: &dyn Session, _: Plan, _: InsertOp) -> Result<Plan> {
        self.fail()
    }
}

/// Raises the cause before the planner can complain of the columns that the table seems to lack.
#[derive(Debug)]
pub(super) struct ReportUnopened;

impl RelationPlanner for ReportUnopened {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table {
            name, args: None, ..
        } = &relation
            && let Ok(reference) = context.object_name_to_table_reference(name.clone())
            && let Ok(source) = context.context_provider().get_table_source(reference)
            && let Ok(table) = source_as_provider(&source)
        {
            UnopenedTable::check(table.as_ref())?;
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}
