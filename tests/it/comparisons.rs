//! Inferred partition types whose comparisons could mislead.

use crate::support::{Lake, assert_mentions};

/// The table `t`, with `v` from 0 in the directories `key=…`.
async fn lake_of(key: &str, values: &[&str]) -> Lake {
    let lake = Lake::new();
    for (v, value) in values.iter().enumerate() {
        lake.put(&format!("t/{key}={value}/f"), &format!("SELECT {v} AS v"))
            .await;
    }
    lake.create("t", "").await.unwrap();
    lake
}

async fn assert_rows(lake: &Lake, cases: &[(&str, &[&str])]) {
    for (sql, expected) in cases {
        assert_eq!(lake.rows(sql).await, *expected, "{sql}");
    }
}

#[tokio::test]
async fn a_compact_date_keeps_its_meaning_through_a_materialized_cte() {
    let lake = lake_of("day", &["20240303", "20240304"]).await;
    lake.set("datafusion.sql_parser.dialect = 'postgresql'")
        .await;
    let sql =
        "WITH c AS MATERIALIZED (SELECT * FROM t) SELECT v FROM c WHERE day = DATE '2024-03-04'";
    assert_eq!(lake.rows(sql).await, ["1"]);
}

#[tokio::test]
async fn compact_dates_are_compared_to_dates_as_dates() {
    let lake = lake_of("day", &["20240303", "20240304", "20240305"]).await;
    lake.rows("CREATE TABLE d AS SELECT DATE '2024-03-04' AS k, 20240305 AS n")
        .await;
    lake.rows("CREATE VIEW renamed AS SELECT day AS k, max(v) AS v FROM t GROUP BY day")
        .await;
    assert_rows(
        &lake,
        &[
            ("SELECT v, day FROM t WHERE day = 20240304", &["1|20240304"]),
            ("SELECT v FROM t WHERE day = '20240304'", &["1"]),
            ("SELECT v FROM t JOIN d ON day = n", &["2"]),
            ("SELECT v FROM t JOIN d ON day = k", &["1"]),
            ("SELECT v FROM renamed JOIN d USING (k)", &["1"]),
            (
                "SELECT v FROM d ASOF JOIN t MATCH_CONDITION (k > day)",
                &["0"],
            ),
            ("SELECT v FROM t WHERE day >= '2024-03-04'", &["1", "2"]),
            (
                "SELECT v FROM t WHERE day BETWEEN DATE '2024-01-01' AND DATE '2024-03-03'",
                &["0"],
            ),
            ("SELECT v FROM t WHERE day IN (SELECT k FROM d)", &["1"]),
            (
                "SELECT n FROM d WHERE k IN (SELECT day FROM t)",
                &["20240305"],
            ),
            (
                "SELECT v FROM t WHERE EXISTS (SELECT 1 FROM d WHERE k = day)",
                &["1"],
            ),
            (
                "SELECT n FROM d WHERE k + 1 = (SELECT max(day) FROM t)",
                &["20240305"],
            ),
            (
                "SELECT CAST(day AS DATE) FROM t WHERE v = 0",
                &["2024-03-03"],
            ),
        ],
    )
    .await;
    lake.store.take();
    lake.rows("SELECT v FROM t JOIN d ON day = k").await;
    assert_eq!(lake.store.take().partitions().len(), 1);
    assert_mentions(
        &lake.error("SELECT v FROM t JOIN d ON day + 1 = k").await,
        &["'day'", "PARTITIONED BY (day DATE)"],
    );
    lake.open("t/", "STORED AS PARQUET PARTITIONED BY (day DATE)")
        .await
        .unwrap();
    assert_eq!(
        lake.rows("SELECT v FROM t JOIN d ON day + 1 = k").await,
        ["0"]
    );

    let months = lake_of("month", &["202403", "202404"]).await;
    assert_mentions(
        &months
            .error("SELECT v FROM t WHERE month > DATE '2024-03-15'")
            .await,
        &["'month'", "%Y%m"],
    );
}

#[tokio::test]
async fn other_values_keep_their_released_meaning() {
    let days = lake_of("day", &["19786", "19787"]).await;
    assert_rows(
        &days,
        &[(
            "SELECT v FROM t JOIN (SELECT DATE '2024-03-04' k) ON day = k",
            &["0"],
        )],
    )
    .await;
    let zips = lake_of("zip", &["01234", "90210"]).await;
    assert_rows(
        &zips,
        &[("SELECT zip FROM t WHERE zip = '01234'", &["01234"])],
    )
    .await;
    let versions = lake_of("version", &["1.1", "1.10"]).await;
    assert_rows(
        &versions,
        &[
            (
                "SELECT v, version FROM t WHERE version = '1.10'",
                &["1|1.10"],
            ),
            ("SELECT version FROM t WHERE version > '1.1'", &["1.10"]),
            ("SELECT max(version) FROM t", &["1.10"]),
        ],
    )
    .await;
}

#[tokio::test]
async fn fractions_are_ordered_as_numbers() {
    assert_rows(
        &lake_of(
            "rate",
            &["9.75", "10.5", "100", "__HIVE_DEFAULT_PARTITION__"],
        )
        .await,
        &[
            ("SELECT v FROM t WHERE rate > '100'", &["0"]),
            ("SELECT v FROM t WHERE rate > 10", &["1", "2"]),
            ("SELECT v FROM t WHERE rate IN (9.750, 100)", &["0", "2"]),
            ("SELECT rate FROM t ORDER BY rate LIMIT 1", &["9.75"]),
            ("SELECT min(rate), max(rate) FROM t", &["9.75|100"]),
            (
                "SELECT v FROM t WHERE rate = (SELECT max(rate) FROM t)",
                &["2"],
            ),
            (
                "SELECT v, rank() OVER (ORDER BY rate) FROM t WHERE v < 2",
                &["0|1", "1|2"],
            ),
        ],
    )
    .await;
}

#[tokio::test]
async fn timestamps_as_text_are_compared_as_times() {
    assert_rows(
        &lake_of(
            "at",
            &["2024-03-01 09%3A00%3A00", "2024-03-01 17%3A30%3A00"],
        )
        .await,
        &[
            ("SELECT v FROM t WHERE t.at > '2024-03-01T10:00:00'", &["1"]),
            ("SELECT v FROM t WHERE t.at = '2024-03-01T09:00:00'", &["0"]),
            (
                "SELECT v FROM t WHERE t.at > DATE '2024-03-01'",
                &["0", "1"],
            ),
            ("SELECT v FROM t WHERE t.at >= '2024-03'", &["0", "1"]),
            ("SELECT max(t.at) FROM t", &["2024-03-01 17:30:00"]),
        ],
    )
    .await;
}

#[tokio::test]
async fn dates_without_zeros_and_decimals_with_exponents_are_read() {
    let lake = lake_of("day", &["2024-3-2", "2024-3-9", "2024-03-10", "2024-3-21"]).await;
    assert_rows(
        &lake,
        &[(
            "SELECT day FROM t WHERE day BETWEEN '2024-03-09' AND '2024-03-20'",
            &["2024-03-09", "2024-03-10"],
        )],
    )
    .await;

    let lake = lake_of("rate", &["0E-18", "1.5E-7", "1E+2"]).await;
    let declared = "STORED AS PARQUET PARTITIONED BY (rate DECIMAL(38, 18))";
    let rows = lake
        .read("t/", declared, "SELECT CAST(rate AS DECIMAL(20, 8)) FROM t")
        .await;
    assert_eq!(rows.unwrap(), ["0.00000000", "0.00000015", "100.00000000"]);
    lake.put("t/rate=1E-19/f", "SELECT 3 AS v").await;
    assert_mentions(
        &lake.error("SELECT v FROM t").await,
        &["1E-19", "does not fit"],
    );
}

#[tokio::test]
async fn compact_dates_mislead_in_no_other_expression() {
    let lake = lake_of("day", &["0", "20240304", "20240305", "99999999"]).await;
    assert_rows(
        &lake,
        &[
            ("SELECT v FROM t WHERE day > DATE '2024-03-04'", &["2", "3"]),
            (
                "SELECT v FROM t WHERE day IN (20240304, DATE '2024-03-05')",
                &["1", "2"],
            ),
            (
                "SELECT v FROM t WHERE CASE day WHEN DATE '2024-03-04' THEN true END",
                &["1"],
            ),
            (
                "SELECT to_date(day), TRY_CAST(day AS DATE) FROM t WHERE v < 2",
                &["2024-03-04|2024-03-04", "∅|∅"],
            ),
        ],
    )
    .await;
    let error = lake
        .error("SELECT v FROM t WHERE coalesce(day, 0) = DATE '2024-03-04'")
        .await;
    assert_mentions(&error, &["PARTITIONED BY (day DATE)"]);
}

#[tokio::test]
async fn other_text_beside_such_a_column_stays_text() {
    let times = lake_of(
        "ts",
        &["2024-03-01 09%3A00%3A00", "2024-03-01 17%3A30%3A00"],
    )
    .await;
    assert_rows(
        &times,
        &[
            (
                "SELECT v FROM t, (VALUES ('none')) x(n) WHERE ts <> n",
                &["0", "1"],
            ),
            (
                "SELECT v FROM t WHERE ts NOT IN (SELECT 'none')",
                &["0", "1"],
            ),
            (
                "SELECT v FROM t JOIN (VALUES ('none'), ('2024-03-01T09:00:00')) x(n) ON ts = n",
                &["0"],
            ),
        ],
    )
    .await;
    let rates = lake_of("rate", &["9.75", "10.5"]).await;
    assert_rows(
        &rates,
        &[
            ("SELECT v FROM t WHERE rate > ''", &["0", "1"]),
            (
                "SELECT rate FROM t UNION ALL SELECT 'total' ORDER BY 1",
                &["10.5", "9.75", "total"],
            ),
        ],
    )
    .await;
    for expr in [
        "greatest(rate, '9.9')",
        "array_agg(DISTINCT rate ORDER BY rate)",
    ] {
        assert_mentions(
            &rates.error(&format!("SELECT {expr} FROM t")).await,
            &["PARTITIONED BY (rate DOUBLE)"],
        );
    }
}

#[tokio::test]
async fn true_and_false_are_booleans_that_text_still_finds() {
    assert_rows(
        &lake_of("paid", &["true", "False", "__HIVE_DEFAULT_PARTITION__"]).await,
        &[
            ("SELECT v FROM t WHERE paid", &["0"]),
            ("SELECT v FROM t WHERE paid = false", &["1"]),
            ("SELECT v FROM t WHERE paid IN ('true')", &["0"]),
        ],
    )
    .await;
}
