//! Every public name, setting, option and metric of the release, used as an outside crate would.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use datafusion_dpp::datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_dpp::datafusion::catalog::TableProvider;
use datafusion_dpp::datafusion::common::config::{ConfigExtension, ExtensionOptions};
use datafusion_dpp::datafusion::datasource::file_format::FileFormat;
use datafusion_dpp::datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion_dpp::datafusion::datasource::listing::ListingTableUrl;
use datafusion_dpp::datafusion::execution::SessionStateBuilder;
use datafusion_dpp::datafusion::execution::context::QueryPlanner;
use datafusion_dpp::datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion_dpp::datafusion::physical_plan::{DisplayAs, ExecutionPlan, collect};
use datafusion_dpp::datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_dpp::{
    DppOptions, DynamicPartitionPruning, KeyCollectExec, PartitionedListingOptions,
    PartitionedListingTable, PruningMonitor, PruningSummary, ResolvingQueryPlanner,
    SessionContextExt, SessionStateBuilderExt,
};

use crate::support::{assert_mentions, metric, rows};

const HOLIDAYS: &str = "SELECT sum(amount) FROM sales JOIN days USING (day) WHERE holiday";

/// Compiles only while each type keeps its traits.
const _: () = {
    const fn shared<T: Debug + Send + Sync + Unpin + 'static>() {}
    const fn value<T: Clone + Default + Eq>() {}
    const fn settings<T: ConfigExtension + ExtensionOptions>() {}
    const fn builder<T: Clone + Default>() {}
    const fn printable<T: Display>() {}
    const fn rule<T: PhysicalOptimizerRule + Default>() {}
    const fn planner<T: QueryPlanner + Default>() {}
    const fn node<T: ExecutionPlan + DisplayAs>() {}
    const fn table<T: TableProvider>() {}
    shared::<(DppOptions, DynamicPartitionPruning, KeyCollectExec)>();
    shared::<(PartitionedListingOptions, PartitionedListingTable)>();
    shared::<(PruningMonitor, PruningSummary, ResolvingQueryPlanner)>();
    value::<(DppOptions, PruningSummary)>();
    settings::<DppOptions>();
    builder::<PartitionedListingOptions>();
    printable::<PruningSummary>();
    rule::<DynamicPartitionPruning>();
    planner::<ResolvingQueryPlanner>();
    node::<KeyCollectExec>();
    table::<PartitionedListingTable>();
};

async fn with_tables(ctx: SessionContext) -> SessionContext {
    for name in ["sales", "days"] {
        // A program may open tables on any task.
        let state = ctx.state();
        let url = format!("data/lake/{name}");
        let opening = tokio::spawn(async move { PartitionedListingTable::open(&state, url).await });
        let table = opening.await.unwrap().unwrap();
        ctx.register_table(name, Arc::new(table)).unwrap();
    }
    ctx
}

#[tokio::test]
async fn each_way_to_install() {
    let builder = || SessionStateBuilder::new().with_default_features();
    let installed = || builder().with_dynamic_partition_pruning();
    let nested = ResolvingQueryPlanner::new().with_inner(Arc::new(ResolvingQueryPlanner::new()));
    for builder in [
        installed(),
        installed().with_query_planner(Arc::new(nested)),
        builder().with_physical_optimizer_rule(Arc::new(DynamicPartitionPruning::new())),
    ] {
        let ctx = with_tables(SessionContext::new_with_state(builder.build())).await;
        assert_eq!(rows(&ctx, HOLIDAYS).await, ["129"]);
    }
    #[cfg(feature = "distributed")]
    let _: SessionStateBuilder = builder().with_distributed_partition_pruning();
    let rule = DynamicPartitionPruning::new();
    assert_eq!(rule.name(), "DynamicPartitionPruning");
}

#[tokio::test]
async fn the_collector_the_metrics_and_the_monitor() {
    fn collector(plan: &Arc<dyn ExecutionPlan>) -> Option<&KeyCollectExec> {
        let own = plan.downcast_ref();
        own.or_else(|| plan.children().into_iter().find_map(collector))
    }
    let monitor = Arc::new(PruningMonitor::default());
    let config = SessionConfig::new().with_extension(Arc::clone(&monitor));
    let ctx = SessionContext::new_with_config(config).with_dynamic_partition_pruning();
    let ctx = with_tables(ctx).await;
    let frame = ctx.sql(HOLIDAYS).await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    collect(Arc::clone(&plan), ctx.task_ctx()).await.unwrap();

    let collector = collector(&plan).unwrap();
    let input: &Arc<dyn ExecutionPlan> = collector.input();
    assert_eq!(collector.schema(), input.schema());
    assert_eq!(collector.name(), "KeyCollectExec");
    for (name, value) in [
        ("keys_collected", 2),
        ("rows_buffered", 2),
        ("directories_seen", 7),
        ("directories_kept", 2),
        ("listings", 4),
        ("files_selected", 3),
    ] {
        assert_eq!(metric(&plan, name), value, "{name}");
    }
    assert!(metric(&plan, "key_wait_time") > 0 && metric(&plan, "key_test_time") > 0);

    let summary: PruningSummary = monitor.take();
    let counts: [usize; 4] = [
        summary.directories_seen,
        summary.directories_kept,
        summary.listings,
        summary.files_selected,
    ];
    assert_eq!(counts, [7, 2, 4, 3]);
    let text = "kept 2 of 7 directories, 4 listings, 3 files";
    assert_eq!(summary.to_string(), text);

    for (setting, limit) in [
        ("max_event_size = 1", "max_event_size_hit"),
        ("max_data_size = 8", "max_data_size_hit"),
    ] {
        rows(&ctx, &format!("SET dpp.{setting}")).await;
        let keys = "(SELECT unnest([DATE '2024-03-01', DATE '2024-03-02', DATE '2024-03-03']) k)";
        let sql = format!("EXPLAIN ANALYZE SELECT amount FROM {keys} JOIN sales ON day = k");
        assert_mentions(&rows(&ctx, &sql).await[0], &[limit]);
    }
}

#[test]
fn settings_keep_their_names_types_and_defaults() {
    let mut options = DppOptions::default();
    let flags: [bool; 3] = [
        options.enabled,
        options.extended,
        options.infer_partition_types,
    ];
    let numbers: [usize; 8] = [
        options.max_event_size,
        options.max_data_size,
        options.max_inline_size,
        options.list_concurrency,
        options.read_concurrency,
        options.read_ahead_size,
        options.listing_cache_size,
        options.max_directories,
    ];
    let ttl: u64 = options.listing_cache_ttl;
    assert_eq!((flags, ttl), ([true; 3], 0));
    let [k, m] = [1 << 10, 1 << 20];
    assert_eq!(
        numbers,
        [m, 100 * m, 8 * m, 32, 128, 64 * m, 64 * m, 10_000_000]
    );

    assert_eq!(DppOptions::PREFIX, "dpp");
    for (name, text, shown) in [
        ("enabled", "false", "false".to_owned()),
        ("extended", "FALSE", "false".to_owned()),
        ("infer_partition_types", "false", "false".to_owned()),
        ("max_event_size", "64K", (64 * k).to_string()),
        ("max_data_size", "2 MiB", (2 * m).to_string()),
        ("max_inline_size", "1G", (k * m).to_string()),
        ("list_concurrency", "3", "3".to_owned()),
        ("read_concurrency", "4", "4".to_owned()),
        ("read_ahead_size", "5", "5".to_owned()),
        ("listing_cache_ttl", "6s", "6".to_owned()),
        ("listing_cache_size", "7", "7".to_owned()),
        ("max_directories", "8", "8".to_owned()),
    ] {
        options.set(name, text).unwrap();
        let mut entries = options.entries().into_iter();
        let entry = entries.find(|entry| entry.key == format!("dpp.{name}"));
        assert_eq!(entry.unwrap().value, Some(shown));
    }
}

#[tokio::test]
async fn table_options_in_rust_and_sql() {
    let ctx = SessionContext::new().with_dynamic_partition_pruning();
    let amount = Schema::new(vec![Field::new("amount", DataType::Int64, true)]);
    let declared = PartitionedListingOptions::new(Arc::new(ParquetFormat::default()))
        .with_file_extension(".parquet")
        .with_schema(Arc::new(amount))
        .with_table_partition_cols(vec![("day".to_owned(), DataType::Utf8)]);
    let named = PartitionedListingOptions::default()
        .with_table_partition_names(vec!["day".to_owned()])
        .with_merge_schemas(true)
        .with_skip_stray_files(true);
    for (options, day) in [(declared, DataType::Utf8), (named, DataType::Date32)] {
        let state = ctx.state();
        let table = PartitionedListingTable::open_with_options(&state, "data/lake/sales", options);
        let table = table.await.unwrap();
        let url: &ListingTableUrl = table.table_url();
        let format: &Arc<dyn FileFormat> = table.format();
        let file_schema: &SchemaRef = table.file_schema();
        assert!(url.as_str().ends_with("data/lake/sales/") && format.is::<ParquetFormat>());
        assert!(file_schema.field_with_name("amount").is_ok());
        assert_eq!(table.table_partition_cols(), [("day".to_owned(), day)]);
    }

    let create = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'data/lake/sales' OPTIONS (
        'dpp.file_extension' '.parquet', 'dpp.merge_schemas' 'true', 'dpp.skip_stray_files' 'true')";
    rows(&ctx, create).await;
    assert_eq!(rows(&ctx, "SELECT count(*) FROM t").await, ["21"]);
}
