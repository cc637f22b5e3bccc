//! The cost-based planner gives stock's rows, with less work.

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion_dpp::SessionStateBuilderExt;
use object_store::memory::InMemory;

use crate::support::files::batch_of;
use crate::support::{Lake, rows_of};

async fn with_tables(lake: Lake) -> Lake {
    let sales = "SELECT value % 50 AS item, value % 997 AS promo, value % 7 AS amount, value % 4 AS day FROM range(12000)";
    for (name, rows, levels) in [
        ("sales", sales, 1),
        (
            "stock",
            "SELECT value % 50 AS item, value AS shelf FROM range(500)",
            0,
        ),
        ("promos", "SELECT value AS promo FROM range(997)", 0),
        (
            "items",
            "SELECT value AS item, 'brand ' || (value % 5) AS brand FROM range(50)",
            0,
        ),
        ("days", "SELECT value AS day FROM range(4)", 0),
    ] {
        lake.add(name, batch_of(rows).await, levels).await;
    }
    lake
}

async fn lake() -> Lake {
    with_tables(Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_cost_based_planner()
    }))
    .await
}

/// The rows that the nodes of this `kind` yield for `sql`, with the rule of this `setting` and without.
async fn with_and_without(lake: &Lake, setting: &str, sql: &str, kind: &str) -> [usize; 2] {
    let mut rows = [0; 2];
    for is_off in [true, false] {
        lake.set(&format!("dpp.{setting} = {}", !is_off)).await;
        rows[usize::from(is_off)] = rows_of(&lake.check(sql).await.1, kind);
    }
    rows
}

#[tokio::test]
async fn the_join_that_drops_most_rows_comes_first() {
    let sql = "SELECT shelf FROM sales JOIN stock USING (item) JOIN (SELECT promo AS p FROM promos WHERE promo % 100 = 0 AND promo < 50) ON p = promo";
    let [with, without] =
        with_and_without(&lake().await, "reorder_joins", sql, "HashJoinExec").await;
    assert_eq!((with, without), (13 + 130, 120_000 + 130));
}

#[tokio::test]
async fn a_condition_that_can_fail_sees_only_the_rows_that_it_did() {
    let lake = lake().await;
    lake.set("dpp.force_planner = true").await;
    // Only the first join keeps an `amount` of 0 from the division.
    lake.check(
        "SELECT count(*) FROM sales JOIN (SELECT * FROM stock WHERE shelf BETWEEN 1 AND 6) ON amount = shelf
         JOIN (SELECT * FROM stock WHERE shelf < 3) few ON few.item = sales.item AND few.shelf / amount < 1",
    )
    .await;
}

#[tokio::test]
async fn thirty_tables_are_ordered() {
    let joins = (1..30).map(|n| format!("JOIN days d{n} ON d{n}.day = d{}.day", n / 2));
    let lake = lake().await;
    lake.set("dpp.force_planner = true").await;
    lake.check(&format!(
        "SELECT d0.day FROM days d0 {}",
        Vec::from_iter(joins).join(" ")
    ))
    .await;
}

const BY_ITEM: &str =
    "WITH c AS (SELECT item, day, sum(amount) AS total FROM sales GROUP BY item, day)";

#[tokio::test]
async fn a_repeated_cte_is_scanned_once() {
    let sql = format!("{BY_ITEM} SELECT * FROM c a JOIN c b ON a.item = b.item + 1");
    let rows = with_and_without(&lake().await, "share_subplans", &sql, "DataSourceExec").await;
    assert_eq!(rows, [12_000, 24_000]);
}

#[tokio::test]
async fn copies_that_differ_or_are_pruned_are_not_shared() {
    let lake = lake().await;
    for sql in [
        format!("{BY_ITEM} SELECT * FROM c JOIN days USING (day) WHERE days.day % 4 = 1 UNION ALL SELECT * FROM c JOIN days USING (day)"),
        format!("{BY_ITEM} SELECT * FROM c WHERE day = 1 UNION ALL SELECT * FROM c WHERE day = 2"),
        "WITH c AS (SELECT day, sum(random()) AS r FROM sales GROUP BY day) SELECT count(*) FROM c a JOIN c b USING (r)".to_owned(),
        "SELECT sum(amount) AS n, count(amount) AS m FROM sales UNION ALL SELECT sum(amount) AS n, count(DISTINCT amount) AS m FROM sales".to_owned(),
    ] {
        let (_, plan) = lake.check(&sql).await;
        assert!(!displayable(plan.as_ref()).indent(false).to_string().contains("SharedExec"), "{sql}");
    }
}

#[tokio::test]
async fn a_shared_subplan_spills() {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(200_000, 1.0)
        .build_arc()
        .unwrap();
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_runtime_env(runtime).with_cost_based_planner()
    });
    let lake = with_tables(lake).await;
    lake.set("dpp.force_planner = true").await;
    let (_, plan) = lake
        .check("SELECT * FROM sales UNION ALL SELECT * FROM sales")
        .await;
    assert_eq!(rows_of(&plan, "DataSourceExec"), 12_000);
    let spilled = |copy: &Arc<dyn ExecutionPlan>| copy.metrics()?.spilled_rows();
    assert!(
        plan.children()
            .into_iter()
            .filter_map(spilled)
            .sum::<usize>()
            > 0
    );
    drop(plan);
    assert_eq!(lake.ctx.runtime_env().memory_pool.reserved(), 0);
}

#[tokio::test]
async fn filtered_totals_take_one_scan() {
    let lake = lake().await;
    lake.set("dpp.force_planner = true").await;
    let sql = "SELECT * FROM (SELECT count(*) FROM sales WHERE amount < 2), (SELECT avg(promo), count(DISTINCT item) FROM sales WHERE amount > 4)";
    assert_eq!(
        with_and_without(&lake, "share_subplans", sql, "DataSourceExec").await,
        [12_000, 24_000]
    );
}

#[tokio::test]
async fn an_aggregate_moves_below_its_join() {
    let lake = lake().await;
    for by in ["brand", "ROLLUP (brand, items.item)"] {
        let sql = format!(
            "SELECT brand, avg(amount), count(*) FROM sales JOIN items ON sales.item = items.item GROUP BY {by}"
        );
        let [with, without] =
            with_and_without(&lake, "aggregate_early", &sql, "HashJoinExec").await;
        assert!(with <= 100 && without == 12_000, "{by}: {with}, {without}");
    }
    // The join keeps an `amount` of 0 from the division.
    lake.set("dpp.force_planner = true").await;
    lake.check("SELECT brand, sum(6 / amount) FROM sales JOIN items ON amount = items.item WHERE brand = 'brand 2' GROUP BY brand").await;
}

#[tokio::test]
async fn a_rollup_of_no_rows_has_its_grand_total() {
    let lake = lake().await;
    lake.set("dpp.force_planner = true").await;
    let sql = "SELECT item, count(*), sum(amount) FROM sales WHERE amount * 2 = 1 GROUP BY ROLLUP (item, day)";
    assert_eq!(lake.rows(sql).await, ["∅|0|∅"]);
}

#[tokio::test]
async fn only_the_first_ranks_and_their_ties_reach_a_window() {
    let lake = lake().await;
    let first = |more| {
        format!(
            "SELECT * FROM (SELECT amount, promo, rank() OVER w AS n{more} FROM sales WINDOW w AS (PARTITION BY amount ORDER BY promo DESC)) WHERE n <= 3"
        )
    };
    let rows = with_and_without(&lake, "rank_early", &first(""), "BoundedWindowAggExec").await;
    assert!(rows[0] < 7 * 5 && rows[1] == 12_000, "{rows:?}");
    lake.check(&first(", lead(promo, 100) OVER w IS NULL"))
        .await;
}

/// The heaps cannot spill, and "the latest row of each customer" has one for nearly every row.
#[tokio::test]
async fn no_heap_is_kept_for_many_small_partitions_or_many_ties() {
    let lake = lake().await;
    for window in ["promo ORDER BY item", "item ORDER BY amount"] {
        let sql = format!(
            "SELECT * FROM (SELECT item, rank() OVER (PARTITION BY {window}) AS n FROM sales) WHERE n = 1"
        );
        let rows = with_and_without(&lake, "rank_early", &sql, "BoundedWindowAggExec").await;
        assert_eq!(rows, [12_000; 2], "{window}");
    }
}

#[tokio::test]
async fn layers_of_projections_are_planned_in_time() {
    let layers = (1..25).map(|n| {
        format!(
            ", c{n} AS (SELECT day, CASE WHEN x > {n} THEN x ELSE x + 1 END AS x FROM c{})",
            n - 1
        )
    });
    let ctes = format!(
        "WITH c0 AS (SELECT day, amount AS x FROM sales WHERE promo = 1) {}",
        String::from_iter(layers)
    );
    let lake = lake().await;
    for end in ["GROUP BY day", ""] {
        lake.check(&format!("{ctes} SELECT sum(x) FROM c24 {end}"))
            .await;
    }
}
