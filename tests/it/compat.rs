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
async fn nested_dynamic_filter() {
    let lake = one_at_a_time().await;
    lake.set("datafusion.execution.parquet.pushdown_filters = true")
        .await;
    let sql = "SELECT count(*) FROM fn JOIN d ON struct(p, 1) = struct(k, 1) WHERE grp IN (3, 99)";
    assert_only_stock_errs(&lake, sql, &["6"]).await;

    let stock = stock_twin(&lake).await.table_provider("f").await.unwrap();
    let wrapped = datafusion_dpp::PrunableTable::try_new(stock, ["p"]).unwrap();
    lake.ctx.register_table("w", Arc::new(wrapped)).unwrap();
    assert_eq!(lake.rows(&sql.replace("fn", "w")).await, ["12"]);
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
async fn huge_limit() {
    let lake = Lake::shapes().await;
    let sql = "SELECT DISTINCT p FROM f ORDER BY p LIMIT 9223372036854775807 OFFSET 38";
    assert_only_stock_errs(&lake, sql, &["39", "40"]).await;
    // Stock DataFusion would abort the tests with this one.
    let smaller = sql.replace("9223372036854775807", "99999999999999");
    assert_eq!(lake.rows(&smaller).await, ["39", "40"]);
}

#[tokio::test]
async fn filter_below_total() {
    let lake = Lake::shapes().await;
    let sql = "SELECT count(*) FROM f HAVING (SELECT max(p) FROM f) < 0";
    assert_only_stock_errs(&lake, sql, &[]).await;
}

#[tokio::test]
async fn equal_times() {
    let lake = Lake::shapes().await;
    let instant = "arrow_cast(0, 'Timestamp(Second, Some(\"+09:00\"))')";
    let local = "arrow_cast(0, 'Timestamp(Second, None)')";
    let sql = format!("SELECT max({instant}) AS a, max({local}) AS b FROM f");
    assert_only_stock_errs(
        &lake,
        &sql,
        &["1970-01-01T09:00:00+09:00|1970-01-01T00:00:00"],
    )
    .await;
}

#[tokio::test]
async fn null_equal_keys() {
    let lake = Lake::shapes().await;
    let rows = "(VALUES (NULL, 1), (2, NULL))";
    let sql = format!(
        "SELECT x FROM {rows} a(x, k) LEFT JOIN {rows} b(y, k) ON a.k IS NOT DISTINCT FROM b.k WHERE x = y"
    );
    assert_only_stock_errs(&lake, &sql, &["2"]).await;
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

    lake.open("many/", "(a BIGINT) STORED AS ARROW")
        .await
        .unwrap();
    lake.set("datafusion.execution.batch_size = 10").await;
    lake.rows("INSERT INTO t SELECT * FROM range(500)").await;
    assert_eq!(lake.rows("SELECT count(a) FROM t").await, ["500"]);

    rows(
        &stock,
        &format!(
            "CREATE EXTERNAL TABLE t (a BIGINT, b BIGINT) STORED AS ARROW LOCATION '{ORIGIN}/t/'"
        ),
    )
    .await;
    assert_eq!(rows(&stock, "SELECT * FROM t").await, ["1|2", "2|1"]);
}
