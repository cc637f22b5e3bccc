//! Walks the syntax tree of a statement, DataFusion's own kinds of statement included, and builds parts of one.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::common::{Column, DataFusionError, Result, plan_err};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, JoinConstraint, JoinOperator, Query, Select, SetExpr, TableAlias,
    TableFactor, TableWithJoins, Value, Visit, VisitMut, Visitor, VisitorMut, visit_expressions,
    visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

/// The most parts that an expression may have if it is to be written out more than once.
const MAX_COPIED_PARTS: usize = 2_000;

/// A `result` inside a visit, which an error ends.
pub(super) fn flow<T>(result: Result<T>) -> ControlFlow<DataFusionError, T> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

pub(super) fn outcome(visit: ControlFlow<DataFusionError>) -> Result<()> {
    visit.break_value().map_or(Ok(()), Err)
}

pub(super) fn visit<V: Visitor>(statement: &Statement, visitor: &mut V) -> ControlFlow<V::Break> {
    match statement {
        Statement::Statement(inner) => inner.visit(visitor),
        Statement::Explain(explain) => visit(&explain.statement, visitor),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Query(query) => query.visit(visitor),
            CopyToSource::Relation(_) => ControlFlow::Continue(()),
        },
        _ => ControlFlow::Continue(()),
    }
}

pub(super) fn visit_mut<V: VisitorMut>(
    statement: &mut Statement,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    match statement {
        Statement::Statement(inner) => VisitMut::visit(inner, visitor),
        Statement::CreateExternalTable(create) => {
            VisitMut::visit(&mut create.columns, visitor)?;
            VisitMut::visit(&mut create.constraints, visitor)?;
            VisitMut::visit(&mut create.order_exprs, visitor)
        }
        Statement::Explain(explain) => visit_mut(&mut explain.statement, visitor),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => VisitMut::visit(query, visitor),
            CopyToSource::Relation(_) => ControlFlow::Continue(()),
        },
        _ => ControlFlow::Continue(()),
    }
}

/// Calls `change` on each operand of the set operations in `body`, or on `body` itself.
pub(super) fn each_branch(body: &mut SetExpr, change: &mut dyn FnMut(&mut SetExpr)) {
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            each_branch(left, change);
            each_branch(right, change);
        }
        branch => change(branch),
    }
}

pub(super) fn query_of(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: vec![],
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: vec![],
    }
}

/// `SELECT * FROM tables`.
pub(super) fn select_all(tables: Vec<TableFactor>) -> SetExpr {
    SetExpr::Select(Box::new(select_from(tables)))
}

pub(super) fn select_from(tables: Vec<TableFactor>) -> Select {
    static TEMPLATE: LazyLock<Select> = LazyLock::new(|| {
        let parsed = Parser::new(&GenericDialect)
            .try_with_sql("SELECT *")
            .and_then(|mut text| text.parse_select());
        parsed.expect("a constant query parses")
    });
    let from = tables.into_iter().map(|relation| TableWithJoins {
        relation,
        joins: vec![],
    });
    Select {
        from: from.collect(),
        ..TEMPLATE.clone()
    }
}

pub(super) fn subquery(query: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived {
        lateral: false,
        subquery: Box::new(query),
        alias,
        sample: None,
    }
}

pub(super) fn table_named(name: Vec<Ident>) -> TableFactor {
    TableFactor::Table {
        name: name.into(),
        alias: None,
        args: None,
        with_hints: vec![],
        version: None,
        with_ordinality: false,
        partitions: vec![],
        json_path: None,
        sample: None,
        index_hints: vec![],
    }
}

pub(super) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments
        .into_iter()
        .map(|value| FunctionArg::Unnamed(value.into()))
        .collect();
    Expr::Function(Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: vec![],
        }),
        within_group: vec![],
        filter: None,
        null_treatment: None,
        over: None,
    })
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

/// The statement itself, or the one that it explains or prepares.
pub(super) fn innermost(statement: &mut Statement) -> Option<&mut ast::Statement> {
    match statement {
        Statement::Explain(explain) => innermost(&mut explain.statement),
        Statement::Statement(inner) => Some(match &mut **inner {
            ast::Statement::Prepare { statement, .. } => statement,
            other => other,
        }),
        _ => None,
    }
}

pub(super) fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_owned()))
}

pub(super) fn alias(name: Ident) -> TableAlias {
    TableAlias {
        explicit: true,
        name,
        columns: vec![],
        at: None,
    }
}

/// The parts of a column's whole name.
pub(super) fn quoted(column: &Column) -> Vec<Ident> {
    let table = column.relation.iter().flat_map(|table| table.to_vec());
    table
        .chain([column.name.clone()])
        .map(|part| Ident::with_quote('"', part))
        .collect()
}

/// The expression `sql`, with `values` in place of their names.
pub(super) fn filled(sql: &str, values: &[(&str, &Expr)]) -> Result<Expr> {
    let mut expr = Parser::new(&GenericDialect)
        .try_with_sql(sql)?
        .parse_expr()?;
    let _ = visit_expressions_mut(&mut expr, |part| {
        if let Expr::Identifier(name) = part
            && let Some((_, value)) = values.iter().find(|(known, _)| *known == name.value)
        {
            *part = Expr::Nested(Box::new(Expr::clone(value)));
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(expr)
}

pub(super) fn name_of_call(call: &Function) -> String {
    call.name.to_string().trim_matches('"').to_lowercase()
}

pub(super) fn arguments_mut(call: &mut Function) -> Option<&mut Vec<FunctionArg>> {
    match &mut call.args {
        FunctionArguments::List(list) => Some(&mut list.args),
        _ => None,
    }
}

/// The arguments of a `call`, unless one has a name or is a `*`.
pub(super) fn values_of(call: &Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &call.args else {
        return None;
    };
    let values = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    values.collect()
}

pub(super) fn constraint_of(join: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) => Some(on),
        LeftSemi(on)
        | LeftAnti(on)
        | RightSemi(on)
        | RightAnti(on)
        | AsOf { constraint: on, .. } => Some(on),
        _ => None,
    }
}

/// Fails if copies of `value`, which is `what`, could differ, or could double its size at each of many levels.
pub(super) fn check_can_be_copied(
    value: &Expr,
    what: &str,
    is_volatile: impl Fn(&str) -> bool,
) -> Result<()> {
    let mut parts = 0;
    outcome(visit_expressions(value, |part| {
        parts += 1;
        flow(match part {
            Expr::Function(call) if is_volatile(&name_of_call(call)) => {
                plan_err!(
                    "{what} would call {} more than once. Compute it in a subquery",
                    call.name
                )
            }
            _ if parts > MAX_COPIED_PARTS => plan_err!(
                "{what} has over {MAX_COPIED_PARTS} parts once it is written out. Compute it in a subquery"
            ),
            _ => Ok(()),
        })
    }))
}
