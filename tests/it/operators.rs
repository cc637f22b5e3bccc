//! Groupings, joins and windows give stock's rows, whether they fit in memory or spill.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion_dpp::SessionStateBuilderExt;
use object_store::memory::InMemory;

use crate::support::files::{batch_of, cells};
use crate::support::{Lake, metric};

/// In each table, one key has half of the rows, and some rows have none.
async fn lake() -> Lake {
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_cost_based_planner()
    });
    for (name, rows, keys) in [("l", 150, 23), ("r", 90, 37)] {
        let key =
            format!("CASE WHEN value % 2 = 0 THEN 5 WHEN value % 13 > 0 THEN value % {keys} END");
        let columns = format!(
            "value AS id, {key} AS k, 'a text that is long ' || {key} AS s, value % 3 AS p"
        );
        lake.add(
            name,
            batch_of(&format!("SELECT {columns} FROM range({rows})")).await,
            1,
        )
        .await;
    }
    lake.set("datafusion.execution.batch_size = 16").await;
    lake
}

fn spills(plan: &Arc<dyn ExecutionPlan>, kind: &str) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spill_count());
    let below = plan.children().into_iter().map(|child| spills(child, kind));
    own.filter(|_| plan.name().contains(kind)).unwrap_or(0) + below.sum::<usize>()
}

/// Runs each query in memory, and then with so little that its operator of this `kind` must spill.
async fn check_spilling(lake: &Lake, kind: &str, queries: &[String]) {
    for (size, must_spill) in [("1G", false), ("100", true)] {
        lake.set(&format!("dpp.max_operator_size = '{size}'")).await;
        for sql in queries {
            assert_eq!(
                spills(&lake.check(sql).await.1, kind) > 0,
                must_spill,
                "{sql}"
            );
        }
    }
}

#[tokio::test]
async fn every_kind_of_join_spills() {
    let lake = lake().await;
    let mut queries = Vec::from_iter(
        [
            "INNER",
            "LEFT",
            "RIGHT",
            "FULL",
            "LEFT SEMI",
            "LEFT ANTI",
            "RIGHT SEMI",
            "RIGHT ANTI",
        ]
        .map(|kind| format!("SELECT * FROM l {kind} JOIN r ON l.s = r.s AND l.id > 3 * r.id")),
    );
    queries.extend(
        [
            "SELECT l.id, r.id AS other FROM l FULL JOIN r ON (l.k IS NOT DISTINCT FROM r.k) AND l.p = r.p",
            "SELECT id FROM l WHERE id < 9 OR EXISTS (SELECT 1 FROM r WHERE r.k = l.k AND r.id > l.id)",
            "SELECT count(*) FROM (SELECT * FROM l JOIN r ON l.k = r.k LIMIT 7)",
        ]
        .map(str::to_owned),
    );
    for rows in [0, 1_000_000] {
        lake.set(&format!(
            "datafusion.optimizer.hash_join_single_partition_threshold_rows = {rows}"
        ))
        .await;
        check_spilling(&lake, "HashJoin", &queries).await;
    }
}

#[tokio::test]
async fn a_not_in_that_spills_sees_every_null() {
    let queries = [
        "r WHERE k NOT IN (SELECT k FROM l)",
        "r WHERE k NOT IN (SELECT k FROM l WHERE k < 20)",
        "l WHERE k NOT IN (SELECT k FROM r WHERE k > 9)",
        "l WHERE k NOT IN (SELECT k FROM r WHERE id > 30)",
        "l WHERE k NOT IN (SELECT k FROM r WHERE r.p = l.p AND id < 30)",
        "l WHERE k NOT IN (SELECT k FROM r WHERE r.id < l.id)",
        "l WHERE id < 9 OR k NOT IN (SELECT k FROM r WHERE k > 9)",
    ];
    let queries = queries.map(|rest| format!("SELECT id FROM {rest}"));
    check_spilling(&lake().await, "HashJoin", &queries).await;
}

#[tokio::test]
async fn groupings_spill() {
    let queries = [
        "SELECT s, p, count(*), sum(id) FILTER (WHERE k > 4), avg(id), min(s) FROM l GROUP BY s, p",
        "SELECT k, count(DISTINCT p), count(DISTINCT s), array_sort(array_agg(s || id)), median(id) FROM l GROUP BY k",
        "SELECT k, array_agg(s || p ORDER BY id DESC), last_value(id ORDER BY id) FILTER (WHERE p = 1) FROM l GROUP BY k",
        "SELECT p, array_agg(k ORDER BY id), array_agg(s ORDER BY id DESC) FILTER (WHERE p > 0) FROM l GROUP BY p",
        "SELECT id % 40, string_agg(s, '' ORDER BY k DESC NULLS LAST, id), array_agg(k ORDER BY k DESC NULLS LAST, id) IGNORE NULLS FROM l GROUP BY 1",
        "SELECT concat('p', p), k + p, count(*) FROM l GROUP BY 1, 2",
        "SELECT k, string_agg(s || p, ',' ORDER BY id), nth_value(id, 2 ORDER BY id) FROM l GROUP BY k",
        "SELECT k, count(DISTINCT s), bool_and(id > 3) FROM l GROUP BY ROLLUP (k)",
        "SELECT DISTINCT k / 2.0, [p] FROM l",
    ];
    check_spilling(&lake().await, "Aggregate", &queries.map(str::to_owned)).await;
}

#[tokio::test]
async fn windows_spill() {
    let queries = [
        "row_number() OVER (PARTITION BY s ORDER BY id DESC)",
        "rank() OVER (PARTITION BY k ORDER BY p), dense_rank() OVER (PARTITION BY k ORDER BY p DESC)",
        "lag(s) OVER (PARTITION BY p ORDER BY s, id), lead(k, 2) OVER (PARTITION BY p ORDER BY s DESC, id DESC)",
        "lag(k, 1, -1) OVER (PARTITION BY p ORDER BY id), ntile(4) OVER (PARTITION BY p ORDER BY id)",
        "sum(id) OVER (PARTITION BY k ORDER BY id ROWS 2 PRECEDING)",
        "sum(id) OVER (PARTITION BY s), count(DISTINCT k) FILTER (WHERE id > 40) OVER (PARTITION BY s)",
        "max(s) OVER ()",
        "first_value(s) OVER (PARTITION BY p ORDER BY id DESC), last_value(s) OVER (PARTITION BY p ORDER BY id DESC)",
        "last_value(k) OVER (PARTITION BY p ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)",
        "first_value(k) OVER (PARTITION BY p ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING)",
    ];
    let queries = queries.map(|calls| format!("SELECT id, {calls} FROM l"));
    check_spilling(&lake().await, "Window", &queries).await;
}

#[tokio::test]
async fn running_totals_count_peers_and_skip_nulls() {
    let lake = lake().await;
    let values = [
        "k",
        "CAST(k AS INT)",
        "k / 4.0",
        "CAST(k - 9 AS DECIMAL(7, 2))",
    ];
    let frames = [
        "s DESC",
        "k",
        "id DESC ROWS UNBOUNDED PRECEDING",
        "k GROUPS UNBOUNDED PRECEDING",
    ];
    for (value, frame) in values
        .iter()
        .flat_map(|value| frames.map(|frame| (value, frame)))
    {
        let calls =
            ["sum", "count", "min", "max"].map(|function| format!("{function}({value}) OVER w"));
        let window = format!("PARTITION BY id % 7 ORDER BY {frame}");
        lake.check(&format!(
            "SELECT id, {} FROM l WINDOW w AS ({window})",
            calls.join(", ")
        ))
        .await;
    }
}

#[tokio::test]
async fn an_order_that_a_window_s_sort_gave_is_kept() {
    let lake = lake().await;
    lake.set("dpp.max_operator_size = 100").await;
    for partitions in [1, 2] {
        lake.set(&format!(
            "datafusion.execution.target_partitions = {partitions}"
        ))
        .await;
        for call in [
            "sum(id) OVER (PARTITION BY k)",
            "rank() OVER (PARTITION BY k ORDER BY id)",
        ] {
            let sql = format!("SELECT k, {call} FROM l ORDER BY k");
            let batches = collect(lake.plan(&sql).await, lake.ctx.task_ctx())
                .await
                .unwrap();
            let rows = batches.iter().flat_map(|batch| cells(batch, "999"));
            let keys = Vec::from_iter(rows.map(|row| row[0].parse::<u32>().unwrap()));
            assert!(keys.len() == 150 && keys.is_sorted(), "{sql}: {keys:?}");
        }
    }
}

#[tokio::test]
async fn many_groups_are_found_without_a_sort() {
    let lake = lake().await;
    lake.set("datafusion.execution.batch_size = 8192").await;
    let rows =
        "(SELECT value, 'k' || (value * 7919 % 60000) AS s, value % 2 AS b FROM range(250000))";
    let ranked = format!(
        "(SELECT *, row_number() OVER (PARTITION BY s, b ORDER BY value) AS n FROM {rows})"
    );
    let (_, plan) = lake
        .check(&format!("SELECT sum(value) FROM {ranked} WHERE n = 2"))
        .await;
    assert!(
        !displayable(plan.as_ref())
            .indent(false)
            .to_string()
            .contains("SortExec")
    );
    let keys = "SELECT value % 220000 AS k, count(*) AS n FROM range(250000) GROUP BY 1";
    let (_, plan) = lake
        .check(&format!("SELECT sum(k * n), count(*) FROM ({keys})"))
        .await;
    assert_eq!(metric(&plan, "spill_count"), 0);
}

/// Thirty files of over a megabyte, each of which has one of the best rows by `n`.
async fn pages_of_text(builder: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder) -> Lake {
    let lake = Lake::with(Arc::new(InMemory::new()), |own| {
        builder(own).with_cost_based_planner()
    });
    let columns =
        "value AS id, value % 100 AS n, value || repeat('x', 11000) AS body, value / 100 AS p";
    lake.add(
        "t",
        batch_of(&format!("SELECT {columns} FROM range(3000)")).await,
        1,
    )
    .await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake
}

#[tokio::test]
async fn a_top_n_keeps_no_page_alive_for_one_of_its_rows() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(16 << 20, 1.0);
    let lake =
        pages_of_text(|builder| builder.with_runtime_env(runtime.build_arc().unwrap())).await;
    lake.set("dpp.read_concurrency = 1").await;
    let rows = lake
        .rows("SELECT n, length(body) > 0 FROM (SELECT * FROM t ORDER BY n, body LIMIT 30)")
        .await;
    assert_eq!(rows, ["0|true"; 30]);
}

#[tokio::test]
async fn a_filtered_top_n_reads_the_best_files_first() {
    let lake = pages_of_text(|builder| builder).await;
    let (_, plan) = lake
        .check("SELECT id, body FROM t WHERE n % 7 = 0 ORDER BY id DESC LIMIT 2")
        .await;
    assert!(metric(&plan, "bytes_scanned") < 5 * 1_200_000);
}
