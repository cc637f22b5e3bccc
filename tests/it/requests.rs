//! Requests that are saved: by the file cache, by the listings of opening, and by stopping early.
//! And requests that are made ahead of need.

use object_store::limit::LimitStore;
use object_store::memory::InMemory;
use std::sync::Arc;

use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream};
use datafusion::sql::parser::DFParser;
use datafusion_dpp::SessionContextExt;
use futures::{FutureExt, StreamExt};

use crate::support::files::sorted_rows;
use crate::support::{Lake, ORIGIN, assert_mentions, metric};

async fn finished(lake: &Lake, sql: &str) -> Arc<dyn ExecutionPlan> {
    let plan = lake.plan(sql).await;
    collect(Arc::clone(&plan), lake.ctx.task_ctx())
        .await
        .unwrap();
    plan
}

#[tokio::test]
async fn a_repeat_reads_only_the_files_that_have_changed() {
    let lake = Lake::new();
    lake.set("dpp.file_cache_size = '1M'").await;
    for p in 0..5 {
        lake.put(&format!("t/p={p}/f"), "SELECT 1 AS v").await;
        lake.put_bytes(&format!("text/p={p}/f.csv"), "v\n1\n").await;
    }
    lake.create("t", "").await.unwrap();
    lake.rows(&format!(
        "CREATE EXTERNAL TABLE text STORED AS CSV LOCATION '{ORIGIN}/text/'"
    ))
    .await;
    let sql = "SELECT sum(v) FROM (SELECT v FROM t UNION ALL SELECT v FROM text)";
    assert_eq!(lake.rows(sql).await, ["10"]);
    lake.store.take();
    assert_eq!(lake.rows(sql).await, ["10"]);
    assert_eq!(lake.store.take().reads, [""; 0]);

    lake.put("t/p=1/f", "SELECT 2 AS v").await;
    lake.put_bytes("text/p=1/f.csv", "v\n3\n").await;
    assert_eq!(lake.rows(sql).await, ["13"]);
    let mut reads = lake.store.take().reads;
    reads.sort();
    assert_eq!(reads, ["t/p=1/f", "text/p=1/f.csv"]);

    lake.set("dpp.file_cache_size = 100").await;
    assert!(metric(&finished(&lake, sql).await, "bytes_read") > 0);
    assert_eq!(lake.store.take().reads.len(), 10);
}

#[tokio::test]
async fn a_table_of_one_small_file_is_fetched_once_when_it_is_opened() {
    let lake = Lake::new();
    lake.set("dpp.file_cache_size = '8M'").await;
    // The file is larger than any that a scan fetches whole.
    lake.put("d/f", "SELECT n, n * n AS square FROM range(100000) a(n)")
        .await;
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    lake.store.take();
    let sql = "SELECT n FROM d WHERE square = (SELECT max(n) FROM d WHERE n < 50)";
    assert_eq!(lake.rows(sql).await, ["7"]);
    assert_eq!(lake.store.take().reads, ["d/f"]);
}

#[tokio::test]
async fn only_the_statement_that_opens_a_table_reuses_its_listings() {
    let lake = Lake::new();
    lake.set("dpp.reuse_opening_listings = true").await;
    for p in 0..9 {
        lake.put(&format!("t/p={p}/f"), "SELECT 1 AS v").await;
    }
    lake.put("d/f", "SELECT n AS k FROM range(7, 20) a(n)")
        .await;
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    let run = async || {
        let statement = DFParser::parse_sql("SELECT sum(v) FROM t JOIN d ON p = k")
            .unwrap()
            .pop_front();
        let frame = lake
            .ctx
            .execute_statement(statement.unwrap())
            .await
            .unwrap();
        sorted_rows(&frame.collect().await.unwrap())
    };
    lake.store.take();
    assert_eq!(run().await, ["2"]);
    let mut listings = lake.store.take().listings;
    listings.sort();
    assert_eq!(listings, ["d", "t", "t/p=0", "t/p=4", "t/p=7", "t/p=8"]);

    lake.put("t/p=10/f", "SELECT 1 AS v").await;
    lake.put("t/p=8/g", "SELECT 1 AS v").await;
    assert_eq!(run().await, ["4"]);
}

/// Ten files of 1.2 MB, with `v` from 0 to 9, from 100 to 109, and so on.
async fn large_files() -> Lake {
    let lake = Lake::new();
    for p in 0..10 {
        let rows = format!(
            "SELECT {p} * 100 + n AS v, repeat('x', 120000) || n AS text FROM range(10) a(n)"
        );
        lake.put(&format!("t/p={p}/f"), &rows).await;
    }
    lake.create("t", "").await.unwrap();
    lake
}

#[tokio::test]
async fn an_extreme_reads_the_files_at_either_end_first() {
    for (extreme, value) in [("max", "909"), ("min", "0")] {
        let lake = large_files().await;
        let sql = format!("SELECT {extreme}(v) FROM t");
        let mut scan = finished(&lake, &sql).await;
        while let Some(child) = scan.children().first() {
            scan = Arc::clone(child);
        }
        let rows = scan.metrics().unwrap().output_rows().unwrap();
        assert!((10..=40).contains(&rows), "{extreme} read {rows} rows");
        assert_eq!(lake.rows(&sql).await, [value]);
    }
}

#[tokio::test]
async fn the_footers_of_large_files_are_fetched_side_by_side() {
    for shares_files in [true, false] {
        let lake = large_files().await;
        lake.set(&format!(
            "datafusion.execution.enable_file_stream_work_stealing = {shares_files}"
        ))
        .await;
        lake.set("dpp.read_ahead_size = 0").await;
        lake.set("dpp.read_concurrency = 5").await;
        lake.store.take();
        assert_eq!(
            lake.rows("SELECT sum(v) FROM t WHERE v IN (3, 803)").await,
            ["806"]
        );
        assert!(lake.store.take().most_reads_at_once >= 3);
    }
}

#[tokio::test]
async fn a_limit_above_a_filter_fetches_no_footers_ahead() {
    let lake = large_files().await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake.store.take();
    assert_eq!(
        lake.rows("SELECT v FROM t WHERE v % 2 = 1 LIMIT 1").await,
        ["1"]
    );
    let mut files = lake.store.take().reads;
    files.dedup();
    assert_eq!(files, ["t/p=0/f"]);
}

/// The keys of `d` are known before `c` is read, and `t` is asked for rows only after that.
const TWO_JOINS: &str = "SELECT sum(v) FROM d JOIN (SELECT p, v FROM c JOIN t ON id = v) ON k = p";

async fn two_joins(lake: Lake) -> Lake {
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    for p in 0..20 {
        lake.put(&format!("t/p={p}/f"), "SELECT 1 AS v").await;
    }
    lake.put("d/f", "SELECT * FROM range(2, 8) a(k)").await;
    lake.put("c/f", "SELECT * FROM range(2) a(id)").await;
    for table in ["t", "d", "c"] {
        lake.create(table, "").await.unwrap();
    }
    lake.set("dpp.file_cache_size = '1M'").await;
    lake
}

#[tokio::test]
async fn a_pruned_scan_fetches_its_files_while_a_lower_join_builds() {
    let lake = two_joins(Lake::new()).await;
    let reads_of_t = || {
        let mut reads = lake.store.take().reads;
        reads.retain(|file| file.starts_with("t/"));
        reads
    };
    reads_of_t();
    lake.store.faults.lock().stalling = Some("c/f");
    let plan = lake.plan(TWO_JOINS).await;
    let mut stream = execute_stream(plan, lake.ctx.task_ctx()).unwrap();
    for _ in 0..500 {
        assert!(stream.next().now_or_never().is_none());
        tokio::task::yield_now().await;
    }
    assert_eq!(
        reads_of_t(),
        Vec::from_iter((2..8).map(|p| format!("t/p={p}/f")))
    );

    drop(stream);
    lake.store.faults.lock().stalling = None;
    assert_eq!(lake.rows(TWO_JOINS).await, ["6"]);
    assert_eq!(reads_of_t(), [""; 0]);
}

#[tokio::test]
async fn a_file_that_fails_to_be_prefetched_is_named_in_the_error() {
    let lake = two_joins(Lake::new()).await;
    lake.store.faults.lock().reading = Some("p=5/");
    assert_mentions(&lake.error(TWO_JOINS).await, &["t/p=5/f", "injected fault"]);
}

#[tokio::test]
async fn prefetching_ends_on_a_store_that_allows_one_request() {
    let store = Arc::new(LimitStore::new(InMemory::new(), 1));
    let lake = two_joins(Lake::with(store, |builder| builder)).await;
    for p in 2..4 {
        let rows = "SELECT 1 AS v, repeat('x', 120000) || n AS text FROM range(10) a(n)";
        lake.put(&format!("t/p={p}/large"), rows).await;
    }
    assert_eq!(lake.learning(TWO_JOINS).await.unwrap(), ["26"]);
}

#[tokio::test]
async fn a_top_n_reads_the_best_of_the_large_files_first() {
    let lake = large_files().await;
    let sql = |order| format!("SELECT v, length(text) FROM t ORDER BY v {order} LIMIT 1");
    for (order, best) in [("DESC", "909|120001"), ("ASC", "0|120001")] {
        let plan = finished(&lake, &sql(order)).await;
        assert!(metric(&plan, "bytes_scanned") < 4 * 1_200_000, "{order}");
        assert!(metric(&plan, "bytes_scanned") > 1_200_000, "{order}");
        assert_eq!(lake.rows(&sql(order)).await, [best]);
    }
}

#[tokio::test]
async fn a_top_n_ends_on_a_store_that_allows_few_requests() {
    let lake = Lake::with(Arc::new(LimitStore::new(InMemory::new(), 2)), |builder| {
        builder
    });
    for file in 0..24 {
        let rows =
            format!("SELECT {file} AS v, repeat('x', 120000) || n AS text FROM range(10) a(n)");
        lake.put(&format!("t/p={}/{file}", file / 2), &rows).await;
    }
    lake.create("t", "").await.unwrap();
    assert_eq!(
        lake.rows("SELECT v FROM t WHERE p < 10 ORDER BY v DESC LIMIT 1")
            .await,
        ["19"]
    );
}

#[tokio::test]
async fn known_bounds_do_not_hide_nan() {
    let lake = Lake::new();
    lake.put(
        "t/p=1/f",
        "SELECT * FROM (VALUES (1.0, 1), (CAST('NaN' AS DOUBLE), 2)) r(v, n)",
    )
    .await;
    lake.create("t", "").await.unwrap();
    for _ in 0..2 {
        assert_eq!(
            lake.rows("SELECT v FROM t ORDER BY v DESC LIMIT 1").await,
            ["NaN"]
        );
    }
}
