//! Which files below a location are read, and which locations are refused.

use crate::support::{Lake, assert_mentions};

const PARQUET: &str = "STORED AS PARQUET";
const SUM: &str = "SELECT sum(v) FROM t";

#[tokio::test]
async fn a_table_format_is_refused_by_name_unless_an_option_says_otherwise() {
    for (marker, data, location, name) in [
        ("t/_delta_log/0.json", "t/p=1/f", "t/", "Delta"),
        ("t/_delta_log/0.json", "t/f", "t/", "Delta"),
        ("t/_delta_log/0.json", "t/p=1/q=2/f", "t/p=1/", "Delta"),
        ("t/_delta_log/0.json", "t/p=1/f", "t/*/*", "Delta"),
        ("t/.hoodie/hoodie.properties", "t/2024/03/f", "t/", "Hudi"),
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
            "t/metadata/00001-a.gz.metadata.json",
            "t/data/f.parquet",
            "t/",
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
