//! `dpp tpcds generate` and `dpp demo`.

use std::fs;
use std::path::Path;

use crate::support::{Running, dpp, run, wait_for};

fn visible(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder)
        .unwrap()
        .map(|e| e.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with(['.', '_'])).collect();
    names.sort();
    names
}

#[test]
fn facts_are_partitioned_by_date_with_nulls_in_the_default_partition() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().to_str().unwrap();
    let generate = |scale| {
        let tables = [
            "--tables",
            "web_returns,reason",
            "--files-per-partition",
            "2",
        ];
        run(dpp(&["tpcds", "generate", "--scale", scale, "--out", out]).args(tables))
    };
    let progress = generate("0.002").success().stderr;
    assert_eq!(visible(folder.path()), ["reason", "web_returns"]);
    let nulls = folder
        .path()
        .join("web_returns/wr_returned_date_sk=__HIVE_DEFAULT_PARTITION__");
    assert_eq!(visible(&nulls).len(), 2);

    let rows = run(&mut dpp(&[
        "--lake",
        out,
        "--format",
        "csv",
        "-c",
        "SELECT count(*) FROM web_returns",
    ]));
    let rows = rows.success().stdout.lines().last().unwrap().to_owned();
    assert!(
        progress.contains(&format!(" {rows} rows")),
        "{rows}: {progress}"
    );

    assert!(generate("0.002").success().stderr.contains("already"));
    generate("0.003").failure(&["exists", out]);
    generate("0").failure(&["--scale"]);
    run(&mut dpp(&[
        "tpcds", "generate", "--scale", "1", "--out", out, "--tables", "sales",
    ]))
    .failure(&["store_sales"]);
}

#[test]
fn an_interrupted_run_leaves_no_table_and_can_be_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let generate = |tables| {
        dpp(&[
            "tpcds",
            "generate",
            "--scale",
            "1",
            "--tables",
            tables,
            "--out",
            folder.path().to_str().unwrap(),
        ])
    };
    let running = Running::start(&mut generate("store_sales,reason"), "");
    wait_for(60, || {
        folder
            .path()
            .join(".incomplete/store_sales")
            .exists()
            .then_some(())
    });
    run(&mut generate("ship_mode")).failure(&["Another run"]);
    drop(running);
    assert_eq!(visible(folder.path()), [""; 0]);

    run(&mut generate("reason")).success();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_demo_compares_q6_with_stock() {
    let folder = tempfile::tempdir().unwrap();
    let report = run(dpp(&["demo", "--scale", "0.005", "--dir"]).arg(folder.path()))
        .success()
        .stdout;
    assert!(
        report.contains("same answer") && report.contains("KeyCollectExec"),
        "{report}"
    );
    let line = report
        .lines()
        .find(|line| line.starts_with("partitions read"))
        .unwrap();
    let counts: Vec<usize> = line
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect();
    assert!(counts[0] > 500 && counts[1] <= 34, "{line}");
}
