//! A planned statement, and its runs.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_pyarrow::PyArrowType;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::SessionContext;
use datafusion_dpp::PruningReport;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::plain::{plain_schema, with_schema};
use crate::runtime::{Owned, wait_for, wait_for_write};

#[pyclass(frozen, module = "datafusion_dpp._native")]
pub(crate) struct Query {
    query: Owned<datafusion_dpp::Query>,
    /// The session, if the statement writes.
    writer: Owned<Option<SessionContext>>,
}

impl Query {
    pub(crate) async fn try_new(query: datafusion_dpp::Query, ctx: SessionContext) -> Result<Self> {
        let frame = query.frame().await?;
        let plan = match frame.logical_plan() {
            LogicalPlan::Analyze(analyze) => &analyze.input,
            plan => plan,
        };
        let writes = matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Copy(_));
        Ok(Self {
            query: Owned::new(query),
            writer: Owned::new(writes.then_some(ctx)),
        })
    }
}

#[pymethods]
impl Query {
    fn writes(&self) -> PyResult<bool> {
        Ok(self.writer.get()?.is_some())
    }

    fn columns(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let query = self.query.get()?.clone();
        wait_for(py, async move {
            let frame = query.frame().await?;
            Ok(frame
                .schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect())
        })
    }

    /// Starts a run, and reads its first `batches`, or all. Up to then the statement can start again.
    fn start(&self, py: Python<'_>, batches: Option<usize>, limit: Option<usize>) -> PyResult<Run> {
        let query = limit
            .into_iter()
            .fold(self.query.get()?.clone(), datafusion_dpp::Query::with_limit);
        let begin = move |plan: Arc<dyn ExecutionPlan>, rows: SendableRecordBatchStream| async move {
            let schema = plain_schema(&plan.schema());
            let plain = Arc::clone(&schema);
            let mut rest = rows
                .map(move |batch| with_schema(&batch?, Arc::clone(&plain)))
                .fuse()
                .boxed();
            let first = rest
                .by_ref()
                .take(batches.unwrap_or(usize::MAX))
                .try_collect()
                .await?;
            let state = State {
                plan: Some(plan),
                first,
                rest: Some(rest),
                report: PruningReport::default(),
            };
            Ok(Run {
                schema,
                state: Owned::new(Mutex::new(state)),
            })
        };
        let run = async move { query.run(begin).await };
        match self.writer.get()?.clone() {
            Some(session) => wait_for_write(py, run, session),
            None => wait_for(py, run),
        }
    }
}

#[pyclass(frozen, module = "datafusion_dpp._native")]
pub(crate) struct Run {
    schema: SchemaRef,
    state: Owned<Mutex<State>>,
}

struct State {
    /// `None` once the run is closed, since a plan keeps the memory of its joins.
    plan: Option<Arc<dyn ExecutionPlan>>,
    /// The batches that were read at the start, and have not been taken yet.
    first: VecDeque<RecordBatch>,
    /// `None` while a batch is awaited, and after the last one.
    rest: Option<BoxStream<'static, Result<RecordBatch>>>,
    /// The report of the closed run.
    report: PruningReport,
}

#[pymethods]
impl Run {
    fn schema(&self) -> PyArrowType<Schema> {
        PyArrowType(Schema::clone(&self.schema))
    }

    fn plan(&self) -> PyResult<String> {
        let plan = self.state.get()?.lock().plan.clone();
        Ok(plan
            .map(|plan| displayable(plan.as_ref()).indent(true).to_string())
            .unwrap_or_default())
    }

    fn next_batch(&self, py: Python<'_>) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        if let Some(batch) = self.state.get()?.lock().first.pop_front() {
            return Ok(Some(PyArrowType(batch)));
        }
        let Some(mut rest) = self.state.get()?.lock().rest.take() else {
            return Ok(None);
        };
        let next = wait_for(py, async move {
            Ok(rest.try_next().await?.map(|batch| (batch, rest)))
        })?;
        let (batch, rest) = next.unzip();
        self.state.get()?.lock().rest = rest;
        Ok(batch.map(PyArrowType))
    }

    /// Stops the query, and keeps only its report.
    fn close(&self) {
        if let Ok(state) = self.state.get() {
            let mut state = state.lock();
            if let Some(plan) = state.plan.take() {
                state.report = PruningReport::of(&plan);
                drop(Owned::new((plan, state.rest.take())));
            }
        }
    }

    fn pruning(&self) -> PyResult<([usize; 7], Vec<String>)> {
        let state = self.state.get()?.lock();
        let report = state
            .plan
            .as_ref()
            .map_or_else(|| state.report.clone(), PruningReport::of);
        let total = report.total();
        let reasons = report.tables.iter().flat_map(|table| {
            table
                .not_pruned
                .iter()
                .map(|reason| format!("{}: {reason}", table.name))
        });
        Ok((
            [
                total.directories_seen,
                total.directories_kept,
                total.listings,
                total.files_selected,
                total.files_skipped,
                total.row_groups_skipped,
                total.bytes_skipped,
            ],
            reasons.collect(),
        ))
    }
}
