//! Partition columns that are computed from stored ones. `random/calendar.rs` has time zones.

use crate::support::files::{batch_of, write_table};
use crate::support::{Lake, assert_mentions, resolving_lake};

/// The table `t` of the rows of `sql`, whose last `levels` columns are as `derived` says.
async fn lake_of(lake: Lake, sql: &str, levels: usize, derived: &str) -> Lake {
    let rows = batch_of(sql).await;
    write_table(lake.store.as_ref(), "t", &rows, levels).await;
    lake.reference.register_batch("t", rows).unwrap();
    lake.create("t", &option(derived)).await.unwrap();
    lake
}

fn option(derived: &str) -> String {
    format!(
        "OPTIONS ('dpp.derived_partitions' '{}')",
        derived.replace('\'', "''")
    )
}

/// Every twelve hours from 20 December 2023 to 8 January 2024, and NULL.
const TIMES: &str =
    "(SELECT to_timestamp(1703030400 + 43200 * nullif(n, 40)) AS ts FROM range(41) r(n))";

#[tokio::test]
async fn filters_and_joins_on_the_source_prune() {
    let by_day = (
        format!("SELECT ts, CAST(ts AS DATE) dt FROM {TIMES}"),
        1,
        "dt = CAST(ts AS DATE)",
    );
    let fields = "date_part('year', ts) y, date_part('month', ts) m, date_part('day', ts) d";
    let derived = "y = EXTRACT(YEAR FROM ts), m = date_part('month', ts), d = date_part('day', ts)";
    for (sql, levels, derived) in [
        by_day,
        (format!("SELECT ts, {fields} FROM {TIMES}"), 3, derived),
    ] {
        for lake in [Lake::new(), resolving_lake()] {
            let lake = lake_of(lake, &sql, levels, derived).await;
            let spans = "(VALUES (TIMESTAMP '2023-12-21', TIMESTAMP '2023-12-22 13:00:00'),
                (TIMESTAMP '2024-01-05', TIMESTAMP '2024-01-05')) k(a, b)";
            for (from, touched) in [
                ("t WHERE ts = '2023-12-25 12:00:00'", 1),
                (
                    "t WHERE ts >= '2023-12-30 06:00:00' AND ts < '2024-01-03'",
                    4,
                ),
                ("t WHERE ts > '2024-01-06 23:00:00'", 3),
                ("t WHERE ts < '2023-12-21' OR ts IS NULL", 2),
                ("t WHERE ts IS NULL", 1),
                ("t WHERE ts > '2024-01-06' AND ts < '2023-12-22'", 0),
                (&format!("t JOIN {spans} ON ts = a"), 2),
                (&format!("t JOIN {spans} ON ts BETWEEN a AND b"), 3),
            ] {
                assert_eq!(
                    lake.touched(&format!("SELECT ts FROM {from}")).await,
                    touched,
                    "{from}"
                );
            }
        }
    }
}

#[tokio::test]
async fn values_pass_through_any_expression_and_ranges_only_where_that_is_sound() {
    let sql = "SELECT n AS id, n % 8 AS bucket FROM range(-20, 100) r(n)";
    let lake = lake_of(Lake::new(), sql, 1, "bucket = id % 8").await;
    for (from, touched) in [
        ("t WHERE id IN (5, 13, -3)", 2),
        ("t JOIN (VALUES (9), (18)) k(k) ON id = k", 2),
        ("t JOIN (VALUES (1)) k(k) ON id % 8 = k", 1),
        ("t WHERE id % 8 = 2", 1),
        ("t WHERE id BETWEEN 6 AND 9", 15),
    ] {
        assert_eq!(
            lake.touched(&format!("SELECT id FROM {from}")).await,
            touched,
            "{from}"
        );
    }
    let sql = format!("SELECT ts, date_part('month', ts) m FROM {TIMES}");
    let lake = lake_of(Lake::new(), &sql, 1, "m = date_part('month', ts)").await;
    assert_eq!(
        lake.touched("SELECT ts FROM t WHERE ts > '2023-12-25'")
            .await,
        3
    );
    assert_mentions(
        &lake.rows("EXPLAIN SELECT ts FROM t").await.concat(),
        &["derived_partitions=[m = date_part"],
    );
}

#[tokio::test]
async fn a_bad_expression_or_a_row_that_breaks_it_is_refused() {
    let lake = lake_of(
        Lake::new(),
        "SELECT 9 AS id, 1 AS bucket",
        1,
        "bucket = id % 8",
    )
    .await;
    lake.rows("INSERT INTO t VALUES (10, 2), (NULL, NULL)")
        .await;
    for row in ["(11, 2)", "(11, NULL)", "(NULL, 3)"] {
        assert_mentions(
            &lake
                .error(&format!("INSERT INTO t VALUES (12, 4), {row}"))
                .await,
            &["bucket = id % 8"],
        );
    }
    assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["3"]);
    for (derived, cause) in [
        ("bucket", "Expected: ="),
        ("bucket = id % 8; DROP TABLE t", "Expected"),
        ("id = bucket", "not a partition column"),
        ("bucket = missing", "missing"),
        ("bucket = 3", "no column"),
        ("bucket = id + random()", "another value"),
        ("bucket = id + date_part('day', now())", "another value"),
        ("bucket = sum(id)", "um"),
        ("bucket = id, bucket = id", "twice"),
    ] {
        let error = lake
            .open("t/", &format!("STORED AS PARQUET {}", option(derived)))
            .await
            .unwrap_err();
        assert_mentions(&error.to_string(), &["dpp.derived_partitions", cause]);
    }
}

#[tokio::test]
async fn a_column_that_inference_would_misread_takes_its_definition_s_type() {
    for (directory, key, derived) in [
        (
            "y=2024/m=03/d=05",
            "m",
            "y = date_part('year', ts), m = date_part('month', ts), d = date_part('day', ts)",
        ),
        ("dt=20240305", "dt", "dt = CAST(ts AS DATE)"),
        (
            "h=2024-03-05 06%3A00%3A00",
            "h",
            "h = date_trunc('hour', ts)",
        ),
    ] {
        let lake = Lake::new();
        let row = "SELECT TIMESTAMP '2024-03-05 06:30:00' AS ts";
        lake.put(&format!("t/{directory}/f"), row).await;
        lake.create("t", &option(derived)).await.unwrap();
        for from in [
            "t WHERE ts = '2024-03-05 06:30:00'".to_owned(),
            format!("t JOIN ({row}) k USING (ts)"),
        ] {
            assert_eq!(
                lake.rows(&format!("SELECT count(*) FROM {from}")).await,
                ["1"],
                "{derived}"
            );
        }
        let wrong_type = if key == "dt" { "INT" } else { "VARCHAR" };
        let declared = format!(
            "(ts TIMESTAMP, {key} {wrong_type}) STORED AS PARQUET {}",
            option(derived)
        );
        let error = lake.open("t/", &declared).await.unwrap_err().to_string();
        assert_mentions(&error, &["dpp.derived_partitions", "to_char"]);
    }
}
