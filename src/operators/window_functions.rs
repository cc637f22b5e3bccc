//! Evaluates window functions over many sorted partitions at once.
//!
//! Ranks, `lag`, `lead`, a partition's first and last value and running totals take one pass over all the rows. Any other
//! function is DataFusion's, called for each partition.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{concat, partition, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{
    AggregateWindowExpr, PlainAggregateWindowExpr, StandardWindowExpr,
};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::WindowUDFExpr;

use super::running_totals::Running;
use super::workspace::batch_of;
use crate::memory::without_unused_bytes;

/// The `function`, if it is an aggregate of its whole partition, in no order.
pub(super) fn as_total(function: &Arc<dyn WindowExpr>) -> Option<&PlainAggregateWindowExpr> {
    let total = function
        .as_any()
        .downcast_ref::<PlainAggregateWindowExpr>()?;
    (total.is_constant_in_partition() && total.order_by().is_empty()).then_some(total)
}

/// `rows` with a column for each of the `functions`. The `partitions` cover them all.
pub(super) fn with_results(
    functions: &[Arc<dyn WindowExpr>],
    rows: &RecordBatch,
    partitions: &[Range<usize>],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    if partitions.is_empty() {
        return Ok(RecordBatch::new_empty(Arc::clone(schema)));
    }
    let mut columns = rows.columns().to_vec();
    for function in functions {
        columns.push(match in_one_pass(function.as_ref(), rows, partitions) {
            Some(results) => results?,
            None => {
                let each = partitions
                    .iter()
                    .map(|own| function.evaluate(&rows.slice(own.start, own.len())));
                let each = each.collect::<Result<Vec<_>>>()?;
                // Otherwise texts would have a block of bytes for each partition.
                without_unused_bytes(&concat(&Vec::from_iter(each.iter().map(AsRef::as_ref)))?)?
            }
        });
    }
    batch_of(schema, columns, rows.num_rows())
}

fn in_one_pass(
    function: &dyn WindowExpr,
    rows: &RecordBatch,
    partitions: &[Range<usize>],
) -> Option<Result<ArrayRef>> {
    if let Some(running) = Running::of(function) {
        return running_totals(running, function, rows, partitions).transpose();
    }
    let standard = function.as_any().downcast_ref::<StandardWindowExpr>()?;
    let call = standard
        .get_standard_func_expr()
        .as_any()
        .downcast_ref::<WindowUDFExpr>()?;
    let kind = call.fun();
    if *kind == row_number_udwf() {
        let numbers = partitions.iter().flat_map(|own| 1..own.len() as u64 + 1);
        return Some(Ok(Arc::new(UInt64Array::from(Vec::from_iter(numbers)))));
    }
    if *kind == rank_udwf() || *kind == dense_rank_udwf() {
        return Some(ranks(
            function,
            rows,
            partitions,
            *kind == dense_rank_udwf(),
        ));
    }
    if call.ignore_nulls() {
        return None;
    }
    let values_at =
        |sources: UInt64Array| Ok(take(&function.evaluate_args(rows)?[0], &sources, None)?);
    let frame = function.get_window_frame();
    let has_own_row = [&frame.start_bound, &frame.end_bound]
        .iter()
        .all(|bound| bound.is_unbounded() || **bound == WindowFrameBound::CurrentRow);
    let is_first = *kind == first_value_udwf() && frame.start_bound.is_unbounded();
    let is_last = *kind == last_value_udwf() && frame.end_bound.is_unbounded();
    if has_own_row && (is_first || is_last) {
        let source = |own: &Range<usize>| {
            if is_first {
                own.start
            } else {
                own.end.saturating_sub(1)
            }
        };
        let sources = partitions
            .iter()
            .flat_map(|own| repeat_n(source(own) as u64, own.len()));
        return Some(values_at(UInt64Array::from_iter_values(sources)));
    }
    if *kind != lag_udwf() && *kind != lead_udwf() {
        return None;
    }
    let distance = match call.args() {
        [_] => 1,
        [_, distance] => match distance.downcast_ref().map(Literal::value)? {
            ScalarValue::Int64(distance) => isize::try_from((*distance)?).ok()?,
            _ => return None,
        },
        _ => return None,
    };
    let looks_back = (*kind == lag_udwf()) != call.is_reversed();
    let distance = distance.checked_mul(if looks_back { -1 } else { 1 })?;
    let sources = partitions.iter().flat_map(|own| {
        let source = move |row: usize| {
            row.checked_add_signed(distance)
                .filter(|row| own.contains(row))
        };
        own.clone().map(move |row| Some(source(row)? as u64))
    });
    Some(values_at(UInt64Array::from_iter(sources)))
}

fn ranks(
    function: &dyn WindowExpr,
    rows: &RecordBatch,
    partitions: &[Range<usize>],
    is_dense: bool,
) -> Result<ArrayRef> {
    let differs_from_last = starts_of_peers(function, rows)?;
    let mut ranks = Vec::with_capacity(rows.num_rows());
    for own in partitions {
        let mut rank = 1_u64;
        ranks.push(rank);
        for (number, differs) in (2..).zip(&differs_from_last[own.start + 1..own.end]) {
            if *differs {
                rank = if is_dense { rank + 1 } else { number };
            }
            ranks.push(rank);
        }
    }
    Ok(Arc::new(UInt64Array::from(ranks)))
}

fn running_totals(
    running: Running,
    function: &dyn WindowExpr,
    rows: &RecordBatch,
    partitions: &[Range<usize>],
) -> Result<Option<ArrayRef>> {
    let (values, result) = (function.evaluate_args(rows)?, function.field()?);
    let Some(totals) = running.over(&values[0], partitions, result.data_type()) else {
        return Ok(None);
    };
    if function.get_window_frame().units == WindowFrameUnits::Rows {
        return Ok(Some(totals));
    }
    // Peers all get the total of the last of them.
    let mut starts = starts_of_peers(function, rows)?;
    partitions.iter().for_each(|own| starts[own.start] = true);
    let mut last_peers = Vec::from_iter(0..rows.num_rows() as u64);
    for row in (1..rows.num_rows()).rev().filter(|row| !starts[*row]) {
        last_peers[row - 1] = last_peers[row];
    }
    Ok(Some(take(&totals, &UInt64Array::from(last_peers), None)?))
}

/// For each row, whether it differs from the one before it in the `function`'s order.
fn starts_of_peers(function: &dyn WindowExpr, rows: &RecordBatch) -> Result<Vec<bool>> {
    let keys =
        evaluate_expressions_to_arrays(function.order_by().iter().map(|key| &key.expr), rows)?;
    let mut starts = vec![false; rows.num_rows()];
    if !keys.is_empty() {
        let peers = partition(&keys)?.ranges();
        peers.iter().for_each(|peers| starts[peers.start] = true);
    }
    Ok(starts)
}
