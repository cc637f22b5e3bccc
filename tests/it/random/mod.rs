//! Random queries over random tables, against stock DataFusion over copies in memory.
//!
//! For a longer run: `DPP_QUERIES=20000 cargo test --release random`. To repeat a failure, give
//! its seed as `DPP_SEED`, with `DPP_QUERIES=10`.

mod calendar;
mod drifting;
mod planned;
mod query;
mod regressions;
mod stored;
mod tables;

use datafusion::prelude::SessionContext;
use rand::prelude::*;

use crate::support::{rows, run_learning, try_rows};
use drifting::{drifting_lake, named_values};
use query::{Script, script};
use tables::random_lake;

const QUERIES_PER_LAKE: u64 = 10;
const PARTITIONS: &str = "datafusion.execution.target_partitions";

fn from_environment(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn random_settings(rng: &mut StdRng) -> Vec<String> {
    let threshold = *["0", "1000000"].choose(rng).unwrap();
    let choices: [(&str, &[&str]); 16] = [
        (PARTITIONS, &["1", "2", "3", "7"]),
        ("datafusion.execution.batch_size", &["2", "8192", "8192"]),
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
            &["true", "false", "false"],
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
        ("dpp.file_cache_size", &["0", "4K", "1M"]),
        // With one choice, this draws no number, and older seeds keep their queries.
        ("dpp.min_skipped_size", &["0"]),
    ];
    choices
        .map(|(name, values)| format!("{name} = '{}'", values.choose(rng).unwrap()))
        .into()
}

#[derive(Debug, Default)]
struct Tally {
    compared: u64,
    /// Those of them that are over drifting tables, and have no join to prune by.
    drifting: u64,
    pruned: u64,
    /// Those of the pruned in which statistics skipped something.
    skipped: u64,
    /// The reference cannot run these, or a coordinator refuses them.
    unsupported: u64,
    /// These end in one of `STOCK_FAULTS`.
    stock_faults: u64,
    failures: u64,
}

/// Faults of DataFusion that this crate does not prevent. Each ends a query with an error of this
/// text, under the setting if one is given. A wrong row is never excused.
const STOCK_FAULTS: [(Option<&str>, &str); 4] = [
    // The sort-merge join cannot compare structs.
    (
        Some(MERGE_JOINS),
        "Unsupported data type in sort merge join",
    ),
    // The planner panics if one side of the comparison has no column.
    (Some(PIECEWISE_JOINS), "entered unreachable code"),
    // One rule relies on a constant or an equality that a later one makes the plan forget.
    (Some(MERGE_JOINS), "does not satisfy distribution"),
    (None, "All partition by columns should have an ordering"),
];
const MERGE_JOINS: &str = "datafusion.optimizer.prefer_hash_join = 'false'";
const PIECEWISE_JOINS: &str = "datafusion.optimizer.enable_piecewise_merge_join = 'true'";

/// DataFusion panics on a few plans, which must not end the run.
async fn answer(ctx: &SessionContext, script: &Script) -> Result<Vec<String>, String> {
    let mut statements = script.views.clone();
    if script.query.contains('$') {
        // A prepared statement is optimized before its parameters are known, and again after.
        let (name, query) = (format!("s{}", rand::random::<u64>()), &script.query);
        let value = script
            .parameter
            .map_or("NULL".to_owned(), |n| n.to_string());
        statements.extend([
            format!("PREPARE {name}(BIGINT) AS {query}"),
            format!("EXECUTE {name}({value})"),
        ]);
    } else {
        statements.push(script.query.clone());
    }
    let ctx = ctx.clone();
    let run = tokio::spawn(async move {
        let mut rows = vec![];
        for statement in statements {
            rows = try_rows(&ctx, &statement)
                .await
                .map_err(|error| error.to_string())?;
        }
        Ok(rows)
    });
    run.await.unwrap_or_else(|panic| Err(panic.to_string()))
}

async fn check_lake(seed: u64, tally: &mut Tally) {
    let mut rng = StdRng::seed_from_u64(seed);
    let ((lake, kinds), script): (_, fn(&mut StdRng) -> Script) = match seed % 18 {
        3 | 4 | 7 | 12 | 13 => (stored::stored_lake(&mut rng).await, stored::script),
        16 => (stored::stored_lake(&mut rng).await, planned::script),
        0 | 10 => (random_lake(&mut rng).await, planned::script),
        _ => (random_lake(&mut rng).await, script),
    };
    for number in 0..QUERIES_PER_LAKE {
        let (mut settings, script) = (random_settings(&mut rng), script(&mut rng));
        // On tables this small, the planner's rules seldom pay.
        settings.push(format!("dpp.force_planner = {}", number % 3 > 0));
        let mut texts = script.views.iter().chain([&script.query]);
        let dialect = match texts.any(|sql| sql.contains("MATERIALIZED")) {
            true => "datafusion.sql_parser.dialect = 'postgresql'",
            false => "datafusion.sql_parser.dialect = 'generic'",
        };
        rows(&lake.reference, &format!("SET {dialect}")).await;
        settings.push(dialect.to_owned());
        let Ok(expected) = answer(&lake.reference, &script).await else {
            tally.unsupported += 1;
            continue;
        };
        for setting in &settings {
            lake.set(setting).await;
        }
        let run = async || {
            let (rows, summary) = (answer(&lake.ctx, &script).await, lake.monitor.take());
            (rows, summary.files_selected, summary.bytes_skipped)
        };
        let (actual, files, skipped) = run().await;
        let partitions = ["1", "2", "3", "7"].choose(&mut rng).unwrap();
        lake.set(&format!("{PARTITIONS} = {partitions}")).await;
        // With so little memory, every join, window and grouping spills.
        lake.set("dpp.max_operator_size = 100").await;
        let (repeated, ..) = run().await;
        lake.set("dpp.max_operator_size = '1G'").await;
        lake.set("dpp.enabled = false").await;
        let (unpruned, all_files, _) = run().await;

        tally.compared += 1;
        tally.pruned += u64::from(files < all_files || skipped > 0);
        tally.skipped += u64::from(skipped > 0);
        let mut wrong = [&actual, &repeated, &unpruned]
            .into_iter()
            .filter(|rows| rows.as_ref() != Ok(&expected))
            .peekable();
        if wrong.peek().is_none() {
            continue;
        }
        // A coordinator refuses some files, and `dpp` then runs the query by itself.
        let is_refusal = |error: &String| error.contains("workers would misread");
        if wrong
            .clone()
            .all(|rows| rows.as_ref().is_err_and(is_refusal))
        {
            tally.compared -= 1;
            tally.unsupported += 1;
            continue;
        }
        let is_stock_fault = |error: &String| {
            let is_set = |setting| settings.iter().any(|s| s == setting);
            let mut faults = STOCK_FAULTS.into_iter();
            faults.any(|(setting, text)| setting.is_none_or(is_set) && error.contains(text))
        };
        let is_excused = wrong.all(|rows| rows.as_ref().is_err_and(is_stock_fault));
        *(if is_excused {
            &mut tally.stock_faults
        } else {
            &mut tally.failures
        }) += 1;
        let Script {
            views,
            query,
            parameter,
        } = &script;
        println!(
            "{} seed {seed}: {views:?} {query} {parameter:?}\n{kinds}; {settings:?}\n\
             expected {expected:?}\ngot {actual:?}\nspilled, in {partitions} partitions {repeated:?}\nunpruned {unpruned:?}",
            if is_excused { "Stock fault" } else { "FAILURE" }
        );
    }
}

async fn check_drifting_lake(seed: u64, tally: &mut Tally) {
    let mut rng = StdRng::seed_from_u64(seed);
    let lake = drifting_lake(&mut rng).await;
    for _ in 0..QUERIES_PER_LAKE {
        let (settings, (sql, reference)) = (random_settings(&mut rng), drifting::query(&mut rng));
        let expected = lake
            .reference
            .sql(&reference)
            .await
            .unwrap()
            .collect()
            .await;
        let expected = named_values(&expected.unwrap());
        for setting in &settings {
            lake.set(setting).await;
        }
        tally.compared += 1;
        tally.drifting += 1;
        for partitions in [1, 2, 7] {
            lake.set(&format!("{PARTITIONS} = {partitions}")).await;
            let actual = run_learning(&lake.ctx, &sql).await;
            let actual = actual
                .map(|rows| named_values(&rows))
                .map_err(|error| error.to_string());
            if actual.as_ref() != Ok(&expected) {
                println!(
                    "FAILURE seed {seed}: {sql}\n{settings:?}\nexpected {expected:?}\nin {partitions} partitions {actual:?}"
                );
                tally.failures += 1;
                break;
            }
        }
    }
}

fn check_seeds(seeds: impl IntoIterator<Item = u64>) -> Tally {
    // Planning a deep query in a debug build needs more than the default stack.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .enable_all()
        .thread_stack_size(64 << 20)
        .build()
        .unwrap();
    let mut tally = Tally::default();
    for seed in seeds {
        match seed % 3 {
            2 => runtime.block_on(check_drifting_lake(seed, &mut tally)),
            _ => runtime.block_on(check_lake(seed, &mut tally)),
        }
    }
    tally
}

/// A limit lost above a union, a dynamic filter on structs below a sort, a sort left out of a merge join, an
/// order that a union needs of a join, and a join that waited for a partition which was dropped unread.
#[test]
fn seeds_that_once_failed() {
    let tally = check_seeds([379, 513, 634, 880, 978, 1000, 1744]);
    assert_eq!((tally.failures, tally.stock_faults), (0, 0), "{tally:?}");
}

#[test]
fn random_queries_give_stock_s_answers() {
    let queries = from_environment("DPP_QUERIES", 200);
    let first = from_environment("DPP_SEED", 0);
    let tally = check_seeds(first..first + queries.div_ceil(QUERIES_PER_LAKE));
    println!("{tally:?}");
    assert_eq!(tally.failures, 0);
    assert!(tally.compared * 10 >= queries * 9, "{tally:?}");
    assert!(
        tally.pruned * 4 >= tally.compared - tally.drifting,
        "{tally:?}"
    );
    assert!(tally.skipped * 20 >= tally.compared, "{tally:?}");
    assert!(tally.stock_faults * 50 <= tally.compared, "{tally:?}");
}
