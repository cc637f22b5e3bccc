//! Replaces a session's stock `ListingTable`s with ours.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::{ConfigOptions, HIVE_DEFAULT_PARTITION_NAME};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::prelude::SessionContext;

use crate::index::PartitionedListingOptions;
use crate::plan::Provider;
use crate::table::{Declaration, PartitionedListingTable};

/// What [`convert_listing_tables`](crate::SessionContextExt::convert_listing_tables) did with one
/// `ListingTable`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// The table's full name.
    pub table: TableReference,
    /// Why it was left as it was. `None` if it was converted.
    pub kept_because: Option<String>,
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kept_because {
            None => write!(f, "{}: converted", self.table),
            Some(reason) => write!(f, "{}: kept, because {reason}", self.table),
        }
    }
}

pub(crate) async fn convert_all(ctx: &SessionContext) -> Result<Vec<Conversion>> {
    let (state, mut conversions) = (ctx.state(), vec![]);
    for table in all_tables(ctx) {
        let Ok(provider) = ctx.table_provider(table.clone()).await else {
            continue;
        };
        let Some(stock) = provider.downcast_ref::<ListingTable>() else {
            continue;
        };
        let outcome = match obstacle(stock, state.config_options()) {
            Some(obstacle) => Err(obstacle.to_owned()),
            None => {
                let replaced =
                    async { replace(ctx, &table, Arc::new(convert(stock, &state).await?)) };
                replaced
                    .await
                    .map_err(|error| format!("it failed to open: {}", error.strip_backtrace()))
            }
        };
        conversions.push(Conversion {
            table,
            kept_because: outcome.err(),
        });
    }
    Ok(conversions)
}

fn all_tables(ctx: &SessionContext) -> Vec<TableReference> {
    let mut tables = vec![];
    for catalog_name in ctx.catalog_names() {
        let Some(catalog) = ctx.catalog(&catalog_name) else {
            continue;
        };
        for schema_name in catalog.schema_names() {
            let names = catalog
                .schema(&schema_name)
                .map_or(vec![], |schema| schema.table_names());
            let full = |name: String| TableReference::full(&*catalog_name, &*schema_name, name);
            tables.extend(names.into_iter().map(full));
        }
    }
    tables.sort();
    tables
}

fn obstacle(stock: &ListingTable, config: &ConfigOptions) -> Option<&'static str> {
    let options = stock.options();
    if options.table_partition_cols.is_empty() {
        Some("it has no partition columns")
    } else if config.execution.listing_table_hive_default_partition_name
        != HIVE_DEFAULT_PARTITION_NAME
    {
        Some("the session has its own name for the NULL partition")
    } else if stock.table_paths().len() != 1 {
        Some("it has several locations")
    } else if !options.file_sort_order.is_empty() || options.output_partitioning.is_some() {
        Some("it promises an order or a partitioning of its rows")
    } else {
        ending(stock)
            .is_none()
            .then_some("its glob is more than a file ending")
    }
}

/// The ending by which the table chooses files. On a disk, SQL gives it as a glob.
fn ending(stock: &ListingTable) -> Option<&str> {
    let extension = stock.options().file_extension.as_str();
    let Some(glob) = stock.table_paths().first()?.get_glob() else {
        return Some(extension);
    };
    let ending = glob.as_str().strip_prefix('*')?;
    (!ending.contains(['*', '?', '[', '/']) && ending.ends_with(extension)).then_some(ending)
}

async fn convert(stock: &ListingTable, session: &dyn Session) -> Result<PartitionedListingTable> {
    let schema = stock.schema();
    // A stock table passes over stray files, and by default over plain subfolders.
    let mut options = PartitionedListingOptions::new(Arc::clone(&stock.options().format))
        .with_schema(Arc::clone(&schema))
        .with_table_partition_cols(stock.options().table_partition_cols.clone())
        .with_file_extension(ending(stock).unwrap_or_default())
        .with_skip_stray_files(true);
    options.choice.skip_subfolders = session
        .config_options()
        .execution
        .listing_table_ignore_subdirectory;
    let url = stock.table_paths()[0].as_str().replace('*', "%2A");
    let mut table = PartitionedListingTable::open_with_options(session, url, options).await?;
    let names = |table: &dyn TableProvider| {
        Vec::from_iter(table.schema().fields().iter().map(|f| f.name().clone()))
    };
    if names(&table) != names(stock) {
        return plan_err!("Its columns would change, since a partition column is in its files too");
    }
    let default = |name: String| Some((name.clone(), stock.get_column_default(&name)?.clone()));
    table.declaration = Declaration {
        sql: stock.get_table_definition().map(str::to_owned),
        constraints: stock.constraints().cloned().unwrap_or_default(),
        column_defaults: names(stock).into_iter().filter_map(default).collect(),
        order: vec![],
    };
    Ok(table)
}

/// Puts the old table back if its schema refuses the new one.
fn replace(ctx: &SessionContext, name: &TableReference, table: Provider) -> Result<()> {
    let old = ctx.deregister_table(name.clone())?;
    let outcome = ctx.register_table(name.clone(), table);
    if let (Err(_), Some(old)) = (&outcome, old) {
        ctx.register_table(name.clone(), old)?;
    }
    outcome.map(drop)
}
