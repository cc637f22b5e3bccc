//! Tells whether a name that is both a column and an alias means the column.
//!
//! After `WHERE`, DataFusion takes the alias wherever it can. So `SELECT lower(s) AS s … QUALIFY rank() OVER (PARTITION BY s …)`
//! would rank by `lower(s)`, though the same window in the select list ranks by `s`.

use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::*;

use crate::names::same_name;
use crate::sql::syntax::visit;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clause {
    /// The select list, and all that comes before it.
    Early,
    GroupBy,
    Having,
    Qualify,
    /// `DISTINCT ON` and `ORDER BY`.
    Late,
}

/// Where in its clause a name stands.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) in_total: bool,
    pub(super) in_window: bool,
}

/// `keys` are the bare names that a query groups by, and `None` if it has no groups.
pub(super) fn means_column(
    name: &Ident,
    clause: Clause,
    place: Place,
    keys: Option<&[Ident]>,
) -> bool {
    let is_key = keys.map(|keys| keys.iter().any(|key| same_name(&key.value, &name.value)));
    place.in_total
        || match clause {
            Clause::Early | Clause::GroupBy => true,
            Clause::Having => is_key == Some(true),
            Clause::Qualify => place.in_window && is_key != Some(false),
            Clause::Late => false,
        }
}

pub(super) fn bare_keys(select: &Select) -> Vec<Ident> {
    let GroupByExpr::Expressions(keys, _) = &select.group_by else {
        return vec![];
    };
    let bare = keys.iter().filter_map(|key| match key {
        Expr::Identifier(name) => Some(name.clone()),
        Expr::CompoundIdentifier(parts) => parts.last().cloned(),
        _ => None,
    });
    bare.collect()
}

/// Whether the `HAVING` or `QUALIFY` of `select` uses an alias in a place where a column would come first.
pub(super) fn may_shadow(select: &Select) -> bool {
    let keys = bare_keys(select);
    select.projection.iter().any(|item| {
        let SelectItem::ExprWithAlias { alias, .. } = item else {
            return false;
        };
        let is_it = |part: &Expr| matches!(part, Expr::Identifier(name) if same_name(&name.value, &alias.value));
        let is_key = keys.iter().any(|key| same_name(&key.value, &alias.value));
        let is_used = |part: &Expr| is_key && is_it(part) || matches!(part, Expr::Function(_)) && has(part, is_it);
        select.having.iter().chain(&select.qualify).any(|test| has(test, is_used))
    })
}

pub(super) fn any_may_shadow(statement: &Statement) -> bool {
    struct Finder;
    impl Visitor for Finder {
        type Break = ();

        fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
            if may_shadow(select) {
                Break(())
            } else {
                Continue(())
            }
        }
    }
    visit(statement, &mut Finder).is_break()
}

pub(super) fn has(expr: &Expr, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(expr, |part| {
        if is_wanted(part) {
            Break(())
        } else {
            Continue(())
        }
    })
    .is_break()
}
