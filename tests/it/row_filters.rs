//! Keys drop rows inside a scan, wherever they lie.

use std::sync::Arc;

use datafusion_dpp::SessionStateBuilderExt;
use object_store::memory::InMemory;

use crate::support::files::batch_of;
use crate::support::{Lake, metric, rows_of};

/// Each of 20 accounts has 10 users, and each user has 30 events.
async fn lake() -> Lake {
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_cost_based_planner()
    });
    for (name, columns, rows, levels) in [
        ("accounts", "'a' || value AS account, value AS size", 20, 0),
        (
            "users",
            "'u' || value AS person, 'a' || (value % 20) AS account",
            200,
            0,
        ),
        ("pages", "value * 1000003 AS page", 50, 0),
        (
            "events",
            "'u' || (value % 200) AS person, value % 50 * 1000003 AS page, value % 200 AS n, value % 3 AS day",
            6000,
            1,
        ),
    ] {
        lake.add(
            name,
            batch_of(&format!("SELECT {columns} FROM range({rows})")).await,
            levels,
        )
        .await;
    }
    lake
}

const BACKWARDS: &str =
    "SELECT count(*) FROM events JOIN users USING (person) JOIN pages USING (page)
    JOIN accounts USING (account) WHERE size = 7";

#[tokio::test]
async fn joins_on_text_and_on_far_integers_are_ordered() {
    let (_, plan) = lake().await.check(BACKWARDS).await;
    assert_eq!(rows_of(&plan, "HashJoinExec"), 10 + 300 + 300);
}

#[tokio::test]
async fn keys_travel_along_the_joins_in_the_written_order_too() {
    let lake = lake().await;
    lake.set("dpp.min_skipped_size = 1").await;
    lake.set("dpp.reorder_joins = false").await;
    let (_, plan) = lake.check(BACKWARDS).await;
    assert!(rows_of(&plan, "HashJoinExec") < 1000);
}

#[tokio::test]
async fn only_whole_groups_are_dropped_below_a_division() {
    let lake = lake().await;
    lake.set("dpp.min_skipped_size = 1").await;
    lake.set("datafusion.execution.batch_size = 50").await;
    // Part of a group would divide by zero.
    let sql = "SELECT * FROM (SELECT person FROM users WHERE account < 'a5') JOIN
        (SELECT person, 1 / (count(*) / 30) FROM events GROUP BY person) USING (person)";
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    assert_eq!(
        metric(&lake.check(sql).await.1, "rows_dropped_by_keys"),
        50 * 30
    );
}

#[tokio::test]
async fn other_columns_are_decoded_late_only_while_few_rows_pass() {
    let lake = Lake::new();
    let columns = "value % 1000 * 2 AS id, value || repeat('x', 1100) AS body, value / 1000 AS p";
    let rows = batch_of(&format!("SELECT {columns} FROM range(12000)")).await;
    lake.add("t", rows, 1).await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake.set("dpp.read_concurrency = 1").await;
    for (filter, left_out) in [
        ("id = 14", 12 * 999),
        // Only the first and the fourth file are tried.
        ("id >= 1000", 2 * 500),
        ("body LIKE '14x%'", 0),
        ("100 / (id + 1) = 100", 0),
    ] {
        let sql = format!("SELECT id, length(body) FROM t WHERE {filter}");
        let (_, plan) = lake.check(&sql).await;
        assert_eq!(metric(&plan, "pushdown_rows_pruned"), left_out, "{filter}");
    }
}
