//! Random queries over random tables, against stock DataFusion over copies in memory.
//!
//! For a longer run: `DPP_QUERIES=20000 cargo test --release random`. To repeat a failure, give
//! its seed as `DPP_SEED`, with `DPP_QUERIES=10`.

mod query;
mod regressions;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::prelude::SessionContext;
use datafusion_dpp::ResolvingQueryPlanner;
use object_store::memory::InMemory;
use rand::prelude::*;

use crate::support::files::{parquet, put, write_table};
use crate::support::{Lake, ORIGIN, try_rows};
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
    // DataFusion's piecewise-merge join spins for ever if its unmatched rows fill their last batch.
    let (batch_size, piecewise) = *[("2", "false"), ("8192", "false"), ("8192", "true")]
        .choose(rng)
        .unwrap();
    let choices: [(&str, &[&str]); 14] = [
        (
            "datafusion.execution.target_partitions",
            &["1", "2", "3", "7"],
        ),
        ("datafusion.execution.batch_size", &[batch_size]),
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
            &[piecewise],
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
    failures: u64,
}

/// Whether stock DataFusion misses `expected` under the same settings, in memory or on Parquet.
async fn stock_errs_too(lake: &Lake, sql: &str, expected: &Vec<String>) -> bool {
    let [in_memory, on_parquet] =
        [(); 2].map(|()| SessionContext::new_with_config(lake.ctx.copied_config()));
    let store = Arc::new(InMemory::new());
    on_parquet.register_object_store(&ORIGIN.parse().unwrap(), Arc::clone(&store) as _);
    for (name, _) in TABLES {
        let table = lake.reference.table_provider(name).await.unwrap();
        in_memory.register_table(name, table).unwrap();
        // Stock tables cannot read the NULL partition, so each row is a plain file.
        let copy = in_memory.table(name).await.unwrap();
        let schema = Arc::clone(copy.schema().inner());
        let batch = concat_batches(&schema, &copy.collect().await.unwrap()).unwrap();
        for row in 0..=batch.num_rows() {
            let file = parquet(&batch.slice(row, 1.min(batch.num_rows() - row)));
            put(store.as_ref(), &format!("{name}/{row}.parquet"), file).await;
        }
        let url = format!("{ORIGIN}/{name}/");
        on_parquet
            .register_parquet(name, url, Default::default())
            .await
            .unwrap();
    }
    answer(&in_memory, sql).await.as_ref() != Ok(expected)
        || answer(&on_parquet, sql).await.as_ref() != Ok(expected)
}

/// DataFusion panics on a few plans, which must not end the run.
async fn answer(ctx: &SessionContext, sql: &str) -> Result<Vec<String>, String> {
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
            && stock_errs_too(&lake, &sql, &expected).await
        {
            println!("STOCK FAULT {report}");
            tally.stock_faults += 1;
        } else {
            println!("FAILURE {report}");
            tally.failures += 1;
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
    let first = from_environment("DPP_SEED", 0);
    let mut tally = Tally::default();
    for seed in first..first + queries.div_ceil(QUERIES_PER_LAKE) {
        runtime.block_on(check_lake(seed, &mut tally));
    }
    println!("{tally:?}");
    assert_eq!(tally.failures, 0);
    assert!(tally.compared * 10 >= queries * 9, "{tally:?}");
    assert!(tally.pruned * 4 >= tally.compared, "{tally:?}");
    assert!(tally.stock_faults * 20 <= tally.compared, "{tally:?}");
}
