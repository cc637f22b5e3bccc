//! A `TIMESTAMP` has nanoseconds, which end in the year 2262. So `TRY_CAST('9999-12-31' AS TIMESTAMP)` would be NULL, as if
//! the text were no time. Here it is an error.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::{cast, filter, is_null};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, lit};

use crate::sql::function::nullable;

/// The second argument is a NULL of the result's type.
pub(super) static TRY_TIME: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| nullable("try_time", |_, time| time.clone(), try_time));

pub(super) fn with_range_checked(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match expr {
        Expr::TryCast(cast)
            if matches!(
                cast.field.data_type(),
                DataType::Timestamp(TimeUnit::Nanosecond, _)
            ) && cast.expr.get_type(schema).is_ok_and(|own| own.is_string()) =>
        {
            let time = lit(ScalarValue::try_new_null(cast.field.data_type())?);
            Ok(Transformed::yes(TRY_TIME.call(vec![*cast.expr, time])))
        }
        other => Ok(Transformed::no(other)),
    }
}

fn try_time(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [texts, wanted] = take_function_args("try_time", arguments)?;
    let times = cast(texts, wanted.data_type())?;
    let refused = filter(texts, &is_null(&times)?)?;
    let far = cast(&refused, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
    match (0..far.len()).find(|row| far.is_valid(*row)) {
        Some(row) => exec_err!(
            "A TIMESTAMP holds only the years 1677 to 2262, and not '{}'. Cast to TIMESTAMP(6)",
            array_value_to_string(&refused, row)?
        ),
        None => Ok(times),
    }
}
