//! Queries on two worker processes.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::s3::S3Server;
use crate::support::{Running, dpp, files, run, shapes, wait_for, write_shapes};

const FOUR_DAYS: &str = "SELECT id FROM f JOIN d ON p = k WHERE grp = 3";
/// Tiny tables would otherwise stay on the coordinator.
const SPREAD: [&str; 2] = [
    "SET distributed.file_scan_config_bytes_per_partition = 1",
    "SET datafusion.execution.target_partitions = 2",
];

/// Each process has an S3 server of its own over one folder, which shows who read what.
struct Cluster {
    folder: TempDir,
    coordinator: S3Server,
    workers: Vec<(Running, S3Server)>,
    urls: String,
}

impl Cluster {
    async fn start() -> Self {
        Self::start_with(&[]).await
    }

    async fn start_with(worker_flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_shapes(&folder.path().join("lake")).await;
        let (mut workers, mut urls) = (vec![], vec![]);
        for _ in 0..2 {
            let server = S3Server::start(folder.path()).await;
            let mut command = dpp(&["worker", "--listen", "127.0.0.1:0"]);
            let worker = Running::start(
                command
                    .args(worker_flags)
                    .env("AWS_ENDPOINT", &server.endpoint),
                "",
            );
            urls.push(wait_for(60, || {
                Some(
                    worker
                        .stderr()
                        .strip_prefix("Listening on ")?
                        .strip_suffix('\n')?
                        .to_owned(),
                )
            }));
            workers.push((worker, server));
        }
        Self {
            coordinator: S3Server::start(folder.path()).await,
            folder,
            workers,
            urls: urls.join(","),
        }
    }

    fn command(&self, statements: &[&str]) -> Command {
        let mut command = dpp(&[
            "--lake",
            "s3://lake",
            "--format",
            "csv",
            "--workers",
            &self.urls,
        ]);
        command.env("AWS_ENDPOINT", &self.coordinator.endpoint);
        command.args(SPREAD.iter().chain(statements).flat_map(|sql| ["-c", sql]));
        command
    }

    /// Checks the answer against one process's. Returns the summary line, and what the
    /// workers read.
    fn check(&self, statements: &[&str]) -> (String, Reads) {
        let sorted = |text: &str| {
            let mut lines: Vec<_> = text.lines().map(String::from).collect();
            lines.sort();
            lines
        };
        let mut alone = dpp(&["--format", "csv", "--lake"]);
        alone
            .arg(self.folder.path().join("lake"))
            .args(statements.iter().flat_map(|sql| ["-c", sql]));
        let outcome = run(&mut self.command(statements)).success();
        assert_eq!(
            sorted(&outcome.stdout),
            sorted(&run(&mut alone).success().stdout),
            "{statements:?}"
        );

        let partitions_read = |(_, server): &(_, S3Server)| {
            let requests = std::mem::take(&mut *server.control.requests.lock());
            assert!(
                requests
                    .iter()
                    .all(|request| !request.contains("list-type"))
            );
            requests
                .into_iter()
                .filter(|request| request.contains("%3D"))
                .collect()
        };
        (
            outcome.stderr,
            Reads(self.workers.iter().map(partitions_read).collect()),
        )
    }
}

/// The partitions that each worker read. The engine may split one file between them.
#[derive(Debug)]
struct Reads(Vec<BTreeSet<String>>);

impl Reads {
    fn partitions(&self) -> usize {
        BTreeSet::from_iter(self.0.iter().flatten()).len()
    }

    fn by_both_workers(&self) -> bool {
        self.0.iter().all(|files| !files.is_empty())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shape_gives_the_single_process_answer_and_prunes() {
    let cluster = Cluster::start().await;
    for (name, case) in shapes::cases() {
        let settings: Vec<_> = case
            .set
            .iter()
            .map(|setting| format!("SET {setting}"))
            .collect();
        let statements: Vec<_> = settings
            .iter()
            .chain([&case.sql])
            .map(String::as_str)
            .collect();
        let (_, reads) = cluster.check(&statements);
        let most = case.reads.unwrap_or(usize::MAX);
        assert!(reads.partitions() <= most, "{name}: {reads:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn both_workers_scan_and_the_coordinator_reports_the_pruning() {
    let cluster = Cluster::start().await;
    let (summary, reads) = cluster.check(&[FOUR_DAYS]);
    assert!(
        reads.by_both_workers() && reads.partitions() == 4,
        "{reads:?}"
    );
    assert!(summary.contains("kept 4 of 40 directories"), "{summary}");

    let analyzed = run(&mut cluster.command(&[&format!("EXPLAIN ANALYZE {FOUR_DAYS}")])).success();
    assert!(analyzed.stdout.contains("directories_kept=4") && analyzed.stdout.contains("Stage 1"));
    assert!(analyzed.stderr.contains("kept 4 of 40 directories"));
    let explained = run(&mut cluster.command(&[&format!("EXPLAIN {FOUR_DAYS}")])).success();
    assert!(explained.stdout.contains("KeyCollectExec") && explained.stderr.contains("0 listings"));
}

#[tokio::test(flavor = "multi_thread")]
async fn overflow_and_no_survivors_give_the_right_answer() {
    let cluster = Cluster::start().await;
    for (setting, partitions) in [
        ("SET dpp.max_inline_size = 8", 40),
        ("SET dpp.max_data_size = 16", 40),
        ("SET dpp.max_event_size = 8", 4),
    ] {
        let (summary, reads) = cluster.check(&[setting, FOUR_DAYS]);
        assert!(
            summary.contains(&format!("kept {partitions} of 40")),
            "{setting}: {summary}"
        );
        assert!(reads.by_both_workers(), "{setting}: {reads:?}");
    }
    for sql in [
        "SELECT count(*) FROM f JOIN d ON p = k WHERE grp = 77",
        "SELECT k, count(id) FROM d LEFT JOIN f ON p = k + 100 GROUP BY k",
        "SELECT v, count(*) FROM (SELECT * FROM f WHERE p > 99 UNION ALL SELECT * FROM f2 WHERE p > 99) GROUP BY v",
    ] {
        assert_eq!(cluster.check(&[sql]).1.partitions(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn operators_planned_for_one_partition_still_see_all_its_rows() {
    let cluster = Cluster::start().await;
    let table = cluster.folder.path().join("lake/f/p=2");
    for copy in 0..4 {
        fs::copy(table.join("data.parquet"), table.join(copy.to_string())).unwrap();
    }
    cluster.check(&[
        "SELECT count(id) FROM (SELECT id FROM f WHERE p = 2 LIMIT 2)",
        "SELECT id FROM f WHERE p = 2 ORDER BY id LIMIT 2",
        "SELECT row_number() OVER (ORDER BY id) FROM f WHERE p = 2",
    ]);
}

#[tokio::test(flavor = "multi_thread")]
async fn text_files_give_the_single_process_answer_whatever_their_options() {
    let cluster = Cluster::start().await;
    let bare = "'has_header' 'false'";
    for (name, format, options, text) in [
        ("plain", "CSV", bare.to_owned(), "1,a\n2,b\n"),
        (
            "ended",
            "CSV",
            format!("{bare}, 'terminator' ';'"),
            "1,a;2,b;",
        ),
        (
            "returns",
            "CSV",
            format!("{bare}, 'terminator' '10'"),
            "1,a\rb\n2,c\n",
        ),
        (
            "long",
            "CSV",
            format!("{bare}, 'newlines_in_values' 'true'"),
            "1,\"a\n2,a\n3,a\n4,a\"\n",
        ),
        (
            "lines",
            "JSON",
            "'newline_delimited' 'true'".to_owned(),
            "{\"v\":1}\n{\"v\":2}\n",
        ),
        (
            "arrays",
            "JSON",
            "'newline_delimited' 'false'".to_owned(),
            r#"[{"v":1},{"v":2}]"#,
        ),
        ("packed", "JSON", "'compression' 'gzip'".to_owned(), ""),
    ] {
        let table = cluster.folder.path().join(name);
        let create = format!(
            "CREATE EXTERNAL TABLE t (v INT, s VARCHAR, p INT) STORED AS {format}
             PARTITIONED BY (p) LOCATION '{}/' OPTIONS ({options})",
            table.display()
        );
        for p in 2..5 {
            let folder = table.join(format!("p={p}"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("f"), text).unwrap();
        }
        if text.is_empty() {
            run(&mut dpp(&[
                "-c",
                &create,
                "-c",
                "INSERT INTO t VALUES (1, 'a', 3), (2, 'b', 4)",
            ]))
            .success();
        }
        let (summary, _) =
            cluster.check(&[&create, "SELECT v, s FROM t JOIN d ON p = k WHERE grp = 3"]);
        assert!(summary.contains("kept 1 of 3"), "{name}: {summary}");

        let stock = format!(
            "CREATE EXTERNAL TABLE t (v INT, s VARCHAR) STORED AS {format}
             LOCATION '{}/p=3/' OPTIONS ({options})",
            table.display()
        );
        cluster.check(&[
            &stock,
            "SELECT v, s, count(*) FROM t FULL JOIN d ON v = k GROUP BY v, s",
        ]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn q6_runs_on_both_workers() {
    let cluster = Cluster::start().await;
    let tables = "customer_address,customer,store_sales,date_dim,item";
    let mut generate = dpp(&[
        "tpcds", "generate", "--scale", "0.005", "--tables", tables, "--out",
    ]);
    run(generate.arg(cluster.folder.path().join("lake"))).success();
    // At this scale no state reaches ten purchases.
    let q6 = include_str!("../../../data/q6.sql").replace(">= 10", ">= 1");
    let (summary, reads) = cluster.check(&[&q6]);
    assert!(!summary.starts_with("0 rows"), "{summary}");
    assert!(
        reads.by_both_workers() && reads.partitions() <= 31,
        "{reads:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_dies_mid_query_or_is_gone_fails_the_query() {
    let mut cluster = Cluster::start().await;
    let sql = "SELECT v, sum(id) FROM f JOIN d ON p = k GROUP BY v";
    let query = cluster.stalled_on_first_worker(sql);
    cluster.workers[0].0.child.kill().unwrap();
    assert_eq!(query.finish_within(30).failure(&["error"]).stdout, "");

    let query = Running::start(&mut cluster.command(&[sql]), "");
    assert_eq!(query.finish_within(30).failure(&["error"]).stdout, "");
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_goes_silent_fails_the_query() {
    let cluster = Cluster::start().await;
    let query = cluster.stalled_on_first_worker(FOUR_DAYS);
    let stop = format!("kill -STOP {}", cluster.workers[0].0.child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &stop])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(query.finish_within(30).failure(&["error"]).stdout, "");
}

impl Cluster {
    /// Starts `sql`, and returns once the first worker is in the middle of its scan.
    fn stalled_on_first_worker(&self, sql: &str) -> Running {
        let control = &self.workers[0].1.control;
        *control.stall.lock() = Some("data.parquet");
        let query = Running::start(&mut self.command(&[sql]), "");
        wait_for(60, || (!control.requests.lock().is_empty()).then_some(()));
        query
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_check_arithmetic_and_get_no_file_that_they_would_misread() {
    let cluster = Cluster::start().await;
    let (_, reads) = cluster.check(&["SELECT sum(id * v) FROM f"]);
    assert!(reads.0.iter().all(|partitions| !partitions.is_empty()));
    run(&mut cluster.command(&["SELECT id * 9223372036854775807 FROM f"])).failure(&["overflow"]);
    cluster.check(&["SELECT id FROM f LIMIT 4294967297"]);

    let odd = files::parquet(&files::batch_of("SELECT 7 AS \"ID\", 1 AS v").await);
    fs::write(cluster.folder.path().join("lake/f/p=2/odd.parquet"), odd).unwrap();
    let (_, reads) = cluster.check(&["SELECT sum(id) FROM f"]);
    assert!(reads.0.iter().all(BTreeSet::is_empty), "{reads:?}");
}

#[cfg(feature = "delta")]
#[tokio::test(flavor = "multi_thread")]
async fn workers_read_a_delta_table_but_for_its_files_with_deleted_rows() {
    use crate::support::delta_log::{DeltaLog, deleting};
    let cluster = Cluster::start().await;
    let lake = cluster.folder.path().join("lake");
    let store = &object_store::local::LocalFileSystem::new_with_prefix(lake).unwrap();
    let (log, rows) = (
        DeltaLog {
            store,
            root: "logged",
        },
        &shapes::tables().await[0].1,
    );
    log.write_table(rows, 1).await;
    let sql = FOUR_DAYS.replace("FROM f", "FROM logged");
    let (_, reads) = cluster.check(&[&sql]);
    assert_eq!(reads.partitions(), 4);
    assert!(reads.by_both_workers());

    let more = rows.slice(0, 2).project(&[0, 1]).unwrap();
    let more = log
        .add("p=3/more.parquet", serde_json::json!({"p": "3"}), &more)
        .await;
    log.commit(1, [deleting(&[0], more)]).await;
    assert_eq!(cluster.check(&[&sql]).1.partitions(), 0);

    // A stock table of this folder would count the deleted row.
    let mut stock = dpp(&[
        "--stock",
        "--format",
        "csv",
        "-c",
        "SELECT count(v) AS n FROM logged",
        "--lake",
    ]);
    assert_eq!(
        run(stock.arg(cluster.folder.path().join("lake")))
            .success()
            .stdout,
        "n\n121\n"
    );
}

/// Its partitions would otherwise wait for each other, across processes.
#[tokio::test(flavor = "multi_thread")]
async fn a_left_join_by_nested_loops_ends_on_workers_that_are_short_of_memory() {
    let cluster = Cluster::start_with(&["--memory-limit", "32M"]).await;
    let wide = "SELECT id, repeat(CAST(id AS VARCHAR), 150000) AS note FROM f2";
    let sql = format!(
        "SELECT count(*), count(f.id), sum(length(note)) FROM ({wide}) w LEFT JOIN f ON f.id > w.id + 380"
    );
    let settings = ["SET datafusion.optimizer.join_reordering = false"];
    let (_, reads) = cluster.check(&[settings[0], &sql]);
    assert!(reads.by_both_workers(), "{reads:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_reads_no_other_version_of_a_file_than_the_coordinator_listed() {
    let mut cluster = Cluster::start().await;
    // The workers' store has other rows under the same names. This server lists no tags, so their sizes must tell.
    let other = tempfile::tempdir().unwrap();
    for (folder, row) in [(cluster.folder.path(), 1), (other.path(), 22)] {
        fs::create_dir_all(folder.join("lake")).unwrap();
        let store = S3Server::start(folder).await.client("lake");
        for day in 0..8 {
            files::put(
                &store,
                &format!("days/day={day}/a.csv"),
                format!("v\n{row}\n"),
            )
            .await;
        }
    }
    cluster.coordinator = S3Server::start(other.path()).await;
    let outcome = run(&mut cluster.command(&["SELECT v, count(*) FROM days GROUP BY v"]));
    assert_eq!(outcome.failure(&["changed"]).status, Some(75));
}
