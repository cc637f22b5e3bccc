//! `dpp tpcds generate`: TPC-DS tables as Hive-style Parquet.

mod tables;
mod write;

use std::fs::{self, File};
use std::io::IsTerminal;
use std::path::Path;
use std::thread;

use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_datafusion_err};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tpcdsgen::config::{Session, SessionBuilder};

use crate::args::GenerateArgs;
use tables::{TABLES, Table};

/// Each thread holds one bucket of rows in memory and its table's spill files open.
const MAX_THREADS: usize = 3;
/// Hidden, so that no reader takes a half-written table for a table.
const STAGING: &str = ".incomplete";
/// In each finished table. It records how the table was made.
const MARKER: &str = "_SUCCESS";

pub(crate) fn generate(args: &GenerateArgs) -> Result<()> {
    let session = SessionBuilder::new().with_scale_factor(args.scale).build();
    let session =
        session.map_err(|error| plan_datafusion_err!("--scale {}: {error}", args.scale))?;
    let tables = missing_tables(args)?;
    if tables.is_empty() {
        eprintln!("The tables are in {} already", args.out.display());
        return Ok(());
    }
    let outcome = write_tables(&tables, &session, args);
    outcome.map_err(|error| error.context(format!("Cannot write to {}", args.out.display())))
}

/// The requested tables that an earlier run has not made in the same way.
fn missing_tables(args: &GenerateArgs) -> Result<Vec<&'static Table>> {
    if let Some(unknown) = args
        .tables
        .iter()
        .find(|name| TABLES.iter().all(|t| t.name != **name))
    {
        let known: Vec<_> = TABLES.iter().map(|table| table.name).collect();
        return exec_err!(
            "--tables: there is no table '{unknown}'; choose from {}",
            known.join(", ")
        );
    }
    let mut missing = vec![];
    for table in &TABLES {
        if !args.tables.is_empty() && !args.tables.iter().any(|name| name == table.name) {
            continue;
        }
        let folder = args.out.join(table.name);
        if !folder.exists() {
            missing.push(table);
        } else if fs::read_to_string(folder.join(MARKER)).ok() != Some(recipe(table, args)) {
            return exec_err!(
                "{} exists, and was not generated with these options. Remove it, or choose another folder",
                folder.display()
            );
        }
    }
    Ok(missing)
}

fn recipe(table: &Table, args: &GenerateArgs) -> String {
    let files = table.date_key.map_or(1, |_| args.files_per_partition.get());
    format!("scale={} files_per_partition={files}\n", args.scale)
}

fn write_tables(tables: &[&'static Table], session: &Session, args: &GenerateArgs) -> Result<()> {
    fs::create_dir_all(&args.out)?;
    // Released when the process ends, however it ends.
    let lock = File::open(&args.out)?;
    if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
        return exec_err!("Another run is generating tables there");
    }
    let staging = args.out.join(STAGING);
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    eprintln!(
        "Generating {} tables at scale {} in {}",
        tables.len(),
        args.scale,
        args.out.display()
    );

    let bars = MultiProgress::new();
    let waiting = Mutex::new(tables.iter().rev().copied().collect::<Vec<_>>());
    let next = || waiting.lock().pop();
    let work = || -> Result<()> {
        while let Some(table) = next() {
            let outcome = write_table(table, session, args, &staging.join(table.name), &bars);
            outcome.inspect_err(|_| waiting.lock().clear())?;
        }
        Ok(())
    };
    let threads = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_THREADS);
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        let outcomes: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        let panicked = |_| exec_datafusion_err!("The generator cannot make scale {}", args.scale);
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map_err(panicked)?)
    })?;

    for table in tables {
        fs::rename(staging.join(table.name), args.out.join(table.name))?;
    }
    Ok(fs::remove_dir(staging)?)
}

fn write_table(
    table: &Table,
    session: &Session,
    args: &GenerateArgs,
    folder: &Path,
    bars: &MultiProgress,
) -> Result<()> {
    let style = ProgressStyle::with_template("{prefix:24} {human_pos:>12} {msg}");
    let bar = ProgressBar::no_length().with_prefix(table.name);
    let bar = bars.add(bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner())));
    bar.set_message("rows generated");

    fs::create_dir_all(folder)?;
    let batches = (table.generate)(session.clone());
    let rows = match table.date_key {
        None => write::plain(batches, folder, &bar)?,
        Some(key) => write::partitioned(batches, key, args, folder, &bar)?,
    };
    fs::write(folder.join(MARKER), recipe(table, args))?;
    bar.set_position(rows);
    bar.finish_with_message("rows");
    if !std::io::stderr().is_terminal() {
        eprintln!("{:24} {rows:>12} rows", table.name);
    }
    Ok(())
}
