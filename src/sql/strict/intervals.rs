//! Intervals are compared, sorted, grouped and joined by their length, with 30 days to a month and 24 hours to a day.
//!
//! Arrow compares their months, then their days, and then the rest, so 36 hours are less than a day. Here each
//! interval that is a key is replaced by its length. The values that a query yields stay as they were.

use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    ArrayRef, AsArray, Decimal128Array, IntervalMonthDayNanoArray, StructArray,
};
use datafusion::arrow::compute::cast as cast_array;
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::{
    DataType, Field, Fields, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Column, DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::functions::core::expr_fn::{coalesce, get_field};
use datafusion::functions::datetime::expr_fn::date_part;
use datafusion::functions::regex::expr_fn::regexp_replace;
use datafusion::functions_aggregate::min_max::{Max, Min, min};
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder,
    ScalarUDF, Subquery, Window, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
    cast, lit,
};

use super::comparison::{compared, compares_items, sort_keys};
use crate::sql::function::function;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const LENGTH_TYPE: DataType = DataType::Decimal128(38, 0);
const NANOSECONDS_PER_DAY: i64 = 86_400_000_000_000;

/// An interval's length in nanoseconds.
pub(super) static LENGTH: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| function("interval_length", |_, _| LENGTH_TYPE, lengths));

/// The difference of two times as days and a rest. Arrow's cast gives nanoseconds alone, which end at 292 years.
pub(super) static IN_DAYS: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| function("duration_in_days", |_, _| INTERVAL, in_days));

fn lengths(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [spans] = take_function_args("interval_length", arguments)?;
    let spans = cast_array(spans, &INTERVAL)?;
    let lengths: Decimal128Array = spans
        .as_primitive::<IntervalMonthDayNanoType>()
        .unary(|span| {
            let days = 30 * i128::from(span.months) + i128::from(span.days);
            days * i128::from(NANOSECONDS_PER_DAY) + i128::from(span.nanoseconds)
        });
    Ok(Arc::new(lengths.with_data_type(LENGTH_TYPE)))
}

fn in_days(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [spans] = take_function_args("duration_in_days", arguments)?;
    let tick = match spans.data_type() {
        DataType::Duration(TimeUnit::Second) => 1_000_000_000,
        DataType::Duration(TimeUnit::Millisecond) => 1_000_000,
        DataType::Duration(TimeUnit::Microsecond) => 1_000,
        _ => 1,
    };
    let (ticks, per_day) = (
        cast_array(spans, &DataType::Int64)?,
        NANOSECONDS_PER_DAY / tick,
    );
    let spans: IntervalMonthDayNanoArray =
        ticks.as_primitive::<Int64Type>().try_unary(|ticks| {
            let days = (ticks / per_day).try_into();
            let days = days.map_err(|_| {
                ArrowError::ArithmeticOverflow("an interval has too many days".into())
            })?;
            Ok::<_, ArrowError>(IntervalMonthDayNano::new(0, days, ticks % per_day * tick))
        })?;
    Ok(Arc::new(spans))
}

fn has_intervals(data_type: &DataType) -> bool {
    use DataType::{Dictionary, FixedSizeList, Interval, LargeList, List, Map, Struct};
    match data_type {
        Interval(_) => true,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            has_intervals(item.data_type())
        }
        Struct(members) => members
            .iter()
            .any(|member| has_intervals(member.data_type())),
        Dictionary(_, values) => has_intervals(values),
        _ => false,
    }
}

fn is_interval(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    match expr.get_type(schema) {
        Ok(DataType::Interval(_)) => Ok(true),
        Ok(nested) if has_intervals(&nested) => refuse("lists or structs of intervals"),
        _ => Ok(false),
    }
}

fn refuse<T>(what: &str) -> Result<T> {
    not_impl_err!(
        "Comparing {what} is not supported. Compare extract(epoch FROM …) of each interval"
    )
}

fn length(span: Expr) -> Expr {
    LENGTH.call(vec![span])
}

/// Replaces those of the `keys` that are intervals, and tells whether any was.
fn by_length<'a>(keys: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<bool> {
    let mut has_changed = false;
    for key in keys {
        if is_interval(key, schema)? {
            (*key, has_changed) = (length(take(key)), true);
        }
    }
    Ok(has_changed)
}

/// A value that sorts by the length of `span`, and from which [`untagged`] gets `span` back.
fn tagged(span: Expr) -> Expr {
    TAGGED.call(vec![span])
}

pub(super) static TAGGED: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    fn members(span: &DataType) -> Fields {
        Fields::from(vec![
            Field::new("length", LENGTH_TYPE, true),
            Field::new("span", span.clone(), true),
        ])
    }
    function(
        "interval_with_length",
        |span, _| DataType::Struct(members(span)),
        |arguments| {
            let [spans] = take_function_args("interval_with_length", arguments)?;
            let columns = vec![lengths(arguments)?, Arc::clone(spans)];
            Ok(Arc::new(StructArray::try_new(
                members(spans.data_type()),
                columns,
                spans.nulls().cloned(),
            )?))
        },
    )
});

/// `nullif` by length. Its third argument is NULL, which tells the planner that its result can be.
pub(super) static NULL_IF_AS_LONG: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    function(
        "null_if_as_long",
        |span, _| span.clone(),
        |arguments| {
            let [spans, others, _] = take_function_args("null_if_as_long", arguments)?;
            let length_of = |spans| lengths(std::slice::from_ref(spans));
            Ok(nullif(
                spans,
                &eq(&length_of(spans)?, &length_of(others)?)?,
            )?)
        },
    )
});

fn untagged(tagged: Expr) -> Expr {
    get_field(tagged, "span")
}

/// Corrects one part of an expression, whose types have been coerced.
pub(super) fn compare_lengths(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let has_changed = match &mut expr {
        Expr::Cast(to) if matches!(to.field.data_type(), DataType::Interval(_)) => {
            match type_of(&to.expr) {
                DataType::Duration(_) => set(&mut to.expr, |span| IN_DAYS.call(vec![span])),
                text if text.is_string() => set(&mut to.expr, with_unit),
                _ => false,
            }
        }
        Expr::TryCast(to) if matches!(to.field.data_type(), DataType::Interval(_)) => {
            type_of(&to.expr).is_string() && set(&mut to.expr, with_unit)
        }
        Expr::InSubquery(test) => {
            by_length([&mut *test.expr], schema)? && of_lengths(&mut test.subquery)?
        }
        Expr::SetComparison(test) => {
            by_length([&mut *test.expr], schema)? && of_lengths(&mut test.subquery)?
        }
        Expr::ScalarFunction(call) => match (call.func.name(), &mut call.args[..]) {
            ("date_part", [part, span]) => {
                let part = part
                    .as_literal()
                    .and_then(ScalarValue::try_as_str)
                    .flatten();
                match (
                    type_of(span),
                    part.is_some_and(|part| part.eq_ignore_ascii_case("epoch")),
                ) {
                    (DataType::Duration(_), false) => set(span, |span| IN_DAYS.call(vec![span])),
                    // In seconds, a whole year has 365.25 days and not 360.
                    (DataType::Interval(_), true) => {
                        let years = cast(date_part(lit("year"), span.clone()), DataType::Float64);
                        return Ok(Transformed::yes(expr + years * lit(5.25 * 86_400.0)));
                    }
                    _ => false,
                }
            }
            ("nullif", [value, other]) if is_interval(value, schema)? => {
                let arguments = vec![take(value), take(other), lit(ScalarValue::Null)];
                return Ok(Transformed::yes(NULL_IF_AS_LONG.call(arguments)));
            }
            ("greatest" | "least", [first, ..]) if is_interval(first, schema)? => {
                call.args = take(&mut call.args).into_iter().map(tagged).collect();
                return Ok(Transformed::yes(untagged(expr)));
            }
            (name, [list, ..]) if compares_items(name) && has_intervals(&type_of(list)) => {
                refuse("the intervals in a list")?
            }
            _ => false,
        },
        Expr::AggregateFunction(call) => {
            let params = &mut call.params;
            check_arguments(&call.func, params.distinct, &mut params.args, schema)?
                | by_length(sort_keys(&mut params.order_by), schema)?
        }
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let is_sorted = by_length(sort_keys(&mut params.order_by), schema)?;
            let frame = &params.window_frame;
            let has_offset = |bound: &WindowFrameBound| {
                !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow
            };
            if is_sorted
                && frame.units == WindowFrameUnits::Range
                && [&frame.start_bound, &frame.end_bound]
                    .into_iter()
                    .any(has_offset)
            {
                refuse("intervals in a RANGE frame")?
            }
            let has_new_arguments = match &call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => {
                    check_arguments(function, params.distinct, &mut params.args, schema)?
                }
                WindowFunctionDefinition::WindowUDF(_) => false,
            };
            is_sorted | has_new_arguments | by_length(&mut params.partition_by, schema)?
        }
        other => {
            let operands = compared(other);
            // They all have one type, and a list of constants can be long.
            operands
                .first()
                .map_or(Ok(false), |first| is_interval(first, schema))?
                && by_length(operands, schema)?
        }
    };
    Ok(Transformed::new_transformed(expr, has_changed))
}

fn set(expr: &mut Expr, change: impl FnOnce(Expr) -> Expr) -> bool {
    *expr = change(take(expr));
    true
}

/// A bare number is seconds, as in `INTERVAL '90'`. Arrow's cast takes it for months.
fn with_unit(text: Expr) -> Expr {
    regexp_replace(
        cast(text, DataType::Utf8),
        lit(r"(^|\s)([+-]?[0-9.]+)\s*$"),
        lit("${1}${2} seconds"),
        None,
    )
}

fn of_lengths(query: &mut Subquery) -> Result<bool> {
    let columns = query
        .subquery
        .schema()
        .columns()
        .into_iter()
        .map(|column| length(column.into()));
    query.subquery = Arc::new(
        LogicalPlanBuilder::from(Arc::clone(&query.subquery))
            .project(columns)?
            .build()?,
    );
    Ok(true)
}

fn check_arguments(
    function: &AggregateUDF,
    is_distinct: bool,
    arguments: &mut [Expr],
    schema: &DFSchema,
) -> Result<bool> {
    match function.name() {
        "count" if is_distinct => by_length(arguments, schema),
        "approx_distinct" => by_length(arguments, schema),
        _ if is_distinct && !is_extreme(function) && by_length(arguments, schema)? => {
            refuse("the intervals of a DISTINCT aggregate")
        }
        _ => Ok(false),
    }
}

fn is_extreme(function: &AggregateUDF) -> bool {
    function.inner().is::<Min>() || function.inner().is::<Max>()
}

/// Corrects a `node` that has keys of its own. `schema` has the columns of its inputs.
pub(super) fn key_on_lengths(
    mut node: LogicalPlan,
    schema: &DFSchema,
) -> Result<Transformed<LogicalPlan>> {
    let has_any = |schema: &DFSchema| {
        schema
            .fields()
            .iter()
            .any(|field| has_intervals(field.data_type()))
    };
    let output = Arc::clone(node.schema());
    let has_changed = match &mut node {
        LogicalPlan::Sort(sort) => by_length(sort_keys(&mut sort.expr), schema)?,
        LogicalPlan::Join(join) => by_length(
            join.on.iter_mut().flat_map(|(left, right)| [left, right]),
            schema,
        )?,
        LogicalPlan::AsOfJoin(join) => {
            let pairs = join.on.iter_mut().flat_map(|(left, right)| [left, right]);
            by_length(
                pairs.chain([
                    &mut join.match_condition.left,
                    &mut join.match_condition.right,
                ]),
                schema,
            )?
        }
        LogicalPlan::Distinct(Distinct::On(first)) => {
            let order = first
                .sort_expr
                .iter_mut()
                .flat_map(|order| sort_keys(order));
            by_length(first.on_expr.iter_mut().chain(order), schema)?
        }
        _ if !has_any(&output) => false,
        LogicalPlan::RecursiveQuery(query) if query.is_distinct => {
            refuse("the intervals of a recursive UNION")?
        }
        LogicalPlan::Distinct(Distinct::All(input)) => {
            let keys = output.columns().into_iter().map(Expr::Column).collect();
            return key_on_lengths(
                LogicalPlan::Aggregate(Aggregate::try_new(Arc::clone(input), keys, vec![])?),
                schema,
            );
        }
        LogicalPlan::Aggregate(groups) => return regroup(groups, schema).map(Transformed::yes),
        LogicalPlan::Window(window) => {
            let mut calls = window.window_expr.clone();
            let results = calls
                .iter_mut()
                .map(|call| with_tags(call, schema))
                .collect::<Result<Vec<_>>>()?;
            let inputs = window
                .input
                .schema()
                .columns()
                .into_iter()
                .map(Expr::Column);
            let results = inputs.chain(results).collect();
            let window = LogicalPlan::Window(Window::try_new(calls, Arc::clone(&window.input))?);
            return named_as(window, results, &output).map(Transformed::yes);
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(node, has_changed))
}

/// `GROUP BY took` becomes `GROUP BY length(took)`, and one of each group's intervals stands for it.
fn regroup(groups: &Aggregate, schema: &DFSchema) -> Result<LogicalPlan> {
    let (mut keys, mut calls) = (groups.group_expr.clone(), groups.aggr_expr.clone());
    let mut results = Vec::from_iter(groups.schema.columns().into_iter().map(Expr::Column));
    let first_call = results.len() - calls.len();
    for (call, result) in calls.iter_mut().zip(&mut results[first_call..]) {
        *result = with_tags(call, schema)?;
    }
    for (place, key) in keys.iter_mut().enumerate() {
        if let Expr::GroupingSet(sets) = key {
            if by_length(
                &mut Vec::from_iter(sets.distinct_expr().into_iter().cloned()),
                schema,
            )? {
                refuse("the intervals of grouping sets")?
            }
        } else if is_interval(key, schema)? {
            let (span, name) = (take(key).unalias(), format!("__interval_{place}"));
            *key = length(span.clone()).alias(format!("__length_{place}"));
            calls.push(min(tagged(span)).alias(&name));
            results[place] = untagged(Column::from_name(name).into());
        }
    }
    let regrouped = Aggregate::try_new(Arc::clone(&groups.input), keys, calls)?;
    named_as(LogicalPlan::Aggregate(regrouped), results, &groups.schema)
}

/// Has a `call` of `min` or `max` go by length. Returns the expression for its result, above the node that makes it.
fn with_tags(call: &mut Expr, schema: &DFSchema) -> Result<Expr> {
    let (table, name) = call.qualified_name();
    let column = Expr::Column(Column::new(table.clone(), &name));
    let mut bare = call.clone().unalias_nested().data;
    let arguments = match &mut bare {
        Expr::AggregateFunction(call) if is_extreme(&call.func) => &mut call.params.args[..],
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) if is_extreme(function) => {
                &mut call.params.args[..]
            }
            _ => &mut [],
        },
        _ => &mut [],
    };
    match arguments {
        [span] if is_interval(span, schema)? => *span = tagged(take(span)),
        _ => return Ok(column),
    }
    // The optimizer tells columns apart by their names, and this one has another type than the result.
    let name = format!("__tagged_{name}");
    *call = bare.alias(&name);
    Ok(untagged(Column::from_name(name).into()))
}

fn named_as(input: LogicalPlan, results: Vec<Expr>, names: &DFSchema) -> Result<LogicalPlan> {
    let named = results
        .into_iter()
        .zip(names.iter())
        .map(|(result, (table, field))| {
            let result = match result {
                Expr::Column(same) if same == Column::from((table, field)) => {
                    return Ok(Expr::Column(same));
                }
                // The nodes above rely on a column that cannot be NULL.
                result if !field.is_nullable() && result.try_as_col().is_none() => {
                    coalesce(vec![result, lit(ScalarValue::new_zero(field.data_type())?)])
                }
                result => result,
            };
            Ok(result.alias_qualified(table.cloned(), field.name()))
        });
    LogicalPlanBuilder::from(input)
        .project(named.collect::<Result<Vec<_>>>()?)?
        .build()
}
