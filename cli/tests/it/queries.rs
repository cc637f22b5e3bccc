//! SQL through the command line.

use std::fs;

use crate::support::s3::{S3Server, SECRET_KEY};
use crate::support::{Outcome, Running, SAMPLE_LAKE, dpp, run, write_shapes};

const HOLIDAYS: &str = "SELECT sum(amount) AS total FROM sales JOIN days USING (day) WHERE holiday";

fn csv(args: &[&str]) -> Outcome {
    run(dpp(&["--lake", SAMPLE_LAKE, "--format", "csv"]).args(args))
}

#[test]
fn rows_go_to_stdout_and_the_summary_to_stderr() {
    let outcome = csv(&[
        "-c",
        "SET dpp.enabled = true",
        "-c",
        "CREATE VIEW v AS SELECT 1",
        "-c",
        HOLIDAYS,
    ])
    .success();
    assert_eq!(outcome.stdout, "total\n129\n");
    assert_eq!(outcome.stderr.lines().count(), 1);
    assert!(
        outcome
            .stderr
            .contains(" s; pruning kept 2 of 7 directories"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn each_format_prints_nulls_and_empty_results() {
    for (format, expected) in [
        ("csv", "a,b\n\"x,y\",\na\n"),
        ("ndjson", "{\"a\":\"x,y\",\"b\":null}\n"),
        (
            "table",
            "+-----+---+\n| a   | b |\n+-----+---+\n| x,y |   |\n+-----+---+\n+---+\n| a |\n+---+\n+---+\n",
        ),
    ] {
        let sql = "SELECT 'x,y' AS a, CAST(NULL AS INT) AS b; SELECT 1 AS a WHERE false";
        assert_eq!(
            run(&mut dpp(&["--format", format, "-c", sql]))
                .success()
                .stdout,
            expected
        );
    }
}

#[test]
fn csv_prints_nested_values_as_text() {
    assert_eq!(
        csv(&["-c", "SELECT [1, 2] AS a, {'x': 1} AS b"])
            .success()
            .stdout,
        "a,b\n\"[1, 2]\",{x: 1}\n"
    );
}

#[test]
fn stock_gives_the_same_types_and_answers_without_our_nodes() {
    let script = ["-c", "DESCRIBE sales", "-c", HOLIDAYS];
    let stock = csv(&[&["--stock"], &script[..]].concat()).success();
    assert_eq!(
        stock.stdout.replace(",NO", ",YES"),
        csv(&script).success().stdout
    );
    let plan = csv(&["--stock", "-c", &format!("EXPLAIN {HOLIDAYS}")])
        .success()
        .stdout;
    assert!(
        plan.contains("file_groups")
            && !plan.contains("deferred_scan")
            && !plan.contains("KeyCollect")
    );
}

#[test]
fn files_and_commands_run_in_order_up_to_the_first_error() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a script.sql");
    let script = "\u{feff}-- one; two\r\nSELECT 'a;b' AS x; /* ; */\r\n\r\n;SELECT 'it''s' AS \"y;\"\r\n-- end";
    fs::write(&file, script).unwrap();
    let args = [
        "-c",
        "SELECT 1 AS w",
        "-f",
        file.to_str().unwrap(),
        "-c",
        "SELECT 2 AS z; SELEC 3",
        "-c",
        "SELECT 4",
    ];
    let outcome = csv(&args).failure(&["SELEC"]);
    assert_eq!(outcome.stdout, "w\n1\nx\na;b\ny;\nit's\nz\n2\n");
}

#[test]
fn piped_sql_is_run() {
    let script = format!(
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{SAMPLE_LAKE}/sales'; SELECT count(*) AS n FROM t;"
    );
    let outcome = Running::start(&mut dpp(&["--format", "csv"]), &script).finish_within(60);
    assert_eq!(outcome.success().stdout, "n\n21\n");
}

#[test]
fn mistakes_get_plain_messages_and_no_rows() {
    for (outcome, message) in [
        (csv(&["-f", "nowhere.sql"]), "nowhere.sql"),
        (csv(&["-c", "SELECT * FROM nothing"]), "nothing"),
        (csv(&["-c", "SELECT 1 2"]), "found 2"),
        (
            csv(&["-c", "SET dpp.max_data_size = 'big'"]),
            "dpp.max_data_size",
        ),
        (
            csv(&["-c", "SELECT 1 / (20000 - n) FROM range(30000) a(n)"]),
            "Divide by zero",
        ),
        (
            run(&mut dpp(&["--lake", "no/such/lake", "-c", "SELECT 1"])),
            "no/such/lake",
        ),
        (
            run(&mut dpp(&[
                "--lake",
                "s3://key:hunter2@bucket",
                "-c",
                "SELECT 1",
            ])),
            "environment",
        ),
    ] {
        let outcome = outcome.failure(&[message]);
        assert!(
            outcome.stdout.is_empty() && !outcome.stderr.contains("hunter2"),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn odd_paths_open_and_tables_open_only_when_used() {
    let folder = tempfile::tempdir().unwrap();
    let lake = folder.path().join("São Paulo [100%] #1");
    write_shapes(&lake).await;
    fs::rename(lake.join("f"), lake.join("Big Facts")).unwrap();
    fs::create_dir(lake.join("broken")).unwrap();
    fs::write(lake.join("broken/data.parquet"), "not Parquet").unwrap();
    let query = |sql: &str| {
        run(&mut dpp(&[
            "--lake",
            lake.to_str().unwrap(),
            "--format",
            "csv",
            "-c",
            sql,
        ]))
    };

    assert_eq!(
        query("SELECT count(*) AS n FROM \"Big Facts\"")
            .success()
            .stdout,
        "n\n120\n"
    );
    assert!(query("SHOW TABLES").success().stdout.contains("broken"));
    query("SELECT * FROM broken").failure(&["broken/data.parquet"]);
    let create = format!(
        "CREATE OR REPLACE EXTERNAL TABLE broken STORED AS PARQUET LOCATION '{}/g'",
        lake.display()
    );
    assert_eq!(
        query(&format!("{create}; SELECT count(*) AS n FROM broken"))
            .success()
            .stdout,
        "n\n48\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lake_on_s3_is_configured_by_the_environment() {
    let folder = tempfile::tempdir().unwrap();
    write_shapes(&folder.path().join("bucket/my lake")).await;
    let server = S3Server::start(folder.path()).await;
    let sql = "SELECT sum(id) AS total FROM f JOIN d ON p = k WHERE grp = 3";
    let mut command = dpp(&[
        "--lake",
        "s3://bucket/my lake",
        "--format",
        "csv",
        "-c",
        sql,
    ]);
    command.env("AWS_ENDPOINT", &server.endpoint);
    assert_eq!(run(&mut command).success().stdout, "total\n2184\n");

    let outcome =
        run(command.env("AWS_SECRET_ACCESS_KEY", "wrong-secret")).failure(&["s3://bucket/my"]);
    assert!(!outcome.stderr.contains("wrong-secret") && !outcome.stderr.contains(SECRET_KEY));
}

#[tokio::test]
async fn a_statement_is_planned_again_for_a_new_column_and_its_sql_is_strict() {
    let folder = tempfile::tempdir().unwrap();
    for p in 1..=7 {
        let text = if p == 2 { "v,note\n2,kept\n" } else { "v\n1\n" };
        std::fs::create_dir_all(folder.path().join(format!("t/p={p}"))).unwrap();
        std::fs::write(folder.path().join(format!("t/p={p}/f.csv")), text).unwrap();
    }
    let query = |sql| run(dpp(&["--format", "csv", "-c", sql, "--lake"]).arg(folder.path()));
    for sql in [
        "SELECT * FROM t WHERE p = 2",
        "CREATE TABLE c AS SELECT * FROM t; SELECT * FROM c WHERE p = 2",
    ] {
        assert_eq!(query(sql).success().stdout, "v,note,p\n2,kept,2\n");
    }
    query("SELECT 9223372036854775807 + v FROM t").failure(&["overflow"]);
}

#[test]
fn a_url_never_becomes_a_local_folder() {
    let folder = tempfile::tempdir().unwrap();
    for args in [
        &[
            "tpcds",
            "generate",
            "--scale",
            "0.01",
            "--out",
            "s3://lake/a",
        ][..],
        &["demo", "--dir", "s3://lake/a"],
    ] {
        run(dpp(args).current_dir(&folder)).failure(&["s3://lake/a", "local folder"]);
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_run_that_has_written_nothing_is_worth_a_retry() {
    let folder = tempfile::tempdir().unwrap();
    let table = folder.path().join("lake/t/status=Unavailable");
    std::fs::create_dir_all(&table).unwrap();
    std::fs::write(table.join("a.csv"), "v\n1\n").unwrap();
    let server = crate::support::s3::S3Server::start(folder.path()).await;
    let status = |statements: &[&str]| {
        let mut command = dpp(statements
            .iter()
            .flat_map(|sql| ["-c", sql])
            .collect::<Vec<_>>()
            .as_slice());
        run(command
            .env("AWS_ENDPOINT", &server.endpoint)
            .current_dir(folder.path()))
        .status
    };
    const READ: &str = "SELECT * FROM 's3://lake/t/'";
    *server.control.refuse.lock() = Some("a.csv");
    assert_eq!(status(&[READ]), Some(1));
    server
        .control
        .throttle
        .store(usize::MAX, std::sync::atomic::Ordering::SeqCst);
    assert_eq!(status(&[READ]), Some(75));
    assert_eq!(status(&["COPY (SELECT 1) TO 'out.csv'", READ]), Some(74));
}

#[test]
fn a_refused_statement_is_printed_without_its_secrets() {
    for sql in [
        "SELECT 1; CREATE SECRET (TYPE s3, KEY_ID 'a', SECRET 'hush-hush')",
        "SELECT 1; CREATE SECRET s (TYPE s3, SECRET hush)",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'x' OPTIONS ('aws.secret_access_key' = 'hush-hush' 'b')",
        "CREATE USER me PASSWORD 'hush-hush'",
        "ATTACH 'postgres://me:hush-hush@127.0.0.1/db' AS pg",
        "SET s3_secret_access_key = 'hush-hush'",
    ] {
        let outcome = run(&mut dpp(&["-c", sql])).failure(&["error"]);
        assert!(!outcome.stderr.contains("hush"), "{}", outcome.stderr);
    }
    let mut command = dpp(&["-c", "SELECT * FROM 's3://lake/t/'"]);
    let outcome =
        run(command.env("AWS_ENDPOINT", "http://me:hush-hush@127.0.0.1:1")).failure(&["127.0.0.1"]);
    assert!(!outcome.stderr.contains("hush"), "{}", outcome.stderr);
}

#[test]
fn json_shows_nan_and_infinity_as_texts() {
    let sql = "SELECT CAST('NaN' AS DOUBLE) AS a, [CAST('-inf' AS REAL), 0.5, NULL] AS b";
    let printed = run(&mut dpp(&["--format", "ndjson", "-c", sql]))
        .success()
        .stdout;
    assert_eq!(printed, "{\"a\":\"NaN\",\"b\":[\"-Infinity\",0.5,null]}\n");
}
