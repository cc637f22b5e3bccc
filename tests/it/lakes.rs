//! Tables by the names that people already have: lakes, paths, globs and stock tables.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::listing::ListingTable;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_dpp::{PartitionedListingTable, SessionContextExt};
use object_store::local::LocalFileSystem;

use crate::support::files::{batch_of, sorted_rows, write_table};
use crate::support::{Lake, ORIGIN, assert_mentions, rows, try_rows};

/// `sales` has v = 10y + m in the directories y=1 to 3, m=1 to 4.
async fn lake_with_sales() -> Lake {
    let lake = Lake::new();
    let sales =
        batch_of("SELECT 10 * y + m AS v, y, m FROM range(1, 4) a(y), range(1, 5) b(m)").await;
    write_table(lake.store.as_ref(), "sales", &sales, 2).await;
    lake.put("chosen.parquet", "SELECT 2 AS k").await;
    let _ = lake.ctx.clone().with_path_tables();
    lake
}

async fn execute(lake: &Lake, sql: &str) -> Vec<String> {
    let statement = lake
        .ctx
        .state()
        .sql_to_statement(sql, &Default::default())
        .unwrap();
    sorted_rows(
        &lake
            .ctx
            .execute_statement(statement)
            .await
            .unwrap()
            .collect()
            .await
            .unwrap(),
    )
}

#[tokio::test]
async fn a_lake_offers_folders_and_files_and_one_bad_entry_spoils_no_other() {
    let lake = lake_with_sales().await;
    for (path, text) in [
        ("Wanted.csv", "k\n3\n"),
        ("sales.csv", "v\n0\n"),
        ("twice.csv", "k\n"),
        ("twice.json", "{}"),
        ("notes.txt", "a"),
        ("broken/p=1/f", "cut"),
    ] {
        lake.put_bytes(path, text).await;
    }
    lake.rows("CREATE TABLE before AS SELECT 1 AS k").await;
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    let names = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'";
    assert_eq!(
        lake.rows(names).await,
        ["Wanted", "before", "broken", "chosen", "sales", "twice"]
    );
    assert_eq!(lake.rows("SHOW COLUMNS FROM sales").await.len(), 3);
    for (keys, sum) in [("before", "50"), ("chosen", "90"), ("wanted", "130")] {
        lake.store.take();
        assert_eq!(
            lake.rows(&format!("SELECT sum(v) FROM sales JOIN {keys} ON y = k"))
                .await,
            [sum]
        );
        assert_eq!(lake.store.take().partitions().len(), 4);
    }
    assert_mentions(
        &lake.error("SELECT k FROM twice").await,
        &["twice.csv and twice.json"],
    );
    assert_mentions(&lake.error("SELECT v FROM broken").await, &["broken/p=1/f"]);
    lake.rows("DROP TABLE broken").await;

    execute(
        &lake,
        "CREATE TABLE chosen AS SELECT k + 5 AS k FROM chosen",
    )
    .await;
    execute(&lake, "CREATE VIEW twice AS SELECT 8").await;
    execute(
        &lake,
        &format!("CREATE EXTERNAL TABLE wanted STORED AS CSV LOCATION '{ORIGIN}/sales.csv'"),
    )
    .await;
    assert_eq!(
        lake.rows("SELECT * FROM chosen, twice, wanted").await,
        ["7|8|0"]
    );
}

#[tokio::test]
async fn paths_and_globs_are_tables_that_prune() {
    let lake = lake_with_sales().await;
    for path in [
        "sales",
        "sales/",
        "sales/*/*/*.parquet",
        "sales/**",
        "sales/**/*.parquet",
        "sales/*.parquet",
        "sales/y=*",
    ] {
        let sql = format!(
            "SELECT sum(v) FROM '{ORIGIN}/{path}' JOIN '{ORIGIN}/chosen.parquet' ON y = k AND m > k"
        );
        assert_eq!(lake.rows(&sql).await, ["47"], "{path}");
        let kept = lake.monitor.take().directories_kept;
        assert_eq!(kept, 3, "{path}");
    }
    for path in ["sales/*/*.parquet", "sales/*/*/*.csv", "sales/z*"] {
        assert_mentions(
            &lake
                .error(&format!("SELECT * FROM '{ORIGIN}/{path}'"))
                .await,
            &[path, "matches no"],
        );
    }
    assert_mentions(
        &lake.error("SELECT * FROM 'no/such/folder'").await,
        &["no/such/folder", "does not exist"],
    );
    assert_mentions(&lake.error("SELECT * FROM typo").await, &["not found"]);
    lake.rows("CREATE TABLE \"a.b\" AS SELECT 1").await;
    let plain = SessionContext::new().with_dynamic_partition_pruning();
    assert!(
        try_rows(&plain, "SELECT * FROM 'data/lake/sales'")
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_glob_that_chooses_directories_lists_only_those() {
    let lake = lake_with_sales().await;
    for path in [
        "east/2024/p=1",
        "east/2023/p=2",
        "west/2024/p=3",
        "west/tmp/p=4",
    ] {
        lake.put(&format!("logs/{path}/f.parquet"), "SELECT 1 AS v")
            .await;
    }
    for (glob, sql, expected, unwanted) in [
        (
            "sales/y=[12]/m=4/*",
            "SELECT v, y, m FROM t",
            &["14|1|4", "24|2|4"][..],
            ["y=3", "m=1"],
        ),
        (
            "logs/*/2024/*/*.parquet",
            "SELECT p FROM t",
            &["1", "3"],
            ["2023", "tmp"],
        ),
        ("logs/e*/*", "SELECT p FROM t", &["1", "2"], ["west", "tmp"]),
    ] {
        lake.store.take();
        assert_eq!(
            lake.read(glob, "STORED AS PARQUET", sql).await.unwrap(),
            expected,
            "{glob}"
        );
        let log = lake.store.take();
        let mut seen = log.listings.iter().chain(&log.listed_files);
        assert_eq!(
            seen.find(|path| unwanted.iter().any(|name| path.contains(name))),
            None,
            "{glob}"
        );
    }
}

#[tokio::test]
async fn a_glob_of_file_names_passes_through_partitions_only() {
    let folder = tempfile::tempdir().unwrap();
    let lake = Lake::with(
        Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap()),
        |b| b,
    );
    for p in 1..=5 {
        lake.put(&format!("t/p=0{p}/f.parquet"), "SELECT 1 AS v")
            .await;
    }
    lake.put("t/p=01/old/f.parquet", "SELECT 100 AS v").await;
    lake.put("t/p=03/_{x}.parquet", "SELECT 7 AS v").await;
    lake.put_bytes("t/other/_delta_log/0.json", "{}").await;
    lake.put("t/p=01/f.other", "SELECT 100 AS v").await;
    let create = format!(
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}/t/*.parquet'",
        folder.path().display()
    );
    rows(&lake.ctx, &create).await;
    assert_eq!(lake.rows("SELECT sum(v), min(p) FROM t").await, ["5|01"]);
    lake.monitor.take();
    lake.rows("SELECT v FROM t JOIN (VALUES ('04')) k(k) ON p = k")
        .await;
    assert_eq!(lake.monitor.take().files_selected, 1);
}

#[tokio::test]
async fn stock_tables_are_named_in_explain_and_converted_on_request() {
    let lake = lake_with_sales().await;
    lake.put("sales/y=2/m=1/backup/f.parquet", "SELECT 1000 AS v")
        .await;
    let keys = vec![
        ("y".to_owned(), DataType::Int32),
        ("m".to_owned(), DataType::Int32),
    ];
    let options = ParquetReadOptions::default().table_partition_cols(keys);
    let sorted = options
        .clone()
        .file_sort_order(vec![vec![datafusion::prelude::col("v").sort(true, true)]]);
    for (name, path, options) in [
        ("sales", "sales/", options),
        ("sorted", "sales/", sorted),
        ("chosen", "chosen.parquet", Default::default()),
    ] {
        lake.ctx
            .register_parquet(name, format!("{ORIGIN}/{path}"), options)
            .await
            .unwrap();
    }
    let sql = "SELECT sum(v), arrow_typeof(min(m)) FROM sales JOIN chosen ON y = k";
    let hint = async |explain: &str| {
        lake.rows(&format!("{explain} {sql}"))
            .await
            .join("\n")
            .contains("convert_listing_tables")
    };
    assert_eq!(
        (hint("EXPLAIN VERBOSE").await, hint("EXPLAIN").await),
        (true, false)
    );
    assert_eq!(lake.rows(sql).await, ["90|Int32"]);

    let conversions = lake.ctx.convert_listing_tables().await.unwrap();
    assert_eq!(
        Vec::from_iter(conversions.iter().map(ToString::to_string)),
        [
            "datafusion.public.chosen: kept, because it has no partition columns",
            "datafusion.public.sales: converted",
            "datafusion.public.sorted: kept, because it promises an order or a partitioning of its rows",
        ]
    );
    assert!(
        lake.ctx
            .table_provider("sales")
            .await
            .unwrap()
            .is::<PartitionedListingTable>()
    );
    assert!(
        lake.ctx
            .table_provider("sorted")
            .await
            .unwrap()
            .is::<ListingTable>()
    );
    lake.monitor.take();
    assert_eq!(lake.rows(sql).await, ["90|Int32"]);
    assert_eq!(lake.monitor.take().files_selected, 4);
    assert!(!hint("EXPLAIN VERBOSE").await);
}

#[tokio::test]
async fn a_location_reads_all_that_its_glob_matches_or_fails() {
    let folder = tempfile::tempdir().unwrap();
    let lake = Lake::with(
        Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap()),
        |b| b,
    );
    for path in [
        "flat/a.parquet",
        "flat/2020/01/b.parquet",
        "flat/_c.tmp",
        "keyed/eu/day=1/a.parquet",
        "keyed/us/day=2/a.parquet",
    ] {
        lake.put(path, "SELECT 1 AS v").await;
    }
    let read = async |clauses: &str, glob: &str, sql: &str| {
        let location = folder.path().join(glob);
        let create = format!(
            "CREATE OR REPLACE EXTERNAL TABLE t {clauses} STORED AS PARQUET LOCATION '{}'",
            location.display()
        );
        try_rows(&lake.ctx, &create).await?;
        try_rows(&lake.ctx, sql).await
    };
    for (clauses, glob, filter, count) in [
        ("", "flat/**/*.parquet", "true", "2"),
        ("", "flat/_*.tmp", "true", "1"),
        (
            "(v BIGINT) WITH ORDER (v)",
            "keyed/*/*/*.parquet",
            "true",
            "2",
        ),
        ("(v BIGINT)", "keyed/**/*.parquet", "true", "2"),
        ("", "keyed/**/*.parquet", "day = '2'", "1"),
        (
            "PARTITIONED BY (day)",
            "keyed/**/*.parquet",
            "day = '2'",
            "1",
        ),
    ] {
        let rows = read(
            clauses,
            glob,
            &format!("SELECT count(v) FROM t WHERE {filter}"),
        )
        .await;
        assert_eq!(rows.unwrap(), [count], "{clauses} {glob}");
    }
    for (clauses, glob, cause) in [
        ("(v BIGINT)", "flat/*.orc", "matches no"),
        ("(v BIGINT) WITH ORDER (v)", "flat/*.orc", "matches no"),
    ] {
        let error = read(clauses, glob, "SELECT v FROM t").await.unwrap_err();
        assert_mentions(&error.to_string(), &[glob, cause]);
    }
}

#[tokio::test]
async fn a_table_made_in_sql_may_be_named_like_a_path_or_in_any_case() {
    let lake = lake_with_sales().await;
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    for (made, used) in [
        ("\"a*b\"", "\"a*b\""),
        ("\"data/lake/days\"", "\"data/lake/days\""),
        ("\"Foo\"", "foo"),
    ] {
        execute(&lake, &format!("CREATE TABLE {made} AS SELECT 7")).await;
        assert_eq!(
            execute(&lake, &format!("SELECT * FROM {used}")).await,
            ["7"]
        );
        execute(&lake, &format!("DROP TABLE {used}")).await;
    }
}
