//! `CREATE EXTERNAL TABLE`: our table for a partitioned location, the stock one otherwise.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Constraint, Constraints, Result, config_datafusion_err, config_err};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use object_store::ObjectStoreExt;

use crate::PartitionedListingOptions;
use crate::layout::Location;
use crate::table::{Declaration, Survey};

pub(super) fn install(factories: &mut HashMap<String, Arc<dyn TableProviderFactory>>) {
    for file_type in ["PARQUET", "CSV", "JSON", "NDJSON"] {
        let stock = factories
            .remove(file_type)
            .unwrap_or_else(|| Arc::new(DefaultTableFactory::new()));
        // Factories cannot be downcast, so ours is known by how it prints.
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
        let Some(survey) = survey_if_ours(session, command).await? else {
            if let Some(option) = command.options.keys().find(|key| key.starts_with("dpp.")) {
                return config_err!(
                    "The table option '{option}' needs one directory as the location, and no \
                     WITH ORDER or UNBOUNDED clause"
                );
            }
            return self.stock.create(session, command).await;
        };
        let mut table = survey.into_table(session).await?;
        table.declaration = Declaration {
            sql: command.definition.clone(),
            constraints: renumbered_constraints(command, &table),
            column_defaults: command.column_defaults.clone(),
        };
        Ok(Arc::new(table))
    }
}

async fn survey_if_ours(
    session: &dyn Session,
    command: &CreateExternalTable,
) -> Result<Option<Survey>> {
    let [url] = command.locations.as_slice() else {
        return Ok(None);
    };
    // Our scans promise no order, and end.
    let can_honour = !command.unbounded && !command.temporary && command.order_exprs.is_empty();
    let is_asked_for = !command.table_partition_cols.is_empty()
        || command.options.keys().any(|key| key.starts_with("dpp."));
    let may_infer = session
        .config_options()
        .execution
        .listing_table_factory_infer_partitions;
    let Ok(location) = Location::parse(url) else {
        return Ok(None);
    };
    let Some(options) =
        options_of(session, command)?.filter(|_| can_honour && (is_asked_for || may_infer))
    else {
        return Ok(None);
    };
    if !location.url().is_collection() {
        let store = location.store(session.runtime_env())?;
        if store
            .head(location.root())
            .await
            .is_ok_and(|object| object.size > 0)
        {
            return Ok(None);
        }
    }

    let survey = Survey::take(session, url, options).await?;
    let is_partitioned = !survey.keys().is_empty();
    // Stock DataFusion would make a table of no columns from a mistyped location.
    let is_missing = !survey.found_data() && command.schema.fields().is_empty();
    Ok((is_asked_for || is_partitioned || is_missing).then_some(survey))
}

/// `None` if the session cannot tell us the file format.
fn options_of(
    session: &dyn Session,
    command: &CreateExternalTable,
) -> Result<Option<PartitionedListingOptions>> {
    let state = session.as_any().downcast_ref::<SessionState>();
    let file_type = command.file_type.to_lowercase().replace("ndjson", "json");
    let Some(factory) = state.and_then(|state| state.get_file_format_factory(&file_type)) else {
        return Ok(None);
    };
    let (ours, theirs): (HashMap<_, _>, _) =
        (command.options.clone().into_iter()).partition(|(key, _)| key.starts_with("dpp."));
    let mut options = PartitionedListingOptions::new(factory.create(session, &theirs)?);
    for (key, value) in ours {
        let flag = || {
            let parsed = value.to_ascii_lowercase().parse();
            parsed
                .map_err(|_| config_datafusion_err!("'{key}' must be true or false, not '{value}'"))
        };
        options = match key.as_str() {
            "dpp.file_extension" => options.with_file_extension(&value),
            "dpp.merge_schemas" => options.with_merge_schemas(flag()?),
            "dpp.skip_stray_files" => options.with_skip_stray_files(flag()?),
            _ => {
                return config_err!(
                    "'{key}' is not a table option; choose from dpp.file_extension, \
                     dpp.merge_schemas, dpp.skip_stray_files"
                );
            }
        };
    }
    if !command.schema.fields().is_empty() {
        options = options.with_schema(Arc::clone(command.schema.inner()));
    }
    if !command.table_partition_cols.is_empty() {
        let normalize = session
            .config_options()
            .sql_parser
            .enable_ident_normalization;
        let names = command
            .table_partition_cols
            .iter()
            .map(|name| identifier(name, normalize));
        options = options.with_table_partition_names(names.collect());
    }
    Ok(Some(options))
}

/// The parser hands over the names in `PARTITIONED BY` as they were typed, quotes and all.
fn identifier(typed: &str, normalize: bool) -> String {
    for quote in ["\"", "`", "'"] {
        if let Some(inner) = typed
            .strip_prefix(quote)
            .and_then(|rest| rest.strip_suffix(quote))
        {
            return inner.replace(&quote.repeat(2), quote);
        }
    }
    if normalize {
        typed.to_ascii_lowercase()
    } else {
        typed.to_owned()
    }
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
