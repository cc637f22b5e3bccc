//! `+`, `-`, `*` and `sum` wrap around when an integer overflows. Here they fail instead.
//!
//! An operation whose operands are too narrow to overflow stays as it is, such as an `INT` plus one,
//! which is a `BIGINT`. So it is as quick as before, and statistics still see through it.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/17539>

use std::sync::{Arc, LazyLock};

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{
    AggregateUDF, BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, WindowFunctionDefinition,
    cast, lit,
};
use datafusion::physical_expr_common::datum::apply;

use super::decimal_overflow::spare_digits;
use super::sum_overflow::{ROOM_TO_SUM, checked_sum};

/// A sum of values this narrow would need billions of the greatest to overflow 64 bits.
const SAFE_BITS_TO_SUM: u32 = 32;

/// Corrects one part of an expression, whose types have been coerced.
pub(super) fn with_overflow_checked(
    mut expr: Expr,
    schema: &DFSchema,
) -> Result<Transformed<Expr>> {
    let is_integer = |expr: &Expr| expr.get_type(schema).is_ok_and(|t| t.is_integer());
    let may_overflow = |expr: &Expr| match expr.get_type(schema) {
        Ok(result) if result.is_signed_integer() => bits(expr, schema) >= bits_of_type(&result),
        result => result.is_ok_and(|result| result.is_unsigned_integer()),
    };
    let is_wide_sum = |function: &AggregateUDF, arguments: &[Expr]| {
        let is_wide = |value: &Expr| match value.get_type(schema) {
            Ok(decimal) if let Some(spare) = spare_digits(&decimal) => spare < ROOM_TO_SUM,
            _ => is_integer(value) && bits(value, schema) > SAFE_BITS_TO_SUM,
        };
        function.inner().is::<Sum>() && arguments.iter().any(is_wide)
    };
    let function = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, .. }) => {
            function_for(*op).filter(|_| is_integer(left) && may_overflow(&expr))
        }
        Expr::Negative(_) => function_for(Operator::Minus).filter(|_| may_overflow(&expr)),
        _ => None,
    };
    if let Some(function) = function {
        return Ok(Transformed::yes(
            function.call(operands(expr, function, schema)?),
        ));
    }
    let (function, arguments) = match &mut expr {
        Expr::AggregateFunction(call) => (&mut call.func, &call.params.args),
        Expr::WindowFunction(window) => match &mut window.fun {
            // DataFusion slides a sum of distinct values only in 64 bits, so they must fit 32.
            WindowFunctionDefinition::AggregateUDF(function)
                if window.params.distinct
                    && !window.params.window_frame.is_ever_expanding()
                    && window.params.args.iter().all(is_integer)
                    && is_wide_sum(function, &window.params.args) =>
            {
                for value in &mut window.params.args {
                    *value = cast(
                        cast(std::mem::take(value), DataType::Int32),
                        DataType::Int64,
                    );
                }
                return Ok(Transformed::yes(expr));
            }
            WindowFunctionDefinition::AggregateUDF(function) => (function, &window.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(expr)),
        },
        _ => return Ok(Transformed::no(expr)),
    };
    let is_replaced = is_wide_sum(function, arguments);
    if is_replaced {
        *function = checked_sum();
    }
    Ok(Transformed::new_transformed(expr, is_replaced))
}

/// `a + b + c` becomes one call. The time to plan nested calls grows with the cube of their depth.
fn operands(expr: Expr, function: &ScalarUDF, schema: &DFSchema) -> Result<Vec<Expr>> {
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => match *left {
            Expr::ScalarFunction(earlier) if *earlier.func == *function => {
                earlier.args.into_iter().chain([*right]).collect()
            }
            left => vec![left, *right],
        },
        Expr::Negative(value) => vec![
            lit(ScalarValue::new_zero(&value.get_type(schema)?)?),
            *value,
        ],
        other => vec![other],
    })
}

/// No value of the integer `expr` is further from zero than two to this power.
fn bits(expr: &Expr, schema: &DFSchema) -> u32 {
    let of = |part: &Expr| bits(part, schema);
    let of_type = || {
        expr.get_type(schema)
            .map_or(u64::BITS, |t| bits_of_type(&t))
    };
    match expr {
        Expr::Literal(value, _) => match value.cast_to(&DataType::Int64) {
            Ok(ScalarValue::Int64(n)) => u64::BITS - n.unwrap_or(0).unsigned_abs().leading_zeros(),
            _ => u64::BITS,
        },
        Expr::Cast(cast) => of(&cast.expr).min(of_type()),
        Expr::Negative(value) => of(value),
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, result)| result);
            results
                .chain(&case.else_expr)
                .map(|result| of(result))
                .max()
                .unwrap_or(0)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus | Operator::Minus => of(left).max(of(right)) + 1,
            Operator::Multiply => of(left) + of(right),
            _ => of_type(),
        },
        _ => of_type(),
    }
}

fn bits_of_type(data_type: &DataType) -> u32 {
    match data_type
        .primitive_width()
        .filter(|_| data_type.is_integer())
    {
        Some(bytes) => 8 * bytes as u32 - u32::from(data_type.is_signed_integer()),
        None => u64::BITS,
    }
}

const OPERATORS: [(Operator, &str); 3] = [
    (Operator::Plus, "checked_add"),
    (Operator::Minus, "checked_subtract"),
    (Operator::Multiply, "checked_multiply"),
];

/// The function for each of `OPERATORS`. A cluster's workers find them by their names.
pub(super) static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 3]> = LazyLock::new(|| {
    OPERATORS.map(|(operator, name)| {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(ScalarUDF::from(Checked {
            operator,
            name,
            signature,
        }))
    })
});

fn function_for(operator: Operator) -> Option<&'static ScalarUDF> {
    Some(&FUNCTIONS[OPERATORS.iter().position(|(known, _)| *known == operator)?])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    name: &'static str,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [first] = take_function_args(self.name, types.first())?;
        Ok(first.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [first] = take_function_args(self.name, args.arg_fields.first())?;
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(
            self.name,
            first.data_type().clone(),
            is_nullable,
        )))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut values = args.args.into_iter();
        let [first] = take_function_args(self.name, values.next())?;
        values.try_fold(first, |left, right| match self.operator {
            Operator::Plus => apply(&left, &right, numeric::add),
            Operator::Minus => apply(&left, &right, numeric::sub),
            _ => apply(&left, &right, numeric::mul),
        })
    }
}
