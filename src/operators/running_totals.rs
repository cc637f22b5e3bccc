//! Running sums, counts and extremes in one pass. DataFusion makes several scalar values for each row of those.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray,
};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type};
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::WindowFrameBound;
use datafusion::physical_expr::window::{AggregateWindowExpr, PlainAggregateWindowExpr};
use datafusion::physical_plan::WindowExpr;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Running {
    Count,
    Sum,
    Min,
    Max,
}

impl Running {
    /// What the `function` is, if its frame reaches from its partition's start to the current row or its peers.
    pub(super) fn of(function: &dyn WindowExpr) -> Option<Self> {
        let window = function
            .as_any()
            .downcast_ref::<PlainAggregateWindowExpr>()?;
        let (call, frame) = (window.get_aggregate_expr(), window.get_window_frame());
        let is_plain = frame.start_bound.is_unbounded()
            && frame.end_bound == WindowFrameBound::CurrentRow
            && window.filter_expr().is_none()
            && !call.is_distinct()
            && call.expressions().len() == 1;
        let kind = is_plain.then(|| call.fun().inner())?;
        // Strict SQL puts functions of its own in the place of DataFusion's.
        Some(match kind.name() {
            name if kind.is::<Count>() || name == "count_over_frame" => Self::Count,
            name if kind.is::<Sum>() || name == "sum_over_frame" || name == "checked_sum" => {
                Self::Sum
            }
            name if kind.is::<Min>() || name == "min_over_frame" => Self::Min,
            name if kind.is::<Max>() || name == "max_over_frame" => Self::Max,
            _ => return None,
        })
    }

    /// For each row, the `result` of the `values` in its partition up to itself. `None` for another type, and if a sum
    /// overflows, which the function itself must deal with.
    pub(super) fn over(
        self,
        values: &ArrayRef,
        partitions: &[Range<usize>],
        result: &DataType,
    ) -> Option<ArrayRef> {
        Some(match (self, values.data_type(), result) {
            (Self::Count, ..) => {
                let (nulls, mut counts) = (values.logical_nulls(), vec![]);
                for partition in partitions {
                    counts.extend(partition.clone().scan(0, |count, row| {
                        *count += i64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
                        Some(*count)
                    }));
                }
                Arc::new(Int64Array::from(counts))
            }
            (_, DataType::Int32, DataType::Int32) => {
                Arc::new(self.of_numbers::<Int32Type>(values, partitions)?)
            }
            (_, DataType::Int64, DataType::Int64) => {
                Arc::new(self.of_numbers::<Int64Type>(values, partitions)?)
            }
            (Self::Sum, DataType::Float64, DataType::Float64) => {
                Arc::new(self.of_numbers::<Float64Type>(values, partitions)?)
            }
            (_, DataType::Decimal128(_, own), DataType::Decimal128(digits, scale))
                if own == scale =>
            {
                let totals = self.of_numbers::<Decimal128Type>(values, partitions)?;
                totals.validate_decimal_precision(*digits).ok()?;
                Arc::new(totals.with_data_type(result.clone()))
            }
            _ => return None,
        })
    }

    fn of_numbers<T: ArrowPrimitiveType>(
        self,
        values: &ArrayRef,
        partitions: &[Range<usize>],
    ) -> Option<PrimitiveArray<T>> {
        let values = values.as_primitive::<T>();
        let mut totals = PrimitiveArray::<T>::builder(values.len());
        for partition in partitions {
            let mut total = None::<T::Native>;
            for row in partition.clone() {
                if values.is_valid(row) {
                    let value = values.value(row);
                    total = Some(match (self, total) {
                        (Self::Sum, _) => total.unwrap_or_default().add_checked(value).ok()?,
                        (Self::Min, Some(least)) if least.is_lt(value) => least,
                        (Self::Max, Some(greatest)) if greatest.is_gt(value) => greatest,
                        _ => value,
                    });
                }
                totals.append_option(total);
            }
        }
        Some(totals.finish())
    }
}
