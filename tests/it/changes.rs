//! `UPDATE`, `MERGE`, named partitions, and tables that a write empties.

use datafusion_dpp::{SessionContextExt, SessionStateBuilderExt};
use object_store::memory::InMemory;
use std::sync::Arc;

use crate::support::{Lake, ORIGIN, assert_mentions};

/// Each of five days has the ids `day` and `100 + day`.
async fn lake() -> Lake {
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_dpp_features()
    });
    for day in 1..=5 {
        let rows = format!("SELECT unnest([{day}, 10{day}]) AS id, 'old' AS v");
        lake.put(&format!("t/day={day}/a.parquet"), &rows).await;
    }
    lake.create("t", "").await.unwrap();
    let changes = "CREATE TABLE c AS SELECT * FROM (VALUES (3, 'new', 3), (103, NULL, 3), (7, 'added', 3)) c(id, v, day)";
    lake.learning(changes).await.unwrap();
    lake
}

#[tokio::test]
async fn each_statement_changes_what_it_names() {
    const ON: &str = "MERGE INTO t u USING c ON u.day = c.day AND u.id = c.id";
    for (sql, count, changed, left) in [
        ("UPDATE t SET V = 'x' WHERE id = 3".to_owned(), "1", &["3|x|3"][..], 10),
        ("UPDATE t AS u SET (v, day) = ('x', u.day + 9) WHERE u.id = 2".to_owned(), "1", &["2|x|11"], 10),
        ("UPDATE t SET v = 'x' WHERE id IN (SELECT id FROM c WHERE v IS NULL)".to_owned(), "1", &["103|x|3"], 10),
        ("UPDATE t SET v = c.v FROM c WHERE t.id = c.id".to_owned(), "2", &["103|∅|3", "3|new|3"], 10),
        ("UPDATE t SET v = 'x' WHERE id < 0".to_owned(), "0", &[], 10),
        (format!("{ON} WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"), "3", &["103|∅|3", "3|new|3", "7|added|3"], 11),
        (format!("{ON} WHEN MATCHED AND c.v IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET v = u.v || c.v"), "2", &["3|oldnew|3"], 9),
        (format!("{ON} WHEN NOT MATCHED THEN INSERT (id, day) VALUES (c.id, 8)"), "1", &["7|∅|8"], 11),
        (format!("{ON} WHEN MATCHED AND c.id > 9 THEN DO NOTHING WHEN MATCHED THEN UPDATE SET v = 'x'"), "1", &["3|x|3"], 10),
        (
            format!("{ON} WHEN NOT MATCHED BY SOURCE AND u.id = 1 THEN UPDATE SET v = 'x' WHEN NOT MATCHED BY SOURCE THEN DELETE
                WHEN NOT MATCHED BY TARGET THEN INSERT VALUES (c.id, c.v, c.day)"),
            "9",
            &["1|x|1", "7|added|3"],
            4,
        ),
        ("INSERT OVERWRITE t PARTITION (day = 4) SELECT id, v FROM t WHERE id < 0".to_owned(), "0", &[], 8),
        ("INSERT OVERWRITE TABLE t PARTITION (day = '4') VALUES (9, 'x')".to_owned(), "1", &["9|x|4"], 9),
        ("INSERT OVERWRITE t PARTITION (day) SELECT * FROM c WHERE id < 0".to_owned(), "0", &[], 10),
        ("INSERT INTO t PARTITION (day = 4) VALUES (9, 'x')".to_owned(), "1", &["9|x|4"], 11),
    ] {
        let lake = lake().await;
        assert_eq!(lake.learning(&sql).await.expect(&sql), [count], "{sql}");
        assert_eq!(lake.rows("SELECT * FROM t WHERE v IS DISTINCT FROM 'old'").await, changed, "{sql}");
        assert_eq!(lake.rows("SELECT count(*) FROM t").await, [left.to_string()], "{sql}");
    }
}

#[tokio::test]
async fn a_merge_reads_and_rewrites_only_the_partitions_of_its_source() {
    let lake = lake().await;
    lake.store.take();
    let sql = "MERGE INTO t USING c ON t.day = c.day AND t.id = c.id
        WHEN MATCHED THEN UPDATE SET v = c.v WHEN NOT MATCHED THEN INSERT VALUES (c.id, c.v, c.day)";
    assert_eq!(lake.rows(sql).await, ["3"]);
    assert_eq!(Vec::from_iter(lake.store.take().partitions()), ["t/day=3"]);
    assert_eq!(
        lake.files()
            .await
            .iter()
            .filter(|file| file.ends_with("/a.parquet"))
            .count(),
        4
    );
}

#[tokio::test]
async fn a_statement_that_would_guess_changes_nothing() {
    let lake = lake().await;
    for (at, version) in ["1.1", "1.10"].iter().enumerate() {
        lake.put(
            &format!("builds/ver={version}/a.parquet"),
            &format!("SELECT {at} AS id"),
        )
        .await;
    }
    lake.create("builds", "").await.unwrap();
    lake.create("misspelt", "(id BIGINT)").await.unwrap();
    let before = lake.files().await;
    for (sql, words) in [
        (
            "MERGE INTO t USING c ON t.day = c.day WHEN MATCHED THEN UPDATE SET v = c.v",
            "More than one row",
        ),
        (
            "UPDATE t SET v = c.v FROM c WHERE t.day = c.day",
            "More than one row",
        ),
        ("UPDATE t SET v = 'a', v = 'b'", "two values"),
        ("UPDATE t SET address.id = 1", "whole column"),
        (
            "INSERT OVERWRITE t PARTITION (v = 'old') SELECT id, day FROM c",
            "partition columns",
        ),
        (
            "INSERT OVERWRITE t PARTITION (day = 1.5) SELECT id, v FROM c WHERE false",
            "cannot hold 1.5",
        ),
        (
            "INSERT OVERWRITE t PARTITION (day = id) SELECT id, v FROM c",
            "constants",
        ),
        ("DELETE FROM builds WHERE ver = 1.1", "'1.10'"),
        ("UPDATE builds SET id = 5 WHERE ver IN (1.1, 2)", "'1.10'"),
        (
            "DELETE FROM t WHERE id NOT IN (SELECT id FROM misspelt)",
            "misspelt",
        ),
        (
            "INSERT INTO t SELECT (SELECT max(id) FROM misspelt), 'x', 1",
            "misspelt",
        ),
        ("COPY misspelt TO 'spy://lake/out.csv'", "misspelt"),
        ("CREATE OR REPLACE TABLE t AS SELECT 1", "INSERT OVERWRITE"),
    ] {
        assert_mentions(&lake.learning(sql).await.expect_err(sql), &[words]);
    }
    assert_eq!(lake.files().await, before);
    assert_eq!(
        lake.rows("DELETE FROM builds WHERE ver = '1.1'").await,
        ["1"]
    );
}

#[tokio::test]
async fn an_emptied_table_keeps_its_columns_for_the_next_run() {
    for format in ["PARQUET", "CSV", "JSON"] {
        for (partitions, sql) in [
            ("", "DELETE FROM t"),
            ("", "INSERT OVERWRITE t SELECT * FROM t WHERE false"),
            ("PARTITIONED BY (z)", "DELETE FROM t WHERE n = 1"),
            (
                "PARTITIONED BY (z)",
                "INSERT OVERWRITE t PARTITION (z = 7) SELECT n, x FROM t WHERE false",
            ),
        ] {
            let lake = Lake::new();
            let start = format!(
                "COPY (SELECT 1 AS n, 0.5 AS x, 7 AS z) TO '{ORIGIN}/t/' STORED AS {format} {partitions}"
            );
            lake.rows(&start).await;
            let open = async || {
                lake.open("t/", &format!("STORED AS {format}"))
                    .await
                    .expect(sql)
            };
            open().await;
            let columns = lake.rows("DESCRIBE t").await;
            lake.learning(sql).await.expect(sql);
            open().await;
            assert_eq!(lake.rows("DESCRIBE t").await, columns, "{format} {sql}");
            assert_eq!(lake.rows("SELECT count(*), max(z) FROM t").await, ["0|∅"]);
            assert!(
                lake.error("INSERT INTO t VALUES (1.5, 1, 8)")
                    .await
                    .contains("cannot hold")
            );
            lake.rows("INSERT INTO t VALUES (2, 1.5, 8)").await;
            open().await;
            assert_eq!(
                lake.rows("SELECT * FROM t").await,
                ["2|1.5|8"],
                "{format} {sql}"
            );
        }
    }
}

#[tokio::test]
async fn a_table_that_copy_starts_is_in_the_lake_at_once() {
    let lake = Lake::new();
    lake.put("old/a.parquet", "SELECT 1 AS v").await;
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    lake.learning("DROP TABLE old").await.unwrap();
    for name in ["first", "second"] {
        lake.rows(&format!(
            "COPY (SELECT 2 AS v) TO '{ORIGIN}/{name}/' STORED AS PARQUET"
        ))
        .await;
        assert!(
            lake.learning("SHOW TABLES")
                .await
                .unwrap()
                .concat()
                .contains(name)
        );
    }
    lake.rows(&format!(
        "COPY first TO '{ORIGIN}/third/' STORED AS PARQUET"
    ))
    .await;
    assert_eq!(lake.learning("SELECT * FROM third").await.unwrap(), ["2"]);
    assert!(lake.learning("SELECT * FROM old").await.is_err());
}

#[tokio::test]
async fn a_bare_name_is_of_the_side_that_has_a_row() {
    let lake = Lake::new();
    lake.put_bytes("t/a.csv", b"id,n\n1,10\n").await;
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    let merge = "MERGE INTO t USING (VALUES (2, 20)) c(id, n) ON t.id = c.id
        WHEN NOT MATCHED AND n > 0 THEN INSERT (id, n) VALUES (id, n)
        WHEN NOT MATCHED BY SOURCE AND n > 0 THEN UPDATE SET n = n + 1";
    lake.learning(merge).await.unwrap();
    assert_eq!(lake.rows("SELECT * FROM t").await, ["1|11", "2|20"]);
}
