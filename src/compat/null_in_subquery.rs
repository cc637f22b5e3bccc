//! `x IN (SELECT …)` that is not a whole condition of `WHERE` becomes a mark join, which gives false
//! where SQL has NULL. Under a `NOT` that turns into true. `= ANY` means the same, and is planned rightly.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub(crate) struct KeepNullOfIn;

impl AnalyzerRule for KeepNullOfIn {
    fn analyze(&self, plan: LogicalPlan, _config: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Filter(filter) => {
                let input = Arc::clone(&filter.input);
                let predicate = rewrite(filter.predicate, Place::Conjunct)?;
                predicate.map_data(|predicate| {
                    Filter::try_new(predicate, input).map(LogicalPlan::Filter)
                })
            }
            other => Ok(Transformed::no(other)),
        })
        .data()
    }

    fn name(&self) -> &str {
        "KeepNullOfIn"
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Place {
    /// Below nothing but `AND`, where `NOT IN` becomes an anti join that knows of NULL.
    Conjunct,
    /// Below `AND` and `OR`, where false does as well as NULL.
    Alternative,
    Elsewhere,
}

fn rewrite(expr: Expr, place: Place) -> Result<Transformed<Expr>> {
    let below = match &expr {
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::And, ..
        }) => place,
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Or, ..
        }) if place < Place::Elsewhere => Place::Alternative,
        _ => Place::Elsewhere,
    };
    match expr {
        Expr::InSubquery(test) if !is_right(&test, place) => {
            let (op, quantifier) = match test.negated {
                true => (Operator::NotEq, SetQuantifier::All),
                false => (Operator::Eq, SetQuantifier::Any),
            };
            let comparison = SetComparison::new(test.expr, test.subquery, op, quantifier);
            Ok(Transformed::yes(Expr::SetComparison(comparison)))
        }
        other => other.map_children(|child| rewrite(child, below)),
    }
}

fn is_right(test: &InSubquery, place: Place) -> bool {
    match test.negated {
        true => place == Place::Conjunct && test.subquery.outer_ref_columns.is_empty(),
        false => place < Place::Elsewhere,
    }
}
