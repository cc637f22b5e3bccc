//! Failures, cancellation, memory, and plans that run more than once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use datafusion_dpp::KeyCollectExec;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use object_store::memory::InMemory;

use crate::support::files::{batch_of, sorted_rows};
use crate::support::{Lake, assert_mentions, in_time, metric, rows};

const FOUR_DAYS: &str = "SELECT id FROM f JOIN d ON p = k WHERE grp = 3";

/// Each way in which a join may poll its inputs.
const JOIN_SETTINGS: [&str; 3] = [
    "datafusion.optimizer.prefer_hash_join = true",
    "datafusion.optimizer.join_reordering = false",
    "datafusion.optimizer.prefer_hash_join = false",
];

fn register(
    lake: &Lake,
    name: &str,
    volatility: Volatility,
    body: impl Fn(&ColumnarValue) -> Result<ColumnarValue> + Send + Sync + 'static,
) {
    let body = Arc::new(move |args: &[ColumnarValue]| body(&args[0]));
    lake.ctx.register_udf(create_udf(
        name,
        vec![DataType::Int64],
        DataType::Int64,
        volatility,
        body,
    ));
}

#[tokio::test]
async fn a_source_that_fails_midway_fails_the_query() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.execution.batch_size = 4").await;
    for setting in JOIN_SETTINGS {
        lake.set(setting).await;
        let error = lake
            .error("SELECT id FROM f JOIN d ON p = k WHERE 100 / (k - 30) < 0")
            .await;
        assert_mentions(&error, &["Divide by zero"]);
    }
}

#[tokio::test]
async fn a_panic_while_testing_directories_is_an_error_not_a_hang() {
    let lake = Lake::shapes().await;
    register(&lake, "boom", Volatility::Immutable, |_| {
        panic!("expected by the test")
    });
    assert_mentions(
        &lake.error("SELECT id FROM f JOIN d ON boom(p) = k").await,
        &["panicked"],
    );
}

#[tokio::test]
async fn a_limit_above_the_join_ends_the_query() {
    let lake = Lake::shapes().await;
    let all = rows(&lake.reference, FOUR_DAYS).await;
    for setting in JOIN_SETTINGS {
        lake.set(setting).await;
        let some = lake.rows(&format!("{FOUR_DAYS} LIMIT 5")).await;
        assert_eq!(some.len(), 5);
        assert!(some.iter().all(|row| all.contains(row)));
    }
}

#[tokio::test]
async fn a_dropped_query_leaves_no_task_and_no_reserved_memory() {
    let lake = Lake::shapes().await;
    let runtime = tokio::runtime::Handle::current();
    let pool = Arc::clone(&lake.ctx.runtime_env().memory_pool);
    lake.set("datafusion.execution.batch_size = 2").await;
    let sql = "SELECT f.id FROM f JOIN (SELECT * FROM f2 WHERE p < 10) f2 ON f.p = f2.id / 10";
    // First the source stalls with rows buffered, then the scan with files open.
    for stalled in ["f2/p=9/", "f/p=5/"] {
        for setting in JOIN_SETTINGS {
            lake.set(setting).await;
            lake.store.faults.lock().stalling = Some(stalled);
            lake.store.take();
            let plan = lake.plan(sql).await;
            let mut stream = execute_stream(plan, lake.ctx.task_ctx()).unwrap();
            for _ in 0..500 {
                assert!(!matches!(
                    stream.next().now_or_never(),
                    Some(None | Some(Err(_)))
                ));
                tokio::task::yield_now().await;
            }
            assert!(
                lake.store.is_reading() && pool.reserved() > 0,
                "{stalled}, {setting}"
            );

            drop(stream);
            in_time(async {
                while runtime.metrics().num_alive_tasks() > 0 {
                    tokio::task::yield_now().await;
                }
            })
            .await;
            assert_eq!(pool.reserved(), 0);
        }
    }
}

#[tokio::test]
async fn a_memory_pool_smaller_than_the_source_only_stops_pruning() {
    let pool = Arc::new(GreedyMemoryPool::new(300_000));
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(pool)
        .build_arc()
        .unwrap();
    let lake = Lake::with(Arc::new(InMemory::new()), |b| b.with_runtime_env(runtime));
    let lake = lake.with_shapes().await;
    lake.add(
        "many",
        batch_of("SELECT n % 3 AS k FROM range(100000) a(n)").await,
        0,
    )
    .await;
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake.set("datafusion.execution.batch_size = 1000").await;

    let (log, plan) = lake
        .check("SELECT count(*), sum(id) FROM f JOIN many ON p = k")
        .await;
    assert_eq!(metric(&plan, "memory_limit_hit"), 1);
    assert_eq!(log.partitions().len(), 40);
}

#[tokio::test]
async fn a_volatile_source_runs_once_and_joins_the_rows_that_pruned() {
    let lake = Lake::shapes().await;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    register(&lake, "next_key", Volatility::Volatile, move |_| {
        Ok(ColumnarValue::Scalar(
            (counter.fetch_add(1, SeqCst) as i64 + 1).into(),
        ))
    });
    for (run, setting) in (1..).zip(JOIN_SETTINGS) {
        lake.set(setting).await;
        lake.store.take();
        let sql = "SELECT p, count(*) FROM f JOIN (SELECT next_key(max(k)) AS k FROM d) ON p = k GROUP BY p";
        assert_eq!(lake.rows(sql).await, [format!("{run}|3")]);
        assert_eq!(calls.load(SeqCst), run);
        assert_eq!(lake.store.take().partitions().len(), 1);
    }
}

#[tokio::test]
async fn a_volatile_expression_of_a_partition_column_does_not_prune() {
    let lake = Lake::shapes().await;
    let sql = "SELECT id FROM f JOIN d ON p + CAST(floor(random()) AS BIGINT) = k WHERE grp = 3";
    assert_eq!(lake.touched(sql).await, 40);
}

#[tokio::test]
async fn a_recursive_query_sees_every_round_s_keys() {
    let lake = Lake::shapes().await;
    let sql = "WITH RECURSIVE r(n) AS (
            SELECT p FROM f JOIN d ON p = k WHERE code = '30' AND v = 1
            UNION ALL
            SELECT p + 4 FROM r JOIN f ON p = n JOIN d ON p = k WHERE v = 1 AND grp < 9)
        SELECT id FROM r JOIN f2 ON n = p";
    for setting in JOIN_SETTINGS {
        lake.set(setting).await;
        let (log, _) = lake.check(sql).await;
        assert_eq!(
            log.partitions()
                .iter()
                .filter(|p| p.starts_with("f2/"))
                .count(),
            3
        );
    }
}

#[tokio::test]
async fn a_prepared_statement_sees_a_changed_dimension() {
    let lake = Lake::shapes().await;
    lake.rows("CREATE TABLE wanted AS SELECT 3 AS k, 'a' AS tag")
        .await;
    lake.rows(
        "PREPARE q(VARCHAR) AS SELECT id FROM f JOIN wanted ON p = k WHERE v = 1 AND tag = $1",
    )
    .await;
    assert_eq!(lake.rows("EXECUTE q('a')").await, ["31"]);
    lake.rows("INSERT INTO wanted VALUES (7, 'a'), (8, 'b')")
        .await;
    lake.store.take();
    assert_eq!(lake.rows("EXECUTE q('a')").await, ["31", "71"]);
    assert_eq!(lake.store.take().partitions().len(), 2);
}

#[tokio::test]
async fn a_reset_plan_sees_a_changed_dimension() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.enable_dynamic_filter_pushdown = false")
        .await;
    lake.put("wanted/tag=a/1", "SELECT 3 AS k").await;
    lake.create("wanted", "").await.unwrap();
    let plan = lake
        .plan("SELECT id FROM f JOIN wanted ON p = k WHERE v = 1")
        .await;
    let run = async |plan| sorted_rows(&in_time(collect(plan, lake.ctx.task_ctx())).await.unwrap());
    assert_eq!(run(Arc::clone(&plan)).await, ["31"]);
    lake.put("wanted/tag=a/2", "SELECT 7 AS k").await;
    assert_eq!(run(reset_plan_states(plan).unwrap()).await, ["31", "71"]);
}

#[tokio::test]
async fn executing_a_collector_twice_is_an_error() {
    fn collector(plan: &Arc<dyn ExecutionPlan>) -> Option<&Arc<dyn ExecutionPlan>> {
        let below = || plan.children().into_iter().find_map(collector);
        plan.is::<KeyCollectExec>().then_some(plan).or_else(below)
    }
    let lake = Lake::shapes().await;
    let (_, plan) = lake.check(FOUR_DAYS).await;
    let again = collector(&plan).unwrap().execute(0, lake.ctx.task_ctx());
    assert_mentions(&again.err().unwrap().to_string(), &["executed twice"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn thirty_two_queries_share_one_table() {
    let lake = Lake::shapes().await;
    let queries = (1..=32).map(|k| {
        let ctx = lake.ctx.clone();
        let sql = format!("SELECT id FROM f JOIN d ON p = k WHERE code = '{k}'");
        tokio::spawn(async move { (k, rows(&ctx, &sql).await) })
    });
    for outcome in join_all(queries).await {
        let (k, ids) = outcome.unwrap();
        assert_eq!(ids, [1, 2, 3].map(|v| format!("{k}{v}")));
    }
    assert_eq!(lake.monitor.take().directories_kept, 32);
}

#[tokio::test]
async fn open_files_are_bounded_by_count_and_by_bytes() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    let most_at_once = async || lake.check("SELECT id FROM f").await.0.most_reads_at_once;
    lake.set("dpp.read_concurrency = 5").await;
    assert_eq!(most_at_once().await, 5);
    lake.set("dpp.read_ahead_size = 0").await;
    assert_eq!(most_at_once().await, 1);
}

#[tokio::test]
async fn without_work_stealing_each_partition_reads_its_own_files() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.execution.enable_file_stream_work_stealing = false")
        .await;
    let mut batches = vec![];
    for partition in 0..2 {
        let stream = lake
            .plan("SELECT id FROM f")
            .await
            .execute(partition, lake.ctx.task_ctx());
        let own: Vec<_> = in_time(stream.unwrap().map(Result::unwrap).collect()).await;
        assert!(!own.is_empty());
        batches.extend(own);
    }
    assert_eq!(
        sorted_rows(&batches),
        rows(&lake.reference, "SELECT id FROM f").await
    );
}
