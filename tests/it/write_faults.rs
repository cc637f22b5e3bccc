//! A fault at every step of a write, on a disk and on an S3 server.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_dpp::SessionContextExt;
use object_store::ObjectStore;
use object_store::aws::S3ConditionalPut;
use object_store::local::LocalFileSystem;
use tempfile::TempDir;

use crate::support::files::paths;
use crate::support::flaky::{Fault, Flaky};
use crate::support::s3::S3Server;
use crate::support::{assert_mentions, in_time, rows, try_rows};

const OLD_FILES: [(&str, &str); 3] = [
    ("p=1/kept.csv", "1"),
    ("p=2/old-a.csv", "2"),
    ("p=2/old-b.csv", "3"),
];
const OLD_ROWS: [&str; 3] = ["1|1", "2|2", "3|2"];
const INSERT: &str = "INSERT INTO t VALUES (20, 2), (30, 3)";
const OVERWRITE: &str = "INSERT OVERWRITE t VALUES (20, 2), (30, 3)";
const OVERWRITTEN: [&str; 3] = ["1|1", "20|2", "30|3"];

#[derive(Debug, Clone, Copy)]
struct Setting {
    is_s3: bool,
    in_parts: bool,
}

fn settings() -> impl Iterator<Item = Setting> {
    [false, true]
        .into_iter()
        .flat_map(|is_s3| [false, true].map(|in_parts| Setting { is_s3, in_parts }))
}

/// One table, in a session whose store has faults and in one whose store has none.
struct Table {
    folder: TempDir,
    flaky: Flaky,
    writer: SessionContext,
    healthy: SessionContext,
}

impl Table {
    async fn new(setting: Setting) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("lake/t");
        for (file, value) in OLD_FILES {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), format!("v\n{value}\n")).unwrap();
        }
        let (store, url): (Arc<dyn ObjectStore>, _) = match setting.is_s3 {
            true => (
                Arc::new(S3Server::start(folder.path()).await.client("lake")),
                "s3://lake/t/".to_owned(),
            ),
            false => (
                Arc::new(LocalFileSystem::new()),
                format!("file://{}/", root.display()),
            ),
        };
        let flaky = Flaky::new(Arc::clone(&store));
        let (writer, healthy) = (
            session(flaky.store(), &url).await,
            session(store, &url).await,
        );
        if setting.in_parts {
            // Each new file has just these five bytes. S3 allows only a last part to be so small.
            rows(
                &writer,
                "SET datafusion.execution.objectstore_writer_buffer_size = 5",
            )
            .await;
        }
        Self {
            folder,
            flaky,
            writer,
            healthy,
        }
    }

    async fn files(&self) -> Vec<String> {
        paths(&LocalFileSystem::new_with_prefix(self.folder.path().join("lake/t")).unwrap()).await
    }

    async fn rows(&self) -> Vec<String> {
        rows(&self.healthy, "SELECT * FROM t").await
    }

    /// The write has all of its effect or none, as its error says, and the next write tidies up.
    async fn check_failure(&self, error: &str, expected: &[&str]) {
        assert_mentions(error, &["lake/t", "injected fault"]);
        let rows = self.rows().await;
        match (
            error.contains("has taken effect, so"),
            error.contains("whole or not at all"),
        ) {
            (true, _) => assert_eq!(rows, expected),
            (_, true) => assert!(rows == expected || rows == OLD_ROWS, "{rows:?}"),
            _ => assert_eq!(rows, OLD_ROWS, "{error}"),
        }
        assert!(
            self.flaky.open_uploads() == 0
                || error.contains("next write")
                || error.contains("at all"),
            "{error}"
        );
    }

    async fn check_next_write_tidies_up(&self) {
        let before = self.rows().await;
        rows(&self.healthy, "DELETE FROM t WHERE false").await;
        assert_eq!(self.rows().await, before);
        let files = self.files().await;
        let is_kept = |file: &&String| file.ends_with(".outcome") || file.ends_with(".manifest");
        assert_eq!(
            files.len() - files.iter().filter(is_kept).count(),
            before.len(),
            "{files:?}"
        );
    }
}

async fn session(store: Arc<dyn ObjectStore>, url: &str) -> SessionContext {
    let ctx = SessionContext::new().with_dynamic_partition_pruning();
    ctx.register_object_store(&url.parse().unwrap(), store);
    rows(&ctx, "SET dpp.write_timeout = 0").await;
    let columns = "(v BIGINT, p BIGINT) PARTITIONED BY (p)";
    rows(
        &ctx,
        &format!("CREATE EXTERNAL TABLE t {columns} STORED AS CSV LOCATION '{url}'"),
    )
    .await;
    ctx
}

async fn fail_at_every_step(sql: &str, expected: &[&str]) {
    for setting in settings() {
        for fault in [Fault::Refusal, Fault::LostAnswer, Fault::Outage] {
            let mut failures = 0;
            for step in 0.. {
                println!("{setting:?}, {fault:?} at step {step}");
                let table = Table::new(setting).await;
                table.flaky.arm(step, fault);
                match try_rows(&table.writer, sql).await {
                    Ok(_) => assert_eq!(table.rows().await, expected),
                    Err(error) => {
                        failures += 1;
                        table.check_failure(&error.to_string(), expected).await;
                    }
                }
                table.check_next_write_tidies_up().await;
                if !table.flaky.heal() {
                    assert_eq!(
                        table.flaky.uploads_begun(),
                        if setting.in_parts { 2 } else { 0 }
                    );
                    assert_eq!(table.files().await.len(), expected.len());
                    break;
                }
            }
            assert!(failures >= 6, "{failures}");
        }
    }
}

#[tokio::test]
async fn a_failed_insert_has_all_of_its_effect_or_none() {
    fail_at_every_step(INSERT, &["1|1", "20|2", "2|2", "30|3", "3|2"]).await;
}

#[tokio::test]
async fn a_failed_overwrite_has_all_of_its_effect_or_none() {
    fail_at_every_step(OVERWRITE, &OVERWRITTEN).await;
}

/// Runs the overwrite until its store stalls, and drops it. `None` if it has fewer steps.
async fn interrupted(setting: Setting, step: usize) -> Option<Table> {
    println!("{setting:?}, step {step}");
    let table = Table::new(setting).await;
    table.flaky.arm(step, Fault::Stall);
    let has_ended = tokio::select! {
        _ = rows(&table.writer, OVERWRITE) => true,
        () = table.flaky.struck() => false,
    };
    assert!(!has_ended || step > 8);
    (!has_ended).then_some(table)
}

/// To the files, a store that never answers again is the same as a process that was killed.
#[tokio::test]
async fn a_killed_overwrite_loses_no_row_and_can_be_run_again() {
    for setting in settings() {
        for step in 0.. {
            let Some(table) = interrupted(setting, step).await else {
                break;
            };
            // Requests that were sent before the kill may still land.
            tokio::time::sleep(Duration::from_millis(50)).await;
            let left = table.rows().await;
            assert!(left == OLD_ROWS || left == OVERWRITTEN, "{left:?}");
            rows(&table.healthy, OVERWRITE).await;
            assert_eq!(table.rows().await, OVERWRITTEN);
        }
    }
}

#[tokio::test]
async fn a_cancelled_overwrite_is_taken_back_or_finished() {
    for setting in settings() {
        for step in 0.. {
            let Some(table) = interrupted(setting, step).await else {
                break;
            };
            table.flaky.heal();
            let has_settled = async || {
                let rows = try_rows(&table.healthy, "SELECT * FROM t")
                    .await
                    .unwrap_or_default();
                (rows == OLD_ROWS || rows == OVERWRITTEN)
                    && table.files().await.len() == 3
                    && table.flaky.open_uploads() == 0
            };
            in_time(async {
                loop {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    if has_settled().await {
                        break;
                    }
                }
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_store_without_conditional_writes_takes_inserts_only() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lake")).unwrap();
    let server = S3Server::start(folder.path()).await;
    let store = server
        .builder("lake")
        .with_conditional_put(S3ConditionalPut::Disabled);
    let ctx = session(Arc::new(store.build().unwrap()), "s3://lake/t/").await;
    rows(&ctx, INSERT).await;
    for sql in [OVERWRITE, "DELETE FROM t"] {
        let error = try_rows(&ctx, sql).await.unwrap_err();
        assert_mentions(&error.to_string(), &["lake/t", "conditional writes"]);
    }
    assert_eq!(rows(&ctx, "SELECT * FROM t").await, ["20|2", "30|3"]);
}
