//! Keeps a statement shallow enough to be planned, which is done by recursion.
//!
//! A generator writes thousands of `OR` terms or `UNION ALL` branches, and the parser makes a tree as deep as
//! they are many. Grouping them in halves means the same, and is shallow:
//!
//! ```text
//! ((a OR b) OR c) OR d   →   (a OR b) OR (c OR d)
//! ```

use std::collections::HashMap;
use std::mem::replace;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::SetQuantifier::{All, Distinct};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, SetExpr, SetOperator, SetQuantifier, Value, Values,
    VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::syntax::visit_mut;

/// A shorter chain stays as it was written.
const SHORT_CHAIN: usize = 64;

const MAX_TERMS: usize = 100_000;
const MAX_BRANCHES: usize = 10_000;
/// DataFusion makes a chain of `AND` deep again, whatever its shape.
const MAX_CONDITIONS: usize = 5_000;
/// DataFusion's time to plan joins grows with the cube of their number.
const MAX_TABLES: usize = 256;
/// For any other chain, such as a sum, and for the CTEs of one query.
const MAX_DEPTH: usize = 1_000;

/// A type such as `INT[][]…` is a chain too, which no visitor sees.
pub(super) fn check_brackets(tokens: &[TokenWithSpan]) -> Result<()> {
    let is_in_brackets = |token: &TokenWithSpan| {
        matches!(
            token.token,
            Token::LBracket | Token::RBracket | Token::Number(..) | Token::Whitespace(_)
        )
    };
    let runs = tokens.split(|token| !is_in_brackets(token));
    let longest = runs
        .map(|run| {
            run.iter()
                .filter(|token| **token == Token::LBracket)
                .count()
        })
        .max();
    refuse_past_limit(at_most(
        longest.unwrap_or(0),
        MAX_DEPTH,
        "brackets in a row",
    ))
}

pub(super) fn balance(statement: &mut Statement) -> Result<()> {
    refuse_past_limit(visit_mut(statement, &mut Balancer { depth: 0 }))
}

fn refuse_past_limit(outcome: Outcome) -> Result<()> {
    match outcome {
        Break((limit, what)) => plan_err!(
            "The statement has more than {limit} {what}. Put the values in a table, or split it"
        ),
        Continue(()) => Ok(()),
    }
}

/// The limit that was passed, and what it counts.
type Outcome = ControlFlow<(usize, &'static str)>;

fn at_most(count: usize, limit: usize, what: &'static str) -> Outcome {
    if count > limit {
        Break((limit, what))
    } else {
        Continue(())
    }
}

fn halved<T>(mut parts: Vec<T>, join: &impl Fn(T, T) -> T) -> T {
    match parts.len() {
        1 => parts.remove(0),
        count => {
            let second = parts.split_off(count / 2);
            join(halved(parts, join), halved(second, join))
        }
    }
}

/// Gathers the many `a = 1` of a chain of `OR` into `a IN (…)`, and the `a <> 1` of a chain of `AND` into `NOT IN`.
fn with_lists(terms: Vec<Expr>, negated: bool) -> Vec<Expr> {
    let wanted = if negated {
        BinaryOperator::NotEq
    } else {
        BinaryOperator::Eq
    };
    // The column, and whether it is compared with text. A list would tell zero from minus zero.
    let kind = |term: &Expr| match term {
        Expr::BinaryOp { left, op, right } if *op == wanted => match (&**left, &**right) {
            (
                column @ (Expr::Identifier(_) | Expr::CompoundIdentifier(_)),
                Expr::Value(constant),
            ) => match &constant.value {
                Value::Number(digits, _) if digits.parse::<i64>().is_ok_and(|n| n != 0) => {
                    Some((column.to_string(), false))
                }
                Value::SingleQuotedString(text) if text.parse::<f64>() != Ok(0.0) => {
                    Some((column.to_string(), true))
                }
                _ => None,
            },
            _ => None,
        },
        _ => None,
    };
    let kinds = Vec::from_iter(terms.iter().map(kind));
    let mut counts = HashMap::<_, usize>::new();
    for kind in kinds.iter().flatten() {
        *counts.entry(kind).or_default() += 1;
    }
    let (mut gathered, mut places) = (vec![], HashMap::new());
    for (kind, term) in kinds.iter().zip(terms) {
        match (
            kind.as_ref().filter(|kind| counts[kind] > SHORT_CHAIN),
            term,
        ) {
            (Some(kind), Expr::BinaryOp { left, right, .. }) => {
                let place = *places.entry(kind).or_insert_with(|| {
                    gathered.push(Expr::InList {
                        expr: left,
                        list: vec![],
                        negated,
                    });
                    gathered.len() - 1
                });
                if let Expr::InList { list, .. } = &mut gathered[place] {
                    list.push(*right);
                }
            }
            (_, term) => gathered.push(term),
        }
    }
    gathered
}

struct Balancer {
    depth: usize,
}

impl VisitorMut for Balancer {
    type Break = (usize, &'static str);

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Outcome {
        self.depth += 1;
        at_most(self.depth, MAX_DEPTH, "levels in one expression")?;
        let Expr::BinaryOp {
            op: operator @ (BinaryOperator::And | BinaryOperator::Or),
            ..
        } = expr
        else {
            return Continue(());
        };
        let operator = operator.clone();
        let links = std::iter::successors(Some(&*expr), |link| match link {
            Expr::BinaryOp { left, op, .. } if *op == operator => Some(left),
            _ => None,
        });
        let count = links.count();
        at_most(count, MAX_TERMS, "terms in one chain of AND or OR")?;
        if count > SHORT_CHAIN {
            let (mut first, mut terms) = (replace(expr, Expr::value(Value::Null)), vec![]);
            while terms.len() + 1 < count {
                first = match first {
                    Expr::BinaryOp { left, right, .. } => {
                        terms.push(*right);
                        *left
                    }
                    other => other,
                };
            }
            terms.push(first);
            terms.reverse();
            let terms = with_lists(terms, operator == BinaryOperator::And);
            if operator == BinaryOperator::And {
                at_most(
                    terms.len(),
                    MAX_CONDITIONS,
                    "conditions in one chain of AND",
                )?;
            }
            *expr = halved(terms, &|a, b| Expr::BinaryOp {
                left: Box::new(a),
                op: operator.clone(),
                right: Box::new(b),
            });
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, _expr: &mut Expr) -> Outcome {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Outcome {
        at_most(
            select.from.iter().map(|table| 1 + table.joins.len()).sum(),
            MAX_TABLES,
            "tables in one FROM",
        )
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Outcome {
        at_most(
            query.with.as_ref().map_or(0, |with| with.cte_tables.len()),
            MAX_DEPTH,
            "queries in one WITH",
        )?;
        at_most(query.pipe_operators.len(), MAX_DEPTH, "pipe operators")?;
        balance_unions(&mut query.body)?;
        at_most(
            depth_of(&query.body),
            MAX_DEPTH,
            "branches in one chain of different set operations",
        )
    }
}

fn depth_of(body: &SetExpr) -> usize {
    let (mut waiting, mut deepest) = (vec![(body, 1)], 0);
    while let Some((part, depth)) = waiting.pop() {
        deepest = depth.max(deepest);
        if let SetExpr::SetOperation { left, right, .. } = part {
            waiting.extend([(&**left, depth + 1), (&**right, depth + 1)]);
        }
    }
    deepest
}

/// Branches of different types are converted pair by pair, so a chain stays as it is while it can be planned.
fn balance_unions(body: &mut SetExpr) -> Outcome {
    let links = std::iter::successors(Some(&*body), |link| match link {
        SetExpr::SetOperation { left, .. } => Some(left),
        _ => None,
    });
    let kinds = Vec::from_iter(links.filter_map(|link| match link {
        SetExpr::SetOperation {
            op, set_quantifier, ..
        } => Some((*op, *set_quantifier)),
        _ => None,
    }));
    let is_uniform = kinds.len() >= MAX_DEPTH && kinds.iter().all(|kind| *kind == kinds[0]);
    let Some(&(op @ SetOperator::Union, set_quantifier @ (All | Distinct | SetQuantifier::None))) =
        kinds.first().filter(|_| is_uniform)
    else {
        return Continue(());
    };
    at_most(kinds.len() + 1, MAX_BRANCHES, "branches in one UNION")?;
    let nothing = SetExpr::Values(Values {
        explicit_row: false,
        value_keyword: false,
        rows: vec![],
    });
    let (mut first, mut branches) = (replace(body, nothing), vec![]);
    while let SetExpr::SetOperation { left, right, .. } = first {
        branches.push(*right);
        first = *left;
    }
    branches.push(first);
    branches.reverse();
    *body = halved(branches, &|a, b| SetExpr::SetOperation {
        op,
        set_quantifier,
        left: Box::new(a),
        right: Box::new(b),
    });
    Continue(())
}
