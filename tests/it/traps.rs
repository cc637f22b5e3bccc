//! Queries on which DataFusion's rules have gone wrong before. Our scans take the same pushdowns.

use crate::support::Lake;
use crate::support::files::batch_of;

const ONE_PARTITION: &str = "datafusion.execution.target_partitions = 1";
const ROW_FILTERS: &str = "datafusion.execution.parquet.pushdown_filters = true";
const AS_WRITTEN: &str = "datafusion.optimizer.join_reordering = false";
const MERGE_JOINS: &str = "datafusion.optimizer.prefer_hash_join = false";

async fn check(lake: &Lake, settings: &[&str], sql: &str, expected: &[&str]) {
    let defaults = lake.ctx.copied_config();
    for setting in settings {
        lake.set(setting).await;
    }
    assert_eq!(lake.rows(sql).await, expected, "{sql}");
    *lake.ctx.state_ref().write().config_mut() = defaults;
}

#[tokio::test]
async fn a_filter_lands_on_its_own_column_and_serves_every_function() {
    let lake = &Lake::shapes().await;
    let sql =
        "SELECT count(*) FROM (SELECT a.id, b.id AS x FROM f2 b RIGHT JOIN f a ON a.p = b.p + 39
        WHERE b.id IS NULL OR a.id = 401)";
    check(
        lake,
        &[ONE_PARTITION, ROW_FILTERS, AS_WRITTEN],
        sql,
        &["120"],
    )
    .await;
    let sql = "SELECT count(*), sum(a), sum(b) FROM (SELECT k FROM d WHERE code = '7')
        JOIN (SELECT f.p AS a, f2.p AS b FROM f JOIN f2 ON f.id = f2.id + 100 GROUP BY f.p, f2.p) ON k = b";
    check(lake, &[ONE_PARTITION, AS_WRITTEN], sql, &["1|17|7"]).await;
    check(lake, &[], "SELECT min(id), max(id + 1) FROM f", &["11|404"]).await;
}

#[tokio::test]
async fn a_constant_is_none_after_an_outer_join_or_a_union() {
    let lake = &Lake::shapes().await;
    let sql =
        "SELECT a, p FROM (SELECT min(k) a FROM d) FULL JOIN f ON p = a + 5 ORDER BY a, p LIMIT 1";
    check(lake, &[ONE_PARTITION], sql, &["1|6"]).await;
    let sql = "SELECT * FROM (SELECT id, 2 AS side FROM f WHERE p < 3 UNION ALL SELECT id, 1 FROM f WHERE p > 38)
        ORDER BY side, id LIMIT 2";
    let settings = [ONE_PARTITION, "datafusion.execution.batch_size = 1"];
    check(lake, &settings, sql, &["391|1", "392|1"]).await;
}

#[tokio::test]
async fn merge_joins_keep_their_filters_orders_and_unmatched_rows() {
    let lake = &Lake::shapes().await;
    let sql =
        "SELECT p, k FROM f JOIN (SELECT k, grp FROM d WHERE code = '3') ON p = k AND v < grp";
    check(lake, &[MERGE_JOINS], sql, &["3|3", "3|3"]).await;
    let sql = "SELECT low FROM (SELECT low FROM d RIGHT JOIN (SELECT min(p) low FROM f) ON k = low)
        JOIN d ON k = low";
    check(lake, &[MERGE_JOINS], sql, &["1"]).await;
    let sql =
        "SELECT low FROM (SELECT min(p) low FROM f) JOIN (SELECT k FROM d WHERE k = 1) ON k = low
        WHERE low IN (SELECT p FROM f2)";
    check(lake, &[MERGE_JOINS], sql, &["1"]).await;
    let piecewise = "datafusion.optimizer.enable_piecewise_merge_join = true";
    let sql = "SELECT count(*) FROM (SELECT k FROM d WHERE code = '9') RIGHT JOIN fn ON k < p";
    check(lake, &[ONE_PARTITION, piecewise], sql, &["33"]).await;
}

#[tokio::test]
async fn zero_joins_negative_zero() {
    let lake = &Lake::new();
    lake.put("t/x=-0.0/f", "SELECT 1 AS v").await;
    lake.put("t/x=1.5/f", "SELECT n AS v FROM range(50) r(n)")
        .await;
    lake.create("t", "PARTITIONED BY (x DOUBLE)").await.unwrap();
    lake.put(
        "stored/p=1/f",
        "SELECT -0.0 * n AS x FROM range(1, 51) r(n)",
    )
    .await;
    lake.create("stored", "").await.unwrap();
    for (table, count) in [("t", "1"), ("stored", "50")] {
        let sql = format!("SELECT count(*) FROM (VALUES (0.0), (7.0)) z(k) JOIN {table} ON k = x");
        check(lake, &[ONE_PARTITION, AS_WRITTEN], &sql, &[count]).await;
        check(
            lake,
            &[ONE_PARTITION, AS_WRITTEN, ROW_FILTERS],
            &sql,
            &[count],
        )
        .await;
    }
}

#[tokio::test]
async fn a_row_group_of_no_rows_is_read() {
    let lake = &Lake::new();
    // pyarrow writes a row group even for no rows.
    lake.put_bytes(
        "t/p=1/f",
        include_bytes!("../../data/fixtures/no-rows.parquet"),
    )
    .await;
    lake.put("t/p=2/f", "SELECT true AS ok, 7 AS v").await;
    lake.create("t", "").await.unwrap();
    let settings = [
        ONE_PARTITION,
        ROW_FILTERS,
        "datafusion.execution.collect_statistics = false",
    ];
    check(lake, &settings, "SELECT v FROM t WHERE ok", &["7"]).await;
}

#[tokio::test]
async fn a_local_time_is_compared_in_the_zone_that_it_is_cast_to() {
    let lake = &Lake::new();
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
    for from in [
        "zoned JOIN local ON z = t".to_owned(),
        format!("local WHERE t = {zoned}"),
        format!("local WHERE t <= {zoned}"),
        format!("local WHERE arrow_cast(t, 'Timestamp(µs, \"+02:00\")') = {zoned}"),
        "local WHERE CAST(t AS TIMESTAMPTZ) <= TIMESTAMPTZ '2024-03-04T00:00:00+02:00'".to_owned(),
    ] {
        let sql = format!("SELECT count(*) FROM {from}");
        check(
            lake,
            &["datafusion.execution.time_zone = '+02:00'"],
            &sql,
            &["3"],
        )
        .await;
    }
}

#[tokio::test]
async fn a_dictionary_of_integers_is_a_join_key() {
    let lake = &Lake::new();
    let keys = "SELECT arrow_cast(value, 'Dictionary(Int32, Int64)') AS k FROM range(3)";
    lake.put("t/f.parquet", keys).await;
    lake.create("t", "").await.unwrap();
    check(
        lake,
        &[],
        "SELECT count(*) FROM t a JOIN t b ON a.k = b.k",
        &["3"],
    )
    .await;
}

#[tokio::test]
async fn a_key_that_a_rollup_sets_to_null_is_no_longer_constant_or_equal() {
    let lake = &Lake::new();
    let rows = "SELECT value % 2 AS g, value % 2 AS h, value % 3 AS z FROM range(12)";
    lake.add("t", batch_of(rows).await, 0).await;
    let sql = "SELECT g, z, count(*) FROM t WHERE g = 1 GROUP BY ROLLUP (g, z) ORDER BY g NULLS FIRST, z LIMIT 2";
    check(lake, &[], sql, &["1|0|2", "∅|∅|6"]).await;
    let sql = "SELECT g, h FROM t WHERE g = h GROUP BY ROLLUP (g, h) ORDER BY g DESC NULLS LAST, h NULLS FIRST LIMIT 1";
    check(lake, &[], sql, &["1|∅"]).await;
    let sql = "SELECT g, count(*) FROM t WHERE g = 5 GROUP BY GROUPING SETS ((g), (), ())";
    check(lake, &[], sql, &["∅|0", "∅|0"]).await;
    let sql =
        "SELECT g, grouping(g), count(*) FROM t WHERE g = 1 GROUP BY GROUPING SETS ((g), (g), ())";
    check(lake, &[], sql, &["1|0|6", "1|0|6", "∅|1|6"]).await;
}
