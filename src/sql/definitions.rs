//! Lets a view follow its tables, as in other engines.
//!
//! DataFusion keeps only its plan, which holds each table as it was. So its statement is kept too, and is planned
//! again when one of those tables has learned a column, or its name stands for another.

use std::sync::{Arc, Weak};

use crate::catalog::OpenTable;
use datafusion::catalog::{
    CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    TableProvider,
};
use datafusion::common::{Result, internal_err, plan_datafusion_err};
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

/// The statements that made a session's views.
#[derive(Debug, Default)]
pub(crate) struct Definitions(Mutex<Vec<View>>);

pub(super) fn is_definition(statement: &Statement) -> bool {
    use ast::Statement::{CreateView, Prepare};
    matches!(statement, Statement::Statement(inner) if matches!(**inner, CreateView(_) | Prepare { .. }))
}

impl Definitions {
    pub(super) fn of(state: &SessionState) -> Arc<Self> {
        state.config().get_extension().unwrap_or_default()
    }

    /// Keeps the `definition` of a new `view`, and forgets the views that are gone.
    pub(super) fn note(
        &self,
        view: &Provider,
        mut definition: BoundStatement,
        replaced: Option<Provider>,
    ) {
        // A view that is made of the one that it replaces must not follow that name to itself.
        for open in &mut definition.tables {
            if replaced
                .as_ref()
                .is_some_and(|old| self.leads_to(&open.table, old))
            {
                (open.table, open.home) = (as_it_is(&open.table), None);
            }
        }
        let mut views = self.0.lock();
        views.retain(|(view, _)| view.strong_count() > 0);
        views.push((Arc::downgrade(view), Arc::new(definition)));
    }

    fn of_view(&self, table: &Provider) -> Option<Arc<BoundStatement>> {
        let (views, own) = (self.0.lock(), Arc::downgrade(table));
        views
            .iter()
            .find_map(|(view, made)| view.ptr_eq(&own).then(|| Arc::clone(made)))
    }

    fn leads_to(&self, table: &Provider, other: &Provider) -> bool {
        let is_made_of_it = |view: Arc<BoundStatement>| {
            view.tables
                .iter()
                .any(|open| self.leads_to(&open.table, other))
        };
        Arc::ptr_eq(table, other) || self.of_view(table).is_some_and(is_made_of_it)
    }
}

/// A copy of a view, which follows no name.
fn as_it_is(table: &Provider) -> Provider {
    match table.get_logical_plan() {
        Some(plan) => Arc::new(ViewTable::new(plan.into_owned(), None)),
        None => Arc::clone(table),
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
        let definitions = Definitions::of(state);
        let Some(known) = definitions.of_view(table) else {
            return Ok(None);
        };
        let now = try_join_all(Vec::from_iter(
            known.tables.iter().map(|open| current(open, state)),
        ))
        .await?;
        if now
            .iter()
            .zip(&known.tables)
            .all(|(now, then)| Arc::ptr_eq(&now.table, &then.table))
        {
            return Ok(None);
        }
        let definition = BoundStatement {
            tables: now,
            ..BoundStatement::clone(&known)
        };
        let plan = plan_again(definition.clone(), state).await;
        let plan =
            plan.map_err(|error| error.context("A view no longer fits its tables. Make it again"))?;
        let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = plan else {
            return internal_err!("A view's statement makes no view");
        };
        let plan = TypeCoercion::new()
            .analyze(Arc::unwrap_or_clone(view.input), state.config_options())?;
        let view: Provider = Arc::new(ViewTable::new(plan, view.definition));
        definitions.note(&view, definition, None);
        Ok(Some(view))
    }
    .boxed()
}

/// What the name of a view's table stands for now.
async fn current(then: &OpenTable, state: &SessionState) -> Result<OpenTable> {
    let mut now = then.clone();
    if let Some((schema, name)) = &then.home {
        let gone = || plan_datafusion_err!("A view reads '{}', which has been dropped", then.name);
        now.table = schema.table(name).await?.ok_or_else(gone)?;
    }
    if let Some(table) = successor(&now.table, state).await? {
        now.replace(table)?;
    }
    Ok(now)
}

/// Plans a `definition` over its own tables.
async fn plan_again(definition: BoundStatement, state: &SessionState) -> Result<LogicalPlan> {
    let catalogs = MemoryCatalogProviderList::new();
    let defaults = &state.config_options().catalog;
    for OpenTable { name, table, .. } in &definition.tables {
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
