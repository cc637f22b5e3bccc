//! A catalog's databases, as further schemas of the session's default catalog.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProviderList, SchemaProvider,
};
use datafusion::common::{
    DataFusionError, Result, TableReference, not_impl_datafusion_err, plan_err,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::service::Tables;
use super::terms::TableName;
use crate::async_method::async_method;
use crate::catalog::listing::Listing;
use crate::catalog::paths::{looks_like_a_path, named_tables};
use crate::catalog::unopened::UnopenedTable;
use crate::catalog::weak_session::WeakSession;
use crate::error::{ErrorKind, is_denied};
use crate::plan::Provider;

const CONCURRENT_LISTINGS: usize = 8;
const INFORMATION_SCHEMA: &str = "information_schema";

#[derive(Debug)]
struct Attached {
    tables: Arc<dyn Tables>,
    /// As they were last listed.
    databases: Mutex<Vec<String>>,
    session: WeakSession,
}

/// What one statement has asked of the catalog.
#[derive(Debug, Default)]
struct Fetched {
    /// The tables that the statement names. `None` for one that does not exist.
    opened: HashMap<TableName, Option<Provider>>,
    listed: HashMap<String, Vec<String>>,
}

#[derive(Debug, Clone)]
pub(crate) struct WithDatabases {
    /// The catalog that was here before. Its schemas win over databases of the same names.
    local: Arc<dyn CatalogProvider>,
    attached: Arc<Attached>,
    fetched: Arc<Fetched>,
}

impl WithDatabases {
    pub(super) async fn install(ctx: &SessionContext, tables: Arc<dyn Tables>) -> Result<()> {
        let state = ctx.state();
        let catalogs = named_tables(&state);
        let name = &state.config_options().catalog.default_catalog;
        let Some(local) = catalogs.catalog(name) else {
            return plan_err!("Attaching a catalog needs the session's default catalog to exist");
        };
        // A user may have the right to read some tables, and none to list the databases.
        let databases = match tables.databases().await {
            Err(error) if is_denied(&error) => vec![],
            databases => databases?,
        };
        if local.is::<Self>() {
            return plan_err!("The session has a catalog attached already");
        }
        let attached = Attached {
            tables,
            databases: Mutex::new(databases),
            session: WeakSession(ctx.state_weak_ref()),
        };
        catalogs.register_catalog(
            name.clone(),
            Arc::new(Self {
                local,
                attached: Arc::new(attached),
                fetched: Arc::default(),
            }),
        );
        Ok(())
    }

    fn of(state: &SessionState) -> Option<Self> {
        let catalog =
            named_tables(state).catalog(&state.config_options().catalog.default_catalog)?;
        catalog.downcast_ref::<Self>().cloned()
    }

    /// The catalog's own name for `table`, unless the session has that table or schema itself.
    fn name_of(&self, table: &TableReference, state: &SessionState) -> Option<TableName> {
        let defaults = &state.config_options().catalog;
        let full = table
            .clone()
            .resolve(&defaults.default_catalog, &defaults.default_schema);
        let is_local = self.local.schema(&full.schema).is_some_and(|local| {
            table.schema().is_none()
                || local.table_exist(&full.table)
                || !self.is_known(&full.schema)
        });
        (*full.catalog == defaults.default_catalog
            && *full.schema != *INFORMATION_SCHEMA
            && !is_local
            && !looks_like_a_path(&full.table))
        .then(|| TableName {
            database: full.schema.to_string(),
            table: full.table.to_string(),
        })
    }

    fn is_known(&self, database: &str) -> bool {
        self.attached
            .databases
            .lock()
            .iter()
            .any(|known| known == database)
            || self
                .fetched
                .opened
                .keys()
                .any(|name| name.database == database)
    }

    pub(crate) fn is_asked_for(table: &TableReference, state: &SessionState) -> bool {
        Self::of(state).is_some_and(|this| this.name_of(table, state).is_some())
    }

    /// Fails if `table` is in one of the catalog's databases.
    pub(in crate::catalog) fn check_outside(
        table: &TableReference,
        state: &SessionState,
    ) -> Result<()> {
        let name = Self::of(state).and_then(|this| {
            this.name_of(table, state)
                .filter(|name| this.is_known(&name.database))
        });
        name.map_or(Ok(()), |name| Err(read_only(&name.database)))
    }

    /// The catalogs for one statement, in which its `tables` are open and the names for its `listing` are known.
    pub(in crate::catalog) async fn for_statement(
        state: &SessionState,
        tables: &[TableReference],
        listing: &Listing,
    ) -> Result<Arc<dyn CatalogProviderList>> {
        let catalogs = named_tables(state);
        let Some(mut this) = Self::of(state) else {
            return Ok(catalogs);
        };
        let service = Arc::clone(&this.attached.tables);
        let names = Vec::from_iter(tables.iter().filter_map(|table| this.name_of(table, state)));
        let open = async |name: TableName| {
            Ok::<_, DataFusionError>((name.clone(), service.open(name, state).await?))
        };
        let opening = names.into_iter().map(|name| open(name).boxed());
        let opened = try_join_all(Vec::from_iter(opening))
            .await?
            .into_iter()
            .collect();
        let mut databases = vec![];
        if *listing != Listing::Nothing {
            databases = service.databases().await?;
            this.attached.databases.lock().clone_from(&databases);
        }
        databases.retain(|database| {
            *listing == Listing::AllTables || *listing == Listing::TablesIn(database.clone())
        });
        let list = |database: String| {
            let service = Arc::clone(&service);
            async move {
                match service.names(&database).await {
                    Err(error) if is_denied(&error) && *listing == Listing::AllTables => {
                        Ok((database, vec![]))
                    }
                    names => Ok::<_, DataFusionError>((database, names?)),
                }
            }
        };
        let listed = stream::iter(databases)
            .map(list)
            .buffer_unordered(CONCURRENT_LISTINGS)
            .try_collect()
            .await?;
        this.fetched = Arc::new(Fetched { opened, listed });

        let copy = MemoryCatalogProviderList::new();
        for name in catalogs.catalog_names() {
            catalogs
                .catalog(&name)
                .and_then(|catalog| copy.register_catalog(name, catalog));
        }
        copy.register_catalog(
            state.config_options().catalog.default_catalog.clone(),
            Arc::new(this),
        );
        Ok(Arc::new(copy))
    }
}

fn read_only(database: &str) -> DataFusionError {
    ErrorKind::Unsupported.at(
        database,
        not_impl_datafusion_err!(
            "'{database}' is a database of a catalog, which is read-only here"
        ),
    )
}

impl CatalogProvider for WithDatabases {
    fn schema_names(&self) -> Vec<String> {
        let opened = self
            .fetched
            .opened
            .iter()
            .filter(|(_, table)| table.is_some())
            .map(|(name, _)| name.database.clone());
        let databases = self
            .attached
            .databases
            .lock()
            .clone()
            .into_iter()
            .chain(opened);
        BTreeSet::from_iter(databases.chain(self.local.schema_names()))
            .into_iter()
            .collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let is_used = self.fetched.listed.contains_key(name)
            || self
                .fetched
                .opened
                .keys()
                .any(|table| table.database == name);
        match self.local.schema(name) {
            Some(local) if !is_used => Some(local),
            local => self.is_known(name).then(|| {
                Arc::new(Database {
                    name: name.to_owned(),
                    local,
                    catalog: self.clone(),
                }) as _
            }),
        }
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.local.register_schema(name, schema)
    }

    fn deregister_schema(
        &self,
        name: &str,
        cascade: bool,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        match self.local.schema(name).is_none() && self.is_known(name) {
            true => Err(read_only(name)),
            false => self.local.deregister_schema(name, cascade),
        }
    }
}

#[derive(Debug)]
struct Database {
    name: String,
    /// The session's own schema of this name, which comes first.
    local: Option<Arc<dyn SchemaProvider>>,
    catalog: WithDatabases,
}

impl Database {
    async fn find_table(&self, table: &str) -> Result<Option<Provider>> {
        let (
            Attached {
                tables, session, ..
            },
            fetched,
        ) = (&*self.catalog.attached, &self.catalog.fetched);
        let name = TableName {
            database: self.name.clone(),
            table: table.to_owned(),
        };
        let is_listed = fetched
            .listed
            .get(&self.name)
            .is_some_and(|names| names.contains(&name.table));
        match (fetched.opened.get(&name), &self.local) {
            (Some(Some(opened)), _) => Ok(Some(Arc::clone(opened))),
            (_, Some(local)) if !is_listed || local.table_exist(table) => local.table(table).await,
            (Some(None), _) => Ok(None),
            _ if looks_like_a_path(table) || table.contains(" AS OF ") => Ok(None),
            // `information_schema` asks for every table, and gives up at the first error.
            _ => match tables.open(name, &session.state()?).await {
                Err(error) if is_listed => Ok(Some(Arc::new(UnopenedTable(Arc::new(error))))),
                outcome => outcome,
            },
        }
    }

    async fn type_of(&self, _table: &str) -> Result<Option<TableType>> {
        Ok(Some(TableType::Base))
    }
}

impl SchemaProvider for Database {
    /// Only those that the statement has asked for, so that `SHOW COLUMNS` opens no other.
    fn table_names(&self) -> Vec<String> {
        let Fetched { opened, listed } = &*self.catalog.fetched;
        let opened = opened
            .iter()
            .filter(|(name, table)| name.database == self.name && table.is_some());
        let names = opened
            .map(|(name, _)| &name.table)
            .chain(listed.get(&self.name).into_iter().flatten())
            .cloned();
        BTreeSet::from_iter(names.chain(self.local.iter().flat_map(|local| local.table_names())))
            .into_iter()
            .collect()
    }

    async_method! {
        fn table<'n>(name: &'n str) -> Result<Option<Provider>>,
        for Database => find_table
    }

    async_method! {
        fn table_type<'n>(name: &'n str) -> Result<Option<TableType>>,
        for Database => type_of
    }

    fn register_table(&self, _name: String, _table: Provider) -> Result<Option<Provider>> {
        Err(read_only(&self.name))
    }

    fn deregister_table(&self, _name: &str) -> Result<Option<Provider>> {
        Err(read_only(&self.name))
    }

    fn table_exist(&self, table: &str) -> bool {
        self.table_names().iter().any(|known| known == table)
    }
}
