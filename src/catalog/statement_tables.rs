//! Opens all the tables of a statement before it is planned.
//!
//! DataFusion's planner would open them one by one, and could tell them nothing of the statement. Here they
//! open concurrently, with the statement's own state, and the planner gets a catalog that has them ready.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, SchemaProvider, TableProvider, UrlTableFactory};
use datafusion::common::{Result, TableReference, not_impl_datafusion_err, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor, Visitor};
use futures::future::try_join_all;

#[cfg(feature = "catalogs")]
use super::external::WithDatabases;
use super::fallback::WithFallback;
use super::lake::Lake;
use super::paths::{are_paths_enabled, named_tables, open_path};
use super::show::expand_show;
use super::syntax::visit;
use super::time_travel::{TimeTravel, name_versions};
use super::unopened::UnopenedTable;
use crate::error::ErrorKind;
use crate::table::{PartitionedListingTable, PartitionsFunction};

type Table = Arc<dyn TableProvider>;

pub(super) struct StatementTables {
    /// The statement's state, whose catalog has the tables below, and opens no path by itself.
    pub(super) state: SessionState,
    pub(super) tables: Vec<Table>,
}

/// The tables that only one statement has, by its names for them: paths, and earlier versions.
#[derive(Debug, Default)]
struct Unregistered(HashMap<String, Table>);

#[async_trait]
impl UrlTableFactory for Unregistered {
    async fn try_new(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.0.get(name).cloned())
    }
}

impl StatementTables {
    pub(super) async fn open(mut state: SessionState, statement: &mut Statement) -> Result<Self> {
        #[cfg_attr(not(feature = "catalogs"), expect(unused_variables))]
        let listing = expand_show(statement, &state)?;
        let mut references = references(&state, statement)?;
        let travels = name_versions(statement, state.config_options())?;
        // A table that the statement makes or drops need not open as it is now.
        let own = made_or_dropped(statement);
        references.retain(|name| !own.contains(name) || travels.iter().any(|t| t.table == *name));
        let named = named_tables(&state);
        #[cfg(not(feature = "catalogs"))]
        let opened = open_all(&state, named.as_ref(), references).await?;
        #[cfg(feature = "catalogs")]
        let (named, opened) = {
            own.iter()
                .try_for_each(|name| WithDatabases::check_outside(name, &state))?;
            let (external, local): (Vec<_>, _) = references
                .into_iter()
                .partition(|name| WithDatabases::is_asked_for(name, &state));
            let fetching = WithDatabases::for_statement(&state, &external, &listing);
            let (named, mut opened) =
                futures::try_join!(fetching, open_all(&state, named.as_ref(), local))?;
            opened.extend(open_all(&state, named.as_ref(), external).await?);
            (named, opened)
        };

        let (mut tables, mut unregistered) = (HashMap::new(), Unregistered::default());
        for (name, opened) in opened {
            let Some((table, is_registered)) = opened else {
                continue;
            };
            if !is_registered {
                unregistered
                    .0
                    .insert(name.table().to_owned(), Arc::clone(&table));
            }
            tables.insert(name, table);
        }
        let earlier = travels
            .iter()
            .map(|travel| earlier_version(&state, tables.get(&travel.table), travel));
        let earlier = try_join_all(Vec::from_iter(earlier)).await?;
        unregistered
            .0
            .extend(travels.into_iter().map(|travel| travel.name).zip(earlier));

        let fallback = Arc::new(unregistered);
        state.register_catalog_list(Arc::new(WithFallback { named, fallback }));
        let tables = tables.into_values().collect();
        Ok(Self { state, tables })
    }
}

/// The tables that `statement` names.
fn references(state: &SessionState, statement: &Statement) -> Result<Vec<TableReference>> {
    let mut references = state.resolve_table_references(statement)?;
    let arguments = arguments_of_partitions(statement);
    references.extend(
        arguments
            .iter()
            .map(|name| PartitionsFunction::reference(name, state)),
    );
    references.sort();
    references.dedup();
    Ok(references)
}

async fn open_all(
    state: &SessionState,
    catalogs: &dyn CatalogProviderList,
    names: Vec<TableReference>,
) -> Result<Vec<(TableReference, Option<(Table, bool)>)>> {
    let opened = try_join_all(names.iter().map(|name| open(state, catalogs, name))).await?;
    Ok(names.into_iter().zip(opened).collect())
}

/// The table `name`, and whether a schema has it. If none does, it is a path.
async fn open(
    state: &SessionState,
    catalogs: &dyn CatalogProviderList,
    name: &TableReference,
) -> Result<Option<(Table, bool)>> {
    let defaults = &state.config_options().catalog;
    let full = name
        .clone()
        .resolve(&defaults.default_catalog, &defaults.default_schema);
    let catalog = catalogs.catalog(&full.catalog);
    let Some(schema) = catalog.and_then(|catalog| catalog.schema(&full.schema)) else {
        return Ok(None);
    };
    let registered = match schema.downcast_ref::<Lake>() {
        Some(lake) => lake.table_for(name.table(), Some(state)).await?,
        None => schema.table(name.table()).await?,
    };
    Ok(match registered {
        Some(table) => {
            UnopenedTable::check(table.as_ref())?;
            let spelling = schema
                .downcast_ref::<Lake>()
                .and_then(|lake| lake.spelling(name.table()));
            Some((
                up_to_date(
                    table,
                    spelling.as_deref().unwrap_or(name.table()),
                    schema.as_ref(),
                    state,
                )
                .await?,
                true,
            ))
        }
        None if are_paths_enabled(state) => open_path(state, name.table())
            .await?
            .map(|table| (table, false)),
        None => None,
    })
}

/// `table`, or its successor in `schema` if it is now known to have other columns.
async fn up_to_date(
    table: Table,
    name: &str,
    schema: &dyn SchemaProvider,
    state: &SessionState,
) -> Result<Table> {
    let Some(ours) = table.downcast_ref::<PartitionedListingTable>() else {
        return Ok(table);
    };
    let Some(successor) = ours.reopen(state).await? else {
        return Ok(table);
    };
    // Another thread may have replaced or dropped the table while it was being opened.
    let successor: Table = Arc::new(successor);
    if let Some(current) = schema.deregister_table(name)? {
        let newest = if Arc::ptr_eq(&current, &table) {
            Arc::clone(&successor)
        } else {
            current
        };
        schema.register_table(name.to_owned(), newest)?;
    }
    Ok(successor)
}

async fn earlier_version(
    state: &SessionState,
    table: Option<&Table>,
    travel: &TimeTravel,
) -> Result<Table> {
    let name = &travel.table;
    let missing =
        || ErrorKind::TableNotFound.at(name, plan_datafusion_err!("table '{name}' not found"));
    let Some(table) = table
        .ok_or_else(missing)?
        .downcast_ref::<PartitionedListingTable>()
    else {
        let cause = not_impl_datafusion_err!(
            "{name} keeps no history, which VERSION AS OF and TIMESTAMP AS OF need"
        );
        return Err(ErrorKind::Unsupported.at(name, cause));
    };
    Ok(Arc::new(table.at_version(state, travel.version).await?))
}

fn made_or_dropped(statement: &Statement) -> Vec<TableReference> {
    let names = match statement {
        Statement::CreateExternalTable(create) => vec![&create.name],
        Statement::Statement(inner) => match &**inner {
            ast::Statement::CreateTable(create) => vec![&create.name],
            ast::Statement::CreateView(create) => vec![&create.name],
            ast::Statement::Drop { names, .. } => names.iter().collect(),
            _ => vec![],
        },
        _ => vec![],
    };
    names
        .iter()
        .map(|name| TableReference::parse_str(&name.to_string()))
        .collect()
}

fn arguments_of_partitions(statement: &Statement) -> Vec<String> {
    struct Names(Vec<String>);
    impl Visitor for Names {
        type Break = ();

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table {
                name,
                args: Some(call),
                ..
            } = factor
                && name
                    .to_string()
                    .eq_ignore_ascii_case(PartitionsFunction::NAME)
                && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Value(name)))] =
                    &call.args[..]
            {
                self.0.extend(name.clone().into_string());
            }
            ControlFlow::Continue(())
        }
    }
    let mut names = Names(vec![]);
    let _ = visit(statement, &mut names);
    names.0
}
