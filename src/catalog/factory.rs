//! `CREATE EXTERNAL TABLE`, which makes our table of Parquet, CSV or JSON unless it is `UNBOUNDED` or `TEMPORARY`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Constraint, Constraints, Result};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::logical_expr::CreateExternalTable;
use futures::future::try_join_all;

use super::several_locations::SeveralLocations;
use super::sql_options::{format_of, options_of};
use crate::async_method::async_method;
use crate::index::PartitionedListingOptions;
use crate::plan::Provider;
use crate::table::{Declaration, PartitionedListingTable};

pub(crate) fn install_table_factories(
    factories: &mut HashMap<String, Arc<dyn TableProviderFactory>>,
) {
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

impl PartitionedTableFactory {
    async fn create_table(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Provider> {
        let is_of_files = !command.unbounded && !command.temporary;
        let Some(format) = format_of(session, command)?.filter(|_| is_of_files) else {
            return self.stock.create(session, command).await;
        };
        let options = options_of(session, command, &format)?;
        let opening = command
            .locations
            .iter()
            .map(|url| open(session, command, url, options.clone()));
        let tables = try_join_all(Vec::from_iter(opening)).await?;
        Ok(match <[_; 1]>::try_from(tables) {
            Ok([table]) => Arc::new(table),
            Err(tables) => Arc::new(SeveralLocations::try_new(
                tables,
                command.definition.clone(),
            )?),
        })
    }
}

impl TableProviderFactory for PartitionedTableFactory {
    async_method! {
        fn create<'s, 'c>(session: &'s dyn Session, command: &'c CreateExternalTable) -> Result<Provider>,
        for PartitionedTableFactory => create_table
    }
}

async fn open(
    session: &dyn Session,
    command: &CreateExternalTable,
    url: &str,
    mut options: PartitionedListingOptions,
) -> Result<PartitionedListingTable> {
    let is_plain = command.table_partition_cols.is_empty()
        && !command.options.keys().any(|key| key.starts_with("dpp."));
    if is_plain
        && !session
            .config_options()
            .execution
            .listing_table_factory_infer_partitions
    {
        options = options.with_table_partition_names(vec![]);
    }
    options.is_plain_statement = is_plain;
    let mut table = PartitionedListingTable::open_with_options(session, url, options).await?;
    table.declaration = Declaration {
        sql: command.definition.clone(),
        constraints: renumbered_constraints(command, &table),
        column_defaults: command.column_defaults.clone(),
        order: command.order_exprs.first().cloned().unwrap_or_default(),
    };
    Ok(table)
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
