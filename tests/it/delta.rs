//! Delta tables that the `deltalake` Python package wrote: see `data/fixtures/write_with_python.py`.

use std::sync::Arc;

use datafusion_dpp::SessionContextExt;

use crate::support::s3::S3Server;
use crate::support::{Lake, ORIGIN, assert_mentions};

/// The lake is on an S3 server, and in `lake` below the returned folder.
async fn delta_lake() -> (Lake, tempfile::TempDir) {
    let root = tempfile::tempdir().unwrap();
    let archive = include_bytes!("../../data/fixtures/delta.tar.gz");
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&archive[..]));
    archive.unpack(root.path().join("lake")).unwrap();
    let server = S3Server::start(root.path()).await;
    let lake = Lake::with(Arc::new(server.client("lake")), |builder| builder);
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    (lake, root)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_reads_only_the_live_files_of_matching_partitions() {
    let (lake, _folder) = delta_lake().await;
    assert_eq!(
        lake.rows("SELECT count(*), sum(v), count(p) FROM t").await,
        ["9|19|8"]
    );
    assert_eq!(
        lake.rows("SELECT count(*) FROM t WHERE p NOT IN (2, NULL)")
            .await,
        ["0"]
    );
    for (keys, on, expected, partitions) in [
        ("(1), (5), (NULL)", "p = k", &["2|1", "3|1"][..], 1),
        (
            "(2), (NULL)",
            "p IS NOT DISTINCT FROM k",
            &["2|2", "2|∅"],
            2,
        ),
        ("(6)", "p > k", &["2|7", "2|8"], 2),
        ("(DATE '2024-03-04')", "day = k", &["2|4"], 1),
        ("('a/b')", "city = k AND p > 1", &["2|3", "2|7"], 2),
    ] {
        lake.store.take();
        let sql = format!("SELECT v, p FROM t JOIN (VALUES {keys}) keys(k) ON {on}");
        assert_eq!(lake.rows(&sql).await, expected, "{sql}");
        assert_eq!(lake.store.take().partitions().len(), partitions, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_query_reads_the_newest_version() {
    let (lake, folder) = delta_lake().await;
    let (last, aside) = (
        folder
            .path()
            .join(format!("lake/t/_delta_log/{:020}.json", 3)),
        folder.path().join(".aside"),
    );
    std::fs::rename(&last, &aside).unwrap();
    lake.rows("CREATE VIEW five AS SELECT v FROM t JOIN (VALUES (5)) keys(k) ON p = k")
        .await;
    assert_eq!(lake.rows("SELECT * FROM five").await, ["2"]);
    std::fs::rename(aside, last).unwrap();
    assert_eq!(lake.rows("SELECT * FROM five").await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_writes_into_the_table() {
    let (lake, _folder) = delta_lake().await;
    let before = lake.files().await;
    let row = "SELECT 9 AS v, 5 AS p";
    let by_force = "STORED AS PARQUET OPTIONS ('dpp.ignore_table_format' 'true')";
    lake.rows(&format!(
        "CREATE EXTERNAL TABLE forced {by_force} LOCATION 'spy://lake/t/'"
    ))
    .await;
    let stock = lake
        .ctx
        .register_parquet("stock", "spy://lake/t/", Default::default());
    stock.await.unwrap();
    for sql in [
        "INSERT INTO t SELECT * FROM t".to_owned(),
        "INSERT OVERWRITE t SELECT * FROM t".to_owned(),
        "DELETE FROM t".to_owned(),
        "UPDATE t SET v = 0".to_owned(),
        "INSERT INTO forced SELECT * FROM forced".to_owned(),
        "DELETE FROM forced".to_owned(),
        "INSERT INTO stock SELECT * FROM stock LIMIT 0".to_owned(),
        format!("COPY ({row}) TO 'spy://lake/t/' STORED AS PARQUET PARTITIONED BY (p)"),
        format!("COPY ({row}) TO 'spy://lake/t/p=77/' STORED AS PARQUET"),
        format!("COPY ({row}) TO 'spy://lake/t/p=77/one.parquet'"),
        format!("COPY ({row}) TO 'spy://lake/t/_delta_log/9.json'"),
        format!("COPY ({row}) TO 'spy://lake/t/one.arrow'"),
    ] {
        assert_mentions(&lake.error(&sql).await, &["Delta", "writer"]);
    }
    assert_eq!(lake.files().await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_path_is_recognised_and_an_unknown_feature_refused() {
    let (lake, folder) = delta_lake().await;
    let _ = lake.ctx.clone().with_path_tables();
    for path in [
        format!("{ORIGIN}/t"),
        format!("{}/lake/t/", folder.path().display()),
    ] {
        assert_eq!(
            lake.rows(&format!("SELECT sum(v) FROM '{path}'")).await,
            ["19"]
        );
    }
    assert_mentions(
        &lake.error("SELECT v FROM future").await,
        &["spy://lake/future", "timeMachine"],
    );
}
