//! `COPY`.

use std::sync::Arc;

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::prelude::SessionContext;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::support::files::paths;
use crate::support::{Lake, ORIGIN, assert_mentions, rows};

/// The folder, the ending and the content of each file.
async fn output(store: &dyn ObjectStore) -> Vec<(String, String, Vec<u8>)> {
    let mut files = vec![];
    for path in paths(store).await {
        let content = store
            .get(&object_store::path::Path::parse(&path).unwrap())
            .await
            .unwrap();
        let (folder, name) = path.rsplit_once('/').unwrap();
        let ending = name.split_once('.').unwrap().1;
        files.push((
            folder.to_owned(),
            ending.to_owned(),
            content.bytes().await.unwrap().to_vec(),
        ));
    }
    files
}

#[tokio::test]
async fn plain_keys_and_all_options_give_datafusions_own_files() {
    let values = "VALUES (1, 'a b', -1, DATE '2024-03-01', true, 1.5), (2, 'c', 7, DATE '0999-01-01', false, 2.5)";
    for clauses in [
        "PARQUET OPTIONS ('compression' 'snappy')",
        "PARQUET OPTIONS ('execution.keep_partition_by_columns' 'true')",
        "CSV OPTIONS ('delimiter' ';', 'has_header' 'false')",
        "CSV OPTIONS ('compression' 'gzip')",
        "JSON",
        "ARROW",
    ] {
        let sql = format!(
            "COPY (SELECT * FROM ({values}) r(v, s, n, d, b, f)) TO '{ORIGIN}/t/'
             PARTITIONED BY (s, n, d, b, f) STORED AS {clauses}"
        );
        let (lake, stock, store) = (
            Lake::new(),
            SessionContext::new(),
            Arc::new(InMemory::new()),
        );
        stock.register_object_store(&ORIGIN.parse().unwrap(), Arc::clone(&store) as _);
        assert_eq!(lake.rows(&sql).await, rows(&stock, &sql).await);
        assert_eq!(
            output(lake.store.as_ref()).await,
            output(store.as_ref()).await,
            "{clauses}"
        );
    }
}

#[tokio::test]
async fn a_null_key_of_any_type_stays_null() {
    for (value, text) in [
        ("0", "0"),
        ("'a'", "a"),
        ("DATE '1970-01-01'", "1970-01-01"),
        ("false", "false"),
    ] {
        let lake = Lake::new();
        lake.rows(&format!(
            "COPY (SELECT * FROM (VALUES (1, {value}), (2, NULL)) r(v, p)) TO '{ORIGIN}/t/'
             STORED AS PARQUET PARTITIONED BY (p)"
        ))
        .await;
        lake.create("t", "").await.unwrap();
        assert_eq!(
            lake.rows("SELECT * FROM t").await,
            [&format!("1|{text}"), "2|∅"]
        );
    }
}

#[tokio::test]
async fn keys_are_spelled_as_an_insert_spells_them() {
    let lake = Lake::new();
    let rows = "SELECT * FROM (VALUES (1, 'São: a/b'), (2, '__HIVE_DEFAULT_PARTITION__'), (3, 'NULL')) r(v, p)";
    lake.rows(&format!(
        "COPY ({rows}) TO '{ORIGIN}/a/' STORED AS PARQUET PARTITIONED BY (p)"
    ))
    .await;
    let copied = lake.folders().await;
    assert!(
        copied.contains(&"a/p=São%3A a%2Fb".to_owned()),
        "{copied:?}"
    );
    lake.create("b", "(v BIGINT, p VARCHAR) PARTITIONED BY (p)")
        .await
        .unwrap();
    lake.rows(&format!("INSERT INTO b {rows}")).await;
    let inserted = lake.folders().await.split_off(3);
    assert_eq!(inserted.concat().replace("b/p=", "a/p="), copied.concat());
    let empty =
        format!("COPY (SELECT 1 AS v, '' AS p) TO '{ORIGIN}/c/' STORED AS CSV PARTITIONED BY (p)");
    assert_mentions(
        &lake.error(&empty).await,
        &["spy://lake/c", "'p'", "NULLIF"],
    );
}

const FAILING: &str = "SELECT 1 / (value - 20000) AS v FROM generate_series(1, 30000)";

#[tokio::test]
async fn a_failure_leaves_the_old_file_and_no_other() {
    let (lake, folder) = (Lake::new(), tempfile::tempdir().unwrap());
    for root in [ORIGIN.to_owned(), folder.path().display().to_string()] {
        for ending in ["parquet", "csv", "json", "arrow"] {
            let file = format!("{root}/report.{ending}");
            lake.rows(&format!("COPY (SELECT 7 AS v) TO '{file}'"))
                .await;
            let url = ListingTableUrl::parse(&file).unwrap();
            let store = lake.ctx.runtime_env().object_store(&url).unwrap();
            let content = async || {
                store
                    .get(url.prefix())
                    .await
                    .unwrap()
                    .bytes()
                    .await
                    .unwrap()
            };
            let before = content().await;
            assert_mentions(
                &lake.error(&format!("COPY ({FAILING}) TO '{file}'")).await,
                &["zero"],
            );
            let into_folder = format!("COPY ({FAILING}) TO '{root}/t/' STORED AS {ending}");
            assert_mentions(&lake.error(&into_folder).await, &["zero"]);
            assert_eq!(content().await, before);
        }
    }
    assert_eq!(lake.files().await.len(), 4);
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
}

#[tokio::test]
async fn no_rows_replace_a_file_too() {
    let lake = Lake::new();
    for filter in ["true", "false"] {
        lake.rows(&format!(
            "COPY (SELECT 7 AS v WHERE {filter}) TO '{ORIGIN}/r.parquet'"
        ))
        .await;
    }
    let read = lake.read("r.parquet", "STORED AS PARQUET", "SELECT count(v) FROM t");
    assert_eq!(read.await.unwrap(), ["0"]);
}

#[tokio::test]
async fn a_folder_that_has_data_is_refused() {
    for levels in ["", "PARTITIONED BY (p)"] {
        let lake = Lake::new();
        lake.put_bytes("t/README.md", "A note is no data.").await;
        let sql =
            format!("COPY (SELECT 1 AS v, 2 AS p) TO '{ORIGIN}/t/' STORED AS PARQUET {levels}");
        lake.rows(&sql).await;
        assert_mentions(
            &lake.error(&sql).await,
            &["INSERT INTO", "INSERT OVERWRITE"],
        );
        assert_eq!(lake.files().await.len(), 2);
    }
}

#[tokio::test]
async fn times_are_stored_in_microseconds_unless_a_value_needs_more() {
    // There are more rows than may wait in memory, and only the last has a nanosecond.
    let rows = "SELECT to_timestamp_nanos(value * 1000) AS whole, [to_timestamp_seconds(value)] AS nested, \
        to_timestamp_nanos(value / 40000) AS fine, repeat('x', 500) AS padding FROM generate_series(1, 40000)";
    let lake = Lake::new();
    lake.rows(&format!("COPY ({rows}) TO '{ORIGIN}/t.parquet'"))
        .await;
    let sql = "SELECT max(whole), arrow_typeof(max(whole)), arrow_typeof(max(nested[1])), max(fine), count(*) FROM t";
    assert_eq!(
        lake.read("t.parquet", "STORED AS PARQUET", sql)
            .await
            .unwrap(),
        ["1970-01-01T00:00:00.040|Timestamp(µs)|Timestamp(µs)|1970-01-01T00:00:00.000000001|40000"]
    );
}
