//! Any provider, through `PrunableTable`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::datasource::MemTable;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{collect, displayable, execute_stream};
use datafusion_dpp::PrunableTable;
use futures::{FutureExt, StreamExt};

use crate::support::files::{batch_of, sorted_rows};
use crate::support::provider::{Filters, Recorder};
use crate::support::{Lake, assert_mentions, in_time, resolving_lake, shapes};

const FOUR_DAYS: &str = "SELECT id FROM f JOIN d ON p = k WHERE grp = 3";

/// The tables of `shapes.toml`, and the providers of those with partitions. The first is `f`.
async fn wrapped_shapes(lake: Lake, filters: Filters) -> (Lake, Vec<Arc<Recorder>>) {
    let mut recorders = vec![];
    for (name, rows, levels) in shapes::tables().await {
        match levels {
            0 => lake.add(name, rows, 0).await,
            _ => recorders.push(lake.add_wrapped(name, rows, levels, filters)),
        }
    }
    (lake, recorders)
}

/// Shapes whose keys are no list or range of one column. With no keys, the provider is not asked at
/// all, so only its first, unpruned plan is on record.
const NOT_AS_FILTERS: [&str; 5] = [
    "date_function",
    "empty_dimension",
    "expression",
    "key_tuples",
    "two_column_expression",
];

async fn check_shapes(lake: Lake, filters: Filters) -> Vec<String> {
    let (lake, recorders) = wrapped_shapes(lake, filters).await;
    lake.set("datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery = false")
        .await;
    let defaults = lake.ctx.copied_config();
    let mut over_their_limit = vec![];
    for (name, case) in shapes::cases() {
        *lake.ctx.state_ref().write().config_mut() = defaults.clone();
        for setting in &case.set {
            lake.set(setting).await;
        }
        lake.check(&case.sql).await;
        let calls = recorders
            .iter()
            .map(|recorder| std::mem::take(&mut *recorder.calls.lock()));
        let read: usize = calls
            .filter_map(|calls| calls.iter().map(|(_, left)| *left).min())
            .sum();
        over_their_limit.extend(case.reads.filter(|most| read > *most).map(|_| name));
    }
    over_their_limit
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shape_is_right_and_is_pruned_if_it_can_be_put_as_filters() {
    assert_eq!(
        check_shapes(Lake::new(), Filters::Applied).await,
        NOT_AS_FILTERS
    );
    assert_eq!(
        check_shapes(resolving_lake(), Filters::Applied).await,
        NOT_AS_FILTERS
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shape_is_right_over_a_provider_that_ignores_its_filters() {
    assert!(check_shapes(Lake::new(), Filters::Ignored).await.len() > NOT_AS_FILTERS.len());
}

#[tokio::test]
async fn keys_arrive_as_a_list_a_range_and_null_apart() {
    let (lake, recorders) = wrapped_shapes(Lake::new(), Filters::Applied).await;
    for (table, on, filter) in [
        (
            0,
            "f JOIN d ON p = k WHERE grp = 3 AND v = 1",
            "v = 1 AND p IN 3, 13, 23, 33",
        ),
        (0, "f JOIN d ON p = k WHERE week < 4", "p >= 1 AND p <= 28"),
        (0, "f JOIN d ON p > k WHERE code = '37'", "p > 37"),
        (
            0,
            "f JOIN d ON CAST(p AS VARCHAR) = code WHERE week = 5 AND grp = 0",
            "p IN 40",
        ),
        (0, "f WHERE p = (SELECT max(k) FROM d)", "p IN 40"),
        (
            2,
            "fn JOIN d ON p IS NOT DISTINCT FROM k WHERE code = '3' OR grp = 99",
            "p IN 3 OR p IS NULL",
        ),
    ] {
        lake.check(&format!("SELECT id FROM {on}")).await;
        let calls = std::mem::take(&mut *recorders[table].calls.lock());
        assert_eq!((calls.len(), calls[1].0.as_str()), (2, filter), "{on}");
    }
    lake.check("SELECT id FROM f JOIN d ON p = k WHERE code = 'none'")
        .await;
    assert_eq!(recorders[0].calls.lock().len(), 1);
}

#[tokio::test]
async fn where_no_join_prunes_the_plan_is_the_provider_s_own() {
    let lake = Lake::shapes().await;
    let stock = "CREATE EXTERNAL TABLE t (id BIGINT, v BIGINT, p BIGINT) STORED AS PARQUET
        PARTITIONED BY (p) WITH ORDER (id) LOCATION 'spy://lake/f/'";
    lake.rows(stock).await;
    let plain = lake.ctx.table_provider("t").await.unwrap();
    let wrapped = Arc::new(PrunableTable::try_new(Arc::clone(&plain), ["p"]).unwrap());
    for (sql, is_pruned) in [
        (
            "SELECT p, id + 1 FROM t WHERE v = 2 ORDER BY id LIMIT 3",
            false,
        ),
        ("SELECT count(*), max(p) FROM t", false),
        (
            "SELECT id FROM t LEFT JOIN d ON p = k WHERE grp IS NULL",
            false,
        ),
        ("SELECT id FROM t JOIN d ON p % 10 = grp", false),
        ("SELECT id FROM t JOIN d ON p = k WHERE grp = 3", true),
    ] {
        let mut plans = vec![];
        for table in [Arc::clone(&plain), Arc::clone(&wrapped) as _] {
            lake.ctx.deregister_table("t").unwrap();
            lake.ctx.register_table("t", table).unwrap();
            plans.push(
                displayable(lake.plan(sql).await.as_ref())
                    .indent(true)
                    .to_string(),
            );
        }
        assert_eq!(plans[0] != plans[1], is_pruned, "{}", plans[1]);
        assert_eq!(plans[1].contains("LateScanExec"), is_pruned);
    }
    let verbose = lake
        .rows("EXPLAIN VERBOSE SELECT id FROM t JOIN d ON p % 10 = grp")
        .await;
    assert_mentions(
        &verbose.join("\n"),
        &["not_pruned=[table: p % 10 = grp (shape"],
    );
}

#[tokio::test]
async fn errors_reach_the_query_and_a_dropped_one_leaves_nothing() {
    let (lake, recorders) = wrapped_shapes(Lake::new(), Filters::Applied).await;
    recorders[0].calls_left.store(1, SeqCst);
    assert_mentions(
        &lake.error(FOUR_DAYS).await,
        &["scan of f", "the service is down"],
    );
    lake.store.faults.lock().reading = Some("d/");
    assert_mentions(&lake.error(FOUR_DAYS).await, &["injected fault"]);

    *lake.store.faults.lock() = Default::default();
    let plan = lake.plan(FOUR_DAYS).await;
    lake.store.faults.lock().stalling = Some("d/");
    let mut rows = execute_stream(plan, lake.ctx.task_ctx()).unwrap();
    while !lake.store.is_reading() {
        assert!(rows.next().now_or_never().is_none());
        tokio::task::yield_now().await;
    }
    drop(rows);
    let runtime = tokio::runtime::Handle::current();
    in_time(async {
        while runtime.metrics().num_alive_tasks() > 0 {
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!(lake.ctx.runtime_env().memory_pool.reserved(), 0);
}

#[tokio::test]
async fn a_reset_plan_runs_again_and_the_rest_passes_through() {
    let lake = Lake::shapes().await;
    let rows = batch_of("SELECT n AS id, n AS p FROM range(50) r(n)").await;
    let memory = Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).unwrap());
    assert_mentions(
        &PrunableTable::try_new(Arc::clone(&memory) as _, ["q"])
            .unwrap_err()
            .to_string(),
        &["\"q\""],
    );
    lake.ctx
        .register_table(
            "t",
            Arc::new(PrunableTable::try_new(memory, ["p"]).unwrap()),
        )
        .unwrap();
    lake.rows("INSERT INTO t VALUES (77, 3)").await;
    lake.rows("DELETE FROM t WHERE id > 13 AND id < 77").await;

    lake.set("datafusion.optimizer.enable_dynamic_filter_pushdown = false")
        .await;
    let mut plan = lake
        .plan("SELECT id FROM t JOIN d ON p = k WHERE grp = 3")
        .await;
    for _ in 0..2 {
        let batches = in_time(collect(Arc::clone(&plan), lake.ctx.task_ctx())).await;
        assert_eq!(sorted_rows(&batches.unwrap()), ["13", "3", "77"]);
        plan = reset_plan_states(plan).unwrap();
    }
}
