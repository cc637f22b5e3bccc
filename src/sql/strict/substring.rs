//! A negative start counts from the end of the text, as in Spark, Athena and DuckDB. In DataFusion it lies before the
//! beginning, so `substr(card, -4)` is the whole number.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::functions::unicode::substr;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF};

use crate::sql::function::function;

pub(super) static FROM_EITHER_END: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    function(
        "substr_from_either_end",
        |text, _| result_type(text),
        from_either_end,
    )
});

fn result_type(text: &DataType) -> DataType {
    substr()
        .return_type(&[text.clone(), DataType::Int64])
        .unwrap_or(text.clone())
}

pub(super) fn count_from_end(mut expr: Expr) -> Transformed<Expr> {
    if let Expr::ScalarFunction(call) = &mut expr
        && call.func == substr()
        && !matches!(
            call.args.get(1).and_then(Expr::as_literal),
            Some(ScalarValue::Int64(Some(0..)))
        )
    {
        call.func = Arc::clone(&FROM_EITHER_END);
        return Transformed::yes(expr);
    }
    Transformed::no(expr)
}

fn from_either_end(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut arguments = arguments.to_vec();
    let [texts, starts, ..] = &mut arguments[..] else {
        return internal_err!("substr takes a text and a start");
    };
    let (number_rows, result) = (texts.len(), result_type(texts.data_type()));
    let given = cast(starts, &DataType::Int64)?;
    let given = given.as_primitive::<Int64Type>();
    if given.values().iter().any(|start| *start < 0) {
        let texts = cast(texts, &DataType::Utf8View)?;
        let from_start =
            texts
                .as_string_view()
                .iter()
                .zip(given)
                .map(|(text, start)| match start? {
                    start @ 0.. => Some(start),
                    start => Some(text?.chars().count() as i64 + 1 + start),
                });
        *starts = Arc::new(Int64Array::from_iter(from_start));
    }
    let field = |data_type: &DataType| Arc::new(Field::new("", data_type.clone(), true));
    let parts = substr().invoke_with_args(ScalarFunctionArgs {
        arg_fields: arguments
            .iter()
            .map(|argument| field(argument.data_type()))
            .collect(),
        args: arguments.into_iter().map(ColumnarValue::Array).collect(),
        number_rows,
        return_field: field(&result),
        config_options: Arc::default(),
    });
    parts?.into_array(number_rows)
}
