//! Parses and checks `column = expression, …`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DataFusionError, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::keys::value_type;
use crate::names::same_name;

#[derive(Debug)]
pub(super) struct Definition {
    /// The partition column, among all the table's columns.
    pub(super) column: usize,
    /// Over the file columns, and of the partition column's type.
    pub(super) expr: PhysicalExprRef,
    /// The file columns that it reads, in order.
    pub(super) sources: Vec<usize>,
    pub(super) sql: String,
    /// The type that the expression has by itself, if the cast to the column's would mislead.
    pub(super) unlike_type: Option<DataType>,
}

pub(super) fn parse(
    text: &str,
    table: &TableSchema,
    session: &dyn Session,
) -> Result<Vec<Definition>> {
    let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
        return plan_err!("Only a SessionState can plan expressions");
    };
    let mut definitions: Vec<Definition> = vec![];
    for (name, sql) in split(text).map_err(DataFusionError::from)? {
        let definition = plan(&name, sql, table, state)?;
        if definitions
            .iter()
            .any(|other| other.column == definition.column)
        {
            return plan_err!("'{}' is defined twice", name.value);
        }
        definitions.push(definition);
    }
    Ok(definitions)
}

fn split(text: &str) -> Result<Vec<(Ident, ast::Expr)>, ParserError> {
    let mut parser = Parser::new(&GenericDialect).try_with_sql(text)?;
    let pairs = parser.parse_comma_separated(|parser| {
        let name = parser.parse_identifier()?;
        parser.expect_token(&Token::Eq)?;
        Ok((name, parser.parse_expr()?))
    })?;
    parser.expect_token(&Token::EOF)?;
    Ok(pairs)
}

fn plan(
    name: &Ident,
    sql: ast::Expr,
    table: &TableSchema,
    state: &SessionState,
) -> Result<Definition> {
    let mut keys = table.table_partition_cols().iter().enumerate();
    let (at, field) = keys
        .find(|(_, field)| same_name(field.name(), &name.value))
        .ok_or_else(|| plan_datafusion_err!("'{}' is not a partition column", name.value))?;
    let text = format!("{} = {sql}", field.name());
    let schema = Arc::new(DFSchema::try_from(table.file_schema().as_ref().clone())?);
    let expr = state.create_logical_expr_from_sql_expr(
        ExprWithAlias {
            expr: sql,
            alias: None,
        },
        &schema,
    )?;
    let can_change = |part: &Expr| {
        Ok(
            matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
        )
    };
    if expr.exists(can_change)? {
        return plan_err!("{text} may give another value each time");
    }
    // Simplified as a query's expressions are, so that the two can be compared.
    let context = SimplifyContext::builder()
        .with_schema(Arc::clone(&schema))
        .with_config_options(Arc::clone(state.config_options()));
    let simplifier = ExprSimplifier::new(context.build());
    let expr = simplifier.simplify(simplifier.coerce(expr, &schema)?)?;
    let own_type = expr.get_type(&schema)?;
    let expr = state.create_physical_expr(expr.cast_to(field.data_type(), &schema)?, &schema)?;
    let mut sources: Vec<_> = collect_columns(&expr).iter().map(|c| c.index()).collect();
    sources.sort_unstable();
    if sources.is_empty() {
        return plan_err!("{text} reads no column of the files");
    }
    Ok(Definition {
        column: table.file_schema().fields().len() + at,
        expr,
        sources,
        sql: text,
        unlike_type: cast_misleads(value_type(&own_type), value_type(field.data_type()))
            .then_some(own_type),
    })
}

/// Whether a directory may spell a value otherwise than the cast does: month 3 as `03`, a time with
/// a space, or a day as `20240305` rather than as a count from 1970.
fn cast_misleads(from: &DataType, to: &DataType) -> bool {
    let is_spelled_one_way =
        from.is_string() || matches!(from, DataType::Date32 | DataType::Boolean);
    (to.is_string() && !is_spelled_one_way) || (to.is_numeric() && from.is_temporal())
}
