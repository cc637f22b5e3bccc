//! SQL that DataFusion answers wrongly: first the strict answer, then the one that a caller keeps.

use std::sync::Arc;

use datafusion_dpp::SessionStateBuilderExt;
use object_store::memory::InMemory;

use crate::support::{Lake, assert_mentions};

/// `Err` holds a word of the error. `t` has `v` of 1, 1, 1, 2 and NULL twice, and a `big` beside each.
async fn check(cases: &[(&str, Result<&[&str], &str>)], differs_from_stock: bool) {
    let strict = Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_strict_sql()
    });
    let lenient = Lake::new();
    for lake in [&strict, &lenient] {
        let rows = "SELECT unnest([1, 1, 1, 2, NULL, NULL]) AS v, 9223372036854775807 AS big";
        lake.put("t/day=2024-03-01/f", rows).await;
        lake.create("t", "").await.unwrap();
    }
    for (sql, expected) in cases {
        for lake in [&strict, &lenient]
            .into_iter()
            .filter(|_| sql.contains(" AS OF "))
        {
            lake.set("datafusion.sql_parser.dialect = 'databricks'")
                .await;
        }
        let outcome = strict.learning(sql).await;
        match expected {
            Ok(rows) => assert_eq!(outcome.as_ref().expect(sql), rows, "{sql}"),
            Err(word) => assert_mentions(&outcome.as_ref().expect_err(sql).to_lowercase(), &[word]),
        }
        assert_eq!(
            lenient.learning(sql).await != outcome,
            differs_from_stock,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn set_operation_counts() {
    let cases = [
        (
            "SELECT v FROM t EXCEPT ALL SELECT unnest([1, NULL])",
            Ok(&["1", "1", "2", "∅"][..]),
        ),
        (
            "SELECT v FROM t INTERSECT ALL SELECT unnest([1.0, 1.0, 3.0])",
            Ok(&["1", "1"]),
        ),
        (
            "SELECT v FROM t EXCEPT ALL SELECT 1 EXCEPT ALL SELECT v FROM t WHERE v IS NULL OR v = 2",
            Ok(&["1", "1"]),
        ),
        (
            "SELECT (SELECT count(*) FROM (SELECT v FROM t EXCEPT ALL SELECT 1))",
            Ok(&["5"]),
        ),
    ];
    check(&cases, true).await;
    check(
        &[("SELECT v FROM t EXCEPT SELECT 1", Ok(&["2", "∅"]))],
        false,
    )
    .await;
}

#[tokio::test]
async fn integer_overflow() {
    let overflows = [
        "SELECT big + v FROM t",
        "SELECT 9223372036854775807 * 2",
        "SELECT -(-big - 1) FROM t",
        "SELECT CAST(2000000000 AS INT) + CAST(2000000000 * v AS INT) FROM t WHERE v = 1",
        "SELECT count(*) FROM t GROUP BY ROLLUP (big * 2)",
        "SELECT sum(big) FROM t",
        "SELECT sum(big) FROM t GROUP BY v",
        "SELECT sum(big) OVER (ORDER BY v ROWS 1 PRECEDING) FROM t",
    ];
    check(&overflows.map(|sql| (sql, Err("overflow"))), true).await;
    let cases = [
        (
            "SELECT v * 2, sum(v), sum(DISTINCT big) FROM t WHERE v = 1 GROUP BY v * 2",
            Ok(&["2|3|9223372036854775807"][..]),
        ),
        (
            "SELECT \"sum(t.v)\", \"t.v + Int64(1)\" FROM (SELECT sum(v), v + 1 FROM t WHERE v = 2 GROUP BY v)",
            Ok(&["2|3"]),
        ),
        (
            "SELECT sum(DISTINCT v) OVER (ORDER BY v ROWS 1 PRECEDING) FROM t WHERE v > 0",
            Ok(&["1", "1", "1", "3"]),
        ),
    ];
    check(&cases, false).await;
}

#[tokio::test]
async fn date_plus_time() {
    let cases = [
        (
            "SELECT DISTINCT day + INTERVAL '1 hour' FROM t",
            Ok(&["2024-03-01T01:00:00"][..]),
        ),
        (
            "SELECT DATE '9999-12-31' - INTERVAL '1 minute'",
            Ok(&["9999-12-30T23:59:00"]),
        ),
    ];
    check(&cases, true).await;
    check(
        &[(
            "SELECT DISTINCT day - INTERVAL '1 month', day + 1 FROM t",
            Ok(&["2024-02-01|2024-03-02"]),
        )],
        false,
    )
    .await;
}

#[tokio::test]
async fn ignored_clauses() {
    let cases = [
        ("SELECT v FROM t VERSION AS OF 3", Err("version as of")),
        (
            "SELECT v FROM t TIMESTAMP AS OF '2024-01-01'",
            Err("timestamp as of"),
        ),
        ("SELECT v FROM t TABLESAMPLE (1 ROWS)", Err("tablesample")),
    ];
    check(&cases, true).await;
}

#[tokio::test]
async fn not_in_minds_null_under_or() {
    let cases = [
        (
            "SELECT v FROM t WHERE v = 7 OR v NOT IN (SELECT 1)",
            Ok(&["2"][..]),
        ),
        (
            "SELECT v FROM t WHERE v = 2 OR v NOT IN (SELECT v + 5 FROM t)",
            Ok(&["2"]),
        ),
    ];
    check(&cases, true).await;
}
