//! Each workaround in `src/compat`: first the right answer with this crate, then the fault without.
//!
//! When only the second half of a test fails, DataFusion has been fixed, and the workaround of that
//! name can go.

use std::sync::Arc;

use datafusion::common::stats::Precision::Inexact;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{binary, col, lit};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::prelude::SessionContext;
use datafusion_dpp::PartitionedListingTable;
use object_store::ObjectStoreExt;

use crate::support::files::batch_of;
use crate::support::{Lake, ORIGIN, assert_mentions, resolving_lake, rows, try_rows};

/// A stock session with the same settings, over the same files.
async fn stock_twin(lake: &Lake) -> SessionContext {
    let mut config = lake.ctx.copied_config();
    config
        .options_mut()
        .catalog
        .create_default_catalog_and_schema = true;
    let stock = SessionContext::new_with_config(config);
    stock.register_object_store(&ORIGIN.parse().unwrap(), Arc::clone(&lake.store) as _);
    let schema = lake
        .ctx
        .catalog("datafusion")
        .unwrap()
        .schema("public")
        .unwrap();
    for name in schema.table_names() {
        let mut table = schema.table(&name).await.unwrap().unwrap();
        if let Some(ours) = table.downcast_ref::<PartitionedListingTable>() {
            let options = ListingOptions::new(Arc::clone(ours.format()))
                .with_file_extension("")
                .with_table_partition_cols(ours.table_partition_cols());
            let config = ListingTableConfig::new(ours.table_url().clone())
                .with_listing_options(options)
                .with_schema(Arc::clone(ours.file_schema()));
            table = Arc::new(ListingTable::try_new(config).unwrap());
        }
        stock.register_table(&name, table).unwrap();
    }
    stock
}

async fn assert_only_stock_errs(lake: &Lake, sql: &str, expected: &[&str]) {
    assert_eq!(lake.rows(sql).await, expected, "{sql}");
    // Some faults depend on the order of a hash map, and so show only in some runs.
    for _ in 0..50 {
        let (stock, query) = (stock_twin(lake).await, sql.to_owned());
        let theirs = tokio::spawn(async move { try_rows(&stock, &query).await }).await;
        if !matches!(&theirs, Ok(Ok(rows)) if rows == expected) {
            return;
        }
    }
    panic!("DataFusion is now right: {sql}");
}

async fn one_at_a_time() -> Lake {
    let lake = Lake::shapes().await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake
}

#[tokio::test]
async fn padded_constant() {
    let sql =
        "SELECT a, p FROM (SELECT min(k) a FROM d) FULL JOIN f ON p = a + 5 ORDER BY a, p LIMIT 1";
    assert_only_stock_errs(&one_at_a_time().await, sql, &["1|6"]).await;
}

#[tokio::test]
async fn misplaced_static_filter() {
    let lake = one_at_a_time().await;
    lake.set("datafusion.execution.parquet.pushdown_filters = true")
        .await;
    let sql =
        "SELECT count(*) FROM (SELECT a.id, b.id AS x FROM f2 b RIGHT JOIN f a ON a.p = b.p + 39
        WHERE b.id IS NULL OR a.id = 401)";
    let expected = rows(&lake.reference, sql).await;
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    assert_only_stock_errs(&lake, sql, &[&expected[0]]).await;
}

#[tokio::test]
async fn misplaced_dynamic_filter() {
    let lake = one_at_a_time().await;
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    let sql = "SELECT count(*), sum(a), sum(b) FROM (SELECT k FROM d WHERE code = '7')
        JOIN (SELECT f.p AS a, f2.p AS b FROM f JOIN f2 ON f.id = f2.id + 100 GROUP BY f.p, f2.p) ON k = b";
    assert_only_stock_errs(&lake, sql, &["1|17|7"]).await;
}

#[tokio::test]
async fn aggregate_dynamic_filter() {
    let sql = "SELECT min(id), max(id + 1) FROM f";
    assert_only_stock_errs(&Lake::shapes().await, sql, &["11|404"]).await;
}

#[tokio::test]
async fn nested_dynamic_filter() {
    let lake = one_at_a_time().await;
    lake.set("datafusion.execution.parquet.pushdown_filters = true")
        .await;
    let sql = "SELECT count(*) FROM fn JOIN d ON struct(p, 1) = struct(k, 1) WHERE grp IN (3, 99)";
    assert_only_stock_errs(&lake, sql, &["6"]).await;
}

#[tokio::test]
async fn float_dynamic_filter() {
    let lake = one_at_a_time().await;
    lake.put("t/x=-0.0/f", "SELECT 1 AS v").await;
    lake.put("t/x=1.5/f", "SELECT n AS v FROM range(50) r(n)")
        .await;
    lake.create("t", "PARTITIONED BY (x DOUBLE)").await.unwrap();
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    assert_only_stock_errs(
        &lake,
        "SELECT v FROM (VALUES (0.0), (7.0)) z(k) JOIN t ON k = x",
        &["1"],
    )
    .await;

    lake.put(
        "stored/p=1/f",
        "SELECT -0.0 * n AS x FROM range(1, 51) r(n)",
    )
    .await;
    lake.create("stored", "").await.unwrap();
    lake.set("datafusion.execution.parquet.pushdown_filters = true")
        .await;
    let sql = "SELECT count(*) FROM (VALUES (0.0), (7.0)) z(k) JOIN stored ON k = x";
    assert_eq!(lake.rows(sql).await, ["50"]);
}

#[tokio::test]
async fn merge_join_projection() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.prefer_hash_join = false")
        .await;
    let sql =
        "SELECT p, k FROM f JOIN (SELECT k, grp FROM d WHERE code = '3') ON p = k AND v < grp";
    assert_only_stock_errs(&lake, sql, &["3|3", "3|3"]).await;
}

#[tokio::test]
async fn piecewise_outer_join() {
    let lake = one_at_a_time().await;
    lake.set("datafusion.optimizer.enable_piecewise_merge_join = true")
        .await;
    let sql = "SELECT count(*) FROM (SELECT k FROM d WHERE code = '9') RIGHT JOIN fn ON k < p";
    assert_only_stock_errs(&lake, sql, &["33"]).await;
}

#[tokio::test]
async fn batch_nullability() {
    for lake in [Lake::new(), resolving_lake()] {
        lake.set("datafusion.execution.target_partitions = 1").await;
        for p in ["1", "2", "__HIVE_DEFAULT_PARTITION__"] {
            lake.put_bytes(&format!("t/p={p}/f.csv"), "v\n1\n2\n").await;
        }
        lake.open("t/", "STORED AS CSV").await.unwrap();
        let sql = "SELECT p FROM t ORDER BY p NULLS FIRST, v LIMIT 3";
        assert_only_stock_errs(&lake, sql, &["1", "∅", "∅"]).await;
    }
}

#[tokio::test]
async fn empty_byte_ranges() {
    let lake = one_at_a_time().await;
    // pyarrow writes a row group even for no rows.
    lake.put_bytes(
        "t/p=1/f",
        include_bytes!("../../data/fixtures/no-rows.parquet"),
    )
    .await;
    lake.put("t/p=2/f", "SELECT true AS ok, 7 AS v").await;
    lake.create("t", "").await.unwrap();
    lake.set("datafusion.execution.collect_statistics = false")
        .await;
    lake.set("datafusion.execution.parquet.pushdown_filters = true")
        .await;
    assert_only_stock_errs(&lake, "SELECT v FROM t WHERE ok", &["7"]).await;
}

/// `versions.rs` has our half.
#[tokio::test]
async fn footer_versions() {
    let lake = Lake::new();
    lake.put("t/f", "SELECT 1 AS v").await;
    lake.create("t", "").await.unwrap();
    let mut file = lake.store.head(&"t/f".into()).await.unwrap();
    let cache = lake
        .ctx
        .runtime_env()
        .cache_manager
        .get_file_metadata_cache();
    let entry = cache.get(&file.location).unwrap();
    file.e_tag = Some("another".to_owned());
    assert!(entry.is_valid_for(&file), "DataFusion now compares ETags");
}

/// `sampled_bounds_never_make_a_column_look_constant` is our half.
#[tokio::test]
async fn estimated_bounds() {
    let lake = Lake::new();
    lake.add("t", batch_of("SELECT n AS a FROM range(30) r(n)").await, 0)
        .await;
    let stock = stock_twin(&lake).await.table("t").await.unwrap();
    let plan = stock.create_physical_plan().await.unwrap();
    let mut statistics = Statistics::new_unknown(&plan.schema()).with_num_rows(Inexact(30));
    let column = &mut statistics.column_statistics[0];
    (column.min_value, column.max_value) = (
        Inexact(ScalarValue::Int64(Some(1))),
        Inexact(ScalarValue::Int64(Some(10))),
    );
    let scan = plan.downcast_ref::<DataSourceExec>().unwrap().data_source();
    let scan = FileScanConfigBuilder::from(scan.downcast_ref::<FileScanConfig>().unwrap().clone());
    let scan = DataSourceExec::from_data_source(scan.with_statistics(statistics).build());
    let a = col("a", &plan.schema()).unwrap();
    let at_least_ten = binary(a, Operator::GtEq, lit(10_i64), &plan.schema()).unwrap();
    let filter: Arc<dyn ExecutionPlan> = Arc::new(FilterExec::try_new(at_least_ten, scan).unwrap());
    assert!(
        !filter.equivalence_properties().constants().is_empty(),
        "DataFusion now doubts estimates"
    );
}

#[tokio::test]
async fn union_constant() {
    let lake = one_at_a_time().await;
    lake.set("datafusion.execution.batch_size = 1").await;
    let sql = "SELECT * FROM (SELECT id, 2 AS side FROM f WHERE p < 3 UNION ALL SELECT id, 1 FROM f WHERE p > 38)
        ORDER BY side, id LIMIT 2";
    for _ in 0..10 {
        assert_eq!(lake.rows(sql).await, ["391|1", "392|1"]);
    }
    assert_only_stock_errs(&lake, sql, &["391|1", "392|1"]).await;

    let three = sql.replace("LIMIT 2", "LIMIT 3");
    let sql =
        format!("SELECT DISTINCT id, id + 0 FROM (SELECT id FROM ({three}) ORDER BY id LIMIT 2)");
    assert_eq!(lake.rows(&sql).await, ["391|391", "392|392"]);
}

#[tokio::test]
async fn forgotten_order() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.prefer_hash_join = false")
        .await;
    let sql = "SELECT low FROM (SELECT low FROM d RIGHT JOIN (SELECT min(p) low FROM f) ON k = low)
        JOIN d ON k = low";
    assert_eq!(lake.rows(sql).await, ["1"]);
    let sql =
        "SELECT low FROM (SELECT min(p) low FROM f) JOIN (SELECT k FROM d WHERE k = 1) ON k = low
        WHERE low IN (SELECT p FROM f2)";
    assert_eq!(lake.rows(sql).await, ["1"]);
}

#[tokio::test]
async fn huge_limit() {
    let lake = Lake::shapes().await;
    let sql = "SELECT DISTINCT p FROM f ORDER BY p LIMIT 9223372036854775807 OFFSET 38";
    assert_only_stock_errs(&lake, sql, &["39", "40"]).await;
    let smaller = sql.replace("9223372036854775807", "99999999999999");
    assert_eq!(lake.rows(&smaller).await, ["39", "40"]);
}

#[tokio::test]
async fn a_wrapped_table_is_guarded_even_where_no_join_prunes_it() {
    let lake = Lake::shapes().await;
    let stock = stock_twin(&lake).await.table_provider("f").await.unwrap();
    let wrapped = datafusion_dpp::PrunableTable::try_new(stock, ["p"]).unwrap();
    lake.ctx.register_table("w", Arc::new(wrapped)).unwrap();
    assert_eq!(
        lake.rows("SELECT min(id), max(id + 1) FROM w").await,
        ["11|404"]
    );
}

#[tokio::test]
async fn zone_cast() {
    let lake = Lake::new();
    let midnight = |zone| format!("arrow_cast('2024-03-04T00:00:00', 'Timestamp(µs{zone})')");
    let (local, zoned) = (midnight(""), midnight(", \"+02:00\""));
    lake.put(
        "local/f.parquet",
        &format!("SELECT {local} AS t FROM range(3)"),
    )
    .await;
    lake.put("zoned/f.parquet", &format!("SELECT {zoned} AS z"))
        .await;
    for name in ["local", "zoned"] {
        lake.create(name, "").await.unwrap();
    }
    lake.set("datafusion.execution.time_zone = '+02:00'").await;
    let stock = stock_twin(&lake).await;
    for from in [
        "zoned JOIN local ON z = t".to_owned(),
        format!("local WHERE t = {zoned}"),
        format!("local WHERE t <= {zoned}"),
        format!("local WHERE arrow_cast(t, 'Timestamp(µs, \"+02:00\")') = {zoned}"),
        "local WHERE CAST(t AS TIMESTAMPTZ) <= TIMESTAMPTZ '2024-03-04T00:00:00+02:00'".to_owned(),
    ] {
        assert_eq!(
            lake.rows(&format!("SELECT count(*) FROM {from}")).await,
            ["3"],
            "{from}"
        );
    }
    let sql = format!("SELECT count(*) FROM local WHERE t = {zoned}");
    assert_eq!(rows(&stock, &sql).await, ["0"]);
}

#[tokio::test]
async fn dictionary_join_key() {
    let lake = Lake::new();
    lake.put(
        "t/f.parquet",
        "SELECT arrow_cast(value, 'Dictionary(Int32, Int64)') AS k FROM range(3)",
    )
    .await;
    lake.create("t", "").await.unwrap();
    let sql = "SELECT count(*) FROM t a JOIN t b ON a.k = b.k";
    assert_eq!(lake.rows(sql).await, ["3"]);
    assert!(try_rows(&stock_twin(&lake).await, sql).await.is_err());
}

#[tokio::test]
async fn grouping_set_constant() {
    let lake = Lake::new();
    let rows = "SELECT value % 2 AS g, value % 2 AS h, value % 3 AS z FROM range(12)";
    lake.add("t", batch_of(rows).await, 0).await;
    let sql = "SELECT g, z, count(*) FROM t WHERE g = 1 GROUP BY ROLLUP (g, z) ORDER BY g NULLS FIRST, z LIMIT 2";
    assert_only_stock_errs(&lake, sql, &["1|0|2", "∅|∅|6"]).await;
    for (sql, expected) in [
        (
            "SELECT g, h FROM t WHERE g = h GROUP BY ROLLUP (g, h) ORDER BY g DESC NULLS LAST, h NULLS FIRST LIMIT 1",
            &["1|∅"][..],
        ),
        (
            "SELECT g, count(*) FROM t WHERE g = 5 GROUP BY GROUPING SETS ((g), (), ())",
            &["∅|0", "∅|0"],
        ),
        (
            "SELECT g, grouping(g), count(*) FROM t WHERE g = 1 GROUP BY GROUPING SETS ((g), (g), ())",
            &["1|0|6", "1|0|6", "∅|1|6"],
        ),
    ] {
        assert_eq!(lake.rows(sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn arrow_by_position() {
    let (lake, stock) = (Lake::new(), SessionContext::new());
    stock.register_object_store(&ORIGIN.parse().unwrap(), Arc::clone(&lake.store) as _);
    let copy =
        |columns: &str, name: &str| format!("COPY (SELECT {columns}) TO '{ORIGIN}/t/{name}.arrow'");
    lake.rows(&copy("1 AS a, 2 AS b", "first")).await;
    lake.open("t/", "(x BIGINT) STORED AS ARROW").await.unwrap();
    assert_eq!(lake.rows("SELECT x FROM t").await, ["1"]);

    lake.open("t/", "STORED AS ARROW").await.unwrap();
    for columns in ["1 AS a, 2 AS b, 3 AS c", "2 AS b, 1 AS a"] {
        lake.rows(&copy(columns, "second")).await;
        lake.set("datafusion.runtime.list_files_cache_limit = '0K'")
            .await;
        assert_mentions(
            &lake.error("SELECT * FROM t").await,
            &["t/second.arrow", "(a, b)"],
        );
    }

    rows(
        &stock,
        &format!(
            "CREATE EXTERNAL TABLE t (a BIGINT, b BIGINT) STORED AS ARROW LOCATION '{ORIGIN}/t/'"
        ),
    )
    .await;
    assert_eq!(rows(&stock, "SELECT * FROM t").await, ["1|2", "2|1"]);
}
