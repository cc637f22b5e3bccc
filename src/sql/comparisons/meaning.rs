//! The casts that give a comparison or an order its plain meaning.

use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, plan_err};
use datafusion::functions::core::expr_fn::{coalesce, least};
use datafusion::functions::string::expr_fn::rtrim;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit, try_cast, when};

use super::origin::{Origin, Scope};
use crate::scan::Lookalike;

const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);

/// One side of a comparison.
pub(super) struct Side<'a> {
    expr: &'a mut Expr,
    origin: Option<Origin>,
    data_type: DataType,
    /// A column of compact dates in an integer expression, such as `day + 1`.
    computed_from: Option<Origin>,
}

impl<'a> Side<'a> {
    pub(super) fn new(expr: &'a mut Expr, scope: &Scope) -> Self {
        let data_type = expr.get_type(&scope.schema).unwrap_or(DataType::Null);
        let mut computed_from = None;
        let passes_values_on = match &*expr {
            Expr::BinaryExpr(_) | Expr::Cast(_) | Expr::TryCast(_) | Expr::Case(_) => true,
            Expr::ScalarFunction(call) => {
                ["coalesce", "nvl", "nullif", "greatest", "least"].contains(&call.name())
            }
            _ => false,
        };
        if data_type.is_integer() && passes_values_on {
            let _ = expr.exists(|part| {
                computed_from = scope
                    .origin(part)
                    .filter(|o| matches!(o.lookalike, Lookalike::CompactDates(_)));
                Ok(computed_from.is_some())
            });
        }
        Self {
            origin: scope.origin(expr),
            expr,
            data_type,
            computed_from,
        }
    }

    fn text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    fn is_date(&self) -> bool {
        let is_date_text =
            |text: &str| text.parse::<i64>().is_err() && string_to_timestamp_nanos(text).is_ok();
        matches!(
            self.data_type,
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
        ) || self.text().is_some_and(is_date_text)
    }

    fn replace(&mut self, with: impl FnOnce(Expr) -> Expr) {
        *self.expr = with(std::mem::take(self.expr));
    }
}

/// Casts the sides of one comparison.
pub(super) fn align(sides: &mut [Side]) -> Result<()> {
    let has_date = sides.iter().any(Side::is_date);
    if has_date && let Some(origin) = sides.iter().find_map(|side| side.computed_from.as_ref()) {
        return refuse(
            origin,
            "it cannot be computed with and then compared to a date",
        );
    }
    let Some(origin) = sides.iter().find_map(|side| side.origin.clone()) else {
        return Ok(());
    };
    match origin.lookalike {
        Lookalike::CompactDates(_) if has_date => {
            for side in sides.iter_mut() {
                let is_number = side.data_type.is_integer() && side.expr.as_literal().is_some();
                if let Some(origin) = side.origin.as_ref().or(is_number.then_some(&origin)) {
                    *side.expr = as_date(std::mem::take(side.expr), origin, cast)?;
                }
            }
        }
        Lookalike::Booleans => {
            let texts = sides.iter_mut().filter(|side| side.data_type.is_string());
            texts.for_each(|side| side.replace(|text| cast(text, DataType::Boolean)));
        }
        // Beside text it stays text: `version > '1.1'` must keep 1.10.
        Lookalike::Fractions if sides.iter().any(|side| side.data_type.is_numeric()) => {
            let texts = sides.iter_mut().filter(|side| side.data_type.is_string());
            texts.for_each(|side| side.replace(|text| cast(text, DataType::Float64)));
        }
        Lookalike::Timestamps { are_uniform } => {
            let is_one_column = sides
                .iter()
                .all(|side| side.origin.as_ref() == Some(&origin));
            // A prefix such as '2024-03' is meant as text, and a zoned time is coerced rightly.
            let is_decided = |side: &Side| {
                (side.text().is_some() && !side.is_date())
                    || matches!(side.data_type, DataType::Timestamp(..))
            };
            let compares_rightly = (is_one_column && are_uniform) || sides.iter().any(is_decided);
            if !compares_rightly {
                let are_all_texts = sides.iter().all(|side| side.data_type.is_string());
                for side in sides.iter_mut().filter(|side| side.data_type.is_string()) {
                    side.replace(|text| match are_all_texts {
                        true => in_one_spelling(text),
                        false => cast(text, TIMESTAMP),
                    });
                }
            }
        }
        Lookalike::Padded => {
            let texts = sides
                .iter_mut()
                .filter(|side| side.data_type.is_string() && side.origin.is_none());
            texts.for_each(|side| side.replace(|text| rtrim(vec![text])));
        }
        Lookalike::CompactDates(_) | Lookalike::Fractions => {}
    }
    Ok(())
}

/// A time in Arrow's spelling, which sorts as times do, and any other text as it is.
fn in_one_spelling(text: Expr) -> Expr {
    coalesce(vec![
        cast(try_cast(text.clone(), TIMESTAMP), DataType::Utf8),
        text,
    ])
}

/// What to sort by in place of `expr`, if its own order would mislead.
pub(super) fn sort_key(expr: &Expr, scope: &Scope) -> Option<Expr> {
    match scope.origin(expr)?.lookalike {
        Lookalike::Fractions => Some(cast(expr.clone(), DataType::Float64)),
        Lookalike::Timestamps { are_uniform: false } => Some(cast(expr.clone(), TIMESTAMP)),
        _ => None,
    }
}

/// The date that a compact one stands for. A small number stands for none, and a run of nines for
/// the last.
pub(super) fn as_date(
    expr: Expr,
    origin: &Origin,
    convert: fn(Expr, DataType) -> Expr,
) -> Result<Expr> {
    match origin.lookalike {
        Lookalike::CompactDates(8) => {
            let day = cast(
                least(vec![expr.clone(), lit(99_991_231_i64)]),
                DataType::Utf8,
            );
            when(expr.gt_eq(lit(100_000_i64)), convert(day, DataType::Date32)).end()
        }
        Lookalike::CompactDates(_) => refuse(origin, "it cannot be taken as a date"),
        _ => Ok(expr),
    }
}

pub(super) fn refuse<T>(origin: &Origin, cause: &str) -> Result<T> {
    let Origin {
        name,
        location,
        lookalike,
    } = origin;
    let (seems, advice) = match lookalike {
        Lookalike::CompactDates(8) => (
            "an integer, but its values look like dates",
            format!("PARTITIONED BY ({name} DATE)"),
        ),
        Lookalike::CompactDates(digits) => {
            let pattern = if *digits == 6 { "%Y%m" } else { "%Y%m%d%H" };
            (
                "an integer, but its values look like dates",
                format!("{name}={{{name}:{pattern}}} in 'dpp.path_template'"),
            )
        }
        Lookalike::Padded => ("padded text", "VARCHAR".to_owned()),
        Lookalike::Booleans => ("a boolean", format!("PARTITIONED BY ({name} VARCHAR)")),
        Lookalike::Fractions => (
            "text, but its values look like numbers",
            format!("PARTITIONED BY ({name} DOUBLE)"),
        ),
        Lookalike::Timestamps { .. } => (
            "text, but its values look like times",
            format!("PARTITIONED BY ({name} TIMESTAMP)"),
        ),
    };
    plan_err!(
        "Partition column '{name}' of {location} was inferred as {seems}, so {cause}. Declare its \
         type, for example with {advice}"
    )
}
