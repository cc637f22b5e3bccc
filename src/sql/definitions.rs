//! Lets views and prepared statements learn columns, as queries do.
//!
//! DataFusion keeps only their plans, which hold each table as it was. So their statements are kept too, and are
//! planned again when one of those tables has a successor. Each name keeps the table that it first stood for.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use datafusion::catalog::{
    CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    TableProvider,
};
use datafusion::common::Result;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self, DdlStatement, Deallocate, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::prelude::SessionContext;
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
    prepared: Mutex<HashMap<String, Arc<BoundStatement>>>,
}

pub(super) fn is_definition(statement: &Statement) -> bool {
    use ast::Statement::{CreateView, Prepare};
    matches!(statement, Statement::Statement(inner) if matches!(**inner, CreateView(_) | Prepare { .. }))
}

impl Definitions {
    pub(super) fn of(state: &SessionState) -> Arc<Self> {
        state.config().get_extension().unwrap_or_default()
    }

    /// Keeps the `definition` of what `plan` has just made, and forgets what is gone.
    pub(super) async fn note(
        &self,
        plan: &LogicalPlan,
        definition: Option<BoundStatement>,
        ctx: &SessionContext,
    ) -> Result<()> {
        use logical_expr::Statement::{Deallocate, Prepare};
        match (plan, definition.map(Arc::new)) {
            (LogicalPlan::Ddl(DdlStatement::CreateView(view)), Some(definition)) => {
                let view = ctx.table_provider(view.name.clone()).await?;
                self.views.lock().push((Arc::downgrade(&view), definition));
            }
            (LogicalPlan::Statement(Prepare(made)), Some(definition)) => {
                self.prepared.lock().insert(made.name.clone(), definition);
            }
            (LogicalPlan::Statement(Deallocate(gone)), _) => {
                drop(self.prepared.lock().remove(&gone.name))
            }
            _ => {}
        }
        self.views
            .lock()
            .retain(|(view, _)| view.strong_count() > 0);
        Ok(())
    }

    /// Prepares the statement `name` again, if one of its tables has a successor.
    pub(super) async fn renew_prepared(
        &self,
        name: &str,
        ctx: &SessionContext,
        state: &SessionState,
    ) -> Result<()> {
        let known = self.prepared.lock().get(name).cloned();
        if let Some((definition, plan)) = renewed(known, state).await? {
            let gone = logical_expr::Statement::Deallocate(Deallocate {
                name: name.to_owned(),
            });
            ctx.execute_logical_plan(LogicalPlan::Statement(gone))
                .await?;
            ctx.execute_logical_plan(plan).await?;
            self.prepared.lock().insert(name.to_owned(), definition);
        }
        Ok(())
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
        let Some((definition, LogicalPlan::Ddl(DdlStatement::CreateView(view)))) =
            renewed(known, state).await?
        else {
            return Ok(None);
        };
        let plan = TypeCoercion::new()
            .analyze(Arc::unwrap_or_clone(view.input), state.config_options())?;
        let view: Provider = Arc::new(ViewTable::new(plan, view.definition));
        definitions
            .views
            .lock()
            .push((Arc::downgrade(&view), definition));
        Ok(Some(view))
    }
    .boxed()
}

/// The `definition` over the successors of its tables, with its plan. `None` if no table has one.
async fn renewed(
    definition: Option<Arc<BoundStatement>>,
    state: &SessionState,
) -> Result<Option<(Arc<BoundStatement>, LogicalPlan)>> {
    let Some(mut definition) = definition else {
        return Ok(None);
    };
    let successors = definition
        .tables
        .iter()
        .map(|(_, table)| successor(table, state));
    let successors = try_join_all(Vec::from_iter(successors)).await?;
    if successors.iter().all(Option::is_none) {
        return Ok(None);
    }
    let catalogs = MemoryCatalogProviderList::new();
    let defaults = &state.config_options().catalog;
    for ((name, table), successor) in Arc::make_mut(&mut definition)
        .tables
        .iter_mut()
        .zip(successors)
    {
        *table = successor.unwrap_or_else(|| Arc::clone(table));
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
    // A statement that no longer fits its tables keeps its old plan, which fails only on the files that differ.
    let plan = BoundStatement::clone(&definition).plan(&state).await;
    Ok(plan.ok().map(|plan| (definition, plan)))
}
