//! Delta tables: some that the `deltalake` package wrote (`data/fixtures/write_with_python.py`), and some
//! with logs written here. `python/tests/test_delta.py` has random histories.

use std::sync::Arc;

use datafusion_dpp::{ErrorKind, PartitionedListingOptions, SessionContextExt, TableVersion};
use serde_json::{Value, json};

use crate::support::delta_log::{DeltaLog, column, deleting, header, remove};
use crate::support::files::batch_of;
use crate::support::s3::S3Server;
use crate::support::{Lake, ORIGIN, assert_mentions, resolving_lake, run_learning, try_rows};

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

fn log(lake: &Lake) -> DeltaLog<'_> {
    DeltaLog {
        store: lake.store.as_ref(),
        root: "t",
    }
}

async fn add(lake: &Lake, path: &str, sql: &str) -> Value {
    log(lake).add(path, json!({}), &batch_of(sql).await).await
}

fn longs(names: &[&str]) -> Vec<Value> {
    names
        .iter()
        .map(|name| column(name, json!("long"), None))
        .collect()
}

async fn open(lake: &Lake) {
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    let _ = lake.ctx.clone().with_path_tables();
}

/// The table `t` has only the row `v` at version `v`, for each below `versions`.
async fn overwritten(versions: u64) -> Lake {
    let (lake, mut actions) = (
        Lake::new(),
        Vec::from(header(longs(&["v"]), &[], &[], json!({}))),
    );
    for v in 0..versions {
        let file = add(&lake, &format!("{v}.parquet"), &format!("SELECT {v} AS v")).await;
        actions.push(file.clone());
        log(&lake)
            .commit(v, std::mem::replace(&mut actions, vec![remove(&file)]))
            .await;
    }
    open(&lake).await;
    lake
}

#[tokio::test]
async fn deleted_rows_are_in_no_answer() {
    let lake = Lake::new();
    let gone =
        Vec::from_iter((0..1000).filter(|id| id % 7 == 0 || (200..420).contains(id) || *id > 950));
    let file = add(
        &lake,
        "f.parquet",
        "SELECT id, id % 10 AS k FROM range(1000) r(id)",
    )
    .await;
    let table = header(longs(&["id", "k"]), &[], &["deletionVectors"], json!({}));
    log(&lake)
        .commit(0, table.into_iter().chain([deleting(&[1], file.clone())]))
        .await;
    log(&lake)
        .commit(
            1,
            [remove(&deleting(&[1], file.clone())), deleting(&gone, file)],
        )
        .await;
    open(&lake).await;
    let live = "SELECT id, id % 10 AS k FROM range(1000) r(id)
        WHERE NOT (id % 7 = 0 OR id BETWEEN 200 AND 419 OR id > 950)";
    lake.reference
        .register_batch("t", batch_of(live).await)
        .unwrap();
    for setting in [
        "dpp.enabled = true",
        "datafusion.execution.parquet.pushdown_filters = true",
        "datafusion.optimizer.repartition_file_min_size = 1",
    ] {
        lake.set(setting).await;
        for sql in [
            "SELECT * FROM t",
            "SELECT count(*) FROM t",
            "SELECT min(id), max(id) FROM t",
            "SELECT id FROM t ORDER BY id DESC LIMIT 60",
            "SELECT id FROM t WHERE id > 190 ORDER BY id LIMIT 20",
            "SELECT id FROM t WHERE id BETWEEN 395 AND 505 AND k < 5",
            "SELECT count(*) FROM (SELECT id FROM t WHERE id >= 100 LIMIT 150)",
            "SELECT a.id FROM t a JOIN t b ON a.id = b.k * 100",
        ] {
            lake.check(sql).await;
        }
    }
    assert_eq!(
        lake.learning("SELECT count(*) FROM t VERSION AS OF 0")
            .await
            .unwrap(),
        ["999"]
    );
}

#[tokio::test]
async fn a_file_with_deleted_rows_is_not_sent_to_workers() {
    let lake = resolving_lake();
    let file = deleting(
        &[0],
        add(&lake, "f.parquet", "SELECT unnest([1, 2]) AS v").await,
    );
    let table = header(longs(&["v"]), &[], &["deletionVectors"], json!({}));
    log(&lake).commit(0, table.into_iter().chain([file])).await;
    open(&lake).await;
    assert_mentions(
        &lake.error("SELECT v FROM t").await,
        &["t/f.parquet", "deleted rows"],
    );
}

#[tokio::test]
async fn renamed_and_dropped_columns_keep_their_own_values_and_statistics() {
    let lake = Lake::new();
    let table = |columns: [(&str, &str, u32); 3], member: (&str, &str, u32)| {
        let long = |(name, stored, id)| column(name, json!("long"), Some((stored, id)));
        let item = json!({"type": "struct", "fields": [long(member)]});
        let list = json!({"type": "array", "elementType": item, "containsNull": true});
        let columns = columns
            .map(long)
            .into_iter()
            .chain([column("l", list, Some(("l", 4)))]);
        let settings =
            json!({"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "9"});
        header(columns.collect(), &[], &["columnMapping"], settings)
    };
    let file = add(
        &lake,
        "f.parquet",
        "SELECT 1 AS a, 2 AS b, 3 AS c, [named_struct('x', 5)] AS l",
    )
    .await;
    let first = table([("a", "a", 1), ("b", "b", 2), ("c", "c", 3)], ("x", "x", 5));
    log(&lake).commit(0, first.into_iter().chain([file])).await;
    open(&lake).await;
    assert_eq!(
        lake.rows("SELECT * FROM t WHERE a = 1 AND c = 3").await,
        ["1|2|3|[{x: 5}]"]
    );

    // `a` and `b` swap names, and `c` is dropped and added again.
    log(&lake)
        .commit(
            1,
            table(
                [("b", "a", 1), ("a", "b", 2), ("c", "col-6", 6)],
                ("y", "x", 5),
            ),
        )
        .await;
    for _ in 0..2 {
        let rows = lake
            .learning("SELECT a, b, c, l FROM t WHERE a = 2 AND c IS NULL")
            .await;
        assert_eq!(rows.unwrap(), ["2|1|∅|[{y: 5}]"]);
        assert_eq!(
            lake.rows("SELECT a FROM t WHERE a = 1 AND c = 3").await,
            [""; 0]
        );
    }
}

#[tokio::test]
async fn a_widened_column_reads_its_older_files() {
    let lake = Lake::new();
    let narrow = add(
        &lake,
        "0.parquet",
        "SELECT CAST(7 AS INT) AS v, DATE '2024-03-01' AS t",
    )
    .await;
    let wide = "SELECT 5000000000 AS v, arrow_cast('2024-03-02T09:00:00', 'Timestamp(Microsecond, None)') AS t";
    let columns = vec![
        column("v", json!("long"), None),
        column("t", json!("timestamp_ntz"), None),
    ];
    let table = header(columns, &[], &["typeWidening", "timestampNtz"], json!({}));
    let wide = add(&lake, "1.parquet", wide).await;
    log(&lake)
        .commit(0, table.into_iter().chain([narrow, wide]))
        .await;
    open(&lake).await;
    let sql = "SELECT * FROM t WHERE v < 6000000000 AND t < '2024-03-02T10:00:00'";
    assert_eq!(
        lake.rows(sql).await,
        ["5000000000|2024-03-02T09:00:00", "7|2024-03-01T00:00:00"]
    );
}

#[tokio::test]
async fn earlier_versions_by_number_and_by_time() {
    let lake = overwritten(3).await;
    let both =
        "SELECT t.v, new.v FROM t VERSION AS OF 1, 'spy://lake/t' TIMESTAMP AS OF '2200-01-01' new";
    assert_eq!(lake.learning(both).await.unwrap(), ["1|2"]);
    lake.learning("CREATE VIEW first AS SELECT * FROM t VERSION AS OF 0")
        .await
        .unwrap();
    assert_eq!(lake.rows("SELECT * FROM first").await, ["0"]);
    let other = overwritten(2).await;
    other
        .learning("CREATE TABLE copy AS SELECT * FROM t VERSION AS OF 0")
        .await
        .unwrap();
    assert_eq!(other.rows("SELECT * FROM copy").await, ["0"]);
    for clause in ["VERSION AS OF 3", "TIMESTAMP AS OF '2001-01-01'"] {
        let error = run_learning(&lake.ctx, &format!("SELECT * FROM t {clause}"))
            .await
            .unwrap_err();
        assert_eq!(
            ErrorKind::of(&error),
            Some(ErrorKind::TableNotFound),
            "{error}"
        );
    }

    let commit = format!("t/_delta_log/{:020}.json", 2).into();
    let time = object_store::ObjectStoreExt::head(lake.store.as_ref(), &commit)
        .await
        .unwrap()
        .last_modified;
    let before =
        TableVersion::At(std::time::SystemTime::from(time) - std::time::Duration::from_millis(1));
    let options = PartitionedListingOptions::default().with_version(before);
    lake.ctx
        .register_partitioned("before", "spy://lake/t", options)
        .await
        .unwrap();
    assert_eq!(lake.rows("SELECT v < 2 FROM before").await, ["true"]);
}

#[tokio::test]
async fn a_statement_sees_one_version_under_every_name() {
    let lake = overwritten(1).await;
    let sql = "SELECT v FROM t UNION ALL SELECT v FROM 'spy://lake/t' UNION ALL SELECT v FROM 'spy://lake/t/'";
    let frame = lake
        .ctx
        .execute_statement(lake.ctx.parse_statements(sql).remove(0).unwrap());
    let frame = frame.await.unwrap();
    log(&lake)
        .commit(1, [add(&lake, "1.parquet", "SELECT 1 AS v").await])
        .await;
    lake.store.take();
    assert_eq!(frame.count().await.unwrap(), 3);
    assert_eq!(lake.store.take().listings, [""; 0]);
    assert_eq!(lake.rows(sql).await.len(), 6);
}

#[tokio::test]
async fn a_later_statement_reads_only_the_new_part_of_the_log() {
    for table in ["t", "'spy://lake/t'"] {
        let (lake, sql) = (overwritten(4).await, format!("SELECT v FROM {table}"));
        assert_eq!(lake.learning(&sql).await.unwrap(), ["3"]);
        log(&lake)
            .commit(4, [add(&lake, "4.parquet", "SELECT 4 AS v").await])
            .await;
        lake.store.take();
        assert_eq!(lake.learning(&sql).await.unwrap(), ["3", "4"]);
        let reads = lake.store.take().reads;
        let is_old = |path: &&String| (0..3).any(|v| path.ends_with(&format!("{v:020}.json")));
        assert_eq!(reads.iter().find(is_old), None);
    }
}

#[tokio::test]
async fn a_table_that_is_written_anew_has_none_of_its_old_files() {
    let lake = overwritten(2).await;
    assert_eq!(lake.rows("SELECT v FROM t").await, ["1"]);
    let mut actions = Vec::from(header(longs(&["v"]), &[], &[], json!({})));
    for v in 0..3 {
        actions.push(
            add(
                &lake,
                &format!("new{v}.parquet"),
                &format!("SELECT 1{v} AS v"),
            )
            .await,
        );
        log(&lake).commit(v, std::mem::take(&mut actions)).await;
    }
    assert_eq!(lake.rows("SELECT v FROM t").await, ["10", "11", "12"]);
}

#[tokio::test]
async fn a_new_column_is_learnt_or_an_error_and_never_left_out() {
    let lake = overwritten(1).await;
    lake.rows("CREATE VIEW old AS SELECT * FROM t").await;
    log(&lake)
        .commit(1, header(longs(&["w", "v"]), &[], &[], json!({})))
        .await;
    for table in ["t", "old"] {
        let error = try_rows(&lake.ctx, &format!("SELECT * FROM {table}"))
            .await
            .unwrap_err();
        assert_eq!(ErrorKind::of(&error), Some(ErrorKind::SchemaConflict));
    }
    assert_eq!(lake.learning("SELECT * FROM t").await.unwrap(), ["∅|0"]);
}

#[tokio::test]
async fn a_file_in_another_store_is_refused() {
    let lake = overwritten(1).await;
    let mut file = add(&lake, "1.parquet", "SELECT 1 AS v").await;
    file["add"]["path"] = json!("spy://lake/t/1.parquet");
    log(&lake).commit(1, [file.clone()]).await;
    assert_eq!(lake.rows("SELECT v FROM t").await, ["0", "1"]);
    file["add"]["path"] = json!("spy://other/t/1.parquet");
    log(&lake).commit(2, [file]).await;
    assert_mentions(
        &lake.error("SELECT v FROM t").await,
        &["another store", "spy://other/t/1.parquet"],
    );
}

#[tokio::test]
async fn a_folder_may_have_a_percent_sign_in_its_name() {
    let (lake, rows) = (Lake::new(), batch_of("SELECT 1 AS v, 2 AS p").await);
    DeltaLog {
        root: "a%20b c#",
        ..log(&lake)
    }
    .write_table(&rows, 1)
    .await;
    open(&lake).await;
    assert_eq!(lake.rows("SELECT * FROM \"a%20b c#\"").await, ["1|2"]);
}

#[tokio::test]
async fn a_widened_partition_column_reads_its_older_values() {
    let (lake, rows) = (Lake::new(), batch_of("SELECT 1 AS v").await);
    let keys = [("d", "decimal(9,3)"), ("t", "timestamp_ntz")]
        .map(|(name, kind)| column(name, json!(kind), None));
    let table = header(
        [longs(&["v"]), keys.into()].concat(),
        &["d", "t"],
        &["typeWidening", "timestampNtz"],
        json!({}),
    );
    let file = log(&lake)
        .add("f.parquet", json!({"d": "1.5", "t": "2024-03-01"}), &rows)
        .await;
    log(&lake).commit(0, table.into_iter().chain([file])).await;
    open(&lake).await;
    assert_eq!(
        lake.rows("SELECT * FROM t").await,
        ["1|1.500|2024-03-01T00:00:00"]
    );
}
