//! A lake on a watched store, beside a stock session that holds the same rows in memory.

#[cfg(feature = "delta")]
pub(crate) mod delta_log;
pub(crate) mod files;
pub(crate) mod flaky;
pub(crate) mod footers;
#[cfg(feature = "iceberg")]
pub(crate) mod iceberg;
#[cfg(feature = "catalogs")]
pub(crate) mod metastore;
pub(crate) mod provider;
pub(crate) mod reference;
pub(crate) mod s3;
pub(crate) mod shapes;
pub(crate) mod spy;

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_dpp::{
    DppOptions, PruningMonitor, Query, ResolvingQueryPlanner, SessionContextExt,
    SessionStateBuilderExt,
};
use object_store::ObjectStore;
use object_store::memory::InMemory;

use files::{batch_of, parquet, put, sorted_rows, write_table};
use spy::{Log, Spy};

pub(crate) const ORIGIN: &str = "spy://lake";

/// Fails a test that hangs.
pub(crate) async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work)
        .await
        .expect("the query hangs")
}

pub(crate) async fn try_rows(ctx: &SessionContext, sql: &str) -> Result<Vec<String>> {
    in_time(async { Ok(sorted_rows(&ctx.sql(sql).await?.collect().await?)) }).await
}

/// Runs `sql` as `dpp` does: again, whenever a table has learnt from a file.
pub(crate) async fn run_learning(ctx: &SessionContext, sql: &str) -> Result<Vec<RecordBatch>> {
    let statement = ctx.parse_statements(sql).remove(0)?;
    in_time(Query::new(ctx, statement).collect()).await
}

pub(crate) async fn rows(ctx: &SessionContext, sql: &str) -> Vec<String> {
    try_rows(ctx, sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}: {error}"))
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "'{part}' is missing from:\n{text}");
    }
}

/// The sum of a metric over a plan that has run.
pub(crate) fn metric(plan: &Arc<dyn ExecutionPlan>, name: &str) -> usize {
    let own = plan
        .metrics()
        .and_then(|metrics: MetricsSet| metrics.sum_by_name(name));
    let below = plan.children().into_iter().map(|child| metric(child, name));
    own.map_or(0, |value| value.as_usize()) + below.sum::<usize>()
}

/// The rows that the nodes of this `kind` have yielded.
pub(crate) fn rows_of(plan: &Arc<dyn ExecutionPlan>, kind: &str) -> usize {
    let own = plan
        .metrics()
        .and_then(|metrics| metrics.output_rows())
        .filter(|_| plan.name() == kind);
    own.unwrap_or(0)
        + plan
            .children()
            .into_iter()
            .map(|child| rows_of(child, kind))
            .sum::<usize>()
}

pub(crate) struct Lake {
    pub(crate) ctx: SessionContext,
    pub(crate) reference: SessionContext,
    pub(crate) store: Arc<Spy>,
    pub(crate) monitor: Arc<PruningMonitor>,
}

impl Lake {
    pub(crate) fn new() -> Self {
        Self::with(Arc::new(InMemory::new()), |builder| builder)
    }

    pub(crate) fn with(
        store: Arc<dyn ObjectStore>,
        customize: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder,
    ) -> Self {
        let monitor = Arc::new(PruningMonitor::default());
        let mut options = DppOptions::default();
        // Every read is then a request, which the store can count or fail.
        options.file_cache_size = 0;
        let config = SessionConfig::new()
            .with_option_extension(options)
            .with_target_partitions(2)
            .with_information_schema(true);
        let builder = SessionStateBuilder::new()
            .with_config(config.with_extension(Arc::clone(&monitor)))
            .with_default_features()
            .with_dynamic_partition_pruning();
        let ctx = SessionContext::new_with_state(customize(builder).build());
        let store = Arc::new(Spy::new(store));
        ctx.register_object_store(&ORIGIN.parse().unwrap(), Arc::clone(&store) as _);
        Self {
            ctx,
            reference: reference::session(),
            store,
            monitor,
        }
    }

    /// The tables of `shapes.toml`.
    pub(crate) async fn shapes() -> Self {
        Self::new().with_shapes().await
    }

    pub(crate) async fn with_shapes(self) -> Self {
        for (name, batch, levels) in shapes::tables().await {
            self.add(name, batch, levels).await;
        }
        self
    }

    pub(crate) async fn add(&self, name: &str, batch: RecordBatch, levels: usize) {
        write_table(self.store.as_ref(), name, &batch, levels).await;
        self.reference.register_batch(name, batch).unwrap();
        self.create(name, "").await.unwrap();
    }

    /// Opens the folder `name` as the Parquet table of that name.
    pub(crate) async fn create(&self, name: &str, clauses: &str) -> Result<()> {
        let sql = format!(
            "CREATE EXTERNAL TABLE {name} {clauses} STORED AS PARQUET LOCATION '{ORIGIN}/{name}/'"
        );
        try_rows(&self.ctx, &sql).await.map(drop)
    }

    /// Makes `t` anew, from the folder `name`.
    pub(crate) async fn open(&self, name: &str, clauses: &str) -> Result<()> {
        let sql =
            format!("CREATE OR REPLACE EXTERNAL TABLE t {clauses} LOCATION '{ORIGIN}/{name}'");
        try_rows(&self.ctx, &sql).await.map(drop)
    }

    /// The rows of `sql` over the folder `name` as `t`, or the first error on the way.
    pub(crate) async fn read(
        &self,
        name: &str,
        clauses: &str,
        sql: &str,
    ) -> Result<Vec<String>, String> {
        let rows = async {
            self.open(name, clauses).await?;
            try_rows(&self.ctx, sql).await
        };
        rows.await.map_err(|error| error.to_string())
    }

    pub(crate) async fn put_bytes(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        put(self.store.as_ref(), path, bytes).await;
    }

    /// Writes the rows of `sql` as one Parquet file.
    pub(crate) async fn put(&self, path: &str, sql: &str) {
        put(self.store.as_ref(), path, parquet(&batch_of(sql).await)).await;
    }

    /// The path of every file, in order.
    pub(crate) async fn files(&self) -> Vec<String> {
        files::paths(self.store.as_ref()).await
    }

    /// The folder of every file, in order.
    pub(crate) async fn folders(&self) -> Vec<String> {
        let files = self.files().await;
        files
            .iter()
            .map(|file| file.rsplit_once('/').unwrap().0.to_owned())
            .collect()
    }

    pub(crate) async fn set(&self, setting: &str) {
        self.rows(&format!("SET {setting}")).await;
    }

    pub(crate) async fn rows(&self, sql: &str) -> Vec<String> {
        rows(&self.ctx, sql).await
    }

    pub(crate) async fn learning(&self, sql: &str) -> Result<Vec<String>, String> {
        let batches = run_learning(&self.ctx, sql).await;
        Ok(sorted_rows(&batches.map_err(|error| error.to_string())?))
    }

    pub(crate) async fn error(&self, sql: &str) -> String {
        try_rows(&self.ctx, sql).await.expect_err(sql).to_string()
    }

    pub(crate) async fn plan(&self, sql: &str) -> Arc<dyn ExecutionPlan> {
        self.ctx
            .sql(sql)
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap()
    }

    /// Checks the answer against stock DataFusion's. Returns the requests and the finished plan.
    pub(crate) async fn check(&self, sql: &str) -> (Log, Arc<dyn ExecutionPlan>) {
        self.store.take();
        let plan = in_time(self.plan(sql)).await;
        let batches = in_time(collect(Arc::clone(&plan), self.ctx.task_ctx())).await;
        let batches = batches.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_eq!(
            sorted_rows(&batches),
            rows(&self.reference, &reference::inlined(sql)).await,
            "{sql}"
        );
        (self.store.take(), plan)
    }

    /// Checks the answer, and returns how many partitions were listed or read.
    pub(crate) async fn touched(&self, sql: &str) -> usize {
        self.check(sql).await.0.partitions().len()
    }
}

/// A session whose planner leaves only stock nodes, as on a coordinator.
pub(crate) fn resolving_lake() -> Lake {
    let planner = Arc::new(ResolvingQueryPlanner::new());
    Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_query_planner(planner)
    })
}
