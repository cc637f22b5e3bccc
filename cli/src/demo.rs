//! `dpp demo`: TPC-DS q6 with stock DataFusion and with pruning, side by side.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::common::{Result, exec_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::{collect, displayable};

use crate::args::{DemoArgs, GenerateArgs, SessionArgs};
use crate::meter::{Counts, MeteredDisk};
use crate::process::Process;
use crate::runner::Runner;
use crate::tpcds;

const Q6: &str = include_str!("../../data/q6.sql");
const TABLES: [&str; 5] = [
    "customer_address",
    "customer",
    "store_sales",
    "date_dim",
    "item",
];

struct Measurement {
    answer: String,
    plan: String,
    counts: Counts,
    time: Duration,
}

pub(crate) async fn run(args: &DemoArgs) -> Result<()> {
    tpcds::generate(&GenerateArgs {
        scale: args.scale,
        out: args.dir.clone(),
        tables: TABLES.map(String::from).into(),
        files_per_partition: NonZeroUsize::MIN,
    })?;
    eprintln!("Running q6 with stock DataFusion, then with pruning");
    let stock = measure(args, true).await?;
    let pruned = measure(args, false).await?;
    if stock.answer != pruned.answer {
        return exec_err!(
            "The answers differ.\nStock:\n{}\nPruned:\n{}",
            stock.answer,
            pruned.answer
        );
    }

    println!(
        "{Q6}\n{}\nStock DataFusion gives the same answer.\n",
        pruned.answer
    );
    println!("The plan with pruning:\n{}", pruned.plan);
    println!("{:<16}{:>14}{:>14}", "", "stock", "pruning");
    let row = |name: &str, cell: fn(&Measurement) -> String| {
        println!("{name:<16}{:>14}{:>14}", cell(&stock), cell(&pruned));
    };
    row("listings", |m| m.counts.listings.to_string());
    row("partitions read", |m| m.counts.partitions().to_string());
    row("files read", |m| m.counts.files.len().to_string());
    row("requests", |m| {
        (m.counts.listings + m.counts.reads).to_string()
    });
    row("bytes read", |m| m.counts.bytes.to_string());
    row("seconds", |m| format!("{:.3}", m.time.as_secs_f64()));
    if cfg!(debug_assertions) {
        println!("\nThis is a debug build. For real times, run with --release.");
    }
    Ok(())
}

/// A cold run: a new session, with opening the tables included.
async fn measure(args: &DemoArgs, stock: bool) -> Result<Measurement> {
    let disk = MeteredDisk::new(Duration::ZERO);
    let process = Process::new(&Default::default())?;
    process.runtime.register_object_store(
        ObjectStoreUrl::local_filesystem().as_ref(),
        Arc::new(disk.clone()),
    );
    let mut session = SessionArgs::default();
    (session.lake, session.stock) = (Some(args.dir.to_string_lossy().into_owned()), stock);

    let start = Instant::now();
    let runner = Runner::open(&session, &process).await?;
    let query = runner.sql(Q6).await?;
    let plan = query.create_physical_plan().await?;
    let outline = displayable(plan.as_ref()).indent(false).to_string();
    let batches = collect(Arc::clone(&plan), Arc::new(query.task_ctx())).await?;
    Ok(Measurement {
        time: start.elapsed(),
        answer: pretty_format_batches_with_schema(plan.schema(), &batches)?.to_string(),
        plan: outline,
        counts: disk.take(),
    })
}
