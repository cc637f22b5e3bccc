//! A real process that is killed, or told to stop, in the middle of a compaction.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use crate::support::{Outcome, Running, dpp, run};

const COMPACT: &str = "INSERT OVERWRITE t SELECT * FROM t";
const PARTITIONS: usize = 30;
const FILES: usize = 4;

fn fill(lake: &Path) {
    let _ = fs::remove_dir_all(lake.join("t"));
    for n in 0..PARTITIONS * FILES {
        let folder = lake.join(format!("t/p={}", n % PARTITIONS));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{n}.csv")), format!("v\n{n}\n")).unwrap();
    }
}

/// The name of every file of the table, hidden or not, but for the traces of commits.
fn names(lake: &Path) -> Vec<String> {
    let folders = fs::read_dir(lake.join("t")).unwrap().flatten();
    let files = folders
        .flat_map(|folder| fs::read_dir(folder.path()))
        .flatten()
        .flatten();
    files
        .map(|file| file.file_name().into_string().unwrap())
        .filter(|name| !name.contains(".trace-"))
        .collect()
}

fn sql(lake: &Path, sql: &str) -> Command {
    dpp(&[
        "--lake",
        lake.to_str().unwrap(),
        "--format",
        "csv",
        "-c",
        sql,
    ])
}

#[track_caller]
fn assert_rows_once(lake: &Path) {
    let counts = run(&mut sql(
        lake,
        "SELECT count(*) AS a, count(DISTINCT v) AS b FROM t",
    ));
    assert_eq!(
        counts.success().stdout,
        format!("a,b\n{0},{0}\n", PARTITIONS * FILES)
    );
}

/// Sends `signal` at each of so many `moments`, spread over the time in which the write has hidden
/// files. After each, `check` gets the status. Returns how many signals came during the commit.
fn interrupt(signal: &str, moments: u32, check: impl Fn(&Path, Outcome)) -> usize {
    let lake = tempfile::tempdir().unwrap();
    let lake = lake.path();
    let start_until = |ending: &str| {
        fill(lake);
        let mut process = Running::start(&mut sql(lake, COMPACT), "");
        while !names(lake).iter().any(|name| name.contains(ending))
            && process.child.try_wait().unwrap().is_none()
        {}
        process
    };
    let mut in_commit = 0;
    for (first_file, moments) in [
        (".inprogress", moments / 5),
        (".manifest", moments - moments / 5),
    ] {
        let (mut process, start) = (start_until(first_file), Instant::now());
        while process.child.try_wait().unwrap().is_none() {}
        let whole = start.elapsed();
        for moment in 0..moments {
            let mut process = start_until(first_file);
            std::thread::sleep(whole * moment / moments);
            in_commit += usize::from(names(lake).iter().any(|name| name.ends_with(".manifest")));
            if process.child.try_wait().unwrap().is_none() {
                let kill = format!("kill -{signal} {}", process.child.id());
                Command::new("sh").args(["-c", &kill]).status().unwrap();
            }
            check(lake, process.finish_within(120));
        }
    }
    in_commit
}

#[test]
fn a_killed_compaction_leaves_the_rows_once_and_can_be_run_again() {
    let in_commit = interrupt("KILL", 50, |lake, _| {
        assert_rows_once(lake);
        run(&mut sql(lake, COMPACT)).success();
        assert_rows_once(lake);
        let mut left = names(lake);
        left.retain(|name| !name.ends_with(".outcome"));
        assert_eq!(left.len(), PARTITIONS, "{left:?}");
    });
    println!("{in_commit} of 50 kills came during the commit");
    assert!(in_commit > 0);
}

#[test]
fn a_signal_to_stop_undoes_the_write_or_finishes_it() {
    for (signal, expected) in [("INT", 130), ("TERM", 143)] {
        interrupt(signal, 10, |lake, Outcome { status, stderr, .. }| {
            assert!(status == Some(expected) || status == Some(0), "{status:?}");
            let left = names(lake);
            assert!(
                [PARTITIONS, PARTITIONS * FILES].contains(&left.len()),
                "{left:?}"
            );
            let word = if left.len() == PARTITIONS {
                "taken effect"
            } else {
                "undone, and"
            };
            assert!(status == Some(0) || stderr.contains(word), "{stderr}");
            assert_rows_once(lake);
        });
    }
}
