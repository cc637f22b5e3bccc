//! DataFusion wants each column of a result to have a name of its own, and calls `CAST(id AS TEXT)` just `id`. So in
//! `SELECT *, id, CAST(id AS TEXT)` the last two get an alias.

use std::collections::HashSet;

use datafusion::common::DFSchema;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem};

use super::shadows::has;

pub(super) fn name_apart(
    items: &mut [SelectItem],
    columns: &DFSchema,
    context: &mut dyn RelationPlannerContext,
) {
    let mut taken = HashSet::new();
    for item in items.iter() {
        let table = match item {
            SelectItem::Wildcard(options) if *options == Default::default() => None,
            SelectItem::QualifiedWildcard(table, options) if *options == Default::default() => {
                Some(table.to_string().to_lowercase())
            }
            _ => continue,
        };
        let is_meant = |of: &str| {
            table
                .as_ref()
                .is_none_or(|table| *table == format!("{of}.*"))
        };
        let all = columns.columns().into_iter();
        taken.extend(
            all.filter(|column| is_meant(column.relation.as_ref().map_or("", |of| of.table())))
                .map(|column| column.flat_name()),
        );
    }
    let mut numbered = Vec::from_iter(items.iter_mut().zip(1..));
    // A bare column keeps its name.
    numbered.sort_by_key(|(item, _)| {
        !matches!(
            item,
            SelectItem::UnnamedExpr(Expr::Identifier(_) | Expr::CompoundIdentifier(_))
        )
    });
    for (item, number) in numbered {
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };
        // To plan a subquery for its name would double the work at each level, so all count as alike.
        let name = match has(expr, is_subquery) {
            true => Some(String::new()),
            false => context
                .sql_expr_to_logical_expr(expr.clone(), columns)
                .ok()
                .map(|planned| planned.schema_name().to_string()),
        };
        if name.is_some_and(|name| !taken.insert(name)) {
            let alias = Ident::with_quote(
                '"',
                format!("{}:{number}", expr.to_string().replace('"', "")),
            );
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias,
            };
        }
    }
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Subquery(_)
            | Expr::Exists { .. }
            | Expr::InSubquery { .. }
            | Expr::AnyOp { .. }
            | Expr::AllOp { .. }
    )
}
