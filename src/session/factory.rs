//! `CREATE EXTERNAL TABLE`: our table where it reads better than the stock one, else that one.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Constraint, Constraints, Result, config_err, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::logical_expr::CreateExternalTable;
use futures::future::{try_join, try_join_all};

use super::sql_options::{IGNORE_TABLE_FORMAT, MERGE_SCHEMAS, flag, format_of, options_of};
use crate::format;
use crate::hive::{
    Declaration, PartitionedListingOptions, PartitionedListingTable, SampledTable,
    check_table_format,
};
use crate::layout::Location;

pub(super) fn install(factories: &mut HashMap<String, Arc<dyn TableProviderFactory>>) {
    for file_type in ["PARQUET", "CSV", "JSON", "NDJSON"] {
        let stock = factories
            .remove(file_type)
            .unwrap_or_else(|| Arc::new(DefaultTableFactory::new()));
        // Unlike rules, factories cannot be downcast, so ours is known by how it prints.
        let is_ours = format!("{stock:?}").starts_with(stringify!(PartitionedTableFactory));
        let factory = if is_ours {
            stock
        } else {
            Arc::new(PartitionedTableFactory { stock })
        };
        factories.insert(file_type.to_owned(), factory);
    }
}

#[derive(Debug)]
struct PartitionedTableFactory {
    stock: Arc<dyn TableProviderFactory>,
}

#[async_trait]
impl TableProviderFactory for PartitionedTableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let Some(format) = format_of(session, command)?.filter(|_| can_honour(session, command))
        else {
            return self.create_unsampled(session, command).await;
        };
        let (url, mut options) = (
            &command.locations[0],
            options_of(session, command, &format)?,
        );
        if is_stock_pattern(&Location::parse(url)?) {
            options.choice.glob_finds_hidden_files = true;
            // Over such a pattern, a stock table adds no column to declared ones.
            if !command.schema.fields().is_empty() && !is_asked_for(command) {
                options = options.with_table_partition_names(vec![]);
            }
        }
        let mut sampled = SampledTable::find(session, url, options).await?;
        if !is_asked_for(command) && !reads_better(&sampled, &format, command) {
            return self.stock.create(session, command).await;
        }
        sampled.options.text.stands_in_for_stock = !is_asked_for(command)
            && (sampled.sample.keys().is_empty() || sampled.layout.location.glob().is_some());
        if is_stock_pattern(&sampled.layout.location) {
            // Its columns stay what the stock table made them.
            let keys = DataType::Dictionary(Box::new(DataType::UInt16), Box::new(DataType::Utf8));
            sampled.options.default_partition_type = Some(keys);
            if !command.options.contains_key(MERGE_SCHEMAS) {
                sampled.options = sampled.options.with_merge_schemas(true);
            }
        }
        let mut table = PartitionedListingTable::from_sample(session, sampled).await?;
        table.declaration = Declaration {
            sql: command.definition.clone(),
            constraints: renumbered_constraints(command, &table),
            column_defaults: command.column_defaults.clone(),
        };
        Ok(Arc::new(table))
    }
}

impl PartitionedTableFactory {
    /// A stock table, unless a location turns out to be of a table format.
    async fn create_unsampled(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut command = command.clone();
        let ignore = command.options.remove(IGNORE_TABLE_FORMAT);
        let is_checked = !command.unbounded
            && !ignore.map_or(Ok(false), |value| flag(IGNORE_TABLE_FORMAT, &value))?;
        if let Some(option) = command.options.keys().find(|key| key.starts_with("dpp.")) {
            return config_err!(
                "The table option '{option}' needs one location, and no WITH ORDER or UNBOUNDED clause"
            );
        }
        for url in command.locations.iter().filter(|_| !command.unbounded) {
            check_pattern_for_stock(session, url).await?;
        }
        let locations = command.locations.iter().filter(|_| is_checked);
        let checks: Vec<_> = locations
            .map(|url| check_table_format(session, url))
            .collect();
        Ok(
            try_join(try_join_all(checks), self.stock.create(session, &command))
                .await?
                .1,
        )
    }
}

/// Fails for a glob of which a stock table would silently read too little.
async fn check_pattern_for_stock(session: &dyn Session, url: &str) -> Result<()> {
    let location = Location::parse(url)?;
    let Some(glob) = location.glob() else {
        return Ok(());
    };
    let skips_folders = session
        .config_options()
        .execution
        .listing_table_ignore_subdirectory;
    if !location.is_local()
        || (skips_folders && (glob.spans_any_depth() || !glob.is_for_file_names()))
    {
        return plan_err!(
            "The pattern {location} needs to be the only location, with no WITH ORDER clause"
        );
    }
    let options = PartitionedListingOptions::default()
        .with_table_partition_names(vec![])
        .with_ignore_table_format(true);
    match skips_folders
        && SampledTable::find(session, url, options)
            .await?
            .sample
            .is_empty()
    {
        true => Err(location.nothing_found()),
        false => Ok(()),
    }
}

fn is_asked_for(command: &CreateExternalTable) -> bool {
    !command.table_partition_cols.is_empty()
        || command.options.keys().any(|key| key.starts_with("dpp."))
}

fn can_honour(session: &dyn Session, command: &CreateExternalTable) -> bool {
    let [url] = command.locations.as_slice() else {
        return false;
    };
    let Ok(location) = Location::parse(url) else {
        return false;
    };
    let execution = &session.config_options().execution;
    // With that setting off, a stock table matches the pattern against whole paths.
    let means_otherwise =
        is_stock_pattern(&location) && !execution.listing_table_ignore_subdirectory;
    // Our scans promise no order, and end.
    !command.unbounded
        && !command.temporary
        && command.order_exprs.is_empty()
        && !means_otherwise
        && (is_asked_for(command) || execution.listing_table_factory_infer_partitions)
}

/// Whether the location is a glob that a stock table can read, such as `sales/*.parquet`.
fn is_stock_pattern(location: &Location) -> bool {
    location.is_local() && location.glob().is_some_and(|glob| glob.is_for_file_names())
}

fn reads_better(
    sampled: &SampledTable,
    format: &Arc<dyn FileFormat>,
    command: &CreateExternalTable,
) -> bool {
    let (location, is_inferred) = (&sampled.layout.location, command.schema.fields().is_empty());
    if sampled.sample.is_empty() {
        // Stock DataFusion would make a table of no columns from a mistyped location.
        return is_inferred || location.glob().is_some();
    }
    let (has_files, has_folders, has_uploads) = sampled.sample.root_contents();
    // A stock table does not look into plain folders.
    if !sampled.sample.keys().is_empty()
        || !has_files
        || location
            .glob()
            .is_some_and(|glob| glob.spans_any_depth() || !is_stock_pattern(location))
    {
        return true;
    }
    // To keep its choice of files: on a disk it infers from, and reads, those named for the format.
    let (are_all_named, is_any_named) = sampled.names_for(format);
    let chooses_by_name = is_inferred && location.is_local() && is_any_named && !are_all_named;
    !has_folders && !chooses_by_name && (has_uploads || format::for_stock_format(format).is_text())
}

/// Constraints name columns by position, and partition columns have moved to the end.
fn renumbered_constraints(command: &CreateExternalTable, table: &dyn TableProvider) -> Constraints {
    let schema = table.schema();
    let renumber = |positions: &[usize]| -> Option<Vec<usize>> {
        let position = |at: &usize| {
            schema
                .index_of(command.schema.fields().get(*at)?.name())
                .ok()
        };
        positions.iter().map(position).collect()
    };
    let constraints = command
        .constraints
        .iter()
        .filter_map(|constraint| match constraint {
            Constraint::PrimaryKey(columns) => renumber(columns).map(Constraint::PrimaryKey),
            Constraint::Unique(columns) => renumber(columns).map(Constraint::Unique),
        });
    Constraints::new_unverified(constraints.collect())
}
