//! TPC-DS q6 with stock DataFusion, with `dpp.enabled = false`, and with pruning.
//!
//! `cargo bench` generates scale 1 on first use. Set `DPP_BENCH_SCALE` for another.

#[path = "../cli/src/meter.rs"]
mod meter;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::{Result, exec_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_dpp::{PartitionedListingTable, SessionContextExt};
use futures::future::try_join_all;
use meter::{Counts, MeteredDisk};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const Q6: &str = include_str!("../data/q6.sql");
const TABLES: [&str; 5] = [
    "customer_address",
    "customer",
    "store_sales",
    "date_dim",
    "item",
];
const RUNS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Engine {
    Stock,
    Disabled,
    Pruning,
}

struct Run {
    time: Duration,
    counts: Counts,
    answer: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        println!("Run this benchmark with `cargo bench`.");
        return Ok(());
    }
    let lake = generate()?;
    let mut expected = None;
    println!(
        "{:<8}{:<6}{:<10}{:>9}{:>10}{:>10}{:>12}{:>12}",
        "store", "run", "engine", "seconds", "vs stock", "requests", "partitions", "bytes"
    );
    for (store, latency) in [
        ("disk", Duration::ZERO),
        ("+30 ms", Duration::from_millis(30)),
    ] {
        let mut stock_times = [Duration::ZERO; 2];
        for engine in [Engine::Stock, Engine::Disabled, Engine::Pruning] {
            let mut runs = [vec![], vec![]];
            for _ in 0..RUNS {
                for (run, runs) in cold_and_warm(&lake, engine, latency)
                    .await?
                    .into_iter()
                    .zip(&mut runs)
                {
                    if *expected.get_or_insert_with(|| run.answer.clone()) != run.answer {
                        return exec_err!("{engine:?} gave another answer:\n{}", run.answer);
                    }
                    runs.push(run);
                }
            }
            for ((name, mut runs), stock_time) in
                ["cold", "warm"].into_iter().zip(runs).zip(&mut stock_times)
            {
                runs.sort_by_key(|run| run.time);
                let Run { time, counts, .. } = &runs[RUNS / 2];
                if engine == Engine::Stock {
                    *stock_time = *time;
                }
                println!(
                    "{store:<8}{name:<6}{:<10}{:>9.3}{:>9.2}x{:>10}{:>12}{:>12}",
                    format!("{engine:?}").to_lowercase(),
                    time.as_secs_f64(),
                    stock_time.div_duration_f64(*time),
                    counts.listings + counts.reads,
                    counts.partitions(),
                    counts.bytes
                );
            }
        }
    }
    println!("Medians of {RUNS} runs; all answers agree. Hive reports 1.98x for this query.");
    Ok(())
}

fn generate() -> Result<String> {
    let scale = std::env::var("DPP_BENCH_SCALE").unwrap_or_else(|_| "1".to_owned());
    let lake = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../data/generated/sf{scale}"));
    let status = Command::new(env!("CARGO_BIN_EXE_dpp"))
        .args([
            "tpcds",
            "generate",
            "--scale",
            &scale,
            "--tables",
            &TABLES.join(","),
            "--out",
        ])
        .arg(&lake)
        .status()?;
    if !status.success() {
        return exec_err!("Cannot generate {}", lake.display());
    }
    Ok(lake.canonicalize()?.to_string_lossy().into_owned())
}

/// A run in a new session, with opening the tables included, and a repeat of it.
async fn cold_and_warm(lake: &str, engine: Engine, latency: Duration) -> Result<[Run; 2]> {
    let disk = MeteredDisk::new(latency);
    let mut ctx = SessionContext::new();
    let origin = if latency.is_zero() {
        "file://"
    } else {
        "slow://disk"
    };
    ctx.register_object_store(
        ObjectStoreUrl::parse(origin)?.as_ref(),
        Arc::new(disk.clone()),
    );
    if engine != Engine::Stock {
        ctx = ctx.with_dynamic_partition_pruning();
        ctx.sql(&format!("SET dpp.enabled = {}", engine == Engine::Pruning))
            .await?;
    }

    let start = Instant::now();
    try_join_all(
        TABLES.map(|table| register(&ctx, engine, table, format!("{origin}{lake}/{table}/"))),
    )
    .await?;
    let cold = query(&ctx, &disk, start).await?;
    Ok([cold, query(&ctx, &disk, Instant::now()).await?])
}

async fn register(ctx: &SessionContext, engine: Engine, name: &str, url: String) -> Result<()> {
    if engine != Engine::Stock {
        let table = PartitionedListingTable::open(&ctx.state(), url).await?;
        return ctx.register_table(name, Arc::new(table)).map(drop);
    }
    let key = (name == "store_sales").then(|| ("ss_sold_date_sk".to_owned(), DataType::Int64));
    let options = ParquetReadOptions::default().table_partition_cols(key.into_iter().collect());
    ctx.register_parquet(name, url, options).await
}

async fn query(ctx: &SessionContext, disk: &MeteredDisk, start: Instant) -> Result<Run> {
    let batches = ctx.sql(Q6).await?.collect().await?;
    Ok(Run {
        time: start.elapsed(),
        counts: disk.take(),
        answer: pretty_format_batches(&batches)?.to_string(),
    })
}
