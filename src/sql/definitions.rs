//! Lets a view learn columns, as a query does.
//!
//! DataFusion keeps only its plan, which holds each table as it was. So its statement is kept too, and is planned
//! again when one of those tables has a successor. Each name keeps the table that it first stood for.

use datafusion::arrow::datatypes::FieldRef;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use datafusion::catalog::{
    CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    TableProvider,
};
use datafusion::common::Result;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use parking_lot::Mutex;

use super::plan::BoundStatement;
use crate::plan::Provider;
use crate::table::PartitionedListingTable;

type View = (Weak<dyn TableProvider>, Arc<BoundStatement>);

/// The statements that made a session's views and prepared statements.
#[derive(Debug, Default)]
pub(crate) struct Definitions {
    views: Mutex<Vec<View>>,
    /// By name, each with the declared types of its parameters.
    pub(super) prepared: Mutex<HashMap<String, (BoundStatement, Vec<FieldRef>)>>,
}

pub(super) fn is_definition(statement: &Statement) -> bool {
    use ast::Statement::{CreateView, Prepare};
    matches!(statement, Statement::Statement(inner) if matches!(**inner, CreateView(_) | Prepare { .. }))
}

impl Definitions {
    pub(super) fn of(state: &SessionState) -> Arc<Self> {
        state.config().get_extension().unwrap_or_default()
    }

    /// Keeps the `definition` of a new `view`, and forgets the views that are gone.
    pub(super) fn note(&self, view: &Provider, definition: BoundStatement) {
        let mut views = self.views.lock();
        views.retain(|(view, _)| view.strong_count() > 0);
        views.push((Arc::downgrade(view), Arc::new(definition)));
    }
}

/// A new table or view in place of `table`, if it is now known to have other columns.
pub(super) fn successor<'a>(
    table: &'a Provider,
    state: &'a SessionState,
) -> BoxFuture<'a, Result<Option<Provider>>> {
    async move {
        if let Some(ours) = table.downcast_ref::<PartitionedListingTable>() {
            return Ok(ours.reopen(state).await?.map(|table| Arc::new(table) as _));
        }
        let (definitions, own) = (Definitions::of(state), Arc::downgrade(table));
        let known = (definitions.views.lock().iter())
            .find_map(|(view, made)| view.ptr_eq(&own).then(|| Arc::clone(made)));
        let Some(known) = known else { return Ok(None) };
        let Some(definition) = over_successors(&known, state).await? else {
            return Ok(None);
        };
        // A view that no longer fits its tables keeps its old plan, which fails only on the files that differ.
        let Ok(LogicalPlan::Ddl(DdlStatement::CreateView(view))) =
            plan_again(definition.clone(), state).await
        else {
            return Ok(None);
        };
        let plan = TypeCoercion::new()
            .analyze(Arc::unwrap_or_clone(view.input), state.config_options())?;
        let view: Provider = Arc::new(ViewTable::new(plan, view.definition));
        definitions.note(&view, definition);
        Ok(Some(view))
    }
    .boxed()
}

/// The `definition` over the successors of its tables. `None` if no table has one.
pub(super) async fn over_successors(
    definition: &BoundStatement,
    state: &SessionState,
) -> Result<Option<BoundStatement>> {
    let successors = definition
        .tables
        .iter()
        .map(|(_, table)| successor(table, state));
    let successors = try_join_all(Vec::from_iter(successors)).await?;
    if successors.iter().all(Option::is_none) {
        return Ok(None);
    }
    let mut definition = definition.clone();
    for ((_, table), successor) in definition.tables.iter_mut().zip(successors) {
        *table = successor.unwrap_or_else(|| Arc::clone(table));
    }
    Ok(Some(definition))
}

/// Plans a `definition` over its own tables, whatever their names stand for now.
pub(super) async fn plan_again(
    definition: BoundStatement,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let catalogs = MemoryCatalogProviderList::new();
    let defaults = &state.config_options().catalog;
    for (name, table) in &definition.tables {
        let name = name
            .clone()
            .resolve(&defaults.default_catalog, &defaults.default_schema);
        let catalog = catalogs
            .catalog(&name.catalog)
            .unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
        let schema = catalog
            .schema(&name.schema)
            .unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
        schema.deregister_table(&name.table)?;
        schema.register_table(name.table.to_string(), Arc::clone(table))?;
        catalog.register_schema(&name.schema, schema)?;
        catalogs.register_catalog(name.catalog.to_string(), catalog);
    }
    let mut state = state.clone();
    state.register_catalog_list(Arc::new(catalogs));
    definition.plan(&state).await
}
