//! One suite, run against a disk, the in-memory store and an S3 server.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::support::files::{batch_of, parquet, put};
use crate::support::s3::{ACCESS_KEY, S3Server, SECRET_KEY};
use crate::support::spy::Faults;
use crate::support::{Lake, assert_mentions};

/// More than one page of an S3 listing.
const WIDE: usize = 1100;

/// `direct` is a quicker way to fill the same store.
async fn suite(store: Arc<dyn ObjectStore>, direct: &dyn ObjectStore) -> Lake {
    let lake = Lake::with(store, |builder| builder);
    lake.rows("CREATE TABLE wanted AS VALUES (5), (999), (1050)")
        .await;
    escaped_names(&lake).await;
    changes_and_damage(&lake).await;
    wide_level(&lake, direct).await;
    lake
}

async fn escaped_names(lake: &Lake) {
    for (id, name) in [
        "a%2Fb", "a b", "a+b", "50%25", "S%C3%A3o", "São", "x=1", "a%3Ab",
    ]
    .iter()
    .enumerate()
    {
        lake.put(&format!("names/s={name}/f"), &format!("SELECT {id} AS id"))
            .await;
    }
    lake.create("names", "").await.unwrap();
    let all = [
        "0|a/b", "1|a b", "2|a+b", "3|50%", "4|São", "5|São", "6|x=1", "7|a:b",
    ];
    assert_eq!(lake.rows("SELECT * FROM names").await, all);
    for value in all.map(|row| &row[2..]) {
        let sql = format!("SELECT * FROM names WHERE s IN (SELECT * FROM (VALUES ('{value}')))");
        let expected: Vec<_> = all.into_iter().filter(|row| &row[2..] == value).collect();
        assert_eq!(lake.rows(&sql).await, expected);
    }
    lake.rows("INSERT INTO names VALUES (8, 'q?#% /'), (9, NULL)")
        .await;
    assert_eq!(
        lake.rows("SELECT * FROM names WHERE id > 7").await,
        ["8|q?#% /", "9|∅"]
    );
}

async fn changes_and_damage(lake: &Lake) {
    lake.put("t/p=1/f", "SELECT 1 AS v").await;
    lake.put("t/p=2/f", "SELECT 2 AS v").await;
    lake.create("t", "").await.unwrap();
    assert_eq!(lake.rows("SELECT v FROM t").await, ["1", "2"]);
    lake.put("t/p=3/f", "SELECT 3 AS v").await;
    lake.store.delete(&Path::from("t/p=1/f")).await.unwrap();
    assert_eq!(lake.rows("SELECT v FROM t").await, ["2", "3"]);

    let whole = parquet(&batch_of("SELECT 4 AS v").await);
    put(lake.store.as_ref(), "t/p=4/cut", &whole[..whole.len() / 2]).await;
    for sql in [
        "SELECT v FROM t",
        "SELECT count(*) FROM t",
        "SELECT max(p) FROM t",
    ] {
        assert_mentions(&lake.error(sql).await, &["spy://lake/t/p=4/cut"]);
    }
    assert_eq!(lake.rows("SELECT v FROM t WHERE p < 4").await, ["2", "3"]);

    // The cache stands in for a file that vanishes between the listing and the read.
    lake.set("dpp.listing_cache_ttl = 3600").await;
    lake.rows("SELECT v FROM t WHERE p < 4").await;
    lake.store.delete(&Path::from("t/p=3/f")).await.unwrap();
    assert_mentions(
        &lake.error("SELECT v FROM t WHERE p < 4").await,
        &["spy://lake/t/p=3/f"],
    );
    lake.set("dpp.listing_cache_ttl = 0").await;
}

const JOIN: &str = "SELECT p, v FROM wide JOIN wanted ON p = column1";

async fn wide_level(lake: &Lake, direct: &dyn ObjectStore) {
    let file = parquet(&batch_of("SELECT 1 AS v").await);
    for p in 0..WIDE {
        put(direct, &format!("wide/p={p}/f"), file.clone()).await;
    }
    lake.create("wide", "").await.unwrap();
    lake.store.take();
    assert_eq!(lake.rows(JOIN).await, ["1050|1", "5|1", "999|1"]);
    assert_eq!(lake.store.take().partitions().len(), 3);
    assert_eq!(
        lake.rows("SELECT count(*) FROM wide").await,
        [WIDE.to_string()]
    );

    let none = Faults::default();
    for faults in [
        Faults {
            listing: Some("p=999/"),
            ..none
        },
        Faults {
            reading: Some("p=999/"),
            ..none
        },
    ] {
        *lake.store.faults.lock() = faults;
        assert_mentions(
            &lake.error(JOIN).await,
            &["spy://lake/wide/p=999", "injected fault"],
        );
        assert_eq!(
            lake.rows(&format!("{JOIN} WHERE column1 < 9")).await,
            ["5|1"]
        );
    }
    lake.store.faults.lock().listing = Some("p=999/");
    assert_mentions(
        &lake.error("SELECT count(*) FROM wide").await,
        &["Cannot list spy://lake/wide"],
    );
    *lake.store.faults.lock() = none;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_memory() {
    let store = Arc::new(InMemory::new());
    suite(Arc::clone(&store) as _, store.as_ref()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap());
    suite(Arc::clone(&store) as _, store.as_ref()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_s3() {
    let folder = tempfile::tempdir().unwrap();
    let bucket = folder.path().join("bucket");
    std::fs::create_dir(&bucket).unwrap();
    let server = S3Server::start(folder.path()).await;
    let direct = LocalFileSystem::new_with_prefix(bucket).unwrap();
    let lake = suite(Arc::new(server.client("bucket")), &direct).await;

    server.control.throttle.store(3, SeqCst);
    assert_eq!(lake.rows(JOIN).await.len(), 3);
    assert_eq!(server.control.throttle.load(SeqCst), 0);

    *server.control.refuse.lock() = Some("continuation-token");
    for sql in [JOIN, "SELECT count(*) FROM wide"] {
        let error = lake.error(sql).await;
        assert_mentions(&error, &["Cannot list spy://lake/wide", "403"]);
        assert!(
            !error.contains(SECRET_KEY) && !error.contains(ACCESS_KEY),
            "{error}"
        );
    }
}
