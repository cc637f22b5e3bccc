//! The sink that runs a transaction from beginning to end.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use object_store::ObjectStore;
use tokio::sync::oneshot;

use super::removals::Removals;
use super::router::route;
use super::shape::Shape;
use super::times::choose_units;
use super::writers::Writers;
use crate::error::with_path;
use crate::format::FileSinks;
use crate::index::{Intent, Transaction, register};
use crate::metrics::counter;

#[derive(Debug)]
pub(super) struct PartitionedSink {
    pub(super) transaction: Arc<dyn Transaction>,
    pub(super) intent: Intent,
    pub(super) shape: Shape,
    pub(super) sinks: FileSinks,
    /// The columns of the input.
    pub(super) schema: SchemaRef,
    /// Set if the input has the ids of rows to remove, in place of new rows.
    pub(super) removals: Option<Removals>,
    pub(super) metrics: ExecutionPlanMetricsSet,
    pub(super) has_run: AtomicBool,
}

impl PartitionedSink {
    async fn run(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        if self.has_run.swap(true, Relaxed) {
            return exec_err!("The plan of a write can run only once. Plan the statement again");
        }
        let transaction = Arc::clone(&self.transaction);
        let store = transaction
            .prepare(context, counter(&self.metrics, "bytes_written"))
            .await?;

        // The task outlives this future on purpose. A write that is cancelled early must still be
        // undone, and one that is cancelled late must not stop halfway through its commit.
        let (started, has_started) = oneshot::channel();
        let (mut report, written) = oneshot::channel();
        let (_awaited, running) = register(transaction.id(), context.session_id());
        let ending = tokio::spawn(async move {
            transaction.start().await?;
            let _ = started.send(());
            let written = tokio::select! {
                biased;
                () = running.cancelled() => None,
                written = written => written.ok(),
            };
            transaction
                .end(written.unwrap_or_else(|| exec_err!("The write was cancelled")))
                .await
        });

        let mut count = 0;
        if has_started.await.is_ok() {
            tokio::select! {
                written = self.write(rows, store, context) => drop(report.send(written.map(|rows| count = rows))),
                () = report.closed() => {}
            }
        }
        let ended = ending
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
        ended
            .map(|()| count)
            .map_err(|error| with_path(error, &self.shape.location))
    }

    /// Writes the new files, and returns the number of rows that the statement reports.
    async fn write(
        &self,
        mut rows: SendableRecordBatchStream,
        store: Arc<dyn ObjectStore>,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let mut removed = None;
        if let Some(removals) = &self.removals {
            let (count, spared) = removals
                .apply(rows, self.transaction.as_ref(), context)
                .await?;
            (removed, rows) = (Some(count), spared);
        }
        let (rows, sinks) = self.with_portable_times(rows, context).await?;
        let writers = Writers::new(&sinks, &self.transaction, store, &self.metrics, context);
        let written = route(rows, &self.shape, writers, context).await?;
        Ok(removed.unwrap_or(written))
    }

    async fn with_portable_times(
        &self,
        rows: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<(SendableRecordBatchStream, FileSinks)> {
        let sinks = &self.sinks;
        let table = self.shape.table.as_ref();
        let keeps_types = table.is_some_and(|table| table.inferred.has_file_types);
        if keeps_types || sinks.with_schema(sinks.schema()).is_none() {
            return Ok((rows, sinks.clone()));
        }
        let (rows, schema) = choose_units(rows, sinks.schema(), context).await?;
        let changed = sinks
            .with_schema(&schema)
            .filter(|_| schema != *sinks.schema());
        Ok((rows, changed.unwrap_or_else(|| sinks.clone())))
    }
}

impl DisplayAs for PartitionedSink {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "PartitionedSink({} {})",
            self.intent.words(),
            self.shape.location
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
        let (verb, location) = (self.intent.words(), &self.shape.location);
        let outcome = self.run(rows, context).await;
        outcome.map_err(|error| error.context(format!("Cannot {verb} {location}")))
    }
}
