//! What `EXPLAIN` tells.

use std::sync::Arc;

use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::displayable;
use datafusion_dpp::DynamicPartitionPruning;

use crate::support::{Lake, assert_mentions, metric};

const FOUR_DAYS: &str = "SELECT id FROM f JOIN d ON p = k WHERE grp = 3";

#[tokio::test]
async fn the_plan_shows_which_collector_feeds_which_scan() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake.set("datafusion.optimizer.enable_dynamic_filter_pushdown = false")
        .await;
    let plan = lake
        .plan("SELECT id FROM f JOIN d ON p % 10 = grp WHERE p > 5")
        .await;
    insta::assert_snapshot!(displayable(plan.as_ref()).indent(false), @r"
    HashJoinExec: mode=CollectLeft, join_type=Inner, on=[(grp@0, f.p % Int64(10)@2)], projection=[id@1]
      KeyCollectExec: id=#1, keys=[grp], feeds=[f]
        DataSourceExec: deferred_scan=spy://lake/d, projection=[grp], file_type=parquet
      DataSourceExec: deferred_scan=spy://lake/f, partition_filters=[p > 5], pruned_by=[#1: p % 10 = grp], projection=[id, p, f.p % Int64(10)], file_type=parquet
    ");
}

#[tokio::test]
async fn the_rule_is_idempotent() {
    let lake = Lake::shapes().await;
    let once = lake.plan(FOUR_DAYS).await;
    let twice = DynamicPartitionPruning::new()
        .optimize(Arc::clone(&once), lake.ctx.state().config_options());
    let [once, twice] =
        [once, twice.unwrap()].map(|p| displayable(p.as_ref()).indent(true).to_string());
    assert_eq!(once, twice);
}

#[tokio::test]
async fn a_join_on_another_column_leaves_no_trace() {
    let plan = Lake::shapes()
        .await
        .rows("EXPLAIN VERBOSE SELECT id FROM f JOIN d ON v = k")
        .await
        .join("\n");
    assert!(
        !plan.contains("KeyCollectExec") && !plan.contains("pruned"),
        "{plan}"
    );
}

#[tokio::test]
async fn analyze_reports_the_pruning_beside_the_parquet_metrics() {
    let lake = Lake::shapes().await;
    let report = lake
        .rows(&format!("EXPLAIN ANALYZE {FOUR_DAYS}"))
        .await
        .join("\n");
    assert_mentions(
        &report,
        &[
            "keys_collected=4",
            "directories_seen=40",
            "directories_kept=4",
            "listings=5",
            "files_selected=4",
            "key_wait_time=",
            "bytes_scanned=",
        ],
    );
    let (_, plan) = lake.check("SELECT v FROM g").await;
    assert_eq!(metric(&plan, "directories_seen"), 4 + 48);
    assert_eq!(metric(&plan, "listings"), 1);
}

#[tokio::test]
async fn verbose_says_why_a_join_does_not_prune() {
    let lake = Lake::shapes().await;
    let why = async |sql: &str| {
        let plan = lake
            .rows(&format!("EXPLAIN VERBOSE {sql}"))
            .await
            .join("\n");
        plan.split("not_pruned=")
            .nth(1)
            .unwrap_or_else(|| panic!("{plan}"))
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    for (sql, reason) in [
        (
            "SELECT id FROM f LEFT JOIN d ON p = k WHERE grp IS NULL",
            "join type",
        ),
        (
            "SELECT k FROM d WHERE k NOT IN (SELECT p FROM fn)",
            "NOT IN",
        ),
        (
            "SELECT id FROM (SELECT * FROM f ORDER BY id LIMIT 9) JOIN d ON p = k",
            "the limit in",
        ),
        (
            "SELECT r FROM (SELECT p, rank() OVER (ORDER BY id) r FROM f) JOIN d ON p = k",
            "a window",
        ),
        (
            "SELECT n FROM (SELECT p, count(*) n FROM f GROUP BY ROLLUP (p)) JOIN d ON p = k",
            "grouping sets",
        ),
        ("SELECT f.id FROM f JOIN f2 ON f.p = f2.p", "cycle"),
    ] {
        assert_mentions(&why(sql).await, &[reason]);
    }
    lake.set("dpp.max_data_size = 1").await;
    assert_mentions(&why(FOUR_DAYS).await, &["p = k (size", "dpp.max_data_size"]);
}
