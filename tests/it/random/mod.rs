//! Random queries over random tables, against stock DataFusion over copies in memory.
//!
//! For a longer run: `DPP_QUERIES=20000 DPP_SEED=1 cargo test --release random`.

mod query;
mod regressions;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion_dpp::ResolvingQueryPlanner;
use object_store::memory::InMemory;
use rand::prelude::*;

use crate::support::files::{parquet, put, write_table};
use crate::support::{Lake, try_rows};
use query::{Queries, TABLES};

const QUERIES_PER_LAKE: u64 = 10;

fn from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

async fn random_lake(rng: &mut StdRng) -> Lake {
    let resolves = rng.random_bool(0.2);
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| match resolves {
        true => builder.with_query_planner(Arc::new(ResolvingQueryPlanner::new())),
        false => builder,
    });
    for (name, levels) in TABLES {
        let len = if rng.random_bool(0.05) {
            0
        } else {
            rng.random_range(1..if levels > 0 { 14 } else { 5 })
        };
        let columns = ["a", "b", "p", "q"].map(|column| {
            let values = (0..len).map(|_| rng.random_bool(0.85).then(|| rng.random_range(0..5)));
            (
                column,
                Arc::new(Int64Array::from_iter(values)) as ArrayRef,
                true,
            )
        });
        let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        write_table(lake.store.as_ref(), name, &batch, levels).await;
        let empty_partition = ["", "q=7/", "p=1/q=7/"][levels];
        let no_rows = parquet(
            &batch
                .project(&Vec::from_iter(0..4 - levels))
                .unwrap()
                .slice(0, 0),
        );
        put(
            lake.store.as_ref(),
            &format!("{name}/{empty_partition}none.parquet"),
            no_rows,
        )
        .await;

        lake.reference.register_batch(name, batch).unwrap();
        let keys = ["", "PARTITIONED BY (q)", "PARTITIONED BY (p, q)"][levels];
        lake.create(
            name,
            &format!("(a BIGINT, b BIGINT, p BIGINT, q BIGINT) {keys}"),
        )
        .await
        .unwrap();
    }
    lake
}

fn random_settings(rng: &mut StdRng) -> Vec<String> {
    let threshold = *["0", "1000000"].choose(rng).unwrap();
    let choices: [(&str, &[&str]); 14] = [
        (
            "datafusion.execution.target_partitions",
            &["1", "2", "3", "7"],
        ),
        ("datafusion.execution.batch_size", &["2", "8192"]),
        (
            "datafusion.execution.parquet.pushdown_filters",
            &["true", "false", "false"],
        ),
        (
            "datafusion.optimizer.prefer_hash_join",
            &["true", "true", "false"],
        ),
        (
            "datafusion.optimizer.enable_piecewise_merge_join",
            &["true", "false"],
        ),
        ("datafusion.optimizer.join_reordering", &["true", "false"]),
        (
            "datafusion.optimizer.enable_dynamic_filter_pushdown",
            &["true", "false"],
        ),
        (
            "datafusion.optimizer.hash_join_single_partition_threshold",
            &[threshold],
        ),
        (
            "datafusion.optimizer.hash_join_single_partition_threshold_rows",
            &[threshold],
        ),
        ("dpp.enabled", &["true"]),
        ("dpp.extended", &["true", "true", "false"]),
        ("dpp.max_event_size", &["0", "16", "1M", "1M"]),
        ("dpp.max_data_size", &["40", "200", "1M", "1M", "1M"]),
        ("dpp.max_inline_size", &["40", "1M"]),
    ];
    choices
        .map(|(name, values)| format!("{name} = '{}'", values.choose(rng).unwrap()))
        .into()
}

#[derive(Debug, Default)]
struct Tally {
    compared: u64,
    pruned: u64,
    /// The reference cannot run these.
    unsupported: u64,
    /// DataFusion gets these wrong by itself, under the same settings.
    stock_faults: u64,
    failures: Vec<String>,
}

/// Runs `sql` with stock tables over the same files and with the same settings.
async fn stock_answer(lake: &Lake, sql: &str) -> Option<Vec<String>> {
    let mut config = lake.ctx.copied_config();
    config.options_mut().execution.collect_statistics = true;
    let ctx = datafusion::prelude::SessionContext::new_with_config(config);
    ctx.register_object_store(
        &crate::support::ORIGIN.parse().unwrap(),
        Arc::clone(&lake.store) as _,
    );
    for (name, levels) in TABLES {
        let keys = ["", "PARTITIONED BY (q)", "PARTITIONED BY (p, q)"][levels];
        let create = format!(
            "CREATE EXTERNAL TABLE {name} (a BIGINT, b BIGINT, p BIGINT, q BIGINT) {keys} STORED AS PARQUET LOCATION 'spy://lake/{name}/'"
        );
        try_rows(&ctx, &create).await.unwrap();
    }
    answer(&ctx, sql).await.ok()
}

/// DataFusion panics on a few plans, which must not end the run.
async fn answer(
    ctx: &datafusion::prelude::SessionContext,
    sql: &str,
) -> Result<Vec<String>, String> {
    let (ctx, sql) = (ctx.clone(), sql.to_owned());
    match tokio::spawn(async move { try_rows(&ctx, &sql).await }).await {
        Ok(rows) => rows.map_err(|error| error.to_string()),
        Err(panic) => Err(panic.to_string()),
    }
}

async fn check_lake(seed: u64, tally: &mut Tally) {
    let mut rng = StdRng::seed_from_u64(seed);
    let lake = random_lake(&mut rng).await;
    for _ in 0..QUERIES_PER_LAKE {
        let settings = random_settings(&mut rng);
        let joins = rng.random_range(1..=4);
        let sql = Queries(&mut rng).relation(joins);
        let Ok(expected) = answer(&lake.reference, &sql).await else {
            tally.unsupported += 1;
            continue;
        };
        for setting in &settings {
            lake.set(setting).await;
        }
        let kept = async || (answer(&lake.ctx, &sql).await, lake.monitor.take());
        let (actual, with_pruning) = kept().await;
        lake.set("dpp.enabled = false").await;
        let (unpruned, without) = kept().await;

        tally.compared += 1;
        let skipped = |summary: &datafusion_dpp::PruningSummary| {
            summary.directories_seen - summary.directories_kept
        };
        tally.pruned += u64::from(skipped(&with_pruning) > skipped(&without));
        if actual.as_ref() == Ok(&expected) {
            continue;
        }
        let report = format!(
            "seed {seed}: {sql}\n{settings:?}\nexpected {expected:?}\ngot {actual:?}\nunpruned {unpruned:?}"
        );
        let hangs = actual.as_ref().is_err_and(|error| error.contains("hangs"));
        if !hangs
            && unpruned.as_ref() != Ok(&expected)
            && stock_answer(&lake, &sql).await.as_ref() != Some(&expected)
        {
            println!("STOCK FAULT {report}");
            tally.stock_faults += 1;
        } else {
            tally.failures.push(report);
        }
    }
}

#[test]
fn random_queries_give_stock_s_answers() {
    // Planning a deep query in a debug build needs more than the default stack.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .enable_all()
        .thread_stack_size(64 << 20)
        .build()
        .unwrap();
    let queries = from_environment("DPP_QUERIES", 200);
    let first = from_environment("DPP_SEED", 0) * 1_000_000;
    let mut tally = Tally::default();
    for seed in first..first + queries.div_ceil(QUERIES_PER_LAKE) {
        runtime.block_on(check_lake(seed, &mut tally));
    }
    let failures = std::mem::take(&mut tally.failures);
    println!("{tally:?}");
    assert!(
        failures.is_empty(),
        "{} failures:\n{}",
        failures.len(),
        failures.join("\n\nFAILURE ")
    );
    assert!(tally.compared * 10 >= queries * 9, "{tally:?}");
    assert!(tally.pruned * 4 >= tally.compared, "{tally:?}");
    assert!(tally.stock_faults * 20 <= tally.compared, "{tally:?}");
}
