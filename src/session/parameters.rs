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
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, ParamValues, Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::var_provider::{VarProvider, VarType};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{self, Ident, Value, visit_expressions_mut};

pub(super) async fn plan_with_parameters(
    mut state: SessionState,
    mut statement: Statement,
    values: &ParamValues,
) -> Result<LogicalPlan> {
    let mut variables = Variables::default();
    if let ControlFlow::Break(error) = variables.replace_placeholders(&mut statement, values) {
        return Err(error);
    }
    let variables = Arc::new(variables);
    state
        .execution_props_mut()
        .add_var_provider(VarType::UserDefined, Arc::clone(&variables) as _);
    let plan = state.statement_to_plan(statement).await?;
    plan.transform_up_with_subqueries(|plan| {
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            let bound = expr.transform_up(|expr| Ok(variables.bind(expr)))?;
            Ok(bound.update_data(|expr| name.restore(expr)))
        })
    })
    .data()
}

/// The value of each parameter that a statement uses, by the name of its variable.
#[derive(Debug, Default)]
struct Variables(HashMap<String, ScalarAndMetadata>);

impl Variables {
    fn replace_placeholders(
        &mut self,
        statement: &mut Statement,
        values: &ParamValues,
    ) -> ControlFlow<DataFusionError> {
        let replace = |expr: &mut ast::Expr| {
            if let ast::Expr::Value(literal) = expr
                && let Value::Placeholder(id) = &literal.value
            {
                let name = format!("@{}", id.get(1..).unwrap_or_default());
                let Ok(value) = values.get_placeholders_with_values(id) else {
                    return ControlFlow::Break(plan_datafusion_err!(
                        "The parameter {id} has no value"
                    ));
                };
                self.0.insert(name.clone(), value);
                *expr = ast::Expr::Identifier(Ident::new(name));
            }
            ControlFlow::Continue(())
        };
        match statement {
            Statement::Statement(inner) => visit_expressions_mut(inner.as_mut(), replace),
            Statement::Explain(explain) => {
                self.replace_placeholders(&mut explain.statement, values)
            }
            Statement::CopyTo(copy) => match &mut copy.source {
                CopyToSource::Query(query) => visit_expressions_mut(query.as_mut(), replace),
                CopyToSource::Relation(_) => ControlFlow::Continue(()),
            },
            _ => ControlFlow::Continue(()),
        }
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
