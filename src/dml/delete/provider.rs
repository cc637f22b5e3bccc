//! Carries a `DELETE` through planning as the scan of a table whose one row is its count.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, not_impl_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;

use super::condition::Condition;
use super::deletion::Deletion;
use crate::async_method::async_method;
use crate::table::PartitionedListingTable;
use crate::write::Change;

/// The plan that deletes the rows of `input` from `table`.
pub(crate) fn plan_delete(
    table: &PartitionedListingTable,
    input: &LogicalPlan,
) -> Result<LogicalPlan> {
    // A table that cannot be changed is refused before it is read.
    table.insert(Change::Delete(Default::default()))?;
    let condition = Condition::try_new(input)?;
    let name = format!("DELETE FROM {}", condition.scan.table_name);
    let delete = Delete {
        table: table.clone(),
        condition,
        schema: Arc::new(Schema::new(vec![Field::new(
            "count",
            DataType::UInt64,
            true,
        )])),
    };
    let name = datafusion::common::TableReference::bare(name);
    let scan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(delete)), None)?;
    scan.project([datafusion::logical_expr::col("count").alias("count")])?
        .build()
}

#[derive(Debug)]
struct Delete {
    table: PartitionedListingTable,
    condition: Condition,
    schema: SchemaRef,
}

impl Delete {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return not_impl_err!("DELETE needs a SessionState to plan its queries with");
        };
        let deletion = Deletion {
            table: self.table.clone(),
            condition: self.condition.clone(),
            state: state.clone(),
        };
        let count = Arc::new(DeletedRows(Arc::new(deletion), self.schema()));
        let table = StreamingTable::try_new(self.schema(), vec![count])?;
        table.scan(session, projection, &[], None).await
    }
}

impl TableProvider for Delete {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async_method!(scan for Delete => plan_scan);
}

#[derive(Debug)]
struct DeletedRows(Arc<Deletion>, SchemaRef);

impl PartitionStream for DeletedRows {
    fn schema(&self) -> &SchemaRef {
        &self.1
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (deletion, schema) = (Arc::clone(&self.0), Arc::clone(&self.1));
        let row = futures::stream::once(async move {
            let count = UInt64Array::from(vec![deletion.run(&context).await?]);
            Ok(RecordBatch::try_new(schema, vec![Arc::new(count)])?)
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.1), row))
    }
}
