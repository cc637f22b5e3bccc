//! The planner that leaves only stock nodes. `cli/tests` runs it on real workers.

use datafusion::physical_plan::displayable;
use futures::FutureExt;

use crate::support::{Lake, assert_mentions, in_time, shapes};

const FOUR_DAYS: &str = "SELECT id FROM f JOIN d ON p = k WHERE grp = 3";

async fn resolving_lake() -> Lake {
    crate::support::resolving_lake().with_shapes().await
}

#[tokio::test]
async fn every_shape_resolves_to_stock_nodes_and_still_prunes() {
    let lake = resolving_lake().await;
    lake.set("datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery = false")
        .await;
    let defaults = lake.ctx.copied_config();
    for (name, case) in shapes::cases() {
        *lake.ctx.state_ref().write().config_mut() = defaults.clone();
        for setting in &case.set {
            lake.set(setting).await;
        }
        let (log, plan) = lake.check(&case.sql).await;
        let plan = displayable(plan.as_ref()).indent(false).to_string();
        assert!(
            !plan.contains("KeyCollectExec") && !plan.contains("deferred_scan"),
            "{name}: {plan}"
        );
        assert!(
            log.partitions().len() <= case.reads.unwrap_or(usize::MAX),
            "{name}: {log:?}"
        );
    }
}

#[tokio::test]
async fn a_source_runs_once_and_explain_does_not_run_it() {
    let lake = resolving_lake().await;
    let reads_of_d = |reads: &[String]| reads.iter().filter(|file| file.starts_with("d/")).count();
    lake.store.take();
    assert_mentions(
        &lake.rows(&format!("EXPLAIN {FOUR_DAYS}")).await.join("\n"),
        &["KeyCollectExec"],
    );
    assert_eq!(lake.store.take().reads, [""; 0]);

    let plan = lake.plan(FOUR_DAYS).await;
    assert!(reads_of_d(&lake.store.take().reads) > 0);
    datafusion::physical_plan::collect(plan, lake.ctx.task_ctx())
        .await
        .unwrap();
    assert_eq!(reads_of_d(&lake.store.take().reads), 0);
    assert_mentions(
        &lake.rows(&format!("EXPLAIN ANALYZE {FOUR_DAYS}")).await[0],
        &["directories_kept=4"],
    );
}

#[tokio::test]
async fn a_source_too_large_to_travel_is_planned_afresh_while_others_prune() {
    let lake = resolving_lake().await;
    lake.set("dpp.max_inline_size = 100").await;
    // The top-k keeps a threshold, which a second run of the same nodes would trip over.
    let large = "(SELECT k FROM d ORDER BY k LIMIT 30)";
    assert_eq!(
        lake.touched(&format!("SELECT id FROM f JOIN {large} ON p = k"))
            .await,
        40
    );
    let sql = format!("SELECT id FROM f JOIN {large} a ON p = a.k JOIN d ON p = d.k WHERE grp = 3");
    assert_eq!(lake.touched(&sql).await, 4);
}

#[tokio::test]
async fn a_source_that_needs_a_subquery_s_value_is_left_to_run_later() {
    let lake = resolving_lake().await;
    let sql = "SELECT id FROM f JOIN d ON p = k WHERE grp = (SELECT min(k) FROM d)";
    assert_eq!(lake.touched(sql).await, 40);
}

#[tokio::test]
async fn cancelling_stops_the_resolution() {
    let lake = resolving_lake().await;
    let frame = lake.ctx.sql(FOUR_DAYS).await.unwrap();
    lake.store.faults.lock().stalling = Some("d/");
    let mut planning = frame.create_physical_plan().boxed();
    while !lake.store.is_reading() {
        assert!((&mut planning).now_or_never().is_none());
        tokio::task::yield_now().await;
    }
    drop(planning);
    in_time(async {
        while tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
            > 0
        {
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!(lake.ctx.runtime_env().memory_pool.reserved(), 0);
}

#[tokio::test]
async fn a_file_that_workers_would_misread_is_refused() {
    let lake = resolving_lake().await;
    lake.put("f/p=3/other", "SELECT 1 AS \"ID\", 1 AS v").await;
    assert_mentions(
        &lake.error(FOUR_DAYS).await,
        &["f/p=3/other", "workers would misread"],
    );
    assert_eq!(lake.rows("SELECT sum(v) FROM f WHERE p = 3").await, ["7"]);
}

#[cfg(feature = "distributed")]
#[tokio::test]
async fn an_unresolved_plan_refuses_to_serialise() {
    use std::sync::Arc;

    use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
    use datafusion_proto::bytes::physical_plan_to_bytes;

    let plan = Lake::shapes().await.plan(FOUR_DAYS).await;
    let mut refusals = 0;
    plan.apply(|node| {
        let outline = displayable(node.as_ref()).one_line().to_string();
        if outline.contains("KeyCollectExec") || outline.contains("deferred_scan") {
            let error = physical_plan_to_bytes(Arc::clone(node))
                .unwrap_err()
                .to_string();
            assert_mentions(
                &error,
                &[
                    "with_distributed_partition_pruning",
                    "ResolvingQueryPlanner",
                ],
            );
            refusals += 1;
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .unwrap();
    assert_eq!(refusals, 3);
}

#[tokio::test]
async fn a_window_may_rely_on_a_constant_column_of_the_source() {
    let lake = resolving_lake().await;
    for partitions in [1, 2] {
        lake.set(&format!(
            "datafusion.execution.target_partitions = {partitions}"
        ))
        .await;
        for source in [
            "(SELECT k, grp FROM d WHERE grp = 1)",
            "(SELECT 3 AS k, 1 AS grp)",
        ] {
            let sql = format!(
                "SELECT id, rank() OVER (PARTITION BY grp ORDER BY id DESC) FROM f JOIN {source} ON p = k"
            );
            assert!(lake.touched(&sql).await <= 4);
        }
    }
}
