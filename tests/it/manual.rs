//! The manual's examples in Rust. The last test checks that each of them stands here, or in the quickstart.

use std::fs::{read_dir, read_to_string};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_dpp::*;
use regex::Regex;

use crate::indexes::example::JsonIndex;
use crate::support::rows;

const JOIN: &str = "SELECT count(*) FROM sales JOIN days USING (day) WHERE holiday";

async fn check_join(ctx: SessionContext) -> Result<()> {
    ctx.register_lake("data/lake").await?;
    assert_eq!(rows(&ctx, JOIN).await, ["6"]);
    Ok(())
}

#[tokio::test]
async fn sessions() -> Result<()> {
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_dynamic_partition_pruning()
        .with_cost_based_planner()
        .build();
    check_join(state.into()).await?;
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_physical_optimizer_rule(Arc::new(DynamicPartitionPruning::new()))
        .build();
    check_join(state.into()).await
}

#[tokio::test]
async fn sources() -> Result<()> {
    let ctx = SessionContext::new();
    ctx.sql("CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION 'data/lake/sales/'")
        .await?;
    let provider = ctx.table_provider("sales").await?;
    let ctx = ctx.with_dynamic_partition_pruning();
    for conversion in ctx.convert_listing_tables().await? {
        println!("{conversion}");
    }
    assert!(
        ctx.table_provider("sales")
            .await?
            .is::<PartitionedListingTable>()
    );

    let table = PrunableTable::try_new(provider, ["day"])?;
    ctx.register_table("events", Arc::new(table))?;
    assert_eq!(rows(&ctx, "SELECT count(*) FROM events").await, ["21"]);
    ctx.deregister_table("events")?;

    let document = include_bytes!("../../examples/own_index.json");
    let my_index = JsonIndex::open(&ctx.state(), "data/lake/sales/", document).await?;
    let table = PartitionedListingTable::from_index(Arc::new(my_index));
    ctx.register_table("events", Arc::new(table))?;
    assert_ne!(rows(&ctx, "SELECT count(*) FROM events").await, ["0"]);
    Ok(())
}

#[tokio::test]
async fn a_conflict() -> Result<()> {
    let (ctx, folder) = (
        SessionContext::new().with_dynamic_partition_pruning(),
        tempfile::tempdir()?,
    );
    let location = folder.path().display();
    ctx.sql(&format!("CREATE EXTERNAL TABLE t (v INT, p INT) STORED AS PARQUET PARTITIONED BY (p) LOCATION '{location}/'")).await?;
    let insert = "INSERT INTO t VALUES (1, 2)";
    match ctx.sql(insert).await?.collect().await {
        Err(error) if ErrorKind::of(&error) == Some(ErrorKind::WriteConflict) => { /* Run it again. */
        }
        outcome => drop(outcome?),
    }
    assert_eq!(rows(&ctx, "SELECT * FROM t").await, ["1|2"]);
    Ok(())
}

#[cfg(feature = "delta")]
#[tokio::test(flavor = "multi_thread")]
async fn time_travel() -> Result<()> {
    use datafusion::execution::object_store::ObjectStoreUrl;

    use crate::support::s3::S3Server;

    let (ctx, folder) = (
        SessionContext::new().with_dynamic_partition_pruning(),
        tempfile::tempdir()?,
    );
    let archive = include_bytes!("../../data/fixtures/delta.tar.gz");
    tar::Archive::new(flate2::read::GzDecoder::new(&archive[..]))
        .unpack(folder.path().join("lake"))?;
    std::fs::rename(
        folder.path().join("lake/t"),
        folder.path().join("lake/sales"),
    )?;
    let server = S3Server::start(folder.path()).await;
    let store = server.client("lake");
    ctx.register_object_store(
        ObjectStoreUrl::parse("s3://lake")?.as_ref(),
        Arc::new(store),
    );
    let options = PartitionedListingOptions::default().with_version(TableVersion::Number(3));
    ctx.register_partitioned("sales_then", "s3://lake/sales", options)
        .await?;
    assert_ne!(rows(&ctx, "SELECT count(*) FROM sales_then").await, ["0"]);
    Ok(())
}

/// It needs certificates and would write the user's secret, so it is only compiled. `cli/tests/test_manual.py` makes
/// the same calls through the command.
#[cfg(feature = "distributed")]
#[expect(dead_code, unused_variables)]
async fn a_cluster(runtime: Arc<datafusion::execution::runtime_env::RuntimeEnv>) -> Result<()> {
    let cluster = Cluster::from_environment()?.with_authority("ca.pem")?;
    let state = SessionStateBuilder::new()
        .with_default_features()
        .with_workers(&cluster, &["https://a:50051", "https://b:50051"])?
        .build();

    // On a worker:
    let cluster = cluster.with_certificate("host.pem", "host.key")?;
    cluster
        .listen("0.0.0.0:50051")
        .await?
        .serve(runtime, |session| session)
        .await?;
    Ok(())
}

#[test]
fn each_example_is_here() {
    let bare = |code: &str| code.replace(char::is_whitespace, "");
    let known = bare(concat!(
        include_str!("manual.rs"),
        include_str!("../../examples/quickstart.rs")
    ));
    let pages = read_dir("docs").unwrap().map(|page| page.unwrap().path());
    let manual = String::from_iter(
        pages
            .chain(["README.md".into()])
            .map(|page| read_to_string(page).unwrap()),
    );
    let blocks = Vec::from_iter(
        Regex::new("(?s)```rust\n(.*?)```")
            .unwrap()
            .captures_iter(&manual),
    );
    assert!(blocks.len() > 5);
    for block in blocks {
        assert!(known.contains(&bare(&block[1])), "{}", &block[1]);
    }
}
