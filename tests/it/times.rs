//! Dates and times far from today, and those that Spark writes.

use std::sync::Arc;

use datafusion::prelude::ParquetReadOptions;
use datafusion_dpp::PrunableTable;

use crate::support::files::batch_of;
use crate::support::footers::{int96_file, marked_file};
use crate::support::{Lake, ORIGIN, assert_mentions, resolving_lake, try_rows};

/// 9999-12-31 and 2020-01-01, in microseconds.
const TIMES: [i64; 2] = [253_402_214_400_000_000, 1_577_836_800_000_000];

#[tokio::test]
async fn int96_reaches_the_end_of_time() {
    for lake in [Lake::new(), resolving_lake()] {
        lake.put_bytes("t/p=1/f", int96_file(&TIMES, false)).await;
        lake.create("t", "").await.unwrap();
        assert_eq!(
            lake.rows("SELECT max(seen) FROM t").await,
            ["9999-12-31T00:00:00"]
        );
    }
    let lake = Lake::new();
    lake.put_bytes("t/p=1/f", int96_file(&TIMES[..1], true))
        .await;
    let declared = "(seen TIMESTAMP(6)[]) STORED AS PARQUET";
    let listed = lake.read("t/", declared, "SELECT seen FROM t").await;
    assert_eq!(listed.unwrap(), ["[9999-12-31T00:00:00]"]);
}

#[tokio::test]
async fn a_time_without_a_zone_joins_utc_but_no_other_zone() {
    for (zone, is_read) in [("UTC", true), ("America/Lima", false)] {
        let lake = Lake::new();
        lake.put_bytes("t/p=1/f", int96_file(&TIMES[1..], false))
            .await;
        let zoned = format!("arrow_cast({}, 'Timestamp(µs, \"{zone}\")')", TIMES[1]);
        lake.put("t/p=2/f", &format!("SELECT {zoned} AS seen"))
            .await;
        let outcome = lake
            .read(
                "t/",
                "STORED AS PARQUET",
                "SELECT count(DISTINCT seen) FROM t",
            )
            .await;
        match is_read {
            true => assert_eq!(outcome.unwrap(), ["1"]),
            false => assert_mentions(&outcome.unwrap_err(), &["p=2/f", "'seen'"]),
        }
    }
}

/// This is also the test of `nanosecond_overflow`.
#[tokio::test]
async fn for_ever_compares_with_any_time() {
    let lake = Lake::new();
    let row = "SELECT DATE '9999-12-31' AS day, arrow_cast(DATE '9999-12-31', 'Timestamp(µs)') AS micros,
        arrow_cast('2024-03-01T09:00:00', 'Timestamp(µs)') AS seen, TIMESTAMP '2024-03-01 09:00:00.000000001' AS nanos";
    lake.add("t", batch_of(row).await, 0).await;
    for (condition, expected) in [
        ("seen < day", true),
        ("nanos < day", true),
        ("micros = nanos", false),
        ("micros > now()", true),
        ("now() < coalesce(micros, now())", true),
        ("least(micros, nanos) < greatest(day, seen)", true),
        ("micros = TIMESTAMP '9999-12-31'", true),
        ("nanos BETWEEN seen AND micros", true),
        ("seen NOT BETWEEN DATE '0001-01-01' AND day", false),
        ("nanos < coalesce(micros, DATE '9999-12-31')", true),
        (
            "micros < TIMESTAMP '2024-03-01 09:00:00.000000001' OR seen >= TIMESTAMP '2024-03-01 09:00:00.000000001'",
            false,
        ),
    ] {
        let sql = format!("SELECT {condition} FROM t");
        assert_eq!(lake.rows(&sql).await, [expected.to_string()], "{sql}");
    }
    let stock = try_rows(&lake.reference, "SELECT seen < day FROM t").await;
    assert!(stock.is_err(), "DataFusion is now right");
}

#[tokio::test]
async fn spark_s_legacy_dates_are_converted_and_its_early_times_refused() {
    // The days on which Spark 2 stores 0001-01-01, 1500-03-01, 1582-10-04 and 1582-10-15.
    let days = "SELECT arrow_cast(CAST(unnest([-719164, -171595, -141428, -141427]) AS INT), 'Date32') AS day,
        arrow_cast('1850-01-01T00:00:00Z', 'Timestamp(µs, \"UTC\")') AS seen";
    let rows = batch_of(days).await;
    for (key, value, first) in [
        ("org.apache.spark.version", "2.4.8", "0001-01-01"),
        ("org.apache.spark.legacyDateTime", "", "0001-01-01"),
        ("org.apache.spark.version", "3.5.1", "0000-12-30"),
    ] {
        let lake = Lake::new();
        lake.put_bytes("t/p=1/f", marked_file(&rows, key, value))
            .await;
        lake.create("t", "").await.unwrap();
        for _ in 0..2 {
            let sql = format!("SELECT day FROM t WHERE day = '{first}'");
            assert_eq!(lake.rows(&sql).await, [first]);
        }
        lake.ctx
            .register_parquet(
                "stock",
                format!("{ORIGIN}/t/p=1/f"),
                ParquetReadOptions::default().file_extension(""),
            )
            .await
            .unwrap();
        let wrapped =
            PrunableTable::try_new(lake.ctx.table_provider("stock").await.unwrap(), ["day"]);
        lake.ctx
            .register_table("wrapped", Arc::new(wrapped.unwrap()))
            .unwrap();
        assert_eq!(lake.rows("SELECT day FROM wrapped").await[0], first);
        if first == "0001-01-01" {
            assert_eq!(
                lake.rows("SELECT day FROM t").await[1..],
                ["1500-03-01", "1582-10-04", "1582-10-15"]
            );
            assert_mentions(
                &lake.error("SELECT seen FROM t").await,
                &["p=1/f", "'seen'", "legacy calendar"],
            );
        }
    }
}
