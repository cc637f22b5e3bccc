//! `INSERT OVERWRITE`.

use std::sync::Arc;

use datafusion::physical_plan::collect;
use object_store::memory::InMemory;

use crate::support::files::{batch_of, parquet, put};
use crate::support::flaky::{Fault, Flaky};
use crate::support::{Lake, assert_mentions, in_time};

async fn with_table(lake: Lake) -> Lake {
    for (path, v) in [
        ("t/p=01/a", 1),
        ("t/p=1/b", 2),
        ("t/p=1/nested/c", 3),
        ("t/p=2/d", 4),
    ] {
        lake.put(path, &format!("SELECT {v} AS v")).await;
    }
    lake.create("t", "(v BIGINT, p BIGINT) PARTITIONED BY (p)")
        .await
        .unwrap();
    lake
}

#[tokio::test]
async fn every_spelling_of_a_partition_that_gets_rows_is_cleared() {
    let lake = with_table(Lake::new()).await;
    lake.put("t/p=NULL/e", "SELECT 5 AS v").await;
    lake.put_bytes("t/p=1/_SUCCESS", "").await;
    for _ in 0..2 {
        let count = lake
            .rows("INSERT OVERWRITE t VALUES (10, 1), (30, 3), (50, NULL)")
            .await;
        assert_eq!(count, ["3"]);
        assert_eq!(
            lake.rows("SELECT * FROM t").await,
            ["10|1", "30|3", "4|2", "50|∅"]
        );
    }
    assert!(lake.files().await.contains(&"t/p=1/_SUCCESS".to_owned()));
}

#[tokio::test]
async fn no_rows_change_nothing() {
    let lake = with_table(Lake::new()).await;
    let before = lake.files().await;
    for filter in ["false", "v > 100"] {
        assert_eq!(
            lake.rows(&format!(
                "INSERT OVERWRITE t SELECT * FROM t WHERE {filter}"
            ))
            .await,
            ["0"]
        );
    }
    assert_eq!(lake.files().await, before);
}

#[tokio::test]
async fn a_table_is_compacted_from_a_fresh_listing() {
    let lake = with_table(Lake::new()).await;
    lake.set("dpp.listing_cache_ttl = 3600").await;
    assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["4"]);
    lake.put("t/p=2/late", "SELECT 5 AS v").await;
    lake.rows("INSERT OVERWRITE t SELECT * FROM t").await;
    assert_eq!(lake.folders().await, ["t/p=01", "t/p=2"]);
    assert_eq!(
        lake.rows("SELECT * FROM t").await,
        ["1|1", "2|1", "3|1", "4|2", "5|2"]
    );
}

#[tokio::test]
async fn a_plan_lists_afresh_for_each_run() {
    let lake = with_table(Lake::new()).await;
    let plan = lake.plan("INSERT OVERWRITE t SELECT 10, 1").await;
    for _ in 0..2 {
        in_time(collect(Arc::clone(&plan), lake.ctx.task_ctx()))
            .await
            .unwrap();
    }
    assert_eq!(lake.rows("SELECT * FROM t").await, ["10|1", "4|2"]);
}

#[tokio::test]
async fn a_file_that_arrives_at_any_step_counts_exactly_once() {
    let late = parquet(&batch_of("SELECT 100 AS v").await);
    for query in [
        "SELECT * FROM t",
        "SELECT t.* FROM t JOIN range(1, 3) k(k) ON p = k",
        "SELECT (SELECT sum(v) FROM t WHERE p = 2), 2",
    ] {
        for step in 0.. {
            let store = Arc::new(InMemory::new());
            let flaky = Flaky::new(Arc::clone(&store) as _);
            let lake = with_table(Lake::with(flaky.store(), |builder| builder)).await;
            flaky.arm(step, Fault::Stall);
            let sql = format!("INSERT OVERWRITE t {query}");
            let intrude = async {
                flaky.struck().await;
                put(store.as_ref(), "t/p=2/late", late.clone()).await;
                flaky.heal();
                std::future::pending().await
            };
            tokio::select! { _ = lake.rows(&sql) => {}, () = intrude => {} }
            if !flaky.heal() {
                assert!(step > 5);
                break;
            }
            assert_eq!(
                lake.rows("SELECT sum(v) FROM t").await,
                ["110"],
                "step {step} of {sql}"
            );
        }
    }
}

#[tokio::test]
async fn a_glob_cannot_be_overwritten() {
    let lake = with_table(Lake::new()).await;
    lake.open("t/p=*/d*", "STORED AS PARQUET").await.unwrap();
    assert_mentions(
        &lake.error("INSERT OVERWRITE t VALUES (1, 2)").await,
        &["spy://lake/t", "glob"],
    );
}

#[tokio::test]
async fn an_old_file_that_changes_meanwhile_is_kept_and_named() {
    let store = Arc::new(InMemory::new());
    let flaky = Flaky::new(Arc::clone(&store) as _);
    let lake = with_table(Lake::with(flaky.store(), |builder| builder)).await;
    flaky.arm(2, Fault::Stall);
    let (error, ()) = tokio::join!(lake.error("INSERT OVERWRITE t VALUES (20, 2)"), async {
        flaky.struck().await;
        put(
            store.as_ref(),
            "t/p=2/d",
            parquet(&batch_of("SELECT 100 AS v").await),
        )
        .await;
        flaky.heal();
    });
    assert_mentions(&error, &["changed", "t/p=2/d"]);
    assert_eq!(
        lake.rows("SELECT v FROM t WHERE p = 2").await,
        ["100", "20"]
    );
}
