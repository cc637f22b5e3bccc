//! Opens a view's tables, and plans its query.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::Dialect;
use datafusion::common::{Column, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::types::CHECKED;
use super::{nan, syntax, types};
use crate::catalog::{CatalogView, OpenTable, ViewDialect, WithDatabases};
use crate::error::with_path;
use crate::sql::open::open;
use crate::sql::plan::BoundStatement;

const MAX_DEPTH: usize = 32;

/// Gives each view among `tables` its plan. They are read by the views `around` them.
pub(in crate::sql) fn plan_views<'a>(
    tables: &'a [OpenTable],
    state: &'a SessionState,
    around: &'a [&'a str],
) -> BoxFuture<'a, Result<()>> {
    let views = tables
        .iter()
        .filter_map(|open| open.table.downcast_ref::<CatalogView>());
    let planned = views.map(|view| async move {
        let plan = plan_view(view, state.clone(), around).await;
        let plan = plan.map_err(|error| {
            with_path(error, &view.name).context(format!(
                "Cannot run the view {}, whose query is: {}",
                view.name, view.sql
            ))
        })?;
        view.plan.get_or_init(|| plan);
        Ok(())
    });
    try_join_all(Vec::from_iter(planned))
        .map(|all| all.map(drop))
        .boxed()
}

async fn plan_view(
    view: &CatalogView,
    mut state: SessionState,
    around: &[&str],
) -> Result<LogicalPlan> {
    if around.len() >= MAX_DEPTH || around.contains(&view.name.as_str()) {
        return plan_err!("It reads itself, or lies more than {MAX_DEPTH} views deep");
    }
    let options = state.config_mut().options_mut();
    options.catalog.default_schema.clone_from(&view.database);
    (
        options.sql_parser.dialect,
        options.sql_parser.enable_ident_normalization,
    ) = (Dialect::Generic, true);
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.default_null_ordering = match view.dialect {
        ViewDialect::Spark => "nulls_min".to_owned(),
        ViewDialect::Trino => "nulls_last".to_owned(),
    };
    let (mut statement, has_star) = syntax::parse(view, &state)?;
    let mut names = state.resolve_table_references(&statement)?.into_iter();
    if let Some(name) = names.find(|name| !WithDatabases::is_asked_for(name, &state)) {
        return plan_err!("It reads '{name}', which here is a path or a name of the session's own");
    }
    let mut with_tables = state.clone();
    let tables = open(&mut with_tables, &mut statement).boxed().await?;
    plan_views(&tables, &state, &[around, &[&view.name]].concat()).await?;
    let plan = BoundStatement {
        statement,
        variables: None,
        tables,
    }
    .plan(&with_tables)
    .boxed()
    .await?;
    types::check(&plan, view.dialect)?;
    let plan = match view.dialect {
        ViewDialect::Spark => plan,
        ViewDialect::Trino => nan::compare_as_trino(plan)?,
    };
    with_declared_columns(plan, view, has_star)
}

/// A `*` may stand for more columns than it did when the view was made, so those then go by name.
fn with_declared_columns(
    plan: LogicalPlan,
    view: &CatalogView,
    has_star: bool,
) -> Result<LogicalPlan> {
    let found = Arc::clone(plan.schema());
    let goes_by_place = !has_star && found.fields().len() == view.outputs.len();
    let columns = view
        .columns
        .fields()
        .iter()
        .zip(&view.outputs)
        .enumerate()
        .map(|(at, (declared, name))| {
            let (relation, field) = match goes_by_place {
                true => found.qualified_field(at),
                false => found.qualified_field_with_unqualified_name(name)?,
            };
            let (column, from, to) = (
                Expr::Column(Column::from((relation, field))),
                field.data_type(),
                declared.data_type(),
            );
            // Engines differ in the widths and scales of their results.
            let is_cast = (*to == DataType::Date32 && from.is_temporal())
                || (to.is_decimal() && from.is_numeric())
                || (to.is_integer() && from.is_integer());
            Ok(if is_cast {
                cast(column, to.clone())
            } else {
                column
            }
            .alias(declared.name()))
        });
    LogicalPlanBuilder::from(plan)
        .project(columns.collect::<Result<Vec<_>>>()?)?
        .alias(CHECKED)?
        .build()
}
