//! The sink that runs a transaction from beginning to end.

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_err};
use datafusion::datasource::sink::DataSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::{FutureExt, StreamExt};
use object_store::ObjectStore;
use tokio::sync::oneshot;

use super::removals::{Destination, Marks, Removals};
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
    /// Set if the write can remove files.
    pub(super) removals: Option<Removals>,
    /// The values of a partition that an overwrite replaces even if it gets no row.
    pub(super) cleared: Option<Vec<ScalarValue>>,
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
        let (_awaited, running) = register(transaction.id(), context);
        let ending = tokio::spawn(async move {
            if let failed @ Err(_) = transaction.start().await {
                running.note(&failed);
                return failed;
            }
            let _ = started.send(());
            let written = tokio::select! {
                biased;
                () = running.cancelled() => None,
                written = written => written.ok(),
            };
            let ended = transaction
                .end(written.unwrap_or_else(|| exec_err!("The write was cancelled")))
                .await;
            running.note(&ended);
            ended
        });

        // The query begins while the write is announced. Only its first file must wait for that.
        let (schema, mut rows, mut count) = (rows.schema(), rows.peekable(), 0);
        let has_started = tokio::select! {
            biased;
            started = has_started => started.is_ok(),
            never = std::pin::Pin::new(&mut rows).peek().then(|_| pending()) => never,
        };
        if has_started {
            let rows = Box::pin(RecordBatchStreamAdapter::new(schema, rows));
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
        let mut marks = None;
        if self.intent.changes_rows() {
            let (marked, new_rows) = Marks::split(rows, context)?;
            (marks, rows) = (Some(marked), new_rows);
        }
        let (rows, sinks) = self.with_portable_times(rows, context).await?;
        let writers = Writers::new(
            &sinks,
            &self.transaction,
            Arc::clone(&store),
            &self.metrics,
            context,
        );
        let mut count = route(rows, &self.shape, writers, context).await?;
        if let Some(values) = &self.cleared {
            self.transaction.clear_partition(values).await?;
        }
        if let Some(removals) = &self.removals {
            let files_written = counter(&self.metrics, "files_written");
            let to = Destination {
                transaction: self.transaction.as_ref(),
                store: &store,
                context,
                files_written,
            };
            if let Some(marks) = marks {
                count = removals.apply(&marks, &to).await?;
            }
            removals.keep_columns(&to).await?;
        }
        Ok(count)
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
