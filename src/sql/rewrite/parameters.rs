//! Binds the values of `$name` and `$1`.
//!
//! DataFusion binds them after planning, when their types have been guessed already: in
//! `VALUES ($x), (2)` it casts `$x` to an integer, so that 1.5 becomes 1. But it asks for the type of
//! a variable while it plans. So each parameter is planned as a variable, and then becomes a literal.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::metadata::ScalarAndMetadata;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DataFusionError, ParamValues, Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::var_provider::{VarProvider, VarType};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, TableFactor, Value, VisitorMut,
};

use crate::compat::rewrite_expressions;
use crate::sql::syntax::visit_mut;

/// Functions whose type depends on the value of an argument, which must therefore be a literal.
const TYPED_BY_A_VALUE: [&str; 6] = [
    "arrow_cast",
    "arrow_try_cast",
    "date_part",
    "datepart",
    "get_field",
    "named_struct",
];

/// The value of each parameter that a statement uses, by the name of its variable.
#[derive(Debug, Default)]
pub(crate) struct Variables(HashMap<String, ScalarAndMetadata>);

impl Variables {
    /// Puts variables in place of the placeholders of `statement`.
    pub(crate) fn introduce(statement: &mut Statement, values: &ParamValues) -> Result<Self> {
        let mut replacer = Replacer {
            values,
            variables: Self::default(),
            is_prepared: matches!(statement, Statement::Statement(inner) if matches!(**inner, ast::Statement::Prepare { .. })),
        };
        match visit_mut(statement, &mut replacer) {
            ControlFlow::Break(error) => Err(error),
            ControlFlow::Continue(()) => Ok(replacer.variables),
        }
    }

    /// These variables, and the `earlier` ones of the same statement.
    pub(crate) fn with(mut self, earlier: Option<&Self>) -> Self {
        self.0
            .extend(earlier.into_iter().flat_map(|earlier| earlier.0.clone()));
        self
    }

    pub(crate) async fn plan(
        self: &Arc<Self>,
        mut state: SessionState,
        statement: Statement,
    ) -> Result<LogicalPlan> {
        state
            .execution_props_mut()
            .add_var_provider(VarType::UserDefined, Arc::clone(self) as _);
        let plan = state.statement_to_plan(statement).await?;
        plan.transform_up_with_subqueries(|node| {
            rewrite_expressions(node, &|expr| Ok(self.bind(expr)))
        })
        .data()
    }

    /// The value of the variable `name`, if that is a text.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        Some(self.0.get(name)?.value.try_as_str()??.to_owned())
    }

    fn get(&self, names: &[String]) -> Option<&ScalarAndMetadata> {
        self.0.get(&names.join("."))
    }

    fn bind(&self, expr: Expr) -> Transformed<Expr> {
        if let Expr::ScalarVariable(_, names) = &expr
            && let Some(known) = self.get(names)
        {
            return Transformed::yes(Expr::Literal(known.value.clone(), known.metadata.clone()));
        }
        Transformed::no(expr)
    }
}

impl VarProvider for Variables {
    fn get_value(&self, names: Vec<String>) -> Result<ScalarValue> {
        let value = self.get(&names).map(|known| known.value.clone());
        value.ok_or_else(|| plan_datafusion_err!("The variable {} has no value", names.join(".")))
    }

    fn get_type(&self, names: &[String]) -> Option<DataType> {
        self.get(names).map(|known| known.value.data_type())
    }
}

struct Replacer<'a> {
    values: &'a ParamValues,
    variables: Variables,
    /// Whether `EXECUTE` may give the values that are missing.
    is_prepared: bool,
}

impl Replacer<'_> {
    /// Turns the text `'5'` into the number 5 where only a number can stand, since a command line gives only text.
    fn make_number(&self, expr: &mut ast::Expr) {
        if let ast::Expr::Nested(inner) = expr {
            self.make_number(inner);
        } else if let ast::Expr::Value(literal) = expr
            && let Value::Placeholder(id) = &literal.value
            && let Ok(ScalarValue::Utf8(Some(text))) = self
                .values
                .get_placeholders_with_values(id)
                .map(|known| known.value)
            && text.parse::<f64>().is_ok_and(f64::is_finite)
        {
            literal.value = Value::Number(text, false);
        }
    }

    /// Replaces parameters among the `arguments` by literal nodes, for the functions whose planner needs literals.
    fn make_literals(&self, arguments: &mut [FunctionArg]) {
        for argument in arguments {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Value(literal))) = argument
                && let Value::Placeholder(id) = &literal.value
            {
                match self
                    .values
                    .get_placeholders_with_values(id)
                    .map(|known| known.value)
                {
                    Ok(ScalarValue::Utf8(Some(text))) => {
                        literal.value = Value::SingleQuotedString(text)
                    }
                    Ok(ScalarValue::Int64(Some(number))) => {
                        literal.value = Value::Number(number.to_string(), false)
                    }
                    _ => {}
                }
            }
        }
    }
}

impl VisitorMut for Replacer<'_> {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        if let TableFactor::Table {
            args: Some(call), ..
        } = factor
        {
            self.make_literals(&mut call.args);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Self::Break> {
        if let Some(ast::LimitClause::LimitOffset { limit, offset, .. }) = &mut query.limit_clause {
            let counts = limit
                .iter_mut()
                .chain(offset.as_mut().map(|offset| &mut offset.value));
            counts.for_each(|count| self.make_number(count));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Self::Break> {
        use ast::BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
        if let ast::Expr::BinaryOp {
            left,
            op: Plus | Minus | Multiply | Divide | Modulo,
            right,
        } = expr
        {
            self.make_number(left);
            self.make_number(right);
        } else if let ast::Expr::UnaryOp {
            op: ast::UnaryOperator::Minus,
            expr,
        } = expr
        {
            self.make_number(expr);
        }
        if let ast::Expr::Function(call) = expr
            && TYPED_BY_A_VALUE.contains(&call.name.to_string().to_lowercase().as_str())
            && let FunctionArguments::List(list) = &mut call.args
        {
            self.make_literals(&mut list.args);
        } else if let ast::Expr::Value(literal) = expr
            && let Value::Placeholder(id) = &literal.value
        {
            let Ok(value) = self.values.get_placeholders_with_values(id) else {
                if self.is_prepared {
                    return ControlFlow::Continue(());
                }
                return ControlFlow::Break(plan_datafusion_err!("The parameter {id} has no value"));
            };
            let name = format!("@{}", id.get(1..).unwrap_or_default());
            self.variables.0.insert(name.clone(), value);
            *expr = ast::Expr::Identifier(Ident::new(name));
        }
        ControlFlow::Continue(())
    }
}
