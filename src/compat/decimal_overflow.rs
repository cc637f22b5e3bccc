//! Arithmetic on decimals fails only when it overflows its bits, which hold a little more than the type's digits.
//! So 38 nines plus one pass for a `DECIMAL(38, 0)`, and are printed without their last zero. Here they fail.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, FieldRef,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

/// A cluster's workers find it by its name.
pub(super) static CHECKED_DIGITS: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(CheckedDigits(Signature::any(1, Volatility::Immutable)).into()));

/// A result's type has room for any value, unless that would take more digits than its width allows.
pub(super) fn with_digits_checked(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    use Operator::{Divide, Minus, Multiply, Plus};
    let is_full = |expr: &Expr| {
        matches!(
            expr.get_type(schema),
            Ok(Decimal32(9, _) | Decimal64(18, _) | Decimal128(38, _) | Decimal256(76, _))
        )
    };
    let is_at_risk = matches!(&expr, Expr::BinaryExpr(operation)
        if matches!(operation.op, Plus | Minus | Multiply | Divide) && is_full(&expr));
    match expr {
        // Only the end of a chain is checked. The time to plan nested calls grows with the cube of their depth.
        Expr::BinaryExpr(mut operation) if is_at_risk => {
            if let Expr::ScalarFunction(call) = &mut *operation.left
                && call.func == *CHECKED_DIGITS
                && let Some(unchecked) = call.args.pop()
            {
                *operation.left = unchecked;
            }
            Transformed::yes(CHECKED_DIGITS.call(vec![Expr::BinaryExpr(operation)]))
        }
        other => Transformed::no(other),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedDigits(Signature);

impl ScalarUDFImpl for CheckedDigits {
    fn name(&self) -> &str {
        "checked_digits"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [only] = take_function_args(self.name(), types)?;
        Ok(only.clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [only] = take_function_args(self.name(), args.arg_fields)?;
        Ok(Arc::clone(only))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [result] = take_function_args(self.name(), args.args)?;
        let values = match &result {
            ColumnarValue::Array(values) => Arc::clone(values),
            ColumnarValue::Scalar(value) => value.to_array()?,
        };
        let outcome = match *values.data_type() {
            DataType::Decimal32(digits, _) => values
                .as_primitive::<Decimal32Type>()
                .validate_decimal_precision(digits),
            DataType::Decimal64(digits, _) => values
                .as_primitive::<Decimal64Type>()
                .validate_decimal_precision(digits),
            DataType::Decimal128(digits, _) => values
                .as_primitive::<Decimal128Type>()
                .validate_decimal_precision(digits),
            DataType::Decimal256(digits, _) => values
                .as_primitive::<Decimal256Type>()
                .validate_decimal_precision(digits),
            _ => Ok(()),
        };
        outcome.map(|()| result).map_err(|_| {
            exec_datafusion_err!(
                "A result overflows {}. Cast its operands to a DECIMAL of more digits",
                values.data_type()
            )
        })
    }
}
