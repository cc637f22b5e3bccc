//! Walks the syntax tree of a statement, DataFusion's own kinds of statement included, and builds parts of one.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments,
    Ident, Query, Select, SetExpr, TableAlias, TableFactor, TableWithJoins, Visit, VisitMut,
    Visitor, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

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
    SetExpr::Select(Box::new(Select {
        from: from.collect(),
        ..TEMPLATE.clone()
    }))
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
