//! Statistics that the Parquet format says not to trust.

use std::sync::Arc;

use datafusion::parquet::file::statistics::Statistics;
use datafusion::prelude::ParquetReadOptions;
use datafusion_dpp::PrunableTable;

use crate::support::files::{batch_of, parquet};
use crate::support::footers::{file_with_statistics, file_without_total};
use crate::support::{Lake, ORIGIN, assert_mentions, resolving_lake, try_rows};

const NAN: &str = "SELECT unnest([1.0, CAST('NaN' AS DOUBLE), 2.0]) AS x";

/// Each file, a query of it as `t`, and the right row.
async fn misleading_files() -> Vec<(Vec<u8>, &'static str, &'static str)> {
    let cities = batch_of("SELECT unnest(['Berlin', 'Århus']) AS s").await;
    let large = "SELECT arrow_cast(unnest([1, 4000000000]), 'UInt32') AS v";
    let as_signed = Statistics::int32(Some(4_000_000_000_u32 as i32), Some(1), None, Some(0), true);
    let nan = parquet(&batch_of(NAN).await);
    vec![
        (
            file_with_statistics(&batch_of(large).await, as_signed),
            "SELECT v FROM t WHERE v = 1",
            "1",
        ),
        (nan.clone(), "SELECT x FROM t WHERE x > 50", "NaN"),
        (nan, "SELECT max(x) FROM t", "NaN"),
        (
            file_without_total(&cities),
            "SELECT max(length(s)) FROM t",
            "6",
        ),
    ]
}

/// This is also the test of `footer_evidence`.
#[tokio::test]
async fn no_row_is_skipped_on_false_evidence() {
    for (file, sql, expected) in misleading_files().await {
        let lake = Lake::new();
        lake.put_bytes("t/f.parquet", file).await;
        lake.create("t", "").await.unwrap();
        // A second run goes by cached statistics.
        for pushdown in [false, false, true] {
            lake.set(&format!(
                "datafusion.execution.parquet.pushdown_filters = {pushdown}"
            ))
            .await;
            assert_eq!(lake.rows(sql).await, [expected], "{sql}");
        }

        let stock = datafusion::prelude::SessionContext::new();
        stock.register_object_store(&ORIGIN.parse().unwrap(), Arc::clone(&lake.store) as _);
        let location = format!("{ORIGIN}/t/");
        stock
            .register_parquet("t", location, ParquetReadOptions::default())
            .await
            .unwrap();
        let theirs = try_rows(&stock, sql).await.unwrap_or_default();
        assert_ne!(theirs, [expected], "DataFusion is now right: {sql}");

        lake.set("datafusion.execution.collect_statistics = false")
            .await;
        let wrapped = PrunableTable::try_new(stock.table_provider("t").await.unwrap(), [""; 0]);
        lake.ctx.deregister_table("t").unwrap();
        lake.ctx
            .register_table("t", Arc::new(wrapped.unwrap()))
            .unwrap();
        assert_eq!(lake.rows(sql).await, [expected], "wrapped: {sql}");
    }
}

#[tokio::test]
async fn workers_get_such_a_file_without_the_filter_or_not_at_all() {
    for (file, sql, expected) in misleading_files().await {
        let lake = resolving_lake();
        lake.put_bytes("t/f.parquet", file).await;
        lake.create("t", "").await.unwrap();
        match try_rows(&lake.ctx, sql).await {
            Err(error) if sql.contains("length") => {
                assert_mentions(&error.to_string(), &["t/f.parquet", "misread"])
            }
            rows => assert_eq!(rows.unwrap(), [expected], "{sql}"),
        }
    }
}

#[tokio::test]
async fn nan_does_not_pass_a_filter_that_the_bounds_of_its_row_group_pass() {
    let lake = Lake::new();
    lake.put("t/f.parquet", NAN).await;
    lake.create("t", "").await.unwrap();
    lake.set("datafusion.execution.parquet.pushdown_filters = true")
        .await;
    let sql = "SELECT x FROM t WHERE x BETWEEN 0 AND 5";
    assert_eq!(lake.rows(sql).await, ["1.0", "2.0"]);
}

#[tokio::test]
async fn bounds_of_floats_still_serve_a_filter_that_no_nan_passes() {
    let lake = Lake::new();
    lake.put("t/p=1/f", NAN).await;
    lake.put("t/p=2/f", "SELECT unnest([5.0, 7.0]) AS x").await;
    lake.create("t", "").await.unwrap();
    let sql = "SELECT x FROM t WHERE x BETWEEN 4 AND 6";
    lake.rows(sql).await;
    lake.store.take();
    assert_eq!(lake.rows(sql).await, ["5.0"]);
    assert_eq!(lake.store.take().reads, ["t/p=2/f"]);
    assert_eq!(
        lake.rows("SELECT x FROM t WHERE x > 6").await,
        ["7.0", "NaN"]
    );
}
