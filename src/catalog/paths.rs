//! Paths in place of table names: `SELECT * FROM 'data/sales/*/*.parquet'`.

use std::sync::Arc;

use datafusion::catalog::{CatalogProviderList, Session, UrlTableFactory};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, Statement};
use datafusion::prelude::SessionContext;

use super::fallback::WithFallback;
use super::weak_session::WeakSession;
use crate::async_method::async_method;
use crate::error::ErrorKind;
use crate::plan::Provider;
use crate::table::PartitionedListingTable;

type Catalogs = WithFallback<dyn CatalogProviderList>;

/// From now on, a name that no table has is opened as a path.
pub(crate) fn enable_paths(ctx: &SessionContext) {
    let (shared, fallback) = (ctx.state_ref(), Arc::new(WeakSession(ctx.state_weak_ref())));
    let mut state = shared.write();
    let named = named_tables(&state);
    state.register_catalog_list(Arc::new(Catalogs { named, fallback }));
}

/// Marks a session whose SQL may name no location.
#[derive(Debug)]
struct PathsForbidden;

pub(crate) fn forbid_paths(ctx: &SessionContext) {
    let shared = ctx.state_ref();
    let mut state = shared.write();
    let named = named_tables(&state);
    state.register_catalog_list(named);
    state.config_mut().set_extension(Arc::new(PathsForbidden));
}

/// Fails if `plan` names a location, and the session forbids that.
pub(crate) fn check_paths(plan: &LogicalPlan, state: &SessionState) -> Result<()> {
    if state.config().get_extension::<PathsForbidden>().is_none() {
        return Ok(());
    }
    let is_of_runtime = |name: &str| name.to_lowercase().starts_with("datafusion.runtime.");
    let check = |node: &LogicalPlan| {
        let what = match node {
            LogicalPlan::Copy(_) => "COPY",
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(_)) => "CREATE EXTERNAL TABLE",
            LogicalPlan::Ddl(DdlStatement::CreateExternalCatalog(_)) => "CREATE EXTERNAL CATALOG",
            LogicalPlan::Statement(Statement::SetVariable(set)) if is_of_runtime(&set.variable) => {
                &set.variable
            }
            LogicalPlan::Statement(Statement::ResetVariable(set))
                if is_of_runtime(&set.variable) =>
            {
                &set.variable
            }
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        plan_err!("Paths are turned off in this session, and with them {what}")
    };
    plan.apply_with_subqueries(check).map(drop)
}

pub(super) fn are_paths_enabled(state: &SessionState) -> bool {
    state.catalog_list().is::<Catalogs>()
}

/// The catalogs of `state`, with only the tables that have names.
pub(crate) fn named_tables(state: &SessionState) -> Arc<dyn CatalogProviderList> {
    let catalogs = state.catalog_list();
    Arc::clone(
        catalogs
            .downcast_ref::<Catalogs>()
            .map_or(catalogs, |with| &with.named),
    )
}

pub(super) fn looks_like_a_path(name: &str) -> bool {
    name.contains(['/', '\\', '.', '*'])
}

/// The table at the path `name`. `None` if there is none, and `name` may as well be a table's, as `a.b` may.
pub(super) async fn open_path(session: &dyn Session, name: &str) -> Result<Option<Provider>> {
    if !looks_like_a_path(name) {
        return Ok(None);
    }
    match PartitionedListingTable::open(session, name).await {
        Err(error)
            if ErrorKind::of(&error) == Some(ErrorKind::TableNotFound)
                && !name.contains(['/', '*']) =>
        {
            Ok(None)
        }
        table => Ok(Some(Arc::new(table?))),
    }
}

impl WeakSession {
    async fn table_at(&self, name: &str) -> Result<Option<Provider>> {
        match looks_like_a_path(name) {
            true => open_path(&self.state()?, name).await,
            false => Ok(None),
        }
    }
}

impl UrlTableFactory for WeakSession {
    async_method! {
        fn try_new<'n>(name: &'n str) -> Result<Option<Provider>>,
        for WeakSession => table_at
    }
}
