//! `DELETE`.

use crate::support::files::batch_of;
use crate::support::{Lake, assert_mentions, rows};

const ROWS: &str = "SELECT * FROM (VALUES (1, 'a', 1), (2, 'b', 1), (1, NULL, 2), (3, 'c', 3), \
    (NULL, 'd', 3), (4, 'e', NULL)) v(who, note, p)";

async fn lake() -> Lake {
    let lake = Lake::new();
    lake.add("t", batch_of(ROWS).await, 1).await;
    let gone = "SELECT * FROM (VALUES (1, 1), (3, 2), (NULL, NULL)) v(k, q)";
    lake.add("gone", batch_of(gone).await, 0).await;
    lake
}

#[tokio::test]
async fn the_rows_that_a_select_finds_go_and_no_others() {
    for condition in [
        "true",
        "false",
        "NULL",
        "p < 3",
        "p IS NULL",
        "NOT p = 1",
        "who = 1",
        "who <> 1",
        "who = 1 OR p = 3",
        "p = 1 AND note = 'a'",
        "NOT (who > 2 AND note > 'c')",
        "who IN (SELECT k FROM gone)",
        "who NOT IN (SELECT k FROM gone)",
        "who NOT IN (SELECT k FROM gone WHERE k > 0)",
        "p IN (SELECT q FROM gone)",
        "p NOT IN (SELECT q FROM gone)",
        "EXISTS (SELECT 1 FROM gone WHERE k = who AND q = p)",
        "NOT EXISTS (SELECT 1 FROM gone WHERE k = who)",
        "EXISTS (SELECT 1 FROM gone WHERE k > 5)",
        "who < (SELECT max(who) FROM t)",
        "p = (SELECT max(p) FROM t)",
        "p > 1 AND now() > TIMESTAMP '2000-01-01'",
    ] {
        for pushes_down in [false, true] {
            let lake = lake().await;
            lake.set(&format!(
                "datafusion.execution.parquet.pushdown_filters = {pushes_down}"
            ))
            .await;
            let gone = rows(
                &lake.reference,
                &format!("SELECT * FROM t WHERE {condition}"),
            )
            .await;
            let mut kept = rows(&lake.reference, "SELECT * FROM t").await;
            kept.retain(|row| !gone.contains(row));
            let count = lake.rows(&format!("DELETE FROM t WHERE {condition}")).await;
            assert_eq!(count, [gone.len().to_string()], "{condition}");
            assert_eq!(lake.rows("SELECT * FROM t").await, kept, "{condition}");
        }
    }
}

#[tokio::test]
async fn whole_partitions_go_unread_and_others_unlisted() {
    for condition in ["p = 2", "p IN (SELECT q FROM gone WHERE k = 3)"] {
        let lake = lake().await;
        lake.put_bytes("t/p=2/damaged.parquet", "no rows can be read here")
            .await;
        lake.store.take();
        assert_eq!(
            lake.rows(&format!("DELETE FROM t WHERE {condition}")).await,
            ["∅"]
        );
        let mut log = lake.store.take();
        // One page of the whole table tells that it is not left empty.
        log.listings.retain(|folder| folder.starts_with("t/"));
        assert!(
            log.listings
                .iter()
                .chain(&log.reads)
                .all(|path| !path.starts_with("t/p=") || path.starts_with("t/p=2")),
            "{log:?}"
        );
        assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["5"]);
    }
}

#[tokio::test]
async fn only_files_with_a_match_are_written_again() {
    for condition in ["who = 2", "who IN (SELECT k + 1 FROM gone WHERE k = 1)"] {
        let lake = lake().await;
        lake.put("t/p=1/other.parquet", "SELECT 7 AS who, 'x' AS note")
            .await;
        let before = lake.files().await;
        assert_eq!(
            lake.rows(&format!("DELETE FROM t WHERE {condition}")).await,
            ["1"]
        );
        let after = lake.files().await;
        assert_eq!(
            before.iter().filter(|file| !after.contains(file)).count(),
            1
        );
        assert!(after.contains(&"t/p=1/other.parquet".to_owned()));
        assert_eq!(lake.rows("SELECT who FROM t WHERE p = 1").await, ["1", "7"]);
    }
}

#[tokio::test]
async fn a_table_without_partitions_is_one() {
    let lake = lake().await;
    assert_eq!(lake.rows("DELETE FROM gone WHERE k = 3").await, ["1"]);
    assert_eq!(lake.rows("DELETE FROM gone").await, ["2"]);
    assert_eq!(lake.rows("SELECT count(*) FROM gone").await, ["0"]);
}

#[tokio::test]
async fn what_is_refused_or_explained_deletes_nothing() {
    let lake = lake().await;
    let before = lake.files().await;
    assert_mentions(
        &lake.error("DELETE FROM t LIMIT 1").await,
        &["limit", "not supported"],
    );
    assert_mentions(
        &lake.error("DELETE FROM t WHERE random() < 2").await,
        &["random"],
    );
    assert_mentions(
        &lake.error("DELETE FROM t WHERE 1 / (who - 3) = 0").await,
        &["zero"],
    );
    let explain = "EXPLAIN DELETE FROM t WHERE note = 'a' AND p IN (SELECT q FROM gone)";
    let parts = [
        "delete from spy://lake/t",
        "note@",
        "= a",
        "KeyCollectExec",
        "pruned_by=[#1",
    ];
    assert_mentions(&lake.rows(explain).await.concat(), &parts);
    assert_eq!(lake.files().await, before);
}

#[tokio::test]
async fn a_table_in_memory_loses_only_the_rows_of_its_condition() {
    let lake = lake().await;
    lake.rows("CREATE TABLE m AS SELECT * FROM t").await;
    for change in ["DELETE FROM m", "UPDATE m SET who = 0"] {
        for condition in ["false", "who IN (SELECT k + 100 FROM gone)"] {
            assert_eq!(
                lake.rows(&format!("{change} WHERE {condition}")).await,
                ["0"]
            );
        }
    }
    assert_mentions(
        &lake.error("DELETE FROM m LIMIT 1").await,
        &["limit", "not supported"],
    );
    assert_eq!(lake.rows("DELETE FROM m WHERE who = 4").await, ["1"]);
    assert_eq!(lake.rows("SELECT count(*), sum(who) FROM m").await, ["5|7"]);
}

#[tokio::test]
async fn a_null_from_a_subquery_keeps_its_row_wherever_it_stands() {
    for (condition, count) in [
        ("who = 7 OR who NOT IN (SELECT k FROM gone)", "0"),
        ("p < 0 OR p NOT IN (SELECT q + 5 FROM gone)", "0"),
        ("who = 7 OR who NOT IN (SELECT 1)", "3"),
        ("NOT (who IN (SELECT k FROM gone))", "0"),
        ("(who IN (SELECT k FROM gone)) IS FALSE", "0"),
        ("who = 2 OR who IN (SELECT k FROM gone)", "4"),
        ("who NOT IN (SELECT k FROM gone WHERE q = p)", "5"),
    ] {
        let deleted = lake()
            .await
            .rows(&format!("DELETE FROM t WHERE {condition}"))
            .await;
        assert_eq!(deleted, [count], "{condition}");
    }
}

#[tokio::test]
async fn a_row_that_would_not_read_back_is_never_written() {
    for (cell, option) in [
        ("#a", "'format.comment' '#'"),
        (r"a\\b", r"'format.escape' '\'"),
        (r"a\b", "'format.double_quote' 'false'"),
        ("", "'format.null_value' 'NULL'"),
        ("a", "'format.date_format' '%d/%m/%Y'"),
    ] {
        let lake = Lake::new();
        lake.put_bytes("t/a.csv", format!("s,v\nx,1\n\"{cell}\",2\n"))
            .await;
        lake.open("t/", &format!("STORED AS CSV OPTIONS ({option})"))
            .await
            .unwrap();
        assert_mentions(
            &lake.error("UPDATE t SET v = 3 WHERE v = 2").await,
            &["spy://lake/t", "format"],
        );
        assert_eq!(lake.files().await, ["t/a.csv"]);
    }
}

#[tokio::test]
async fn a_file_may_repeat_its_directory_s_key() {
    let lake = Lake::new();
    lake.put("t/p=1/a.parquet", "SELECT unnest([1, 2]) AS v, 1 AS p")
        .await;
    lake.create("t", "").await.unwrap();
    lake.rows("DELETE FROM t WHERE v = 1").await;
    assert_eq!(lake.rows("SELECT * FROM t").await, ["2|1"]);
}

#[tokio::test]
async fn a_row_is_known_by_its_position_whatever_the_scan_skips_or_splits() {
    let (all, kept) = (
        "SELECT value AS id, value % 3 AS v FROM range(3000)",
        "2998|4493600",
    );
    for (format, options) in [
        ("parquet", "OPTIONS ('max_row_group_size' '100')"),
        ("csv", ""),
        ("json", ""),
    ] {
        let lake = Lake::new();
        lake.rows(&format!(
            "COPY ({all}) TO 'spy://lake/t/f.{format}' {options}"
        ))
        .await;
        lake.open("t/", &format!("STORED AS {format}"))
            .await
            .unwrap();
        for setting in [
            "datafusion.optimizer.repartition_file_min_size = 1",
            "datafusion.execution.batch_size = 64",
            "datafusion.execution.parquet.pushdown_filters = true",
            "dpp.min_skipped_size = 0",
        ] {
            lake.set(setting).await;
        }
        assert_eq!(lake.rows("DELETE FROM t WHERE id = 2950").await, ["1"]);
        assert_eq!(
            lake.rows("DELETE FROM t WHERE id IN (SELECT 1950)").await,
            ["1"]
        );
        assert_eq!(
            lake.rows("SELECT count(*), sum(id) FROM t").await,
            [kept],
            "{format}"
        );
    }
}
