//! No value changes on its way into a column whose type was inferred.

use std::sync::Arc;

use datafusion_dpp::SessionStateBuilderExt;
use object_store::memory::InMemory;

use crate::support::{Lake, ORIGIN, assert_mentions};

const MICROS: &str = "CAST('2024-01-01' AS TIMESTAMP(6))";

#[tokio::test]
async fn a_value_is_stored_as_it_is_or_refused() {
    for (first, value, stored) in [
        ("1", "12.75", None),
        ("1", "12.0", Some("12")),
        ("1", "'01234'", None),
        ("1", "'1234'", Some("1234")),
        ("1", "CAST(12.75 AS BIGINT)", Some("12")),
        ("1", "DATE '2024-01-01'", None),
        ("1.5", "9007199254740993", None),
        ("1.5", "'1.10'", None),
        ("CAST(1 AS REAL)", "0.1", Some("0.1")),
        ("CAST(1 AS REAL)", "0.123456789012", None),
        ("CAST(1 AS REAL)", "1e300", None),
        ("CAST(1 AS DECIMAL(9, 2))", "1.005", None),
        ("CAST(1 AS DECIMAL(9, 2))", "19.99", Some("19.99")),
        ("CAST(1 AS DECIMAL(9, 2))", "'1.5'", Some("1.50")),
        ("true", "2", None),
        ("'a'", "12", Some("12")),
        ("DATE '2024-01-01'", "'2024-03-04'", Some("2024-03-04")),
        ("DATE '2024-01-01'", "'2024-03-04 10:00:00'", None),
        ("DATE '2024-01-01'", "TIMESTAMP '2024-03-04 10:00:00'", None),
        ("DATE '2024-01-01'", "20240304", None),
        (MICROS, "TIMESTAMP '2024-03-04 10:00:00.123456789'", None),
        (MICROS, "'2024-03-04 10:00:00.123456789'", None),
        (MICROS, "'2024-03-04 10:00:00+02:00'", None),
        (
            MICROS,
            "'9999-12-31 10:00:00.5'",
            Some("9999-12-31T10:00:00.500"),
        ),
        ("[1]", "[1.5]", None),
        ("[1]", "[2.0, NULL]", Some("[2, ∅]")),
        ("{a: 1}", "{a: 1.5}", None),
    ] {
        for sql in [
            format!("INSERT INTO t VALUES (2, {value})"),
            format!("INSERT INTO t SELECT 2 AS id, {value} AS v"),
            format!("UPDATE t SET id = 2, v = {value}"),
            format!(
                "MERGE INTO t USING (SELECT {value} AS v) s ON false WHEN NOT MATCHED THEN INSERT VALUES (2, s.v)"
            ),
        ] {
            let lake = Lake::with(Arc::new(InMemory::new()), |builder| {
                builder.with_strict_sql()
            });
            lake.put("t/a.parquet", &format!("SELECT 1 AS id, {first} AS v"))
                .await;
            lake.create("t", "").await.unwrap();
            match (lake.learning(&sql).await, stored) {
                (Ok(_), Some(_)) => {}
                (Err(error), None) => assert_mentions(&error, &["'v'", "cannot hold"]),
                (outcome, _) => panic!("{sql}: {outcome:?}"),
            }
            assert_eq!(
                lake.rows("SELECT v FROM t WHERE id = 2").await,
                Vec::from_iter(stored),
                "{sql}"
            );
        }
    }
}

#[tokio::test]
async fn now_takes_the_column_s_unit_and_a_declared_type_is_a_cast() {
    let lake = Lake::new();
    lake.put(
        "t/a.parquet",
        "SELECT 1 AS n, CAST('2024-01-01' AS TIMESTAMP(3)) AS at",
    )
    .await;
    lake.create("t", "").await.unwrap();
    for sql in [
        "INSERT INTO t VALUES (2, now())",
        "INSERT INTO t SELECT 3, now() - INTERVAL '1 day'",
        "UPDATE t SET at = now() WHERE n = 1",
    ] {
        assert_eq!(lake.learning(sql).await.unwrap(), ["1"]);
    }
    lake.open("t/", "(n BIGINT, at TIMESTAMP(3)) STORED AS PARQUET")
        .await
        .unwrap();
    lake.rows("INSERT INTO t VALUES (12.75, NULL)").await;
    assert_eq!(lake.rows("SELECT max(n) FROM t").await, ["12"]);
}

#[tokio::test]
async fn text_formats_refuse_what_they_would_turn_into_null() {
    let lake = Lake::new();
    for value in ["CAST('NaN' AS DOUBLE)", "[CAST('inf' AS REAL)]"] {
        let error = lake
            .error(&format!(
                "COPY (SELECT {value} AS x) TO '{ORIGIN}/out.json'"
            ))
            .await;
        assert_mentions(&error, &["'x'", "JSON cannot hold"]);
    }
    lake.put_bytes("t/a.csv", "n,s\n1,a\n").await;
    lake.open("t/", "STORED AS CSV").await.unwrap();
    assert_mentions(
        &lake.error("INSERT INTO t VALUES (2, '')").await,
        &["'s'", "nullif"],
    );
}

#[tokio::test]
async fn a_row_of_nulls_that_copy_writes_reads_back() {
    let lake = Lake::new();
    lake.rows(&format!(
        "COPY (VALUES ('a', 1), (NULL, NULL), (' ', NULL), ('', NULL)) TO '{ORIGIN}/out.csv'"
    ))
    .await;
    let _ = datafusion_dpp::SessionContextExt::with_path_tables(lake.ctx.clone());
    let read = lake
        .learning(&format!("SELECT * FROM '{ORIGIN}/out.csv'"))
        .await
        .unwrap();
    assert_eq!(read, [" |∅", "a|1", "∅|∅", "∅|∅"]);
}
