//! Opens the tables that one statement names, concurrently.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, SchemaProvider, UrlTableFactory};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use futures::future::try_join_all;

#[cfg(feature = "catalogs")]
use super::external::WithDatabases;
use super::fallback::WithFallback;
use super::lake::Lake;
use super::listing::Listing;
use super::paths::{are_paths_enabled, named_tables, open_path};
use super::unopened::UnopenedTable;
use crate::plan::Provider;

type Catalogs = Arc<dyn CatalogProviderList>;

#[derive(Debug, Clone)]
pub(crate) struct OpenTable {
    /// The statement's name for the table.
    pub(crate) name: TableReference,
    pub(crate) table: Provider,
    /// The schema that has the table, and the name that it has there. A path has neither.
    pub(crate) home: Option<(Arc<dyn SchemaProvider>, String)>,
}

impl OpenTable {
    /// Puts `successor` in the table's place, for later statements too.
    pub(crate) fn replace(&mut self, successor: Provider) -> Result<()> {
        let old = std::mem::replace(&mut self.table, Arc::clone(&successor));
        if let Some((schema, name)) = &self.home
            && let Some(current) = schema.deregister_table(name)?
        {
            // Another thread may have replaced the table in the meantime.
            let is_unchanged = Arc::ptr_eq(&current, &old);
            schema.register_table(name.clone(), if is_unchanged { successor } else { current })?;
        }
        Ok(())
    }
}

/// Opens each of the `names` that exists. Also returns the catalogs for the statement, which know the names of its
/// `listing`. Fails if a table that the statement has `made_or_dropped` is in a read-only catalog.
#[cfg_attr(not(feature = "catalogs"), expect(unused_variables))]
pub(crate) async fn open_tables(
    state: &SessionState,
    names: Vec<TableReference>,
    made_or_dropped: &[TableReference],
    listing: &Listing,
) -> Result<(Catalogs, Vec<OpenTable>)> {
    let named = named_tables(state);
    if *listing != Listing::Nothing
        && let Some(catalog) = named.catalog(&state.config_options().catalog.default_catalog)
        && let Some(schema) = catalog.schema(&state.config_options().catalog.default_schema)
        && let Some(lake) = schema.downcast_ref::<Lake>()
    {
        lake.list(state.runtime_env()).await?;
    }
    #[cfg(not(feature = "catalogs"))]
    let opened = open_all(state, &named, names).await?;
    #[cfg(feature = "catalogs")]
    let (named, opened) = {
        (made_or_dropped.iter()).try_for_each(|name| WithDatabases::check_outside(name, state))?;
        let is_external = |name: &TableReference| WithDatabases::is_asked_for(name, state);
        let (external, local): (Vec<_>, _) = names.into_iter().partition(is_external);
        let fetching = WithDatabases::for_statement(state, &external, listing);
        let (named, mut opened) = futures::try_join!(fetching, open_all(state, &named, local))?;
        opened.extend(open_all(state, &named, external).await?);
        (named, opened)
    };
    Ok((named, opened))
}

async fn open_all(
    state: &SessionState,
    catalogs: &Catalogs,
    names: Vec<TableReference>,
) -> Result<Vec<OpenTable>> {
    let opened = try_join_all(names.into_iter().map(|name| open(state, catalogs, name))).await?;
    Ok(opened.into_iter().flatten().collect())
}

async fn open(
    state: &SessionState,
    catalogs: &Catalogs,
    name: TableReference,
) -> Result<Option<OpenTable>> {
    let defaults = &state.config_options().catalog;
    let full = name
        .clone()
        .resolve(&defaults.default_catalog, &defaults.default_schema);
    let catalog = catalogs.catalog(&full.catalog);
    let Some(schema) = catalog.and_then(|catalog| catalog.schema(&full.schema)) else {
        return Ok(None);
    };
    let lake = schema.downcast_ref::<Lake>();
    let registered = match lake {
        Some(lake) => lake.table_for(name.table(), Some(state)).await?,
        None => schema.table(name.table()).await?,
    };
    let (table, home) = match registered {
        Some(table) => {
            UnopenedTable::check(table.as_ref())?;
            let spelling = lake.and_then(|lake| lake.spelling(name.table()));
            (
                Some(table),
                Some((schema, spelling.unwrap_or_else(|| name.table().to_owned()))),
            )
        }
        None if are_paths_enabled(state) => (open_path(state, name.table()).await?, None),
        None => (None, None),
    };
    Ok(table.map(|table| OpenTable { name, table, home }))
}

/// The table that `command` would make, for one statement.
pub(crate) async fn open_unnamed(
    state: &SessionState,
    command: CreateExternalTable,
) -> Result<OpenTable> {
    let factory = state.table_factories().get(&command.file_type);
    let Some(factory) = factory.filter(|_| are_paths_enabled(state)) else {
        return plan_err!(
            "Paths are turned off in this session, and with them the functions that read files"
        );
    };
    let table = factory.create(state, &command).await?;
    Ok(OpenTable {
        name: command.name,
        table,
        home: None,
    })
}

/// Whether the default catalog has a schema of this `name`.
pub(crate) async fn has_schema(state: &SessionState, name: &str) -> Result<bool> {
    let (catalogs, _) = open_tables(state, vec![], &[], &Listing::Databases).await?;
    let catalog = catalogs.catalog(&state.config_options().catalog.default_catalog);
    Ok(catalog.is_some_and(|catalog| catalog.schema_names().iter().any(|known| known == name)))
}

/// The `named` catalogs, and beside them the `tables` that only one statement has: paths and earlier versions.
pub(crate) fn with_unregistered(named: Catalogs, tables: &[OpenTable]) -> Catalogs {
    let homeless = tables.iter().filter(|open| open.home.is_none());
    let homeless = homeless.map(|open| (open.name.table().to_owned(), Arc::clone(&open.table)));
    let fallback = Arc::new(Unregistered(homeless.collect()));
    Arc::new(WithFallback { named, fallback })
}

#[derive(Debug)]
struct Unregistered(HashMap<String, Provider>);

#[async_trait]
impl UrlTableFactory for Unregistered {
    async fn try_new(&self, name: &str) -> Result<Option<Provider>> {
        Ok(self.0.get(name).cloned())
    }
}
