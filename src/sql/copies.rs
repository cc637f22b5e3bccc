//! Keeps planning in proportion to a statement's length, where DataFusion copies a part for each use of it.
//!
//! `coalesce(a, b)` becomes `CASE WHEN a IS NOT NULL THEN a ELSE b END`, so each level of nesting doubles the work. So
//! does each view that reads the last one twice.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, VisitorMut,
};

use super::syntax::visit_mut;

/// How many times one part of an expression may be copied.
const MAX_EXPRESSION_COPIES: usize = 1024;
/// Shallower calls stay as they were written, since they name a column.
const SHALLOW_CALLS: usize = 3;
/// How many times as large a view or a CTE may be with its copies as without.
const MAX_GROWTH: usize = 100;
/// A plan of this many nodes is quick, whatever it is made of.
const SMALL_PLAN: usize = 2_000;

/// Merges a deep nest of `coalesce` into one call, and refuses an expression that would still grow too much.
pub(super) fn limit_expression_copies(statement: &mut Statement) -> Result<()> {
    match visit_mut(
        statement,
        &mut Counter {
            copies: vec![1],
            doubled: vec![],
        },
    ) {
        Break(()) => plan_err!(
            "The statement nests coalesce or BETWEEN more than {} deep. Compute the inner ones in a subquery",
            MAX_EXPRESSION_COPIES.ilog2()
        ),
        Continue(()) => Ok(()),
    }
}

fn coalesced(expr: &mut Expr) -> Option<&mut Vec<FunctionArg>> {
    match expr {
        Expr::Nested(inner) => coalesced(inner),
        Expr::Function(call) if call.filter.is_none() && call.over.is_none() => {
            let name = call.name.to_string().to_lowercase();
            let FunctionArguments::List(list) = &mut call.args else {
                return None;
            };
            let is_plain = list.clauses.is_empty() && list.duplicate_treatment.is_none();
            (is_plain && name == "coalesce").then_some(&mut list.args)
        }
        _ => None,
    }
}

fn value_of(argument: &mut FunctionArg) -> Option<&mut Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    }
}

fn depth_of_coalesce(expr: &mut Expr) -> usize {
    let inner = |all: &mut Vec<_>| {
        all.iter_mut()
            .filter_map(value_of)
            .map(depth_of_coalesce)
            .max()
    };
    coalesced(expr).and_then(inner).map_or(0, |depth| depth + 1)
}

/// `coalesce(coalesce(a, b), c)` becomes `coalesce(a, b, c)`.
pub(super) fn flatten_coalesce(expr: &mut Expr) {
    let Some(arguments) = coalesced(expr) else {
        return;
    };
    let mut waiting = Vec::from_iter(take(arguments).into_iter().rev());
    while let Some(mut argument) = waiting.pop() {
        match value_of(&mut argument).and_then(coalesced) {
            Some(inner) => waiting.extend(take(inner).into_iter().rev()),
            None => arguments.push(argument),
        }
    }
}

struct Counter {
    /// The copies of each expression that the visit is inside.
    copies: Vec<usize>,
    /// The parts yet to be visited that their parent copies, the next one last.
    doubled: Vec<*const Expr>,
}

impl VisitorMut for Counter {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let is_doubled = self
            .doubled
            .pop_if(|part| std::ptr::eq(*part, expr))
            .is_some();
        let copies = self.copies.last().unwrap_or(&1) << usize::from(is_doubled);
        if copies > MAX_EXPRESSION_COPIES {
            return Break(());
        }
        self.copies.push(copies);
        if depth_of_coalesce(expr) > SHALLOW_CALLS {
            flatten_coalesce(expr);
        }
        match expr {
            Expr::Between { expr, .. } => self.doubled.push(&raw const **expr),
            Expr::Function(Function {
                name,
                args: FunctionArguments::List(list),
                ..
            }) => {
                let name = name.to_string().to_lowercase();
                if matches!(&*name, "coalesce" | "nvl" | "ifnull") {
                    let all_but_last = list.args.iter_mut().rev().skip(1).filter_map(value_of);
                    self.doubled
                        .extend(all_but_last.map(|part| &raw const *part));
                }
            }
            _ => {}
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<()> {
        self.copies.pop();
        Continue(())
    }
}

/// Refuses a view or a CTE, called `name`, whose `plan` is mostly copies.
pub(super) fn limit_table_copies(name: &dyn ToString, plan: &LogicalPlan) -> Result<()> {
    let mut sizes = Sizes::new();
    let size = size_with_copies(plan, &mut sizes)?;
    // A CTE's copies share their nodes. A view's do not, and are known only by their text.
    let texts =
        || HashSet::<_>::from_iter(sizes.values().map(|(node, _)| node.display().to_string()));
    if size > SMALL_PLAN && size > MAX_GROWTH * texts().len() {
        return plan_err!(
            "{} reads other views or CTEs so often that its plan would be over {MAX_GROWTH} times as large as \
             their text. Store one of them as a table",
            name.to_string()
        );
    }
    Ok(())
}

/// Each node by its address, with the number of nodes at and below it.
type Sizes<'a> = HashMap<*const LogicalPlan, (&'a LogicalPlan, usize)>;

fn size_with_copies<'a>(plan: &'a LogicalPlan, sizes: &mut Sizes<'a>) -> Result<usize> {
    // The stack holds each node twice: before its inputs, and after them.
    let mut waiting = vec![(plan, false)];
    while let Some((node, has_inputs_counted)) = waiting.pop() {
        if has_inputs_counted {
            let inputs = inputs_of(node)?
                .into_iter()
                .map(|input| sizes[&&raw const *input].1);
            sizes.insert(node, (node, inputs.fold(1, usize::saturating_add)));
        } else if !sizes.contains_key(&&raw const *node) {
            waiting.push((node, true));
            waiting.extend(inputs_of(node)?.into_iter().map(|input| (input, false)));
        }
    }
    Ok(sizes[&&raw const *plan].1)
}

/// The inputs of `node`, and the subqueries in its expressions.
fn inputs_of(node: &LogicalPlan) -> Result<Vec<&LogicalPlan>> {
    use datafusion::logical_expr::Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
    let mut inputs = node.inputs();
    let exprs = match node {
        LogicalPlan::Filter(filter) => std::slice::from_ref(&filter.predicate),
        LogicalPlan::Projection(columns) => &columns.expr,
        LogicalPlan::Join(join) => join.filter.as_slice(),
        LogicalPlan::Aggregate(groups) => &groups.aggr_expr,
        _ => &[],
    };
    for expr in exprs {
        expr.apply(|part| {
            inputs.extend(match part {
                Exists(test) => Some(&*test.subquery.subquery),
                InSubquery(test) => Some(&*test.subquery.subquery),
                SetComparison(test) => Some(&*test.subquery.subquery),
                ScalarSubquery(query) => Some(&*query.subquery),
                _ => None,
            });
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(inputs)
}
