//! Queries that once went wrong.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::ExecutionPlan;
use object_store::memory::InMemory;

use crate::support::files::batch_of;
use crate::support::{Lake, rows};

#[tokio::test]
async fn an_empty_earlier_input_says_nothing_about_keys_that_it_does_not_hold() {
    let lake = Lake::shapes().await;
    let unmatched = "NOT EXISTS (SELECT 1 FROM d b WHERE b.k = d.week AND b.code = 'none')";
    for sql in [
        format!(
            "SELECT id FROM f JOIN (SELECT k, grp FROM d WHERE {unmatched}) x
             ON p = k AND ((p = 1 AND grp = 1) OR (p = 2 AND grp = 2))"
        ),
        format!("SELECT id FROM f JOIN (SELECT 5 AS k FROM d WHERE {unmatched}) x ON p = k"),
        "SELECT id, c FROM f JOIN (SELECT 5 AS k, count(*) c FROM d a JOIN d b ON a.k = b.k
         WHERE a.code = 'none') x ON p = x.k"
            .to_owned(),
    ] {
        assert!(lake.touched(&sql).await > 0);
    }
}

#[tokio::test]
async fn a_padded_key_is_not_taken_from_the_preserved_side() {
    let lake = Lake::shapes().await;
    let padded =
        "(SELECT k FROM d WHERE k < 3) a LEFT JOIN (SELECT k FROM d WHERE grp = 1) b ON a.k = b.k";
    for sql in [
        format!("SELECT id FROM (SELECT coalesce(b.k, 5) k FROM {padded}) x JOIN f ON p = x.k"),
        format!(
            "SELECT id FROM (SELECT b.k FROM {padded}) x JOIN fn ON p IS NOT DISTINCT FROM x.k"
        ),
    ] {
        assert_eq!(lake.touched(&sql).await, 2);
    }
}

#[tokio::test]
async fn pruning_adds_no_row_on_which_an_expression_could_fail() {
    let lake = Lake::shapes().await;
    for inner in [
        "SELECT k, sum(100 / coalesce(v, 0)) z FROM d LEFT JOIN f ON p = k WHERE k IS NOT NULL GROUP BY k",
        "SELECT k, sum(100 / (k - 7)) z FROM d WHERE NOT EXISTS (SELECT 1 FROM f WHERE p = k AND id = 71) GROUP BY k",
    ] {
        lake.check(&format!(
            "SELECT z FROM (SELECT k FROM d WHERE grp = 1) x JOIN ({inner}) y ON x.k = y.k"
        ))
        .await;
    }
    let harmless = "SELECT k, count(v) z FROM d LEFT JOIN f ON p = k GROUP BY k";
    let sql =
        format!("SELECT z FROM (SELECT k FROM d WHERE grp = 1) x JOIN ({harmless}) y ON x.k = y.k");
    assert_eq!(lake.touched(&sql).await, 4);
}

#[tokio::test]
async fn a_nested_loop_join_that_spills_runs_its_source_once() {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(8 << 20, 1.0)
        .build_arc()
        .unwrap();
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_runtime_env(runtime)
    });
    let lake = lake.with_shapes().await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake.set("datafusion.execution.batch_size = 256").await;
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    let sql = "SELECT count(*), sum(c) FROM (SELECT value % 19999 k, count(*) c FROM range(20000) GROUP BY 1) x
        JOIN f ON p > k + 37";
    let (log, plan) = lake.check(sql).await;
    assert_eq!(log.partitions().len(), 3);
    let spills =
        |node: &Arc<dyn ExecutionPlan>| Ok(node.metrics().and_then(|m| m.spill_count()) > Some(0));
    assert!(plan.exists(spills).unwrap());

    // The partitions of a left join share which of its spilled rows have matched.
    lake.set("datafusion.execution.target_partitions = 3").await;
    let (log, plan) = lake.check(&sql.replace("JOIN", "LEFT JOIN")).await;
    assert_eq!(log.partitions().len(), 3);
    assert!(plan.exists(spills).unwrap());
}

#[tokio::test]
async fn sampled_bounds_never_make_a_column_look_constant() {
    let lake = Lake::shapes().await;
    // The sampled partitions 0, 2 and 4 hold only the values 1 and 10.
    let values =
        "SELECT CASE WHEN p % 2 = 0 THEN 1 + 9 * (n % 2) ELSE 10 + (n * 7 + p) % 20 END AS a, p
        FROM range(5) x(p), range(6) y(n)";
    lake.add("t", batch_of(values).await, 1).await;
    for from in [
        "t WHERE a >= 10",
        "t JOIN d ON p = k WHERE a >= 10",
        "t LEFT JOIN d ON p = k WHERE a + coalesce(k, 0) * 0 >= 10 AND a >= 10",
    ] {
        lake.check(&format!("SELECT a FROM {from} ORDER BY a DESC LIMIT 3"))
            .await;
        let numbered = format!("SELECT a, row_number() OVER (PARTITION BY a) FROM {from}");
        assert_eq!(
            lake.rows(&numbered).await,
            rows(&lake.reference, &numbered).await
        );
    }
}

#[tokio::test]
async fn pruning_alters_no_group_on_which_an_expression_could_fail() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.enable_dynamic_filter_pushdown = false")
        .await;
    let both = "(SELECT p, v, 0 r FROM f UNION ALL SELECT k, 0, 1 FROM d WHERE k > 0)";
    let chained = "d JOIN (SELECT a.k, v FROM d a LEFT JOIN f ON a.k = p) y ON d.k = y.k";
    for inner in [
        format!("SELECT p, 100 / (count(*) OVER (PARTITION BY p) - 1) z FROM {both}"),
        format!("SELECT p, 100 * sum(r) / sum(v) z FROM {both} GROUP BY p"),
        format!("SELECT week p, sum(100 / coalesce(v, 0)) z FROM {chained} GROUP BY week"),
        "SELECT k p, 100 / (count(*) - 3) z FROM d JOIN f ON p IN (k, k + 1) WHERE k < 40 GROUP BY k".to_owned(),
    ] {
        lake.check(&format!("SELECT z FROM (SELECT k FROM d WHERE grp = 3) x JOIN ({inner}) y ON x.k = y.p")).await;
    }
}

#[tokio::test]
async fn a_limit_does_not_wait_for_an_endless_source() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    for source in [
        "WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT n + 1 FROM r) SELECT * FROM r",
        "SELECT value n FROM range(1000000000000) WHERE value % 1000 < 5",
    ] {
        let sql = format!("SELECT n - p FROM f JOIN ({source}) s ON p = n LIMIT 1");
        assert_eq!(lake.rows(&sql).await, ["0"]);
    }
    let sorted = "SELECT id FROM f JOIN range(3) s(n) ON p = n ORDER BY id LIMIT 1";
    assert_eq!(lake.touched(sorted).await, 2);
}

#[tokio::test]
async fn a_nested_loop_join_can_spill_before_its_source_has_ended() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    lake.set("datafusion.runtime.memory_limit = '2M'").await;
    let slow =
        "SELECT id x FROM f JOIN (SELECT max(value) % 7 + 1 k FROM range(20000000)) s ON p = k";
    lake.check(&format!(
        "SELECT count(*) FROM ({slow} UNION ALL SELECT value FROM range(400000)) l
         JOIN (SELECT k * 10 k FROM d WHERE k = 20) r ON x < k"
    ))
    .await;
}

#[tokio::test]
async fn one_aggregate_s_bound_hides_no_rows_from_another() {
    let lake = Lake::shapes().await;
    lake.set("dpp.read_concurrency = 1").await;
    let values = "SELECT y AS v, y, nullif(y, 1) AS m FROM range(1, 20) a(y)";
    lake.add("t", batch_of(values).await, 2).await;
    let falling = "SELECT CASE WHEN y > 13 THEN 40 - y END AS v, y FROM range(10, 40) a(y)";
    lake.add("falling", batch_of(falling).await, 1).await;
    for sql in [
        "SELECT min(v), max(v) FROM falling",
        "SELECT min(p), max(p + 1) FROM f",
        "SELECT min(v), min(m) FROM t",
        "SELECT min(v), min(v) FILTER (WHERE y > 9) FROM t",
    ] {
        lake.check(sql).await;
    }
    assert!(
        lake.check("SELECT min(y), min(m) FROM t")
            .await
            .0
            .reads
            .len()
            <= 4
    );
}

#[tokio::test]
async fn a_join_filter_that_names_a_lost_column_does_not_panic_the_rule() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.prefer_hash_join = false")
        .await;
    let sql = "SELECT p, k FROM f JOIN (SELECT k, grp FROM d WHERE grp = 77) ON p = k AND v < grp";
    assert_eq!(lake.touched(sql).await, 0);
}

#[tokio::test]
async fn a_piecewise_outer_join_keeps_null_keys_in_a_plan_with_no_scan_of_ours() {
    let lake = Lake::new();
    lake.set("datafusion.optimizer.enable_piecewise_merge_join = true")
        .await;
    let sql = "SELECT r.n FROM (VALUES (1)) l(n) RIGHT JOIN (VALUES (2), (NULL)) r(n) ON l.n < r.n";
    assert_eq!(lake.rows(sql).await, ["2", "∅"]);
}

#[tokio::test]
async fn a_merge_join_can_pad_a_constant() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.prefer_hash_join = false")
        .await;
    lake.set("datafusion.execution.target_partitions = 2").await;
    for join in ["RIGHT", "FULL"] {
        let sql = format!(
            "SELECT a, b FROM (SELECT min(p) a FROM f) {join} JOIN (SELECT max(p) b FROM f) ON a = b"
        );
        assert_eq!(lake.rows(&sql).await, rows(&lake.reference, &sql).await);
    }
}
