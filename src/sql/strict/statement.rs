//! The corrections that apply to a statement's syntax, before it is planned.

use std::mem::{replace, take};
use std::ops::ControlFlow::{self, Continue};

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, GroupByWithModifier, Ident, Query, Select, SelectFlavor, SelectItem,
    Set, SetExpr, VisitorMut,
};

use super::any_of_list::mind_nulls;
use super::clauses::check_clauses;
use super::constants::keep_digits;
use super::ctes::run_once;
use super::using_joins::as_subqueries;
use super::zones::UTC;
use crate::sql::syntax::{each_branch, query_of, select_all, subquery, visit_mut};

/// Corrects `statement`, and the `state` that is about to plan it.
pub(in crate::sql) fn correct_statement(
    statement: &mut Statement,
    state: &mut SessionState,
) -> Result<()> {
    let _ = visit_mut(statement, &mut Spellings);
    check_clauses(statement, state)?;
    keep_digits(statement);
    run_once(statement, state);
    let _ = visit_mut(statement, &mut Subqueries { target_rows: None });
    // Without a zone, a `TIMESTAMPTZ` would be planned as a local time.
    let zone = &mut state.config_mut().options_mut().execution.time_zone;
    *zone = zone.take().or(Some(UTC.parse()?));
    Ok(())
}

/// Rewrites `FROM t`, `WITH ROLLUP` and `SET TIME ZONE`, which DataFusion parses and does not use, and `= ANY`.
struct Spellings;

impl VisitorMut for Spellings {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<()> {
        if let ast::Statement::Set(set) = statement
            && let Set::SetTimeZone {
                local: false,
                value,
            } = set
        {
            let (variable, values) = (Ident::new("timezone").into(), vec![value.clone()]);
            *set = Set::SingleAssignment {
                scope: None,
                hivevar: false,
                variable,
                values,
            };
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        mind_nulls(expr);
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        if let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by {
            let sets: fn(_) -> Expr = match modifiers[..] {
                [GroupByWithModifier::Rollup] => Expr::Rollup,
                [GroupByWithModifier::Cube] => Expr::Cube,
                _ => return Continue(()),
            };
            *keys = vec![sets(take(keys).into_iter().map(|key| vec![key]).collect())];
            modifiers.clear();
        }
        Continue(())
    }
}

/// Makes a subquery of each part that `CorrectRelations` must plan.
struct Subqueries {
    /// The query of an `INSERT` or a `CREATE TABLE`. If it is a `VALUES`, that one does take the target's types.
    target_rows: Option<*const Query>,
}

impl VisitorMut for Subqueries {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<()> {
        if let ast::Statement::Insert(ast::Insert {
            source: Some(query),
            ..
        })
        | ast::Statement::CreateTable(ast::CreateTable {
            query: Some(query), ..
        }) = statement
        {
            self.target_rows = Some(&raw const **query);
        }
        Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        as_subqueries(query);
        let Some(target_rows) = self.target_rows else {
            return Continue(());
        };
        if !(std::ptr::eq(target_rows, query) && matches!(*query.body, SetExpr::Values(_))) {
            each_branch(&mut query.body, &mut |branch| {
                if let SetExpr::Values(_) = branch {
                    let values = query_of(replace(branch, select_all(vec![])));
                    *branch = select_all(vec![subquery(values, None)]);
                }
            });
        }
        Continue(())
    }
}
