//! Filters that the table promises to apply itself.

use crate::support::{Lake, assert_mentions, resolving_lake, rows};

#[tokio::test]
async fn a_filter_that_folds_to_a_constant_is_still_applied() {
    let both = "(SELECT p, 'web' AS channel FROM f UNION ALL SELECT p, 'store' FROM f)";
    for lake in [Lake::new(), resolving_lake()] {
        let lake = lake.with_shapes().await;
        for sql in [
            "SELECT count(*) FROM f WHERE p NOT IN (2, NULL)".to_owned(),
            "SELECT count(*) FROM f WHERE p IN (NULL, NULL) OR p = NULL".to_owned(),
            format!(
                "SELECT count(*) FROM {both} WHERE (channel = 'store' AND p = 2) OR (channel = 'mail' AND p = 3)"
            ),
        ] {
            assert!(lake.touched(&sql).await <= 1, "{sql}");
        }
        lake.rows("PREPARE q(BIGINT) AS SELECT count(*) FROM f WHERE p = $1 OR $1 = 0")
            .await;
        for (value, count) in [("NULL", "0"), ("3", "3"), ("0", "120")] {
            assert_eq!(lake.rows(&format!("EXECUTE q({value})")).await, [count]);
        }
    }
}

#[tokio::test]
async fn a_filter_fails_only_on_a_directory_that_has_rows_and_is_not_ruled_out() {
    for lake in [Lake::new(), resolving_lake()] {
        for path in ["code=1/kind=num", "code=5/kind=num", "code=abc/kind=text"] {
            lake.put(&format!("t/{path}/f"), "SELECT 1 AS v").await;
        }
        lake.put("t/code=none/kind=num/f", "SELECT 1 AS v WHERE false")
            .await;
        lake.put_bytes("t/code=gone/kind=num/_SUCCESS", "").await;
        lake.create("t", "").await.unwrap();
        for query in ["code", "max(code)", "DISTINCT code"] {
            let sql = format!("SELECT {query} FROM t WHERE CAST(code AS INT) > 2 AND kind = 'num'");
            assert_eq!(lake.rows(&sql).await, ["5"]);
            let sql = format!("SELECT {query} FROM t WHERE CAST(code AS INT) > 2");
            assert_mentions(
                &lake.error(&sql).await,
                &["t/code=abc/kind=text/f", "Cannot cast"],
            );
        }
    }
}

#[tokio::test]
async fn files_of_no_rows_and_null_partitions_work_under_every_parquet_setting() {
    let lake = Lake::new();
    let null = "__HIVE_DEFAULT_PARTITION__";
    for p in ["1", "2", null] {
        lake.put_bytes(
            &format!("t/p={p}/none"),
            include_bytes!("../../data/fixtures/no-rows.parquet"),
        )
        .await;
    }
    lake.put(
        "t/p=1/f",
        "SELECT * FROM (VALUES (true, 1), (false, 2)) r(ok, v)",
    )
    .await;
    lake.put(
        &format!("t/p={null}/f"),
        "SELECT * FROM (VALUES (true, NULL), (NULL, 3)) r(ok, v)",
    )
    .await;
    lake.create("t", "").await.unwrap();
    let copy = "CREATE TABLE t (ok BOOLEAN, v BIGINT, p BIGINT) AS
        VALUES (true, 1, 1), (false, 2, 1), (true, NULL, NULL), (NULL, 3, NULL)";
    rows(&lake.reference, copy).await;
    for flags in 0..16 {
        for (bit, name) in [
            "pushdown_filters",
            "reorder_filters",
            "enable_page_index",
            "pruning",
        ]
        .iter()
        .enumerate()
        {
            lake.set(&format!(
                "datafusion.execution.parquet.{name} = {}",
                flags >> bit & 1 == 1
            ))
            .await;
        }
        for sql in [
            "SELECT v FROM t WHERE ok",
            "SELECT v FROM t WHERE NOT ok OR p IS NULL",
            "SELECT p, v FROM t ORDER BY p NULLS FIRST, v LIMIT 3",
            "SELECT max(v) FROM t",
            "SELECT v FROM t JOIN (VALUES (1), (NULL)) k(k) ON p IS NOT DISTINCT FROM k",
        ] {
            lake.check(sql).await;
        }
    }
}
