//! Further functions that are no line of SQL.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, StringBuilder, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ScalarUDF, Volatility};
use serde::de::IgnoredAny;

use crate::sql::function::{function, nullable, texts, with_volatility};

pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    let item = |list: &DataType, _: &DataType| match list {
        DataType::List(item) => item.data_type().clone(),
        _ => DataType::Null,
    };
    vec![
        // It is volatile so that it runs only for the rows that reach it.
        with_volatility(Volatility::Volatile, "error", |_, _| DataType::Null, raise),
        function("json_valid", |_, _| DataType::Boolean, is_json),
        nullable("list_mode", item, most_frequent),
        function("to_json", |_, _| DataType::Utf8, to_json),
    ]
}

fn raise(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [messages] = take_function_args("error", arguments)?;
    match texts(messages)?.iter().flatten().next() {
        Some(message) => exec_err!("{message}"),
        None => Ok(new_null_array(&DataType::Null, messages.len())),
    }
}

fn is_json(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [values] = take_function_args("json_valid", arguments)?;
    let is_valid = |text| serde_json::from_str::<IgnoredAny>(text).is_ok();
    Ok(Arc::new(BooleanArray::from_iter(
        texts(values)?.iter().map(|text| text.map(is_valid)),
    )))
}

fn to_json(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [values] = take_function_args("to_json", arguments)?;
    let field = Arc::new(Field::new("value", values.data_type().clone(), true));
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let (mut encoder, nulls) = (
        make_encoder(&field, values, &options)?,
        values.logical_nulls(),
    );
    let (mut documents, mut bytes) = (StringBuilder::new(), vec![]);
    for row in 0..values.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            documents.append_null();
            continue;
        }
        bytes.clear();
        encoder.encode(row, &mut bytes);
        documents.append_value(String::from_utf8_lossy(&bytes));
    }
    Ok(Arc::new(documents.finish()))
}

/// Of values that are as frequent, the least.
fn most_frequent(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [lists] = take_function_args("list_mode", arguments)?;
    let Some(lists) = lists.as_list_opt::<i32>() else {
        return exec_err!("list_mode takes a list");
    };
    let (items, nulls) = (lists.values(), lists.values().logical_nulls());
    let rows = RowConverter::new(vec![SortField::new(items.data_type().clone())])?
        .convert_columns(&[Arc::clone(items)])?;
    let chosen = lists
        .value_offsets()
        .windows(2)
        .enumerate()
        .map(|(list, ends)| {
            let mut counts = HashMap::new();
            for at in (ends[0] as usize..ends[1] as usize).filter(|at| {
                lists.is_valid(list) && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*at))
            }) {
                counts.entry(rows.row(at)).or_insert((0_usize, at as u64)).0 += 1;
            }
            let best = counts
                .into_iter()
                .min_by_key(|(value, (count, _))| (std::cmp::Reverse(*count), *value));
            best.map(|(_, (_, at))| at)
        });
    Ok(take(items, &UInt64Array::from_iter(chosen), None)?)
}
