//! Puts the table's SQL in place of a call.
//!
//! ```text
//! count_if(qty > 2) OVER w     count(*) FILTER (WHERE (qty > 2)) OVER w AS "count_if(qty > 2) OVER w"
//! ```

use std::collections::HashMap;
use std::mem::replace;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::{DataFusionError, Result, internal_err, not_impl_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{TokenWithSpan, Tokenizer};

use super::constants::{Bindings, bind};
use super::table::{Row, rows_of};
use crate::sql::everyday::spellings::Spellings;
use crate::sql::everyday::tokens::mark_everyday;
use crate::sql::rewrite::Variables;
use crate::sql::syntax::{
    arguments_mut, binary, check_can_be_copied, flow, name_of_call, outcome, text, values_of,
    visit_mut,
};

pub(in crate::sql::everyday) fn write_out_functions(
    statement: &mut Statement,
    state: &SessionState,
    variables: Option<&Variables>,
) -> Result<()> {
    outcome(visit_mut(
        statement,
        &mut Writer {
            state,
            variables,
            parsed: HashMap::new(),
        },
    ))
}

struct Writer<'a> {
    state: &'a SessionState,
    variables: Option<&'a Variables>,
    /// The table's texts that the statement has needed so far.
    parsed: HashMap<&'static str, Expr>,
}

impl VisitorMut for Writer<'_> {
    type Break = DataFusionError;

    /// A column is named as it was written.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        for item in &mut select.projection {
            let mut is_ours = |part: &Expr| match part {
                Expr::Function(call) if matches!(self.row_for(call), Ok(Some(_))) => Break(()),
                _ => Continue(()),
            };
            if let SelectItem::UnnamedExpr(expr) = item
                && visit_expressions(expr, &mut is_ours).is_break()
            {
                let alias = Ident::with_quote('"', expr.to_string());
                *item = SelectItem::ExprWithAlias {
                    expr: replace(expr, text("")),
                    alias,
                };
            }
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if let Expr::Function(call) = expr
            && let Some((row, bindings)) = flow(self.row_for(call))?
        {
            *expr = flow(self.written_out(call, row, &bindings))?;
        }
        Continue(())
    }
}

impl Writer<'_> {
    fn parse(&mut self, sql: &'static str) -> Result<Expr> {
        if let Some(known) = self.parsed.get(sql) {
            return Ok(known.clone());
        }
        let tokens = Tokenizer::new(&GenericDialect, &sql.replace("\\|", "|"))
            .tokenize()
            .map_err(ParserError::from)?;
        let tokens = mark_everyday(tokens.into_iter().map(TokenWithSpan::wrap).collect());
        let mut expr = Parser::new(&GenericDialect)
            .with_tokens_with_locations(tokens)
            .parse_expr()?;
        outcome(VisitMut::visit(&mut expr, &mut Spellings))?;
        self.parsed.insert(sql, expr.clone());
        Ok(expr)
    }

    /// The first row that fits the `call`, with the value of each of its parameters.
    fn row_for(&mut self, call: &Function) -> Result<Option<(&'static Row, Bindings)>> {
        let (name, state) = (name_of_call(call), self.state);
        let rows = rows_of(&name);
        let is_taken = || {
            state.scalar_functions().contains_key(&name)
                || state.aggregate_functions().contains_key(&name)
                || state.higher_order_functions().contains_key(&name)
        };
        if rows.is_empty() || call.args == FunctionArguments::None {
            return Ok(None);
        }
        for row in rows.iter().filter(|row| row.is_further_form || !is_taken()) {
            let Expr::Function(form) = self.parse(row.call)? else {
                return internal_err!("{} is no call", row.call);
            };
            let (Some(mut parameters), Some(mut values)) = (values_of(&form), values_of(call))
            else {
                continue;
            };
            match (&form.within_group[..], &call.within_group[..]) {
                _ if form.over.is_some() && call.over.is_none() => continue,
                ([], _) => {}
                ([parameter], [key]) if key.options.sort != Some(OrderBySort::Desc) => {
                    parameters.push(&parameter.expr);
                    values.push(&key.expr);
                }
                _ => continue,
            }
            if let Some(bindings) = bind(&parameters, &values, self.variables)
                .map_err(|error| in_call(call, &error.message()))?
            {
                return Ok(Some((row, bindings)));
            }
        }
        if is_taken() {
            return Ok(None);
        }
        let forms = Vec::from_iter(
            rows.iter()
                .filter(|row| row.meaning.is_ok())
                .map(|row| row.call),
        );
        Err(in_call(
            call,
            &match rows[0].meaning {
                Err(words) if forms.is_empty() => words.replace('`', ""),
                _ => {
                    let forms = forms.join(", or ");
                    let needs_constant = ["unit", "format", "path", "template"]
                        .iter()
                        .any(|name| forms.contains(name));
                    let hint = if needs_constant {
                        ". A unit, format or path must be a constant"
                    } else {
                        ""
                    };
                    format!("Write {forms}{hint}")
                }
            },
        ))
    }

    fn written_out(&mut self, call: &Function, row: &Row, bindings: &Bindings) -> Result<Expr> {
        let mut sql = self.parse(
            row.meaning
                .map_err(|words| in_call(call, &words.replace('`', "")))?,
        )?;
        let mut clauses = call.clone();
        if row.call.contains("WITHIN GROUP") {
            clauses.within_group.clear();
        }
        let (mut uses, mut has_total) = (HashMap::<String, usize>::new(), false);
        let mut values_of = |name: &Ident| {
            *uses.entry(name.value.clone()).or_default() += 1;
            bindings.get(&name.value)
        };
        outcome(visit_expressions_mut(&mut sql, |part| {
            match part {
                Expr::Identifier(name)
                    if let Some([value]) = values_of(name).map(Vec::as_slice) =>
                {
                    *part = bracketed(value.clone())
                }
                Expr::Function(inner) => {
                    // A list of values, such as the steps of a path, can only come last.
                    if let Some(arguments) = arguments_mut(inner)
                        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(
                            name,
                        )))) = arguments.last()
                        && name.span.start.line == 0
                        && let Some(values) =
                            bindings.get(&name.value).filter(|values| values.len() != 1)
                    {
                        arguments.pop();
                        arguments.extend(
                            values
                                .iter()
                                .map(|value| FunctionArg::Unnamed(value.clone().into())),
                        );
                    }
                    if self
                        .state
                        .aggregate_functions()
                        .contains_key(&name_of_call(inner))
                    {
                        has_total = true;
                        flow(add_clauses(inner, &clauses))?;
                    }
                }
                _ => {}
            }
            Continue(())
        }))?;
        if !has_total && has_clauses(&clauses) {
            return Err(in_call(
                call,
                "It is no aggregate, so it takes only its arguments",
            ));
        }
        let is_volatile = |name: &str| {
            self.state.scalar_functions().get(name).is_some_and(|f| {
                f.signature().volatility == Volatility::Volatile && name != "error"
            })
        };
        let repeated = bindings
            .iter()
            .filter(|(name, _)| uses.get(*name) > Some(&1));
        for value in repeated.flat_map(|(_, values)| values) {
            check_can_be_copied(value, &format!("An argument of {}", call.name), is_volatile)?;
        }
        Ok(bracketed(sql))
    }
}

fn in_call(call: &Function, words: &str) -> DataFusionError {
    DataFusionError::Plan(format!(
        "{}(){}: {words}",
        call.name,
        call.name.span().start
    ))
}

/// Some functions need their constants and lambdas bare.
fn bracketed(expr: Expr) -> Expr {
    match expr {
        Expr::Value(_)
        | Expr::Lambda(_)
        | Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::Function(_)
        | Expr::Nested(_) => expr,
        _ => Expr::Nested(Box::new(expr)),
    }
}

fn has_clauses(call: &Function) -> bool {
    let in_list = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
    in_list
        || call.filter.is_some()
        || call.over.is_some()
        || call.null_treatment.is_some()
        || !call.within_group.is_empty()
}

/// Gives an aggregate of the table's SQL the `FILTER`, `OVER`, `DISTINCT` and `ORDER BY` of the `call`.
fn add_clauses(total: &mut Function, call: &Function) -> Result<()> {
    let (FunctionArguments::List(own), FunctionArguments::List(given), FunctionArguments::None) =
        (&mut total.args, &call.args, &call.parameters)
    else {
        return not_impl_err!("{} takes one list of arguments", call.name);
    };
    let order = Some(call.within_group.clone())
        .filter(|keys| !keys.is_empty())
        .map(FunctionArgumentClause::OrderBy);
    let clauses = Vec::from_iter(given.clauses.iter().cloned().chain(order));
    let counts_rows = matches!(
        own.args[..],
        [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)]
    );
    if !own.clauses.is_empty() && !clauses.is_empty()
        || given.duplicate_treatment.is_some() && (counts_rows || !own.clauses.is_empty())
    {
        return plan_err!("{} takes no DISTINCT or ORDER BY", call.name);
    }
    own.clauses.extend(clauses);
    own.duplicate_treatment = own.duplicate_treatment.or(given.duplicate_treatment);
    let tests = [total.filter.take(), call.filter.clone()]
        .into_iter()
        .flatten()
        .map(Expr::Nested);
    total.filter = tests
        .reduce(|a, b| binary(a, BinaryOperator::And, b))
        .map(Box::new);
    total.null_treatment = total.null_treatment.or(call.null_treatment);
    total.over.clone_from(&call.over);
    Ok(())
}
