//! `COPY … PARTITIONED BY`.

use std::sync::Arc;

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
async fn other_keys_and_all_options_give_datafusions_own_files() {
    let values = "VALUES (1, 'a b/é%', -1, DATE '2024-03-01', true, 1.5), (2, '', 7, DATE '0999-01-01', false, 2.0)";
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
async fn text_that_would_read_back_as_null_is_refused() {
    let lake = Lake::new();
    let sql = format!(
        "COPY (SELECT 1 AS v, '__HIVE_DEFAULT_PARTITION__' AS p) TO '{ORIGIN}/t/' STORED AS CSV PARTITIONED BY (p)"
    );
    assert_mentions(&lake.error(&sql).await, &["spy://lake/t", "'p'", "NULL"]);
    assert!(lake.files().await.is_empty());
}
