//! A planned statement, and its runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow_pyarrow::PyArrowType;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use datafusion_dpp::PruningReport;
use futures::TryStreamExt;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::plain::{plain_schema, with_schema};
use crate::runtime::{Owned, wait_for, wait_for_write};
use crate::statement::Planned;

#[pyclass(frozen, module = "datafusion_dpp._native")]
pub(crate) struct Query {
    planned: Owned<Arc<Planned>>,
    writes: bool,
}

impl Query {
    pub(crate) async fn try_new(planned: Planned) -> Result<Self> {
        let (frame, _) = planned.frame().await?;
        let plan = match frame.logical_plan() {
            LogicalPlan::Analyze(analyze) => &analyze.input,
            plan => plan,
        };
        Ok(Self {
            writes: matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Copy(_)),
            planned: Owned::new(Arc::new(planned)),
        })
    }
}

#[pymethods]
impl Query {
    fn writes(&self) -> bool {
        self.writes
    }

    fn columns(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let planned = Arc::clone(self.planned.get()?);
        wait_for(py, async move {
            let (frame, _) = planned.frame().await?;
            let fields = frame.schema().fields().iter();
            Ok(fields.map(|field| field.name().clone()).collect())
        })
    }

    /// Nothing is read before the run's first batch is asked for.
    fn start(&self, py: Python<'_>, limit: Option<usize>) -> PyResult<Run> {
        let planned = Arc::clone(self.planned.get()?);
        let is_outdated = Arc::new(AtomicBool::new(false));
        let outdated = Arc::clone(&is_outdated);
        let (schema, state) = wait_for(py, async move {
            let (mut frame, lessons) = planned.frame().await?;
            let takes_a_limit = !matches!(
                frame.logical_plan(),
                LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::DescribeTable(_)
            );
            if limit.is_some() && takes_a_limit {
                frame = frame.limit(0, limit)?;
            }
            let plan = frame.create_physical_plan().await?;
            let (schema, context) = (plain_schema(&plan.schema()), Arc::new(frame.task_ctx()));
            let executed = Arc::clone(&plan);
            let batches = futures::stream::once(async move { execute_stream(executed, context) })
                .try_flatten()
                .inspect_err(move |error| {
                    outdated.store(planned.learn_from(error, lessons), Relaxed)
                });
            let batches = Box::pin(RecordBatchStreamAdapter::new(plan.schema(), batches));
            Ok((
                schema,
                State {
                    plan: Some(plan),
                    batches: Some(batches),
                    report: PruningReport::default(),
                },
            ))
        })?;
        Ok(Run {
            schema,
            writes: self.writes,
            is_outdated,
            state: Owned::new(Mutex::new(state)),
        })
    }
}

#[pyclass(frozen, module = "datafusion_dpp._native")]
pub(crate) struct Run {
    schema: SchemaRef,
    writes: bool,
    is_outdated: Arc<AtomicBool>,
    state: Owned<Mutex<State>>,
}

struct State {
    /// `None` once the run is closed, since a plan keeps the memory of its joins.
    plan: Option<Arc<dyn ExecutionPlan>>,
    /// `None` while a batch is awaited, and after the last one.
    batches: Option<SendableRecordBatchStream>,
    /// That of the closed run.
    report: PruningReport,
}

#[pymethods]
impl Run {
    fn schema(&self) -> PyArrowType<Schema> {
        PyArrowType(Schema::clone(&self.schema))
    }

    /// Whether the run has failed on a file that is gone, or from which its table has since learnt.
    fn is_outdated(&self) -> bool {
        self.is_outdated.load(Relaxed)
    }

    fn plan(&self) -> PyResult<String> {
        let plan = self.state.get()?.lock().plan.clone();
        Ok(plan
            .map(|plan| displayable(plan.as_ref()).indent(true).to_string())
            .unwrap_or_default())
    }

    fn next_batch(&self, py: Python<'_>) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        let Some(mut batches) = self.state.get()?.lock().batches.take() else {
            return Ok(None);
        };
        let schema = Arc::clone(&self.schema);
        let wait = if self.writes {
            wait_for_write
        } else {
            wait_for
        };
        let next = wait(py, async move {
            let batch = batches
                .try_next()
                .await?
                .map(|batch| with_schema(&batch, schema));
            Ok(batch.transpose()?.map(|batch| (batch, batches)))
        })?;
        let (batch, batches) = next.unzip();
        self.state.get()?.lock().batches = batches;
        Ok(batch.map(PyArrowType))
    }

    /// Stops the query, and keeps only its report.
    fn close(&self) {
        if let Ok(state) = self.state.get() {
            let mut state = state.lock();
            if let Some(plan) = state.plan.take() {
                state.report = PruningReport::of(&plan);
                drop(Owned::new((plan, state.batches.take())));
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
