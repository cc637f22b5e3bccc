//! The short list of expressions through which a range can pass.
//!
//! `date_part('month', t)` alone does not rise with `t`: it falls at the turn of the year. But
//! `(year, month)` does, compared as a tuple. So each expression is described by the calendar fields
//! that it stands for, and those that join up from the year on rise together.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::keys::{is_lossless_cast, value_type};

const FIELDS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];
const SPECIFIERS: [char; 6] = ['Y', 'm', 'd', 'H', 'M', 'S'];

/// An expression that sorts as the fields `first..=last` of the time `of` do.
#[derive(Debug)]
pub(super) struct Span {
    /// Never falls as its column rises, except where a time zone sets the clock back.
    pub(super) of: PhysicalExprRef,
    pub(super) first: usize,
    pub(super) last: usize,
    /// Whether it is text of digits alone.
    is_digits: bool,
}

impl Span {
    pub(super) fn of(expr: &PhysicalExprRef, schema: &Schema) -> Option<Self> {
        let type_of = |e: &PhysicalExprRef| Some(value_type(&e.data_type(schema).ok()?).clone());
        let rises = |e: &PhysicalExprRef| Self::of(e, schema).is_some_and(|span| span.first == 0);
        let fields = |of: &PhysicalExprRef, first, last| Self {
            of: Arc::clone(of),
            first,
            last,
            is_digits: false,
        };
        let itself = || fields(expr, 0, 0);
        if expr.is::<Column>() {
            return Some(itself());
        }
        if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            let inner = Self::of(cast.expr(), schema)?;
            let from = type_of(cast.expr())?;
            let to = type_of(expr)?;
            return match (&from, &to) {
                _ if is_lossless_cast(&from, &to) => Some(inner),
                (DataType::Timestamp(..), DataType::Date32) if inner.first == 0 => {
                    Some(fields(cast.expr(), 0, 2))
                }
                (DataType::Timestamp(_, a), DataType::Timestamp(_, b)) => {
                    let is_utc = |zone: &Option<Arc<str>>| {
                        matches!(zone.as_deref(), None | Some("UTC" | "+00:00"))
                    };
                    (inner.first == 0 && (a.is_some() || is_utc(b))).then(itself)
                }
                (DataType::Date32, _) if to.is_string() => Some(inner),
                _ if inner.is_digits && to.is_integer() => Some(Self {
                    is_digits: false,
                    ..inner
                }),
                _ => None,
            };
        }
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let divisor = literal(binary.right()).filter(|n| n.data_type().is_integer())?;
            let is_positive = *divisor > ScalarValue::new_zero(&divisor.data_type()).ok()?;
            return (*binary.op() == Operator::Divide && is_positive && rises(binary.left()))
                .then(itself);
        }
        let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
        let text = |e: &PhysicalExprRef| Some(literal(e)?.try_as_str()??.to_owned());
        let is_time = |e: &PhysicalExprRef| {
            rises(e)
                && matches!(
                    type_of(e),
                    Some(DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
                )
        };
        match (call.fun().name(), call.args()) {
            ("date_part", [field, time]) if is_time(time) => {
                let field = text(field)?;
                let at = FIELDS[..5]
                    .iter()
                    .position(|name| name.eq_ignore_ascii_case(&field))?;
                Some(fields(time, at, at))
            }
            ("to_char", [time, pattern]) if is_time(time) => {
                let pattern = text(pattern)?.replace("%F", "%Y-%m-%d");
                let specifiers = pattern.split('%').skip(1).map(|rest| {
                    SPECIFIERS
                        .iter()
                        .position(|specifier| rest.starts_with(*specifier))
                });
                let at: Vec<_> = specifiers.collect::<Option<_>>()?;
                let span = fields(time, *at.first()?, *at.last()?);
                let is_in_order =
                    pattern.starts_with('%') && at.iter().copied().eq(span.first..=span.last);
                is_in_order.then_some(Self {
                    is_digits: pattern.len() == 2 * at.len(),
                    ..span
                })
            }
            ("date_trunc", [unit, time]) if literal(unit).is_some() && is_time(time) => {
                Some(itself())
            }
            ("to_date", [time]) if is_time(time) => Some(itself()),
            _ => None,
        }
    }
}

fn literal(expr: &PhysicalExprRef) -> Option<&ScalarValue> {
    Some(expr.downcast_ref::<Literal>()?.value())
}
