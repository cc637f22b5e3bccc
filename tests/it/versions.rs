//! Files that are replaced under their name, and errors that a caller can tell apart.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::common::DataFusionError;
use object_store::local::LocalFileSystem;
use object_store::{Error, ObjectStoreExt};

use crate::support::files::{batch_of, parquet};
use crate::support::spy::Faults;
use crate::support::{Lake, assert_mentions, try_rows};

#[tokio::test]
async fn a_file_of_the_same_size_and_time_is_not_read_with_the_old_footer() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t/p=1/f");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let mut old_files = vec![];
    let mut replace = async |sql: &str| {
        // While the old file is open, the new one cannot get its inode, which is part of the ETag.
        old_files.extend(File::open(&file));
        let staged = folder.path().join("staged");
        fs::write(&staged, parquet(&batch_of(sql).await)).unwrap();
        File::options()
            .write(true)
            .open(&staged)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        fs::rename(staged, &file).unwrap();
        fs::metadata(&file).unwrap().len()
    };
    let lake = Lake::with(
        Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap()),
        |b| b,
    );
    let size = replace("SELECT 1 AS a").await;
    lake.create("t", "").await.unwrap();
    assert_eq!(lake.rows("SELECT a FROM t WHERE a > 1").await, [""; 0]);

    assert_eq!(replace("SELECT 2 AS a").await, size);
    assert_eq!(lake.rows("SELECT a FROM t WHERE a > 1").await, ["2"]);
    assert_eq!(replace("SELECT 3 AS b").await, size);
    assert_eq!(
        lake.read("t/", "STORED AS PARQUET", "SELECT b FROM t")
            .await
            .unwrap(),
        ["3"]
    );
}

#[tokio::test]
async fn a_file_that_changes_after_it_is_listed_is_an_error_and_no_mixture() {
    let folder = tempfile::tempdir().unwrap();
    let on_disk = format!("{}/t/", folder.path().display());
    fs::create_dir_all(format!("{on_disk}p=1")).unwrap();
    let large = |n| format!("SELECT value * 7919 + {n} AS v FROM range(200000)");
    let lake = Lake::new();
    lake.set("dpp.listing_cache_ttl = 3600").await;
    for n in 0..2 {
        let bytes = parquet(&batch_of(&large(n)).await);
        assert!(bytes.len() > 1 << 20);
        fs::write(format!("{on_disk}p=1/f"), &bytes).unwrap();
        lake.put_bytes("large/p=1/f", bytes).await;
        lake.put("small/p=1/f", &format!("SELECT {n} AS v")).await;
        lake.put_bytes("text/p=1/f", format!("v\n{n}\n")).await;
        if n == 0 {
            lake.create("large", "").await.unwrap();
            lake.create("small", "").await.unwrap();
            lake.open("text/", "STORED AS CSV").await.unwrap();
            lake.rows(&format!(
                "CREATE EXTERNAL TABLE disk STORED AS PARQUET LOCATION '{on_disk}'"
            ))
            .await;
        }
        for table in ["large", "small", "t", "disk"] {
            match try_rows(&lake.ctx, &format!("SELECT sum(v % 7919) FROM {table}")).await {
                Ok(rows) => assert_eq!((n, rows), (0, vec!["0".to_owned()]), "{table}"),
                Err(error) => assert_mentions(&error.to_string(), &["p=1/f", "was replaced"]),
            }
        }
    }
}

#[tokio::test]
async fn an_error_keeps_the_store_s_own_cause() {
    let lake = Lake::shapes().await;
    lake.put_bytes("text/p=1/f", "v\n1\n").await;
    lake.open("text/", "STORED AS CSV").await.unwrap();
    lake.set("dpp.listing_cache_ttl = 3600").await;
    let cause = |error: DataFusionError| match error.find_root() {
        DataFusionError::ObjectStore(cause) => match cause.as_ref() {
            Error::NotFound { path, .. } => format!("missing {path}"),
            other => other.to_string(),
        },
        other => panic!("{other:?}"),
    };
    let cause_of = async |sql: &str| cause(try_rows(&lake.ctx, sql).await.unwrap_err());
    for (table, file) in [("f", "f/p=2/data.parquet"), ("t", "text/p=1/f")] {
        let sql = format!("SELECT v FROM {table} WHERE p < 3");
        lake.rows(&sql).await;
        *lake.store.faults.lock() = Faults {
            reading: Some(file),
            ..Faults::default()
        };
        assert_eq!(cause_of(&sql).await, "Generic Spy error: injected fault");
        *lake.store.faults.lock() = Faults::default();
        lake.store.delete(&file.into()).await.unwrap();
        assert_eq!(cause_of(&sql).await, format!("missing {file}"));
    }
    lake.store.faults.lock().listing = Some("g/");
    assert_eq!(
        cause_of("SELECT v FROM g").await,
        "Generic Spy error: injected fault"
    );
    assert_eq!(
        cause(lake.create("gone", "").await.unwrap_err()),
        "missing spy://lake/gone"
    );
}
