//! Installation, settings and `CREATE EXTERNAL TABLE`.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{JoinType, SessionContext, col, lit};
use datafusion_dpp::{
    DppOptions, DynamicPartitionPruning, PartitionedListingTable, SessionContextExt,
    SessionStateBuilderExt,
};
use object_store::memory::InMemory;

use crate::support::{Lake, ORIGIN, assert_mentions, rows};

/// Opens `f` and `d` in `ctx`, joins them as data frames, and counts the partitions touched.
async fn touched_in(ctx: &SessionContext, lake: &Lake) -> usize {
    ctx.register_object_store(&ORIGIN.parse().unwrap(), Arc::clone(&lake.store) as _);
    let open = async |name| {
        let table = PartitionedListingTable::open(&ctx.state(), format!("{ORIGIN}/{name}")).await;
        ctx.read_table(Arc::new(table.unwrap())).unwrap()
    };
    let few = open("d").await.filter(col("grp").eq(lit(3))).unwrap();
    let joined = open("f")
        .await
        .join(few, JoinType::Inner, &["p"], &["k"], None)
        .unwrap();
    lake.store.take();
    assert_eq!(joined.count().await.unwrap(), 12);
    lake.store.take().partitions().len()
}

#[tokio::test]
async fn the_table_is_right_without_the_rule_and_pruned_with_it_alone() {
    let lake = Lake::shapes().await;
    assert_eq!(touched_in(&SessionContext::new(), &lake).await, 40);
    let builder = SessionStateBuilder::new().with_default_features();
    let state = builder
        .with_physical_optimizer_rule(Arc::new(DynamicPartitionPruning::new()))
        .build();
    assert_eq!(
        touched_in(&SessionContext::new_with_state(state), &lake).await,
        4
    );
}

#[tokio::test]
async fn installing_in_an_existing_context_keeps_what_it_has() {
    let lake = Lake::shapes().await;
    let ctx = SessionContext::new();
    ctx.register_object_store(&ORIGIN.parse().unwrap(), Arc::clone(&lake.store) as _);
    rows(&ctx, "CREATE TABLE wanted AS SELECT 3 AS k").await;
    let id = ctx.state().session_id().to_owned();

    let ctx = ctx.with_dynamic_partition_pruning();
    assert_eq!(ctx.state().session_id(), id);
    rows(
        &ctx,
        &format!("CREATE EXTERNAL TABLE f STORED AS PARQUET LOCATION '{ORIGIN}/f'"),
    )
    .await;
    lake.store.take();
    assert_eq!(
        rows(&ctx, "SELECT id FROM f JOIN wanted ON p = k").await,
        ["31", "32", "33"]
    );
    assert_eq!(lake.store.take().partitions().len(), 1);
}

#[tokio::test]
async fn installing_twice_is_harmless() {
    let lake = Lake::with(Arc::new(InMemory::new()), |b| {
        b.with_dynamic_partition_pruning()
    });
    lake.set("dpp.max_event_size = 5").await;
    let state = lake.ctx.with_dynamic_partition_pruning().state();
    let state = SessionStateBuilder::new_from_existing(state)
        .with_dynamic_partition_pruning()
        .build();
    let rules = state.physical_optimizers().iter();
    assert_eq!(
        rules
            .filter(|rule| rule.name() == "DynamicPartitionPruning")
            .count(),
        1
    );
    assert_eq!(
        state
            .config_options()
            .extensions
            .get::<DppOptions>()
            .unwrap()
            .max_event_size,
        5
    );
    assert_eq!(
        format!("{:?}", state.table_factories()["PARQUET"])
            .matches("Partitioned")
            .count(),
        1
    );
}

#[tokio::test]
async fn settings_show_their_defaults_and_name_themselves_in_errors() {
    let lake = Lake::new();
    for (name, default) in [
        ("dpp.enabled", "true"),
        ("dpp.extended", "true"),
        ("dpp.max_event_size", "1048576"),
        ("dpp.max_data_size", "104857600"),
        ("dpp.read_concurrency", "128"),
        ("dpp.listing_cache_ttl", "0"),
    ] {
        assert_eq!(
            lake.rows(&format!("SHOW {name}")).await,
            [format!("{name}|{default}")]
        );
        for bad in ["'soon'", "-1", "''", "'99999999999999999999'", "'é'"] {
            assert_mentions(&lake.error(&format!("SET {name} = {bad}")).await, &[name]);
        }
    }
    lake.set("dpp.max_data_size = '2 MiB'").await;
    assert_eq!(
        lake.rows("SHOW dpp.max_data_size").await,
        ["dpp.max_data_size|2097152"]
    );
    assert_mentions(
        &lake.error("SET dpp.list_concurrency = 0").await,
        &["above zero"],
    );
    assert_mentions(
        &lake.error("SET dpp.enable = true").await,
        &["dpp.enable ", "enabled"],
    );
}

#[tokio::test]
async fn every_location_of_files_gets_our_table() {
    let lake = Lake::shapes().await;
    for (columns, location, clauses) in [
        ("", "f", ""),
        ("", "f/", "PARTITIONED BY (p)"),
        ("", "f/", "PARTITIONED BY (p INT)"),
        ("(id BIGINT, p INT)", "f/", ""),
        ("", "d/", "OPTIONS ('dpp.merge_schemas' 'true')"),
        ("", "d/", ""),
        ("", "d/data.parquet", ""),
        ("(id BIGINT)", "f/", ""),
        (
            "(id BIGINT, p INT)",
            "f/",
            "PARTITIONED BY (p) WITH ORDER (id)",
        ),
    ] {
        let sql = format!(
            "CREATE OR REPLACE EXTERNAL TABLE t {columns} STORED AS PARQUET LOCATION '{ORIGIN}/{location}' {clauses}"
        );
        lake.rows(&sql).await;
        let table = lake.ctx.table_provider("t").await.unwrap();
        assert!(table.is::<PartitionedListingTable>(), "{sql}");
        let expected = if location.starts_with('f') {
            "120"
        } else {
            "41"
        };
        assert_eq!(
            lake.rows("SELECT count(*) FROM t").await,
            [expected],
            "{sql}"
        );
    }
}

#[tokio::test]
async fn clauses_are_honoured_or_refused() {
    let lake = Lake::new();
    lake.create(
        "t",
        "(p INT, id BIGINT PRIMARY KEY, v INT DEFAULT 7) PARTITIONED BY (p)",
    )
    .await
    .unwrap();
    lake.rows("INSERT INTO t (id, p) VALUES (1, 2)").await;
    assert_eq!(
        lake.rows("SELECT id, v, p FROM t GROUP BY id").await,
        ["1|7|2"]
    );
    assert_mentions(
        &lake.rows("SHOW CREATE TABLE t").await[0],
        &["CREATE EXTERNAL TABLE"],
    );

    for (clauses, complaint) in [
        ("OPTIONS ('dpp.merge' 'true')", "dpp.merge_schemas"),
        ("OPTIONS ('dpp.merge_schemas' 'maybe')", "true or false"),
        ("OPTIONS ('no_such_option' '1')", "no_such_option"),
        ("PARTITIONED BY (q)", "'q=…'"),
        ("PARTITIONED BY (p INT[])", "cannot have the type"),
    ] {
        let sql =
            format!("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION '{ORIGIN}/t/' {clauses}");
        assert_mentions(&lake.error(&sql).await, &[complaint]);
    }
}

#[test]
fn the_documentation_lists_every_rule_that_is_installed() {
    let names = |builder: SessionStateBuilder| {
        let state = builder.build();
        let analyzer = state.analyzer().rules.iter().map(|rule| rule.name());
        let logical = state.optimizers().iter().map(|rule| rule.name());
        let physical = state.physical_optimizers().iter().map(|rule| rule.name());
        Vec::from_iter(analyzer.chain(logical).chain(physical).map(str::to_owned))
    };
    let stock = names(SessionStateBuilder::new());
    let mut added = names(SessionStateBuilder::new().with_dynamic_partition_pruning());
    added.retain(|name| !stock.contains(name));
    assert_eq!(added.len(), 7, "{added:?}");
    let documentation = include_str!("../../src/session/builder.rs");
    for name in added {
        assert_mentions(documentation, &[&format!("`{name}`")]);
    }
}
