//! Each kind of error, with its path and its cause.

use datafusion::common::DataFusionError;
use datafusion::physical_plan::collect;
use datafusion_dpp::{ErrorKind, SessionContextExt, TableError};

use crate::support::{Lake, run_learning, try_rows};

async fn lake() -> Lake {
    let lake = Lake::new();
    let _ = lake.ctx.clone().with_path_tables();
    for p in 1..=5 {
        lake.put(&format!("t/p={p}/f.parquet"), "SELECT 1 AS v")
            .await;
    }
    lake.create("t", "").await.unwrap();
    lake
}

#[track_caller]
fn assert_is(error: &DataFusionError, kind: ErrorKind, path: &str) {
    let known = TableError::of(error).unwrap_or_else(|| panic!("{error}"));
    assert_eq!(
        (ErrorKind::of(error), known.path()),
        (Some(kind), path),
        "{error}"
    );
}

#[tokio::test]
async fn a_missing_table() {
    let lake = lake().await;
    for (table, path) in [
        ("gone", "datafusion.public.gone"),
        ("'spy://lake/gone'", "spy://lake/gone"),
    ] {
        let sql = format!("SELECT * FROM {table}");
        assert_is(
            &run_learning(&lake.ctx, &sql).await.unwrap_err(),
            ErrorKind::TableNotFound,
            path,
        );
        let plain = try_rows(&lake.ctx, &sql).await.unwrap_err();
        assert_eq!(ErrorKind::of(&plain), Some(ErrorKind::TableNotFound));
    }
    let other = run_learning(&lake.ctx, "SELECT gone FROM t")
        .await
        .unwrap_err();
    assert_eq!(ErrorKind::of(&other), None);
}

#[tokio::test]
async fn a_schema_conflict() {
    let lake = lake().await;
    lake.put("t/p=2/f.parquet", "SELECT [1] AS v").await;
    let sql = "SELECT v FROM t";
    let path = "spy://lake/t/p=2/f.parquet";
    assert_is(
        &try_rows(&lake.ctx, sql).await.unwrap_err(),
        ErrorKind::SchemaConflict,
        path,
    );
    lake.open("t", "(v BIGINT) STORED AS PARQUET")
        .await
        .unwrap();
    assert_is(
        &try_rows(&lake.ctx, sql).await.unwrap_err(),
        ErrorKind::SchemaConflict,
        path,
    );
}

#[tokio::test]
async fn an_unsupported_feature() {
    let lake = lake().await;
    let error = run_learning(&lake.ctx, "SELECT * FROM t VERSION AS OF 1")
        .await
        .unwrap_err();
    assert_eq!(ErrorKind::of(&error), Some(ErrorKind::Unsupported));
    lake.put_bytes("t/.hoodie/hoodie.properties", "x").await;
    let error = run_learning(&lake.ctx, "SELECT * FROM t")
        .await
        .unwrap_err();
    assert_is(&error, ErrorKind::Unsupported, "spy://lake/t");
}

#[tokio::test]
async fn a_fault_of_the_store() {
    let lake = lake().await;
    lake.store.faults.lock().listing = Some("p=2");
    let error = try_rows(&lake.ctx, "SELECT v FROM t WHERE p = 2")
        .await
        .unwrap_err();
    assert_is(&error, ErrorKind::Store, "spy://lake/t/p=2");
    assert!(matches!(
        TableError::of(&error).unwrap().cause(),
        DataFusionError::ObjectStore(_)
    ));

    *lake.store.faults.lock() = Default::default();
    lake.store.faults.lock().writing = Some(".parquet");
    let error = try_rows(&lake.ctx, "INSERT INTO t VALUES (1, 1)")
        .await
        .unwrap_err();
    assert_is(&error, ErrorKind::Store, "spy://lake/t");
}

#[tokio::test]
async fn a_file_that_changes_under_a_query() {
    let lake = lake().await;
    lake.set("dpp.listing_cache_ttl = 100").await;
    lake.rows("SELECT sum(v) FROM t").await;
    lake.put("t/p=2/f.parquet", "SELECT 20 AS v").await;
    let error = collect(lake.plan("SELECT sum(v) FROM t").await, lake.ctx.task_ctx()).await;
    assert_is(
        &error.unwrap_err(),
        ErrorKind::TableChanged,
        "spy://lake/t/p=2/f.parquet",
    );
}
