//! The sink that runs a write from beginning to end.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use tokio::sync::oneshot;

use super::commit::Commit;
use super::router::route;
use super::staging::Staging;
use super::target::Target;
use super::writers::Writers;
use crate::format::FileSinks;
use crate::metrics::counter;
use crate::settings::DppOptions;

#[derive(Debug)]
pub(super) struct PartitionedSink {
    pub(super) target: Arc<dyn Target>,
    sinks: FileSinks,
    schema: SchemaRef,
    metrics: ExecutionPlanMetricsSet,
}

impl PartitionedSink {
    pub(super) fn new(target: impl Target + 'static, sinks: FileSinks, schema: SchemaRef) -> Self {
        Self {
            target: Arc::new(target),
            sinks,
            schema,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    async fn write(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let location = self.target.location();
        let store = location.store(&context.runtime_env())?;
        let bytes_written = counter(&self.metrics, "bytes_written");
        let staging = Arc::new(Staging::new(
            Arc::clone(&store),
            location.is_local(),
            bytes_written,
        ));
        let commit = Commit {
            store,
            staging: Arc::clone(&staging),
            location: location.clone(),
            concurrency: DppOptions::of(context.session_config().options())
                .list_concurrency
                .max(1),
        };

        // The task outlives this future on purpose. A write that is cancelled early must still be
        // cleaned up, and one that is cancelled late must not stop halfway through its commit.
        let (report, written) = oneshot::channel();
        let target = Arc::clone(&self.target);
        let ending = tokio::spawn(async move {
            let written = written
                .await
                .unwrap_or_else(|_| exec_err!("The write was cancelled"));
            let outcome = commit.finish(written).await;
            target.end();
            outcome
        });

        let mut count = 0;
        let writing = async {
            let placement = self.target.begin(context).await?;
            let writers = Writers::new(&self.sinks, &staging, &placement, &self.metrics, context);
            count = route(rows, self.target.as_ref(), writers, context).await?;
            Ok(placement.replaced())
        };
        let _ = report.send(writing.await.map_err(|error| staging.cause_of(error)));
        ending
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        Ok(count)
    }
}

impl DisplayAs for PartitionedSink {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "PartitionedSink({} {})",
            self.target.verb(),
            self.target.location()
        )
    }
}

#[async_trait]
impl DataSink for PartitionedSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let (verb, location) = (self.target.verb(), self.target.location());
        let outcome = self.write(rows, context).await;
        outcome.map_err(|error| error.context(format!("Cannot {verb} {location}")))
    }
}
