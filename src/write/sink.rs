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

use super::commit::{Commit, Replacement, replace_file};
use super::journal::Journal;
use super::router::route;
use super::running::{register, stopped};
use super::staging::Staging;
use super::target::{Target, Verb};
use super::times::choose_units;
use super::writers::Writers;
use crate::error::with_path;
use crate::format::FileSinks;
use crate::index::{WriteId, check_unmanaged, for_writing};
use crate::metrics::counter;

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
        let (location, verb) = (self.target.location(), self.target.verb());
        check_unmanaged(location, &context.runtime_env()).await?;
        let journal = Journal::try_new(location, context)?;
        let id = WriteId::new(verb != Verb::Insert);
        let bytes_written = counter(&self.metrics, "bytes_written");
        let staging = Arc::new(Staging::new(
            Arc::clone(&journal.store),
            location,
            &id,
            bytes_written,
        ));

        // The task outlives this future on purpose. A write that is cancelled early must still be
        // cleaned up, and one that is cancelled late must not stop halfway through its commit.
        let (begun, has_begun) = oneshot::channel();
        let (report, written) = oneshot::channel();
        let (_awaited, running) = register(&id);
        let ending = end(
            journal,
            id.clone(),
            verb,
            Arc::clone(&staging),
            begun,
            written,
        );
        let target = Arc::clone(&self.target);
        let ending = tokio::spawn(async move {
            let outcome = ending.await;
            target.end();
            drop(running);
            outcome
        });

        let mut count = 0;
        if has_begun.await.is_ok() {
            let writing = async {
                let placement = self.target.begin(context).await?;
                let (rows, sinks) = self.with_portable_times(rows, context).await?;
                let writers =
                    Writers::new(&sinks, &id, &staging, &placement, &self.metrics, context);
                count = route(rows, self.target.as_ref(), writers, context).await?;
                placement.replacement().await
            };
            let _ = report.send(writing.await.map_err(|error| staging.cause_of(error)));
        }
        ending
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
            .map_err(|error| with_path(error, self.target.location()))?;
        Ok(count)
    }

    async fn with_portable_times(
        &self,
        rows: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<(SendableRecordBatchStream, FileSinks)> {
        let sinks = &self.sinks;
        if self.target.has_stored_types() || sinks.with_schema(sinks.schema()).is_none() {
            return Ok((rows, sinks.clone()));
        }
        let (rows, schema) = choose_units(rows, sinks.schema(), context).await?;
        let changed = sinks
            .with_schema(&schema)
            .filter(|_| schema != *sinks.schema());
        Ok((rows, changed.unwrap_or_else(|| sinks.clone())))
    }
}

/// Begins a write, and commits it or takes it back once its files are `written`.
async fn end(
    journal: Journal,
    id: WriteId,
    verb: Verb,
    staging: Arc<Staging>,
    begun: oneshot::Sender<()>,
    written: oneshot::Receiver<Result<Replacement>>,
) -> Result<()> {
    let written = async {
        let _ = begun.send(());
        tokio::select! {
            biased;
            () = stopped() => exec_err!("The write was cancelled, since the process is stopping"),
            written = written => written.unwrap_or_else(|_| exec_err!("The write was cancelled")),
        }
    };
    if journal.location.file().is_some() {
        let written = written.await;
        return replace_file(&journal, staging.close().await, written.map(drop)).await;
    }
    let replaces = matches!(verb, Verb::Overwrite | Verb::Delete);
    let commit = Commit::begin(journal, id, replaces).await?;
    let written = written.await;
    commit.finish(staging.close().await, written).await
}

impl DisplayAs for PartitionedSink {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "PartitionedSink({} {})",
            self.target.verb().words(),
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
        let (verb, location) = (self.target.verb().words(), self.target.location());
        let outcome = self.write(rows, context).await;
        outcome.map_err(|error| for_writing(error).context(format!("Cannot {verb} {location}")))
    }
}
