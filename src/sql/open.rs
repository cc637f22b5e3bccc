//! Opens all the tables of a statement before it is planned.
//!
//! DataFusion's planner would open them one by one, and could tell them nothing of the statement. Here they
//! open concurrently, with the statement's own state, and the planner gets a catalog that has them ready.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{Result, TableReference, not_impl_datafusion_err, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor, Visitor};
use futures::FutureExt;
use futures::future::try_join_all;

use super::definitions::successor;
use super::everyday::{is_everyday, open_readers};
use super::rewrite::{Earlier, TimeTravel, expand_show, name_versions};
use super::syntax::visit;
use crate::catalog::{OpenTable, open_tables, with_unregistered};
use crate::error::ErrorKind;
use crate::table::{InquiryFunction, PartitionedListingTable};

/// Opens the tables of `statement`, and gives `state` a catalog that has them and opens no path by itself.
pub(super) async fn open(
    state: &mut SessionState,
    statement: &mut Statement,
) -> Result<Vec<OpenTable>> {
    let listing = expand_show(statement, state)?;
    let readers = if is_everyday(state) {
        open_readers(statement, state).boxed().await?
    } else {
        vec![]
    };
    let mut names = references(state, statement)?;
    let travels = name_versions(statement, state.config_options())?;
    // A table that the statement makes or drops need not open as it is now.
    let own = made_or_dropped(statement);
    names.retain(|name| !own.contains(name) || travels.iter().any(|t| t.table == *name));
    let (named, mut tables) = open_tables(state, names, &own, &listing).await?;

    let successors = try_join_all(tables.iter().map(|open| successor(&open.table, state))).await?;
    for (open, successor) in tables.iter_mut().zip(successors) {
        successor.map(|table| open.replace(table)).transpose()?;
    }
    let earlier = travels
        .iter()
        .map(|travel| earlier_version(state, &tables, travel));
    let earlier = try_join_all(Vec::from_iter(earlier)).await?;
    tables.extend(earlier.into_iter().chain(readers));
    state.register_catalog_list(with_unregistered(named, &tables));
    Ok(tables)
}

/// The tables that `statement` names.
fn references(state: &SessionState, statement: &Statement) -> Result<Vec<TableReference>> {
    let mut references = state.resolve_table_references(statement)?;
    let arguments = arguments_of_inquiries(statement);
    references.extend(
        arguments
            .iter()
            .map(|name| InquiryFunction::reference(name, state)),
    );
    references.sort();
    references.dedup();
    Ok(references)
}

async fn earlier_version(
    state: &SessionState,
    tables: &[OpenTable],
    travel: &TimeTravel,
) -> Result<OpenTable> {
    let name = &travel.table;
    let Some(open) = tables.iter().find(|open| open.name == *name) else {
        return Err(
            ErrorKind::TableNotFound.at(name, plan_datafusion_err!("table '{name}' not found"))
        );
    };
    let Some(table) = open.table.downcast_ref::<PartitionedListingTable>() else {
        let cause = not_impl_datafusion_err!(
            "{name} keeps no history, which VERSION AS OF and TIMESTAMP AS OF need"
        );
        return Err(ErrorKind::Unsupported.at(name, cause));
    };
    Ok(OpenTable {
        name: TableReference::bare(travel.name.as_str()),
        table: Arc::new(match &travel.to {
            Earlier::Version(version) => table.at_version(state, *version).await?,
            Earlier::Reference(name) => table.at_reference(state, name).await?,
        }),
        home: None,
    })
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

fn arguments_of_inquiries(statement: &Statement) -> Vec<String> {
    struct Names(Vec<String>);
    impl Visitor for Names {
        type Break = ();

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table {
                name,
                args: Some(call),
                ..
            } = factor
                && InquiryFunction::ALL
                    .iter()
                    .any(|function| name.to_string().eq_ignore_ascii_case(function.name))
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
