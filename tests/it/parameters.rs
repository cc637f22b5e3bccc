//! Statements with bound values.

use datafusion::common::{Result, ScalarValue};
use datafusion::sql::parser::DFParser;
use datafusion_dpp::SessionContextExt;

use crate::support::files::sorted_rows;
use crate::support::{Lake, ORIGIN, assert_mentions};

async fn run(lake: &Lake, sql: &str) -> Result<Vec<String>> {
    let statement = DFParser::parse_sql(sql)?.pop_front().unwrap();
    let values = vec![
        ("two", ScalarValue::from(2_i64)),
        ("part", ScalarValue::from("year")),
        ("half", ScalarValue::from(1.5)),
        ("text", ScalarValue::from("'; DROP TABLE t; --")),
        ("day", ScalarValue::Date32(Some(19783))),
    ];
    let frame = lake
        .ctx
        .execute_statement_with_params(statement, values)
        .await?;
    Ok(sorted_rows(&frame.collect().await?))
}

#[tokio::test]
async fn a_value_keeps_its_own_type() {
    let lake = Lake::new();
    for (sql, expected) in [
        ("VALUES ($half), (2)", vec!["1.5", "2.0"]),
        (
            "SELECT date_part($part, $day) + value FROM range($two)",
            vec!["2024", "2025"],
        ),
        (
            "SELECT n / $two, count(*) FROM range(3) a(n) GROUP BY ROLLUP (n / $two)",
            vec!["0|2", "1|1", "∅|3"],
        ),
        ("SELECT $half UNION ALL SELECT 2", vec!["1.5", "2.0"]),
        (
            "SELECT $text, (SELECT $two + 1)",
            vec!["'; DROP TABLE t; --|3"],
        ),
        (
            "SELECT n FROM range(5) a(n) WHERE n > $half ORDER BY n LIMIT $two",
            vec!["2", "3"],
        ),
        (
            "SELECT n % $two, sum(n * $two) FROM range(4) a(n) GROUP BY n % $two",
            vec!["0|4", "1|8"],
        ),
    ] {
        assert_eq!(run(&lake, sql).await.unwrap(), expected, "{sql}");
    }
    assert_mentions(
        &run(&lake, "SELECT $other").await.unwrap_err().to_string(),
        &["$other"],
    );
}

#[tokio::test]
async fn every_kind_of_statement_takes_values() {
    let lake = Lake::new();
    lake.create("t", "(v DOUBLE, p INT) PARTITIONED BY (p)")
        .await
        .unwrap();
    for sql in [
        "INSERT INTO t VALUES ($half, $two), (7, 3)",
        "CREATE TABLE made AS SELECT * FROM t WHERE p = $two",
        "CREATE VIEW seen AS SELECT * FROM t WHERE p = $two",
        &format!("COPY (SELECT * FROM t WHERE p = $two) TO '{ORIGIN}/copied/f.parquet'"),
        "EXPLAIN SELECT $two",
    ] {
        run(&lake, sql).await.unwrap();
    }
    lake.create("copied", "").await.unwrap();
    for table in ["made", "seen", "copied"] {
        assert_eq!(
            lake.rows(&format!("SELECT * FROM {table}")).await,
            ["1.5|2"]
        );
    }
}

#[tokio::test]
async fn a_date_prunes_directories_that_are_named_like_numbers() {
    let lake = Lake::new();
    lake.put("t/ds=20240301/f", "SELECT 1 AS v").await;
    lake.put("t/ds=20240302/f", "SELECT 2 AS v").await;
    lake.create("t", "").await.unwrap();
    lake.store.take();
    assert_eq!(
        run(&lake, "SELECT v FROM t WHERE ds = $day").await.unwrap(),
        ["1"]
    );
    assert!(
        lake.store
            .take()
            .reads
            .iter()
            .all(|file| file.contains("20240301"))
    );
}
