//! Which files below a location are read, and which locations are refused.

use crate::support::files::{batch_of, parquet};
use crate::support::{Lake, ORIGIN, assert_mentions, try_rows};

const PARQUET: &str = "STORED AS PARQUET";
const SUM: &str = "SELECT sum(v) FROM t";

#[tokio::test]
async fn a_table_format_is_refused_by_name_unless_an_option_says_otherwise() {
    for (marker, data, location, name) in [
        ("t/_delta_log/0.json", "t/p=1/q=2/f", "t/p=1/", "Delta"),
        ("t/_delta_log/0.json", "t/p=1/f", "t/*/*", "Delta"),
        ("t/.hoodie/hoodie.properties", "t/2024/03/f", "t/", "Hudi"),
        ("t/us/.hoodie_partition_metadata", "t/us/f", "t/us", "Hudi"),
        ("t/_spark_metadata/0", "t/p=1/f", "t", "Spark streaming"),
        (
            "t/metadata/v1.metadata.json",
            "t/data/p=1/f",
            "t/data/",
            "Iceberg",
        ),
        (
            "t/metadata/v1.metadata.json",
            "t/data/p=1/f",
            "t/data/p=1/",
            "Iceberg",
        ),
        (
            "t/p=1/_x",
            "t/p=1/base_0000002_v0000031/000000_0",
            "t/",
            "transactional",
        ),
        (
            "t/_x",
            "t/delete_delta_0000002_0000002_0000/f",
            "t/",
            "transactional",
        ),
    ] {
        let lake = Lake::new();
        lake.put_bytes(marker, "{}").await;
        lake.put(data, "SELECT 7 AS v").await;
        let error = lake.read(location, PARQUET, SUM).await.unwrap_err();
        assert_mentions(&error, &[name, "spy://lake/t", "dpp.ignore_table_format"]);

        let ending = if data.ends_with(".parquet") {
            ".parquet"
        } else {
            ""
        };
        let options =
            format!("OPTIONS ('dpp.ignore_table_format' 'true', 'dpp.file_extension' '{ending}')");
        let rows = lake
            .read(location, &format!("{PARQUET} {options}"), SUM)
            .await;
        assert_eq!(rows.unwrap(), ["7"], "{location}");
    }
}

#[tokio::test]
async fn a_marker_is_found_wherever_a_listing_shows_it() {
    let lake = Lake::shapes().await;
    lake.put("f/p=7/delta_0000001_0000001/f", "SELECT 1 AS id")
        .await;
    assert_mentions(
        &lake.error("SELECT id FROM f WHERE p = 7").await,
        &["f/p=7", "transactional"],
    );
    lake.put_bytes("f2/_delta_log/0.json", "{}").await;
    for sql in ["SELECT id FROM f2", "SELECT id FROM f2 WHERE p = 1"] {
        assert_mentions(&lake.error(sql).await, &["Delta"]);
    }
    let ordered = lake
        .open("f2/", "(id BIGINT) STORED AS PARQUET WITH ORDER (id)")
        .await;
    assert_mentions(&ordered.unwrap_err().to_string(), &["Delta"]);
}

#[tokio::test]
async fn names_that_only_resemble_a_marker_are_read_and_cost_one_request_at_most() {
    let lake = Lake::new();
    for path in [
        "base_2024/f",
        "metadata/f",
        "delta_1_2/f",
        ".Trash/_delta_log/f",
    ] {
        lake.put(&format!("t/data/p=1/{path}"), "SELECT 1 AS v")
            .await;
    }
    lake.store.take();
    lake.open("t/data/", PARQUET).await.unwrap();
    let outside = lake
        .store
        .take()
        .listings
        .into_iter()
        .filter(|l| !l.starts_with("t/data"));
    assert_eq!(Vec::from_iter(outside), ["t/metadata"]);
    assert_eq!(lake.rows(SUM).await, ["3"]);
}

#[tokio::test]
async fn uploads_backups_and_notes_are_skipped() {
    for folder in ["t/p=1", "t"] {
        let lake = Lake::new();
        for name in ["000000_0", "000000_0_copy_1", "a.parquet"] {
            lake.put(&format!("{folder}/{name}"), "SELECT 1 AS v").await;
        }
        for name in [
            "b.parquet._COPYING_",
            "b.tmp",
            "b.parquet.BAK",
            "b.parquet~",
            "README.md",
            "README",
        ] {
            lake.put(&format!("{folder}/{name}"), "SELECT 100 AS v")
                .await;
        }
        assert_eq!(lake.read("t/", PARQUET, SUM).await.unwrap(), ["3"]);
        let chosen = format!("{PARQUET} OPTIONS ('dpp.file_extension' '.tmp')");
        assert_eq!(lake.read("t/", &chosen, SUM).await.unwrap(), ["100"]);
    }
}

#[tokio::test]
async fn a_file_of_another_format_is_an_error_that_names_the_option() {
    let lake = Lake::new();
    lake.put("parquet/p=1/a.parquet", "SELECT 1 AS v").await;
    lake.put_bytes("csv/p=1/a.csv", "v\n1\n").await;
    lake.put_bytes("json/p=1/a.json", r#"{"v":1}"#).await;
    for format in ["parquet", "csv", "json"] {
        lake.put_bytes(&format!("{format}/p=1/0 notes.txt"), "Loaded again.\n")
            .await;
        let error = lake
            .read(format, &format!("STORED AS {format}"), SUM)
            .await
            .unwrap_err();
        assert_mentions(&error, &["p=1/0 notes.txt", "dpp.file_extension"]);
    }
}

#[tokio::test]
async fn a_marker_is_found_behind_a_full_page_of_names() {
    let lake = Lake::new();
    let file = parquet(&batch_of("SELECT 1 AS v").await);
    for year in 0..1001 {
        lake.put_bytes(&format!("t/Year={year}/f"), file.clone())
            .await;
    }
    lake.put_bytes("t/_delta_log/0.json", "{}").await;
    assert_mentions(
        &lake.read("t/Year=7/", PARQUET, SUM).await.unwrap_err(),
        &["Delta"],
    );
}

#[tokio::test]
async fn only_the_files_that_a_databricks_job_committed_are_read() {
    let lake = Lake::new();
    for (name, v) in [
        ("old", 1),
        ("a-tid-7-x", 10),
        ("b-tid-7-x", 100),
        ("a-tid-8-x", 1000),
        ("a-tid-9-x", 10000),
    ] {
        lake.put(&format!("t/p=1/{name}"), &format!("SELECT {v} AS v"))
            .await;
    }
    // Job 8 never ended, and the markers of job 9 have been vacuumed.
    for job in [7, 8] {
        lake.put_bytes(&format!("t/p=1/_started_{job}"), "").await;
    }
    let commit = r#"{"added": ["a-tid-7-x"], "removed": ["old"]}"#;
    lake.put_bytes("t/p=1/_committed_7", commit).await;
    assert_eq!(lake.read("t/", PARQUET, SUM).await.unwrap(), ["10010"]);
    // The markers and the files are now on different pages.
    for n in 0..1000 {
        lake.put_bytes(&format!("t/p=1/_z{n}"), "").await;
    }
    assert_eq!(lake.rows(SUM).await, ["10010"]);
    lake.put_bytes("t/p=1/_committed_7", "{").await;
    assert_mentions(&lake.error(SUM).await, &["p=1/_committed_7"]);
}

#[tokio::test]
async fn every_kind_of_external_table_has_one_rule_of_files() {
    let one = format!("'{ORIGIN}/a/'");
    for (clauses, locations, sums) in [
        ("", one.clone(), ["1", "3"]),
        ("(v BIGINT) WITH ORDER (v)", one.clone(), ["1", "3"]),
        ("", format!("({one}, '{ORIGIN}/b/')"), ["101", "103"]),
    ] {
        let lake = Lake::new();
        for (path, v) in [
            ("a/1.parquet", 1),
            ("a/_old.parquet", 10),
            ("b/1.parquet", 100),
        ] {
            lake.put(path, &format!("SELECT {v} AS v")).await;
        }
        lake.rows(&format!(
            "CREATE EXTERNAL TABLE t {clauses} {PARQUET} LOCATION {locations}"
        ))
        .await;
        assert_eq!(lake.rows(SUM).await, sums[..1]);
        lake.put("a/2.parquet", "SELECT 2 AS v").await;
        assert_eq!(lake.rows(SUM).await, sums[1..]);
        lake.rows("DROP TABLE t").await;
    }
}

#[tokio::test]
async fn an_insert_keeps_the_declared_order() {
    let lake = Lake::new();
    lake.create("t", "(v BIGINT) WITH ORDER (v DESC)")
        .await
        .unwrap();
    lake.rows("INSERT INTO t VALUES (1), (3), (2)").await;
    assert_eq!(lake.rows("SELECT array_agg(v) FROM t").await, ["[3, 2, 1]"]);
}

#[tokio::test]
async fn question_marks_and_braces_are_wildcards_on_every_store() {
    let folder = tempfile::tempdir().unwrap();
    let disk = object_store::local::LocalFileSystem::new_with_prefix(&folder).unwrap();
    let lake = Lake::with(std::sync::Arc::new(disk), |builder| builder);
    for p in [1, 10, 11, 20] {
        lake.put(&format!("t/p={p}/f.parquet"), &format!("SELECT {p} AS v"))
            .await;
    }
    for root in [ORIGIN.to_owned(), folder.path().display().to_string()] {
        for (glob, sum) in [
            ("p=1?/*.parquet", "21"),
            ("p=?", "1"),
            ("p={1,2?}/", "21"),
            ("*/f.{csv,parquet}", "42"),
        ] {
            lake.rows(&format!(
                "CREATE OR REPLACE EXTERNAL TABLE t {PARQUET} LOCATION '{root}/t/{glob}'"
            ))
            .await;
            assert_eq!(lake.rows(SUM).await, [sum], "{root} {glob}");
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn what_a_disk_s_listing_would_pass_over_is_an_error() {
    use std::os::unix::fs::symlink;

    let file = parquet(&batch_of("SELECT 1 AS v").await);
    for (name, target, is_error) in [
        ("p=2/part#1", None, true),
        ("p=2/link", Some("gone"), true),
        ("p=2/link", Some("f/x"), true),
        ("p=9", Some("gone"), true),
        ("p=2/.editor", Some("gone"), false),
        ("p=2/_part#1", None, false),
    ] {
        let (folder, lake) = (tempfile::tempdir().unwrap(), Lake::new());
        for p in 1..=5 {
            std::fs::create_dir(folder.path().join(format!("p={p}"))).unwrap();
            std::fs::write(folder.path().join(format!("p={p}/f")), &file).unwrap();
        }
        match target {
            Some(target) => symlink(target, folder.path().join(name)).unwrap(),
            None => std::fs::write(folder.path().join(name), &file).unwrap(),
        }
        lake.rows(&format!(
            "CREATE EXTERNAL TABLE t {PARQUET} LOCATION '{}'",
            folder.path().display()
        ))
        .await;
        for filter in ["p > 0", "p IN (2, 9) OR p > 2", "true"] {
            let outcome = try_rows(&lake.ctx, &format!("{SUM} WHERE {filter}")).await;
            match is_error {
                true => assert_mentions(&outcome.expect_err(name).to_string(), &[name]),
                false => assert!(outcome.is_ok(), "{name}: {outcome:?}"),
            }
        }
    }
}
