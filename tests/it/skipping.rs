//! Join keys on stored columns skip files, row groups, pages and rows.

use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder,
};
use datafusion_dpp::PruningSummary;

use crate::support::files::{batch_of, parquet_with};
use crate::support::{Lake, assert_mentions, metric, resolving_lake};

/// 30 keys in three of the twenty hundreds of `t`.
const KEYS: &str = "SELECT value AS k FROM range(2000) WHERE value % 900 < 10";
const JOIN: &str = "SELECT v FROM t JOIN d ON id = k";

fn groups_of_100() -> WriterPropertiesBuilder {
    let layout = WriterProperties::builder().set_max_row_group_row_count(Some(100));
    layout.set_statistics_enabled(EnabledStatistics::Chunk)
}

/// `t` has the ids below 2,000 in two files. `mixed` has them too, in no order.
async fn with_tables(lake: Lake, layout: WriterPropertiesBuilder) -> Lake {
    let rows = "SELECT value AS id, value * 7919 % 2000 AS mixed, value % 7 AS v FROM range(2000) ORDER BY id";
    let rows = batch_of(rows).await;
    for start in [0, 1000] {
        let bytes = parquet_with(&rows.slice(start, 1000), layout.clone());
        lake.put_bytes(&format!("t/{start}.parquet"), bytes).await;
    }
    lake.create("t", "").await.unwrap();
    lake.reference.register_batch("t", rows).unwrap();
    lake.add("d", batch_of(KEYS).await, 0).await;
    lake.set("dpp.min_skipped_size = 0").await;
    lake
}

async fn summary(lake: &Lake, sql: &str) -> PruningSummary {
    lake.monitor.take();
    lake.check(sql).await;
    lake.monitor.take()
}

#[tokio::test]
async fn keys_skip_row_groups_wherever_they_would_skip_directories() {
    let lake = with_tables(Lake::new(), groups_of_100()).await;
    let list = Vec::from_iter(
        (0..2000)
            .filter(|id| id % 900 < 10)
            .map(|id| id.to_string()),
    );
    let queries = [
        (JOIN, 17),
        ("SELECT v FROM d LEFT JOIN t ON id = k", 17),
        ("SELECT v FROM t WHERE id IN (SELECT k FROM d)", 17),
        (
            "SELECT k FROM d WHERE NOT EXISTS (SELECT 1 FROM t WHERE id = k)",
            17,
        ),
        ("SELECT v FROM t JOIN d ON id BETWEEN k AND k + 100", 14),
        (
            "SELECT n FROM (SELECT id, count(*) AS n FROM t GROUP BY id) JOIN d ON id = k",
            17,
        ),
        (
            "SELECT v FROM (SELECT * FROM t UNION ALL SELECT * FROM t) JOIN d ON id = k",
            34,
        ),
        (
            &format!("SELECT v FROM t WHERE id IN ({})", list.join(", ")),
            17,
        ),
        ("SELECT v, k FROM t LEFT JOIN d ON id = k", 0),
    ];
    for prefers_hash in [true, false] {
        lake.set(&format!(
            "datafusion.optimizer.prefer_hash_join = {prefers_hash}"
        ))
        .await;
        for (sql, skipped) in queries {
            assert_eq!(
                summary(&lake, sql).await.row_groups_skipped,
                skipped,
                "{sql}"
            );
        }
    }
}

#[tokio::test]
async fn too_many_keys_become_a_few_ranges() {
    let lake = with_tables(Lake::new(), groups_of_100()).await;
    lake.set("dpp.max_event_size = 128").await;
    assert_eq!(summary(&lake, JOIN).await.row_groups_skipped, 17);
}

#[tokio::test]
async fn a_coordinator_sends_only_the_surviving_row_groups() {
    let lake = with_tables(resolving_lake(), groups_of_100()).await;
    lake.set("datafusion.optimizer.enable_dynamic_filter_pushdown = false")
        .await;
    let (_, plan) = lake.check(JOIN).await;
    assert_eq!(lake.monitor.take().row_groups_skipped, 17);
    assert!(metric(&plan, "output_rows") < 1000);
}

#[tokio::test]
async fn bloom_filters_skip_where_bounds_cannot() {
    let lake = with_tables(Lake::new(), groups_of_100().set_bloom_filter_enabled(true)).await;
    let sql = "SELECT v FROM t JOIN d ON mixed = k WHERE k = 905 OR k = 906";
    assert_eq!(summary(&lake, sql).await.row_groups_skipped, 18);
}

#[tokio::test]
async fn only_the_rows_of_the_keys_are_decoded() {
    let pages = groups_of_100().set_statistics_enabled(EnabledStatistics::Page);
    let lake = with_tables(
        Lake::new(),
        pages
            .set_data_page_row_count_limit(8)
            .set_write_batch_size(8),
    )
    .await;
    for column in ["id", "mixed"] {
        let (_, plan) = lake
            .check(&format!("SELECT v FROM t JOIN d ON {column} = k"))
            .await;
        assert!(metric(&plan, "output_rows") < 300, "{column}");
    }
}

#[tokio::test]
async fn a_large_scan_that_is_not_pruned_says_why() {
    let lake = with_tables(Lake::new(), groups_of_100()).await;
    lake.set("dpp.min_skipped_size = 1000").await;
    for (on, parts) in [
        ("mixed = k", ["mixed is scattered", "sort or partition"]),
        ("id * 2 = k", ["shape", "comparisons of id itself"]),
    ] {
        let summary = summary(&lake, &format!("SELECT v FROM t JOIN d ON {on}")).await;
        assert_eq!(summary.bytes_skipped, 0);
        assert_mentions(&summary.to_string(), &parts);
    }
}

#[tokio::test]
async fn a_small_table_waits_for_no_keys() {
    let lake = with_tables(Lake::new(), groups_of_100()).await;
    lake.set("dpp.min_skipped_size = '4M'").await;
    assert!(
        !lake
            .rows(&format!("EXPLAIN {JOIN}"))
            .await
            .concat()
            .contains("KeyCollectExec")
    );
    assert_eq!(summary(&lake, JOIN).await.advice, None);
}

#[cfg(feature = "delta")]
mod delta {
    use serde_json::json;

    use super::*;
    use crate::support::delta_log::{DeltaLog, column, deleting, header, with_bounds};

    fn files_read(lake: &Lake) -> Vec<String> {
        let reads = lake.store.take().reads.into_iter();
        let names = reads.filter_map(|path| {
            Some(
                path.strip_prefix("t/f")?
                    .strip_suffix(".parquet")?
                    .to_owned(),
            )
        });
        Vec::from_iter(std::collections::BTreeSet::from_iter(names))
    }

    #[tokio::test]
    async fn the_log_rules_files_out_unopened() {
        let lake = Lake::new();
        let log = DeltaLog {
            store: lake.store.as_ref(),
            root: "t",
        };
        let columns = vec![column("id", json!("long"), None)];
        let mut actions = Vec::from(header(columns, &[], &["deletionVectors"], json!({})));
        for file in 0..5 {
            let rows = batch_of(&format!(
                "SELECT value + 400 * {file} AS id FROM range(400)"
            ))
            .await;
            let added = with_bounds(
                &rows,
                log.add(&format!("f{file}.parquet"), json!({}), &rows).await,
            );
            // The last file keeps only 1803 and 1999.
            let deleted = Vec::from_iter((0..399).filter(|row| *row != 203));
            actions.push(if file == 4 {
                deleting(&deleted, added)
            } else {
                added
            });
        }
        log.commit(0, actions).await;
        lake.create("t", "").await.unwrap();
        lake.add("d", batch_of(KEYS).await, 0).await;
        lake.set("dpp.min_skipped_size = 0").await;
        for (sql, expected, files) in [
            (
                "SELECT count(*), max(id) FROM t JOIN d ON id = k",
                &["21|1803"][..],
                &["0", "2", "4"][..],
            ),
            (
                "SELECT count(*) FROM t WHERE id BETWEEN 500 AND 509",
                &["10"],
                &["1"],
            ),
            ("SELECT count(*) FROM t", &["1602"], &[]),
            (
                "SELECT id FROM t ORDER BY id DESC LIMIT 2",
                &["1803", "1999"],
                &["4"],
            ),
            (
                "SELECT id FROM t ORDER BY id DESC LIMIT 3",
                &["1599", "1803", "1999"],
                &["3", "4"],
            ),
        ] {
            lake.store.take();
            assert_eq!(lake.rows(sql).await, expected, "{sql}");
            assert_eq!(files_read(&lake), files, "{sql}");
        }
    }

    #[tokio::test]
    async fn a_bound_that_was_cut_short_loses_no_row() {
        for (kind, value, bound) in [
            ("string", "'abc😀'", json!("abc")),
            ("string", "'abc😀'", json!("abc\u{fffd}")),
            (
                "timestamp_ntz",
                "arrow_cast('2024-03-04T10:00:00.1239', 'Timestamp(µs)')",
                json!("2024-03-04T10:00:00.123"),
            ),
            (
                "decimal(20,0)",
                "CAST('9007199254740993' AS DECIMAL(20, 0))",
                json!(9007199254740992.0),
            ),
            ("double", "CAST('NaN' AS DOUBLE)", json!(1.0)),
        ] {
            let lake = Lake::new();
            let log = DeltaLog {
                store: lake.store.as_ref(),
                root: "t",
            };
            let rows = batch_of(&format!("SELECT {value} AS id")).await;
            let mut added = log.add("f.parquet", json!({}), &rows).await;
            let lowest = if kind == "string" {
                json!("a")
            } else {
                bound.clone()
            };
            let statistics = json!({"numRecords": 1, "minValues": {"id": lowest}, "maxValues": {"id": bound}, "nullCount": {"id": 0}});
            added["add"]["stats"] = json!(statistics.to_string());
            let header = header(
                vec![column("id", json!(kind), None)],
                &[],
                &["timestampNtz"],
                json!({}),
            );
            log.commit(0, header.into_iter().chain([added])).await;
            lake.create("t", "").await.unwrap();
            lake.add("d", rows, 0).await;
            lake.set("dpp.min_skipped_size = 0").await;
            for sql in [
                "t JOIN d USING (id)".to_owned(),
                format!("t WHERE id >= {value}"),
            ] {
                assert_eq!(
                    lake.rows(&format!("SELECT count(*) FROM {sql}")).await,
                    ["1"],
                    "{kind}: {sql}"
                );
            }
        }
    }
}
