//! The report of one executed plan.

use datafusion_dpp::PruningReport;

use crate::support::files::batch_of;
use crate::support::provider::Filters;
use crate::support::{Lake, assert_mentions, resolving_lake};

const FOUR_DAYS: &str = "SELECT id FROM f JOIN d ON p = k WHERE grp = 3";

async fn report(lake: &Lake, sql: &str) -> PruningReport {
    PruningReport::of(&lake.check(sql).await.1)
}

#[tokio::test]
async fn queries_that_run_together_each_get_their_own_counts() {
    for lake in [Lake::new(), resolving_lake()] {
        let lake = lake.with_shapes().await;
        let (join, filter) = tokio::join!(
            report(&lake, FOUR_DAYS),
            report(&lake, "SELECT id FROM f WHERE p < 3")
        );
        assert_mentions(
            &join.to_string(),
            &["spy://lake/f: kept 4 of 40 directories, 5 listings, 4 files\n"],
        );
        assert_eq!(filter.total().directories_kept, 2);
    }
}

#[tokio::test]
async fn a_join_that_did_not_prune_has_its_reason() {
    let lake = Lake::shapes().await;
    lake.add_wrapped(
        "w",
        batch_of("SELECT n, n AS q FROM range(50) r(n)").await,
        1,
        Filters::Applied,
    );
    let both =
        "SELECT id FROM f LEFT JOIN (SELECT k FROM d JOIN w ON q = k WHERE grp = 3) ON p = k";
    let report_of_both = report(&lake, both).await;
    let table = |name: &str| {
        report_of_both
            .tables
            .iter()
            .find(|table| table.name.ends_with(name))
            .unwrap()
    };
    assert_mentions(&table("/f").not_pruned[0], &["p = k", "join type"]);
    assert_eq!(
        (
            table("/f").counts.directories_kept,
            table("w").not_pruned.len()
        ),
        (40, 0)
    );

    lake.set("dpp.max_data_size = 16").await;
    let unforeseen = "SELECT id FROM (SELECT unnest([1, 2, 3, 4, 5]) k) JOIN f ON p = k";
    assert_mentions(
        &report(&lake, unforeseen).await.to_string(),
        &["not pruned by", "dpp.max_data_size"],
    );
}
