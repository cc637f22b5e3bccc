//! Chooses the type in which decimals and doubles meet: in a comparison, a `CASE`, a `UNION` or a column of `VALUES`.
//!
//! Coercion would round both to 15 places, or an integer to 53 bits. Here doubles that are all constants become
//! decimals, and beside any other double the decimals become doubles.

use std::mem::take;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Projection, Union, cast, lit};
use datafusion::optimizer::analyzer::type_coercion::coerce_union_schema;

use super::comparison::{Typed, alternatives, compared, typed};
use super::constants::shape_of;
use super::times_of_day::{is_time_of_day, share_a_unit};

/// A double holds every integer below this.
const EXACT_INTEGERS: f64 = (1_u64 << 53) as f64;

/// Tells whether the `values` had decimals and doubles, or times of day in several units.
fn share_a_type(mut values: Vec<Typed>) -> bool {
    if share_a_unit(&mut values) {
        return true;
    }
    let is_long = |value: &Expr| {
        let number = value
            .as_literal()
            .filter(|value| value.data_type().is_numeric());
        let number = number.map(|number| number.cast_to(&DataType::Float64));
        matches!(number, Some(Ok(ScalarValue::Float64(Some(n)))) if n.abs() >= EXACT_INTEGERS)
    };
    let is_mixed = values.iter().any(|(_, own)| own.is_floating())
        && values
            .iter()
            .any(|(value, own)| own.is_decimal() || is_long(value))
        && !values.iter().all(|(_, own)| own.is_floating());
    if is_mixed {
        let are_constants = values
            .iter()
            .all(|(value, own)| !own.is_floating() || as_decimal(value).is_some());
        for (value, own) in values {
            match as_decimal(value) {
                Some(exact) if are_constants && own.is_floating() => *value = exact,
                _ if own.is_decimal() && !are_constants => {
                    *value = cast(take(value), DataType::Float64)
                }
                _ => {}
            }
        }
    }
    is_mixed
}

/// The value of a constant such as `0.06 + 0.01`, which as a double would fall short of 0.07.
fn exact_value(constant: &Expr) -> Option<BigDecimal> {
    let value = match constant {
        Expr::Literal(ScalarValue::Float64(Some(number)), _) => number.to_string().parse().ok()?,
        Expr::Literal(ScalarValue::Int64(Some(number)), _) => BigDecimal::from(*number),
        Expr::Negative(inner) => -exact_value(inner)?,
        Expr::BinaryExpr(both) => {
            let (left, right) = (exact_value(&both.left)?, exact_value(&both.right)?);
            match both.op {
                Operator::Plus => left + right,
                Operator::Minus => left - right,
                Operator::Multiply => left * right,
                _ => return None,
            }
        }
        _ => return None,
    };
    shape_of(&value).map(|_| value)
}

fn as_decimal(constant: &Expr) -> Option<Expr> {
    let text = exact_value(constant)?.normalized().to_plain_string();
    // A longer one could leave the other side no room for its own digits.
    let (digits, scale) = shape_of(&text.parse().ok()?).filter(|(digits, _)| *digits <= 38)?;
    ScalarValue::from(text)
        .cast_to(&DataType::Decimal128(digits, scale))
        .ok()
        .map(lit)
}

/// Corrects a column of `VALUES`.
pub(super) fn in_column(values: Vec<&mut Expr>) {
    share_a_type(typed(values, &DFSchema::empty()));
}

/// Corrects one part of an expression, before coercion.
pub(super) fn in_expression(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut has_changed = share_a_type(typed(compared(&mut expr), schema))
        | share_a_type(typed(alternatives(&mut expr), schema));
    let (value, query) = match &mut expr {
        Expr::InSubquery(test) => (&mut *test.expr, &mut test.subquery.subquery),
        Expr::SetComparison(test) => (&mut *test.expr, &mut test.subquery.subquery),
        _ => return Ok(Transformed::new_transformed(expr, has_changed)),
    };
    let mut results = Results::of(query);
    let mut values = typed([value], schema);
    values.extend(results.at(0));
    if share_a_type(values) {
        (*query, has_changed) = (results.into_plan()?, true);
    }
    Ok(Transformed::new_transformed(expr, has_changed))
}

/// Corrects the keys of a join or the columns of a union, before coercion. `schema` has the columns of the inputs.
pub(super) fn in_node(
    mut node: LogicalPlan,
    schema: &DFSchema,
) -> Result<Transformed<LogicalPlan>> {
    let mut has_changed = false;
    match &mut node {
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                has_changed |= share_a_type(typed([left, right], schema));
            }
        }
        LogicalPlan::Union(Union { inputs, schema }) => {
            let has_any = |is: fn(&DataType) -> bool| {
                let mut fields = inputs.iter().flat_map(|input| input.schema().fields());
                fields.any(|field| is(field.data_type()))
            };
            if has_any(DataType::is_floating)
                || has_any(DataType::is_decimal)
                || has_any(is_time_of_day)
            {
                let mut branches = Vec::from_iter(inputs.iter().map(Results::of));
                for place in 0..schema.fields().len() {
                    has_changed |= share_a_type(
                        branches
                            .iter_mut()
                            .filter_map(|branch| branch.at(place))
                            .collect(),
                    );
                }
                if has_changed {
                    *inputs = branches
                        .into_iter()
                        .map(Results::into_plan)
                        .collect::<Result<_>>()?;
                }
                // Until it is coerced, a union shows the types of its first branch to the nodes above.
                if let Ok(shared) = coerce_union_schema(inputs) {
                    let own = schema.iter().zip(shared.fields());
                    let fields = own.map(|((table, own), shared)| {
                        let field = own
                            .as_ref()
                            .clone()
                            .with_data_type(shared.data_type().clone());
                        (table.cloned(), Arc::new(field))
                    });
                    let coerced =
                        DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())?;
                    has_changed |= coerced.fields() != schema.fields();
                    *schema = Arc::new(coerced);
                }
            }
        }
        _ => {}
    }
    Ok(Transformed::new_transformed(node, has_changed))
}

/// The columns of a plan, as expressions that can be replaced.
struct Results {
    plan: Arc<LogicalPlan>,
    input: Arc<LogicalPlan>,
    values: Vec<Expr>,
}

impl Results {
    fn of(plan: &Arc<LogicalPlan>) -> Self {
        let (input, values) = match &**plan {
            LogicalPlan::Projection(own) => (
                &own.input,
                own.expr
                    .iter()
                    .map(|value| value.clone().unalias())
                    .collect(),
            ),
            _ => (
                plan,
                plan.schema()
                    .columns()
                    .into_iter()
                    .map(Expr::Column)
                    .collect(),
            ),
        };
        Self {
            plan: Arc::clone(plan),
            input: Arc::clone(input),
            values,
        }
    }

    fn at(&mut self, place: usize) -> Option<Typed<'_>> {
        let own = self.plan.schema().fields().get(place)?.data_type().clone();
        Some((self.values.get_mut(place)?, own))
    }

    fn into_plan(self) -> Result<Arc<LogicalPlan>> {
        let named = self.values.into_iter().zip(self.plan.schema().columns());
        let named = named.map(|(value, name)| match value.try_as_col() == Some(&name) {
            true => value,
            false => value.alias_qualified(name.relation, name.name),
        });
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(
            named.collect(),
            self.input,
        )?)))
    }
}
