//! A constant keeps its digits where it meets a decimal.
//!
//! DataFusion reads any number with a point, and any integer past 64 bits, as a double. A double keeps 15 digits, and
//! its cast to a decimal adds noise: 0.1 becomes 0.10000000000000000555. So there are three steps.
//!
//! 1. A constant that a double cannot hold is a decimal from the start.
//! 2. Where decimals meet constants, all are decimals. With any other double, all are doubles (`shared_types`).
//! 3. A double is cast to a decimal by its shortest spelling, which for a constant is how it was typed.

use std::ops::ControlFlow::{self, Continue};
use std::sync::{Arc, LazyLock};

use bigdecimal::BigDecimal;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{CastOptions, cast_with_options, nullif};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, cast, lit, try_cast};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, ExactNumberInfo, Value, VisitorMut};

use crate::sql::function::function;
use crate::sql::syntax::visit_mut;

/// The functions that yield one of their arguments.
const CHOOSE_A_VALUE: [&str; 8] = [
    "coalesce", "greatest", "ifnull", "lag", "lead", "least", "nullif", "nvl",
];

/// The digits and the scale of the narrowest decimal that holds `number`, if any does.
pub(super) fn shape_of(number: &BigDecimal) -> Option<(u8, i8)> {
    let (digits, scale) = (number.digits() as i64, number.fractional_digit_count());
    let precision = digits.saturating_sub(scale.min(0)).max(scale);
    (precision <= 76).then_some((precision as u8, scale.max(0) as i8))
}

pub(super) fn keep_digits(statement: &mut Statement) {
    let _ = visit_mut(
        statement,
        &mut LongConstants {
            among_doubles: vec![],
        },
    );
}

struct LongConstants {
    /// For each expression that the visit is inside, whether its parts may be mixed with doubles.
    among_doubles: Vec<bool>,
}

impl VisitorMut for LongConstants {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
        self.among_doubles.push(match expr {
            ast::Expr::BinaryOp { op, .. } => {
                matches!(op, Plus | Minus | Multiply | Divide | Modulo)
            }
            ast::Expr::Function(call) => {
                !CHOOSE_A_VALUE.contains(&call.name.to_string().to_lowercase().as_str())
            }
            ast::Expr::Nested(_) | ast::Expr::UnaryOp { .. } => {
                self.among_doubles.last() == Some(&true)
            }
            _ => false,
        });
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        self.among_doubles.pop();
        // The minus is an operator of its own, so the least integers of 64 bits count too.
        let (is_negated, unsigned) = match &mut *expr {
            ast::Expr::UnaryOp {
                op: ast::UnaryOperator::Minus,
                expr,
            } => (true, &mut **expr),
            other => (false, other),
        };
        if let ast::Expr::Value(constant) = unsigned
            && let Value::Number(text, _) = &constant.value
            && let Some(decimal) =
                as_long_decimal(text, is_negated, self.among_doubles.last() == Some(&true))
        {
            *unsigned = decimal;
        }
        Continue(())
    }
}

/// A fraction in arithmetic or in any other call stays a double. As a decimal it would cut its neighbours to a few
/// places, as in `180 / 3.14159265358979323846`.
fn as_long_decimal(text: &str, is_negated: bool, among_doubles: bool) -> Option<ast::Expr> {
    let text = text.replace('_', "");
    let is_kept = match text.bytes().all(|digit| digit.is_ascii_digit()) {
        true => text
            .parse::<u64>()
            .is_ok_and(|n| !is_negated || n <= 1 << 63),
        false => {
            among_doubles
                || text.parse::<f64>().ok()?.to_string().parse().ok()
                    == text.parse::<BigDecimal>().ok()
        }
    };
    let number: BigDecimal = text.parse().ok().filter(|_| !is_kept)?;
    let (digits, scale) = shape_of(&number)?;
    Some(ast::Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: Box::new(ast::Expr::value(Value::SingleQuotedString(
            number.to_plain_string(),
        ))),
        data_type: ast::DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
            digits.into(),
            scale.into(),
        )),
        format: None,
    })
}

/// Has a cast between a double and a decimal keep the digits as they are spelt.
pub(super) fn cast_by_digits(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (value, target) = match &expr {
        Expr::Cast(cast) => (&*cast.expr, cast.field.data_type()),
        Expr::TryCast(cast) => (&*cast.expr, cast.field.data_type()),
        _ => return Ok(Transformed::no(expr)),
    };
    if target.is_floating()
        && let Some(text) = long_constant(value)
    {
        return Ok(Transformed::yes(cast(lit(text), target.clone())));
    }
    if !target.is_decimal() || !value.get_type(schema).is_ok_and(|own| own.is_floating()) {
        return Ok(Transformed::no(expr));
    }
    Ok(Transformed::yes(match expr {
        Expr::TryCast(_) => try_cast(cast(value.clone(), DataType::Utf8), target.clone()),
        _ => TO_DECIMAL.call(vec![value.clone(), lit(ScalarValue::new_zero(target)?)]),
    }))
}

/// The text of a constant that has been made a decimal, if all its digits are in it.
fn long_constant(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Negative(inner) => long_constant(inner)
            .filter(|text| !text.starts_with('-'))
            .map(|text| format!("-{text}")),
        Expr::Cast(cast) => {
            let text = cast.expr.as_literal()?.try_as_str()??;
            let (DataType::Decimal128(digits, scale) | DataType::Decimal256(digits, scale)) =
                *cast.field.data_type()
            else {
                return None;
            };
            (shape_of(&text.parse().ok()?)? == (digits, scale)).then(|| text.to_owned())
        }
        _ => None,
    }
}

/// Casts its first argument to the type of its second.
pub(super) static TO_DECIMAL: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| function("decimal_by_digits", |_, target| target.clone(), to_decimal));

/// Arrow multiplies by a power of ten and rounds. That is quick, and right unless the product is near a half or has
/// many digits. Only those values go through text.
fn to_decimal(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [values, like] = take_function_args("decimal_by_digits", arguments)?;
    let checked = CastOptions {
        safe: false,
        ..Default::default()
    };
    let cast = |values: &dyn Array, target: &DataType| cast_with_options(values, target, &checked);
    let (DataType::Decimal32(_, scale)
    | DataType::Decimal64(_, scale)
    | DataType::Decimal128(_, scale)
    | DataType::Decimal256(_, scale)) = *like.data_type()
    else {
        return Ok(cast(values, like.data_type())?);
    };
    let singles = values.as_primitive_opt::<Float32Type>();
    let error = if singles.is_some() {
        f32::EPSILON.into()
    } else {
        f64::EPSILON
    };
    let doubles = cast(values, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    let power = 10_f64.powi(scale.into());
    let is_doubtful = BooleanArray::from_unary(doubles, |value| {
        let product = (value * power).abs();
        (product.fract() - 0.5).abs() <= 4.0 * error * product
    });
    if is_doubtful.true_count() == 0 {
        return Ok(cast(doubles, like.data_type())?);
    }
    let spell = |row| {
        singles.map_or_else(
            || doubles.value(row).to_string(),
            |all| all.value(row).to_string(),
        )
    };
    let texts = is_doubtful
        .iter()
        .enumerate()
        .map(|(row, is_doubtful)| (is_doubtful == Some(true)).then(|| spell(row)));
    let exact = cast(&StringArray::from_iter(texts), like.data_type())?;
    let quick = cast(&nullif(doubles, &is_doubtful)?, like.data_type())?;
    Ok(zip(&is_doubtful, &exact, &quick)?)
}
