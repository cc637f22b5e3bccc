//! Which partitions joins and subqueries leave alone.

use crate::support::files::batch_of;
use crate::support::{Lake, metric};

const FOUR_DAYS: &str = "SELECT id FROM f JOIN d ON p = k WHERE grp = 3";

#[tokio::test]
async fn pruned_directories_are_never_listed_or_read() {
    let (mut log, _) = Lake::shapes().await.check(FOUR_DAYS).await;
    log.listings.sort();
    log.reads.retain(|file| file.starts_with("f/"));
    log.reads.sort();
    assert_eq!(
        log.listings,
        ["d", "f", "f/p=13", "f/p=23", "f/p=3", "f/p=33"]
    );
    // One request for each small file, not one for its footer and more for its pages.
    assert_eq!(
        log.reads,
        [13, 23, 3, 33].map(|p| format!("f/p={p}/data.parquet"))
    );
}

#[tokio::test]
async fn each_join_type_prunes_only_the_side_that_it_may() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    let few = "(SELECT k FROM d WHERE grp = 3)";
    // The partitions touched with the table on the left, and on the right.
    let kinds = [
        ("INNER", 4, 4),
        ("LEFT", 40, 4),
        ("RIGHT", 4, 40),
        ("FULL", 40, 40),
        ("LEFT SEMI", 4, 4),
        ("RIGHT SEMI", 4, 4),
        ("LEFT ANTI", 40, 4),
        ("RIGHT ANTI", 4, 40),
    ];
    for (prefer_hash, condition) in [
        (true, "p = k"),
        (false, "p = k"),
        (true, "p <= k AND p >= k"),
    ] {
        lake.set(&format!(
            "datafusion.optimizer.prefer_hash_join = {prefer_hash}"
        ))
        .await;
        for (kind, on_left, on_right) in kinds {
            let sql = format!("SELECT * FROM f {kind} JOIN {few} ON {condition}");
            assert_eq!(lake.touched(&sql).await, on_left, "{sql}");
            let sql = format!("SELECT * FROM {few} {kind} JOIN f ON {condition}");
            assert_eq!(lake.touched(&sql).await, on_right, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_mark_join_prunes_its_subquery_only() {
    let lake = Lake::shapes().await;
    let sql = "SELECT k FROM d WHERE grp = 3 AND (week = 0 OR EXISTS (SELECT 1 FROM f WHERE p = k AND id > 200))";
    assert_eq!(lake.touched(sql).await, 4);
    let sql = "SELECT id FROM f WHERE v = 1 OR EXISTS (SELECT 1 FROM d WHERE p = k AND grp = 3)";
    assert_eq!(lake.touched(sql).await, 40);
}

#[tokio::test]
async fn a_piecewise_merge_join_prunes_either_side() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.enable_piecewise_merge_join = true")
        .await;
    let one = "(SELECT k FROM d WHERE code = '37')";
    for (sql, touched) in [
        (format!("SELECT id FROM f JOIN {one} ON p > k"), 3),
        (format!("SELECT id FROM {one} JOIN f ON k <= p"), 4),
    ] {
        let (log, plan) = lake.check(&sql).await;
        assert!(format!("{plan:?}").contains("PiecewiseMergeJoinExec"));
        assert_eq!(log.partitions().len(), touched);
    }
}

#[tokio::test]
async fn an_empty_source_lists_no_partition_on_any_level() {
    let lake = Lake::shapes().await;
    let sql = "SELECT k, v FROM (SELECT * FROM d WHERE grp = 77) d LEFT JOIN g ON g.m = d.m";
    let (log, _) = lake.check(sql).await;
    assert!(
        log.listings.iter().all(|folder| !folder.contains('=')),
        "{log:?}"
    );
}

#[tokio::test]
async fn the_null_partition_is_kept_only_for_a_null_key_that_can_match() {
    let lake = Lake::shapes().await;
    for (condition, groups, touched) in [
        ("=", "3, 99", 1),
        ("IS NOT DISTINCT FROM", "3", 1),
        ("IS NOT DISTINCT FROM", "3, 99", 2),
    ] {
        let sql = format!("SELECT id FROM fn JOIN d ON p {condition} k WHERE grp IN ({groups})");
        assert_eq!(lake.touched(&sql).await, touched, "{sql}");
    }
    assert_eq!(
        lake.touched("SELECT p FROM fn INTERSECT SELECT k FROM d WHERE grp IN (3, 99)")
            .await,
        2
    );
}

#[tokio::test]
async fn too_many_keys_leave_a_few_ranges() {
    let lake = Lake::shapes().await;
    lake.set("dpp.max_event_size = 32").await;
    assert_eq!(lake.touched(FOUR_DAYS).await, 4);
    lake.set("dpp.max_event_size = 31").await;
    let (log, plan) = lake.check(FOUR_DAYS).await;
    assert_eq!(log.partitions().len(), 4);
    assert_eq!(metric(&plan, "max_event_size_hit"), 1);

    lake.set("dpp.max_event_size = 0").await;
    let null_safe =
        "SELECT id FROM fn JOIN d ON p IS NOT DISTINCT FROM k WHERE k IN (2, 4) OR grp = 99";
    assert_eq!(lake.touched(null_safe).await, 3);
    assert_eq!(
        lake.touched("SELECT id FROM f JOIN d ON p > k WHERE code = '37'")
            .await,
        40
    );
}

#[tokio::test]
async fn a_source_estimated_too_large_gets_no_collector() {
    let lake = Lake::shapes().await;
    lake.set("dpp.max_data_size = 7").await;
    let (log, plan) = lake.check(FOUR_DAYS).await;
    assert_eq!(log.partitions().len(), 40);
    assert!(!format!("{plan:?}").contains("KeyCollectExec"));
}

#[tokio::test]
async fn a_source_that_turns_out_too_large_prunes_nothing() {
    let lake = Lake::shapes().await;
    lake.set("dpp.max_data_size = 200").await;
    lake.set("datafusion.execution.batch_size = 4").await;

    let (_, plan) = lake.check("SELECT id FROM f JOIN (SELECT unnest(range(k, k + 30)) AS k FROM d WHERE k = 5) ON p = k")
        .await;
    assert_eq!(metric(&plan, "directories_kept"), 40);
    assert_eq!(metric(&plan, "max_data_size_hit"), 1);
}

#[tokio::test]
async fn disabled_pruning_keeps_static_filters_only() {
    let lake = Lake::shapes().await;
    lake.set("dpp.enabled = false").await;
    assert_eq!(lake.touched(&format!("{FOUR_DAYS} AND p > 30")).await, 10);
}

#[tokio::test]
async fn extended_takes_keys_from_an_earlier_join_s_input() {
    let lake = Lake::shapes().await;
    lake.set("datafusion.optimizer.join_reordering = false")
        .await;
    lake.set("dpp.max_data_size = 100").await;
    // `f2` is not partitioned by this join's key, so only `f` can be pruned.
    let sql = "SELECT f2.id, f2.v, f2.p, f.id FROM (SELECT k FROM d WHERE grp = 3) d
        JOIN f2 ON f2.id / 10 = k JOIN f ON f.p = k";
    assert_eq!(lake.touched(sql).await, 40 + 4);
    lake.set("dpp.extended = false").await;
    assert_eq!(lake.touched(sql).await, 40 + 40);
}

#[tokio::test]
async fn views_and_common_table_expressions_prune() {
    let lake = Lake::shapes().await;
    for ctx in [&lake.ctx, &lake.reference] {
        ctx.sql(&format!("CREATE VIEW joined AS {FOUR_DAYS}"))
            .await
            .unwrap();
        ctx.sql("CREATE VIEW shifted AS SELECT id, p + 1 AS q FROM f")
            .await
            .unwrap();
    }
    assert_eq!(lake.touched("SELECT * FROM joined").await, 4);
    let sql =
        "WITH few AS (SELECT k FROM d WHERE grp = 3) SELECT id FROM shifted JOIN few ON q = k";
    assert_eq!(lake.touched(sql).await, 4);
}

#[tokio::test]
async fn scalar_subqueries_prune_with_and_without_filter_pushdown() {
    let lake = Lake::shapes().await;
    let (least, most) = (
        "(SELECT min(k) FROM d WHERE week = 1)",
        "(SELECT max(k) FROM d WHERE week = 1)",
    );
    for pushdown in [false, true] {
        lake.set(&format!(
            "datafusion.execution.parquet.pushdown_filters = {pushdown}"
        ))
        .await;
        assert_eq!(
            lake.touched(&format!(
                "SELECT id FROM f WHERE p BETWEEN {least} AND {most}"
            ))
            .await,
            7
        );
        assert_eq!(
            lake.touched("SELECT id FROM f WHERE p = (SELECT k FROM d WHERE grp = 77)")
                .await,
            0
        );
        assert_eq!(
            lake.touched(&format!("SELECT id FROM f WHERE p = {most} OR v = 1"))
                .await,
            40
        );
    }
}

#[tokio::test]
async fn key_tuples_are_tested_level_by_level() {
    let lake = Lake::shapes().await;
    let (mut log, _) = lake
        .check("SELECT v FROM g JOIN d ON g.y = d.y AND g.m = d.m WHERE k IN (1, 6)")
        .await;
    log.listings.sort();
    assert_eq!(
        log.listings,
        [
            "d",
            "g",
            "g/y=2021",
            "g/y=2021/m=2",
            "g/y=2022",
            "g/y=2022/m=7"
        ]
    );
}

#[tokio::test]
async fn a_test_that_fails_on_a_directory_keeps_it() {
    let lake = Lake::shapes().await;
    // No row of p=1 gets as far as the division.
    let sql = "SELECT id FROM (SELECT * FROM f WHERE id > 20) JOIN d ON 40 / (p - 1) = k WHERE code = '20'";
    lake.set("datafusion.optimizer.enable_dynamic_filter_pushdown = false")
        .await;
    let (log, _) = lake.check(sql).await;
    assert_eq!(Vec::from_iter(log.partitions()), ["f/p=1", "f/p=3"]);
    assert!(
        lake.error("SELECT id FROM f WHERE 40 / (p - 1) = 20")
            .await
            .contains("Divide by zero")
    );
}

#[tokio::test]
async fn the_two_zeros_of_a_float_key_match() {
    let lake = Lake::new();
    lake.put("t/x=-0.0/a", "SELECT 1 AS id").await;
    lake.put("t/x=1.5/a", "SELECT 2 AS id").await;
    lake.create("t", "(id BIGINT, x DOUBLE) PARTITIONED BY (x)")
        .await
        .unwrap();
    lake.add("zero", batch_of("SELECT 0.0 AS z").await, 0).await;
    assert_eq!(
        lake.rows("SELECT id FROM t JOIN zero ON x = z").await,
        ["1"]
    );
}

#[tokio::test]
async fn the_latest_partition_is_found_from_names_and_footers() {
    let lake = Lake::shapes().await;
    assert_eq!(
        lake.touched("SELECT id FROM f WHERE p = (SELECT max(p) FROM f)")
            .await,
        1
    );
    assert_eq!(lake.touched("SELECT min(p), max(p) FROM fn").await, 2);
    assert_eq!(
        lake.touched("SELECT max(m) FROM g WHERE y = 2021 AND m < 7")
            .await,
        1
    );
    assert_eq!(
        lake.touched("SELECT max(p) FROM f WHERE id < 100").await,
        40
    );
    assert_eq!(lake.touched("SELECT max(p), count(*) FROM f").await, 40);

    lake.put(
        "f/p=41/no_rows.parquet",
        "SELECT 1 AS id, 1 AS v WHERE false",
    )
    .await;
    lake.put("f/p=42/_hidden.parquet", "SELECT 1 AS id, 1 AS v")
        .await;
    assert_eq!(
        lake.touched("SELECT id FROM f WHERE p = (SELECT max(p) FROM f)")
            .await,
        3
    );
}

#[tokio::test]
async fn keys_pass_beside_an_unnested_column_but_not_through_it() {
    let lake = Lake::shapes().await;
    let unnested = "(SELECT unnest([p, v]) AS u, p FROM f)";
    for (key, touched) in [("p", 4), ("u", 40)] {
        let sql = format!("SELECT u, p FROM {unnested} JOIN d ON {key} = k WHERE grp = 3");
        assert_eq!(lake.touched(&sql).await, touched);
    }
}
