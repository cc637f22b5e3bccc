//! A manifest hides a file only on positive evidence, and a statement sees each write whole.

use std::sync::Arc;

use datafusion::physical_plan::execute_stream;
use datafusion_dpp::ErrorKind;
use futures::TryStreamExt;

use crate::support::{Lake, assert_mentions};

const ID: &str = "01900000-0000-8000-8000-0000";
const LATER: &str = "01900000-0001-7000-8000-0000";

/// A write has `added` the row 2 in place of the row 1, and these `files` are left of it.
async fn left_over(files: &[&str], added: &str) -> Lake {
    let lake = Lake::new();
    lake.put_bytes("t/p=2/other.csv", "v\n9\n").await;
    lake.open(
        "t/",
        "(v BIGINT, p BIGINT) STORED AS CSV PARTITIONED BY (p)",
    )
    .await
    .unwrap();
    lake.set("dpp.write_timeout = 0").await;
    let manifest = format!(
        r#"{{"version": 2, "depth": 1, "after": 5, "added": [{added}], "replaced": {{"old.csv": {{"size": 4, "tag": null}}}}, "has_uploads": false}}"#
    );
    lake.put_bytes(&format!("t/p=1/.dpp-{ID}.manifest"), manifest)
        .await;
    for file in files {
        let (path, text) = match *file {
            "old" => ("p=1/old.csv".to_owned(), "v\n1\n"),
            "new" => ("p=1/new.csv".to_owned(), "v\n2\n"),
            "much later" => (format!(".dpp/{LATER}.trace-99"), ""),
            "committed" | "aborted" => (format!(".dpp/{ID}.outcome"), *file),
            record => (format!(".dpp/{ID}.{record}"), ""),
        };
        lake.put_bytes(&format!("t/{path}"), text).await;
    }
    lake
}

#[tokio::test]
async fn a_table_with_a_manifest_reads_right_or_names_it() {
    const NEW: &str = r#""new.csv""#;
    for (files, added, expected) in [
        (&["old", "new", "lease"][..], NEW, Some("1")),
        (&["old", "new", "lease", "committed"], NEW, Some("2")),
        (&["old", "new", "lease", "aborted"], NEW, Some("1")),
        (&["new", "trace-6"], NEW, Some("2")),
        (
            &["old", "new", "lease", "aborted", "trace-6"],
            NEW,
            Some("2"),
        ),
        (&["new", "much later"], NEW, Some("2")),
        (&["old"], NEW, Some("1")),
        (&["old", "new"], NEW, None),
        (&["new"], NEW, None),
        (&["new", "lease"], NEW, None),
        (&["old", "new", "lease", "much later"], NEW, None),
        (&["old", "lease", "committed"], NEW, None),
        (&["old"], "", None),
    ] {
        let lake = left_over(files, added).await;
        let data = async || {
            Vec::from_iter(
                lake.files()
                    .await
                    .into_iter()
                    .filter(|file| file.contains("p=1/")),
            )
        };
        let before = data().await;
        for _ in ["before", "after the next writes"] {
            match (lake.learning("SELECT v FROM t WHERE p = 1").await, expected) {
                (Ok(rows), Some(row)) => assert_eq!(rows, [row], "{files:?}"),
                (Err(error), None) => {
                    assert_mentions(&error, &[ID, ".manifest"]);
                    assert_eq!(data().await, before, "{files:?}");
                }
                (outcome, _) => panic!("{files:?}: {outcome:?}"),
            }
            lake.rows("INSERT INTO t VALUES (8, 2)").await;
            let compacted = lake.learning("INSERT OVERWRITE t SELECT * FROM t").await;
            assert_eq!(
                compacted.is_ok(),
                expected.is_some(),
                "{files:?}: {compacted:?}"
            );
        }
    }
}

async fn two_partitions() -> Lake {
    let lake = Lake::new();
    for p in 1..=2 {
        lake.put(&format!("t/p={p}/a.parquet"), &format!("SELECT {p} AS v"))
            .await;
    }
    lake.create("t", "").await.unwrap();
    lake
}

#[tokio::test]
async fn a_write_between_two_scans_fails_the_statement() {
    let lake = two_partitions().await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    let plan = lake
        .plan("SELECT v FROM t WHERE p = 1 UNION ALL SELECT v + 0 FROM t WHERE p = 2")
        .await;
    let (scans, context) = (plan.children(), lake.ctx.task_ctx());
    let read = async |at: usize| {
        execute_stream(Arc::clone(scans[at]), Arc::clone(&context))?
            .try_collect::<Vec<_>>()
            .await
    };
    read(0).await.unwrap();
    lake.rows("UPDATE t SET p = 2 WHERE v = 1").await;
    assert_eq!(
        ErrorKind::of(&read(1).await.unwrap_err()),
        Some(ErrorKind::TableChanged)
    );
}

#[tokio::test]
async fn a_quiet_table_costs_one_more_request_and_keeps_few_traces() {
    let lake = two_partitions().await;
    for is_written in [false, true] {
        for _ in (0..40).filter(|_| is_written) {
            lake.rows("INSERT INTO t VALUES (0, 1)").await;
        }
        lake.store.take();
        lake.rows("SELECT sum(v) FROM t").await;
        let log = lake.store.take();
        assert_eq!(log.looks_at_records, 1);
        assert_eq!(
            log.listings.iter().filter(|folder| *folder == "t").count(),
            1 + usize::from(is_written),
            "{:?}",
            log.listings
        );
    }
    let records = object_store::ObjectStore::list(lake.store.as_ref(), Some(&"t/.dpp".into()));
    assert_eq!(records.try_collect::<Vec<_>>().await.unwrap().len(), 32);
}
