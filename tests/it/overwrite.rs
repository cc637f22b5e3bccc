//! `INSERT OVERWRITE`.

use std::sync::Arc;

use datafusion_dpp::SessionContextExt;
use object_store::memory::InMemory;

use crate::support::files::{batch_of, parquet, paths, put};
use crate::support::flaky::{Fault, Flaky};
use crate::support::{Lake, assert_mentions, in_time, try_rows};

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
async fn a_data_frame_lists_afresh_for_each_run() {
    let lake = with_table(Lake::new()).await;
    let overwrite = lake
        .ctx
        .sql("INSERT OVERWRITE t SELECT 10, 1")
        .await
        .unwrap();
    for _ in 0..2 {
        in_time(overwrite.clone().collect()).await.unwrap();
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
async fn an_old_file_that_changes_at_any_step_keeps_its_new_rows() {
    let newer = parquet(&batch_of("SELECT * FROM (VALUES (100), (100)) r(v)").await);
    let mut refusals = 0;
    for step in 0.. {
        let store = Arc::new(InMemory::new());
        let flaky = Flaky::new(Arc::clone(&store) as _);
        let lake = with_table(Lake::with(flaky.store(), |builder| builder)).await;
        flaky.arm(step, Fault::Stall);
        let intrude = async {
            flaky.struck().await;
            let is_committed = paths(store.as_ref())
                .await
                .iter()
                .any(|f| f.ends_with(".outcome"));
            put(store.as_ref(), "t/p=2/d", newer.clone()).await;
            flaky.heal();
            is_committed
        };
        let (outcome, is_committed) = tokio::join!(
            try_rows(&lake.ctx, "INSERT OVERWRITE t SELECT * FROM t"),
            intrude
        );
        // No store can delete only one version, so the last moment is beyond help.
        if is_committed {
            break;
        }
        if let Err(error) = outcome {
            assert_mentions(&error.to_string(), &["t/p=2/d", "again"]);
            refusals += 1;
        }
        assert_eq!(
            lake.rows("SELECT count(*) FROM t WHERE v = 100").await,
            ["2"],
            "step {step}"
        );
    }
    assert!(refusals > 0);
}

#[tokio::test]
async fn a_rewrite_that_would_drop_a_column_key_or_digit_is_refused() {
    for (name, content, columns, format) in [
        ("a.csv", &b"v,coupon\n1,spring\n2,\n"[..], "v BIGINT", "CSV"),
        (
            "a.csv",
            b"v,zip\n1,00417\n2,00418\n",
            "v BIGINT, zip BIGINT",
            "CSV",
        ),
        (
            "a.json",
            br#"{"v":1,"rare":true}{"v":2}"#,
            "v BIGINT",
            "JSON",
        ),
        (
            "a.json",
            br#"{"v":1,"s":{"a":1,"b":2}}{"v":2}"#,
            "v BIGINT, s STRUCT<a BIGINT>",
            "JSON",
        ),
        (
            "a.parquet",
            &parquet(&batch_of("SELECT unnest([1, 2]) AS v, 2 AS w").await),
            "v BIGINT",
            "PARQUET",
        ),
        (
            "a.parquet",
            &parquet(&batch_of("SELECT unnest([1, 2]) AS v, 2.5 AS w").await),
            "v BIGINT, w INT",
            "PARQUET",
        ),
        (
            "a.csv",
            b"v,w\n1,1.23456\n2,1\n",
            "v BIGINT, w DECIMAL(5, 2)",
            "CSV",
        ),
        ("a.csv", b"v,w\n1,008\n2,1\n", "v BIGINT, w INT", "CSV"),
        (
            "a.csv",
            b"v,w\n1,1.23456789012\n2,1\n",
            "v BIGINT, w FLOAT",
            "CSV",
        ),
        (
            "a.csv",
            b"v,w\n1,123456789012345678.91\n2,1\n",
            "v BIGINT, w DOUBLE",
            "CSV",
        ),
        ("a.csv", b",v\nr1,1\nr2,2\n", "v BIGINT", "CSV"),
        ("a.csv", b"v,p\n1,5\n2,6\n", "v BIGINT", "CSV"),
        ("a.json", br#"{"v":1,"p":5}{"v":2}"#, "v BIGINT", "JSON"),
        (
            "a.json",
            br#"{"v":1,"w":"2024-03-01T00:00:00.123"}{"v":2}"#,
            "v BIGINT, w TIMESTAMP(0)",
            "JSON",
        ),
        (
            "a.parquet",
            &parquet(&batch_of("SELECT unnest([1, 2]) AS v, 5 AS p").await),
            "v BIGINT",
            "PARQUET",
        ),
    ] {
        let lake = Lake::new();
        lake.put_bytes(&format!("t/p=1/{name}"), content).await;
        let clauses = format!("({columns}, p BIGINT) STORED AS {format} PARTITIONED BY (p)");
        lake.open("t/", &clauses).await.unwrap();
        let sql = "INSERT OVERWRITE t SELECT * REPLACE (0 AS v) FROM t";
        assert_mentions(&lake.learning(sql).await.expect_err(columns), &[name]);
        assert_eq!(lake.files().await, [format!("t/p=1/{name}")]);
    }
}

#[tokio::test]
async fn a_rewrite_learns_a_column_that_was_not_sampled() {
    for sql in [
        "INSERT OVERWRITE t SELECT * FROM t WHERE p = 2",
        "UPDATE t SET v = 1 WHERE p = 2",
    ] {
        let lake = Lake::new();
        for p in 1..8 {
            let coupon = if p == 2 { ", 'spring' AS coupon" } else { "" };
            lake.put(
                &format!("t/p={p}/a.parquet"),
                &format!("SELECT unnest([0, 1]) AS v{coupon}"),
            )
            .await;
        }
        lake.create("t", "").await.unwrap();
        lake.learning(sql).await.unwrap();
        assert!(!lake.files().await.contains(&"t/p=2/a.parquet".to_owned()));
        assert_eq!(
            lake.rows("SELECT DISTINCT coupon FROM t WHERE p = 2").await,
            ["spring"]
        );
    }
}

#[tokio::test]
async fn a_file_of_another_format_is_never_removed() {
    for sql in [
        "INSERT OVERWRITE t VALUES (9, 2)",
        "DELETE FROM t WHERE p = 2",
    ] {
        let lake = with_table(Lake::new()).await;
        lake.put_bytes("t/p=2/report.xlsx", "PK a workbook").await;
        lake.rows(sql).await;
        let files = lake.files().await;
        assert!(
            files.contains(&"t/p=2/report.xlsx".to_owned())
                && !files.contains(&"t/p=2/d".to_owned())
        );

        lake.put_bytes("u/p=2/a.csv", "v\n1\n").await;
        lake.put_bytes("u/p=2/notes.txt", "v\n2\n").await;
        lake.open("u/", "STORED AS CSV").await.unwrap();
        assert_mentions(&lake.error(sql).await, &["notes.txt"]);
        assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["2"]);
    }
}

#[tokio::test]
async fn an_integer_never_lands_beside_its_padded_text() {
    let lake = Lake::new();
    for hour in ["09", "10"] {
        lake.put(&format!("t/hour={hour}/a.parquet"), "SELECT 1 AS v")
            .await;
    }
    lake.create("t", "").await.unwrap();
    for source in [
        "VALUES (2, 10), (2, 9)",
        "SELECT 2, 9",
        "SELECT * FROM (VALUES (2, 9)) LIMIT 1",
        "(hour, v) VALUES (9, 2)",
    ] {
        let error = lake.error(&format!("INSERT OVERWRITE t {source}")).await;
        assert_mentions(&error, &["'hour'", "hour=09"]);
    }
    lake.rows("INSERT OVERWRITE t VALUES (2, 10)").await;
    lake.rows("INSERT OVERWRITE t VALUES (3, '9')").await;
    assert_eq!(lake.rows("SELECT * FROM t").await, ["1|09", "2|10", "3|9"]);
}

#[tokio::test]
async fn columns_in_another_order_go_by_name_or_are_refused() {
    let lake = with_table(Lake::new()).await;
    for query in ["SELECT 2 AS p, 20 AS v", "SELECT 2 AS p, count(*) FROM t"] {
        assert_mentions(
            &lake.error(&format!("INSERT OVERWRITE t {query}")).await,
            &["BY NAME"],
        );
    }
    let run = async |sql| {
        let statement = lake.ctx.parse_statements(sql).remove(0)?;
        lake.ctx.execute_statement(statement).await?.collect().await
    };
    run(r#"INSERT OVERWRITE t BY NAME SELECT 2 AS "P", 20 AS v"#)
        .await
        .unwrap();
    run("INSERT INTO t by name (SELECT name AS p FROM (SELECT 3 AS name) ORDER BY name)")
        .await
        .unwrap();
    run("INSERT INTO t (p, v) SELECT 4 AS p, 40 AS v")
        .await
        .unwrap();
    let unknown = run("INSERT INTO t BY NAME SELECT 1 AS w")
        .await
        .unwrap_err();
    assert_mentions(&unknown.to_string(), &["'w'"]);
    assert_eq!(
        lake.rows("SELECT * FROM t WHERE p > 1").await,
        ["20|2", "40|4", "∅|3"]
    );
}

#[tokio::test]
async fn reading_the_files_through_another_table_drops_no_column_either() {
    let lake = Lake::new();
    lake.put("t/p=1/a.parquet", "SELECT 1 AS v, 2 AS w").await;
    for (name, place) in [
        ("whole", "t/"),
        ("part", "t/p=1/"),
        ("one", "t/p=1/a.parquet"),
    ] {
        lake.rows(&format!("CREATE EXTERNAL TABLE {name} (v BIGINT) STORED AS PARQUET LOCATION 'spy://lake/{place}'")).await;
    }
    for source in ["whole", "one"] {
        let error = lake
            .error(&format!("INSERT OVERWRITE part SELECT v FROM {source}"))
            .await;
        assert_mentions(&error, &["a.parquet", "'w'"]);
    }
}
