//! Arithmetic on decimals fails only when it overflows its bits, which hold a little more than the type's digits.
//! So 38 nines plus one pass for a `DECIMAL(38, 0)`, and are printed without their last zero. Here they fail.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType,
};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF};

use crate::sql::function::of_each_value;

pub(super) static CHECKED_DIGITS: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| of_each_value("checked_digits", check_digits));

/// How many more digits the width of a decimal type has room for.
pub(super) fn spare_digits(data_type: &DataType) -> Option<u8> {
    let (most, digits) = match *data_type {
        DataType::Decimal32(digits, _) => (Decimal32Type::MAX_PRECISION, digits),
        DataType::Decimal64(digits, _) => (Decimal64Type::MAX_PRECISION, digits),
        DataType::Decimal128(digits, _) => (Decimal128Type::MAX_PRECISION, digits),
        DataType::Decimal256(digits, _) => (Decimal256Type::MAX_PRECISION, digits),
        _ => return None,
    };
    most.checked_sub(digits)
}

/// Whether each decimal of `values` is `spare` digits short of the most that its width allows.
pub(super) fn have_room(values: &ArrayRef, spare: u8) -> bool {
    fn all<T: DecimalType>(values: &ArrayRef, spare: u8) -> bool {
        let greatest = T::MAX_FOR_EACH_PRECISION[usize::from(T::MAX_PRECISION - spare)];
        let (values, least) = (values.as_primitive::<T>(), greatest.neg_wrapping());
        let fits = |value: T::Native| least <= value && value <= greatest;
        // What lies under a NULL seldom matters, and a loop that ignores NULLs is the quicker.
        values.values().iter().copied().all(fits) || values.iter().flatten().all(fits)
    }
    match values.data_type() {
        DataType::Decimal32(..) => all::<Decimal32Type>(values, spare),
        DataType::Decimal64(..) => all::<Decimal64Type>(values, spare),
        DataType::Decimal128(..) => all::<Decimal128Type>(values, spare),
        DataType::Decimal256(..) => all::<Decimal256Type>(values, spare),
        _ => true,
    }
}

/// A result's type holds any value, unless it has no digit to spare. Only the end of a calculation is checked,
/// since the steps before it are exact, and nested calls are slow to plan.
pub(super) fn with_digits_checked(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Divide, Minus, Multiply, Plus};
    let is_arithmetic = |expr: &Expr| matches!(expr, Expr::BinaryExpr(step) if matches!(step.op, Plus | Minus | Multiply | Divide));
    let check = |expr: Expr| match is_arithmetic(&expr)
        && spare_digits(&expr.get_type(schema).unwrap_or(DataType::Null)) == Some(0)
    {
        true => Ok(Transformed::yes(CHECKED_DIGITS.call(vec![expr]))),
        false => Ok(Transformed::no(expr)),
    };
    let inner = expr.transform_up(|part| match is_arithmetic(&part) {
        true => Ok(Transformed::no(part)),
        false => part.map_children(check),
    });
    inner?.transform_data(check)
}

fn check_digits(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [results] = take_function_args("checked_digits", arguments)?;
    match have_room(results, 0) {
        true => Ok(Arc::clone(results)),
        false => exec_err!(
            "A result overflows {}. Cast its operands to a DECIMAL of more digits",
            results.data_type()
        ),
    }
}
