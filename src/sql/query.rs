//! Runs a statement to its end.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, ParamValues, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::execute::execute_statement;
use super::secrets::without_secrets;
use crate::index::{Replanner, Watches};
use crate::plan::Plan;

type Run = (Plan, SendableRecordBatchStream);

/// A statement that runs to its end, as in `dpp` and Python. It starts again if a table learns a column that its
/// samples lacked, or if another write replaces a file that it has listed.
///
/// ```
/// # use datafusion_dpp::datafusion::{self, prelude::*};
/// # use datafusion_dpp::{Query, SessionContextExt};
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// let ctx = SessionContext::new().with_dynamic_partition_pruning();
/// ctx.register_lake("data/lake").await?;
/// for statement in ctx.parse_statements("SELECT * FROM sales") {
///     let batches = Query::new(&ctx, statement?).collect().await?;
///     assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 21);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Query {
    ctx: SessionContext,
    statement: Arc<Statement>,
    params: Option<ParamValues>,
    limit: Option<usize>,
    /// The logical plan, until a run finds it outdated. Clones share it.
    planned: Arc<Mutex<Option<DataFrame>>>,
}

impl Query {
    /// A `statement` from [`parse_statements`](crate::SessionContextExt::parse_statements). Nothing is planned yet.
    pub fn new(ctx: &SessionContext, statement: Statement) -> Self {
        Self {
            ctx: ctx.clone(),
            statement: Arc::new(statement),
            params: None,
            limit: None,
            planned: Arc::default(),
        }
    }

    /// Gives values for `$name` or `$1`.
    pub fn with_params(self, params: impl Into<ParamValues>) -> Self {
        Self {
            params: Some(params.into()),
            planned: Arc::default(),
            ..self
        }
    }

    /// Has a query yield at most this many rows. An `EXPLAIN` stays whole.
    pub fn with_limit(mut self, rows: usize) -> Self {
        self.limit = Some(rows);
        self
    }

    /// Runs the statement, and returns all its rows.
    pub async fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.run(|_, rows| rows.try_collect()).await
    }

    /// Runs the statement, and hands its plan and its rows to `read`. Nothing is read before the rows are polled.
    ///
    /// If `read` returns an error that another run may not meet, it is called again, with all the rows. So it must
    /// pass no row on before it has the last. To stream rows instead, return the stream from `read`.
    pub async fn run<T, F: Future<Output = Result<T>>>(
        &self,
        mut read: impl FnMut(Plan, SendableRecordBatchStream) -> F,
    ) -> Result<T> {
        let mut replanner = Replanner::new();
        loop {
            let outcome = match self.start().await {
                Ok((plan, rows)) => read(plan, rows).await,
                Err(error) => Err(error),
            };
            match outcome {
                Err(error) if self.is_outdated(&error, &mut replanner) => {}
                outcome => return outcome,
            }
        }
    }

    /// Plans the statement, unless it has a plan already. A `CREATE`, `DROP` or `SET` takes effect here, once.
    ///
    /// Later runs read a Delta or Iceberg table at the version that it has now.
    pub async fn frame(&self) -> Result<DataFrame> {
        let mut replanner = Replanner::new();
        loop {
            match self.frame_at_first_try().await {
                Err(error) if self.is_outdated(&error, &mut replanner) => {}
                outcome => return outcome,
            }
        }
    }

    async fn frame_at_first_try(&self) -> Result<DataFrame> {
        if let Some(frame) = self.planned.lock().clone() {
            return Ok(frame);
        }
        let frame = execute_statement(
            &self.ctx,
            Statement::clone(&self.statement),
            self.params.clone(),
        );
        let frame = frame.boxed().await;
        let frame = frame.map_err(|error| without_secrets(error, &self.statement.to_string()))?;
        Ok(self.planned.lock().insert(frame).clone())
    }

    fn start(&self) -> BoxFuture<'_, Result<Run>> {
        async move {
            use LogicalPlan::{Analyze, Explain};
            let mut frame = self.frame_at_first_try().await?;
            if self.limit.is_some() && !matches!(frame.logical_plan(), Explain(_) | Analyze(_)) {
                frame = frame.limit(0, self.limit)?;
            }
            let plan = frame.create_physical_plan().await?;
            let context = Arc::new(frame.task_ctx());
            // A statement that was cancelled while it was being planned ends here.
            tokio::task::yield_now().await;
            let (this, executed) = (self.clone(), Arc::clone(&plan));
            let watches = Watches::awaited(&context);
            let confirmed = stream::once(async move { watches.confirm().await.map(|()| None) });
            let rows = stream::once(async move { execute_stream(executed, context) }).try_flatten();
            let rows = rows.chain(confirmed.filter_map(|none| ready(none.transpose())));
            // A stream that has left `run` cannot start again, but the next run gains from its error.
            let rows =
                rows.inspect_err(move |error| _ = this.is_outdated(error, &mut Replanner::new()));
            let rows = RecordBatchStreamAdapter::new(plan.schema(), rows);
            Ok((plan, Box::pin(rows) as _))
        }
        .boxed()
    }

    /// Whether a new plan may avoid `error`. If so, the old one is dropped.
    fn is_outdated(&self, error: &DataFusionError, replanner: &mut Replanner) -> bool {
        let is_outdated = replanner.learn_from(&self.ctx, error);
        self.planned.lock().take_if(|_| is_outdated);
        is_outdated
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").finish_non_exhaustive()
    }
}
