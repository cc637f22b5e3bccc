//! `DELETE FROM sales s WHERE s.day = …`, whose alias DataFusion drops.
//!
//! The rows are planned as `SELECT * FROM sales s WHERE s.day = …`, and become the input of a bare `DELETE`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Delete, FromTable, SetExpr, TableFactor};

use crate::sql::syntax::{query_of, select_all};

/// If `statement` deletes under an alias, takes its condition and returns the query for its rows.
pub(crate) fn take_aliased_rows(statement: &mut Statement) -> Option<Statement> {
    let (from, selection) = match statement {
        Statement::Explain(explain) => return take_aliased_rows(&mut explain.statement),
        Statement::Statement(inner) => match &mut **inner {
            ast::Statement::Delete(Delete {
                from, selection, ..
            }) => (from, selection),
            _ => return None,
        },
        _ => return None,
    };
    let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) = from;
    let table @ TableFactor::Table { alias: Some(_), .. } = &tables.first()?.relation else {
        return None;
    };
    let mut rows = select_all(vec![table.clone()]);
    if let SetExpr::Select(select) = &mut rows {
        select.selection = Some(selection.take()?);
    }
    let query = ast::Statement::Query(Box::new(query_of(rows)));
    Some(Statement::Statement(Box::new(query)))
}

/// Gives the `DELETE` in `plan` the `rows` that [`take_aliased_rows`] has asked for.
pub(crate) fn delete_only(rows: &LogicalPlan, plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(all_columns) = rows else {
        return internal_err!("The rows of a DELETE are not a plain query");
    };
    plan.transform_up(|node| match node {
        LogicalPlan::Dml(mut delete) => {
            delete.input = Arc::clone(&all_columns.input);
            Ok(Transformed::yes(LogicalPlan::Dml(delete)))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}
