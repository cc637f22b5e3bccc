//! Two faults of the aggregates that run over a window's moving frame.
//!
//! DataFusion takes a running `min`, `max`, `count` or `sum` to be sorted, and drops a later `ORDER BY` of it. But a
//! running `max` begins with NULLs, which sort last. The functions here claim no order.
//!
//! It also slides a total of floats by subtracting the rows that leave the frame. After a NaN has left, every total
//! is NaN, and `1e20 + 1 - 1e20` is 0. Here the frame is added up anew once a value that dwarfed the rest has left.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ReversedUDAF, Signature,
    WindowFunctionDefinition,
};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

/// A value that was this many times the greatest that is left has cost the total three of its digits.
const DWARFS: f64 = 1024.0;

pub(super) static OVER_FRAMES: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
    let faulty = ["avg", "co", "max", "min", "regr_", "stddev", "sum", "var"];
    let stock = all_default_aggregate_functions().into_iter();
    stock
        .filter(|stock| faulty.iter().any(|start| stock.name().starts_with(start)))
        .map(|stock| {
            let name = format!("{}_over_frame", stock.name());
            Arc::new(OverFrame { name, stock }.into())
        })
        .collect()
});

/// Replaces the function of a window whose frame moves.
pub(super) fn over_moving_frame(mut expr: Expr) -> Transformed<Expr> {
    if let Expr::WindowFunction(call) = &mut expr
        && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        && let frame = &call.params.window_frame
        && !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded())
        && let Some(own) = OVER_FRAMES.iter().find(|own| {
            let own = own.inner().downcast_ref::<OverFrame>();
            own.is_some_and(|own| own.stock == *function)
        })
    {
        *function = Arc::clone(own);
        return Transformed::yes(expr);
    }
    Transformed::no(expr)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OverFrame {
    name: String,
    stock: Arc<AggregateUDF>,
}

impl AggregateUDFImpl for OverFrame {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.stock.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.stock.return_field(arguments)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.stock.default_value(data_type)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.stock.state_fields(args)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.stock.reverse_udf()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.stock.order_sensitivity()
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.stock.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let is_double = |field: &FieldRef| *field.data_type() == DataType::Float64;
        if args.is_distinct || !args.expr_fields.iter().all(is_double) {
            return self.stock.create_sliding_accumulator(args);
        }
        let call = AggregateExprBuilder::new(Arc::clone(&self.stock), args.exprs.to_vec())
            .schema(Arc::new(args.schema.clone()))
            .alias(args.name)
            .build()?;
        Ok(Box::new(SlidingFloats {
            total: call.create_sliding_accumulator()?,
            frame: vec![VecDeque::new(); args.exprs.len()],
            greatest: VecDeque::new(),
            peak: 0.0,
            call,
        }))
    }
}

#[derive(Debug)]
struct SlidingFloats {
    call: AggregateFunctionExpr,
    total: Box<dyn Accumulator>,
    /// Each argument's values in the frame.
    frame: Vec<VecDeque<Option<f64>>>,
    /// The magnitudes that no later row of the frame exceeds, so the first is the frame's greatest.
    greatest: VecDeque<f64>,
    /// The greatest magnitude that `total` has taken in.
    peak: f64,
}

impl SlidingFloats {
    /// The greatest absolute value in one row of the frame, with NaN above all. A row with a NULL does not count.
    fn magnitude(&self, row: usize) -> Option<f64> {
        let mut values = self.frame.iter().map(|column| *column.get(row)?);
        values.try_fold(0.0, |most, value| Some(greater(most, value?.abs())))
    }
}

fn greater(a: f64, b: f64) -> f64 {
    std::cmp::max_by(a, b, f64::total_cmp)
}

impl Accumulator for SlidingFloats {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let known = self.frame[0].len();
        for (column, values) in self.frame.iter_mut().zip(values) {
            column.extend(values.as_primitive::<Float64Type>());
        }
        for row in known..self.frame[0].len() {
            let Some(new) = self.magnitude(row) else {
                continue;
            };
            let exceeding = self
                .greatest
                .partition_point(|old| old.total_cmp(&new).is_ge());
            self.greatest.truncate(exceeding);
            self.greatest.push_back(new);
            self.peak = greater(self.peak, new);
        }
        self.total.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut has_lost_infinity = false;
        for _ in 0..values[0].len() {
            if let Some(old) = self.magnitude(0) {
                self.greatest
                    .pop_front_if(|first| first.total_cmp(&old).is_eq());
                has_lost_infinity |= old.is_infinite();
            }
            self.frame
                .iter_mut()
                .for_each(|column| _ = column.pop_front());
        }
        let left = self.greatest.front().copied().unwrap_or(0.0);
        if left.is_nan() || (self.peak <= DWARFS * left && !has_lost_infinity) {
            return self.total.retract_batch(values);
        }
        let frame = self.frame.iter();
        let frame = frame.map(|column| Arc::new(Float64Array::from_iter(column)) as ArrayRef);
        (self.total, self.peak) = (self.call.create_sliding_accumulator()?, left);
        self.total.update_batch(&Vec::from_iter(frame))
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.total.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.total.state()
    }

    fn merge_batch(&mut self, _states: &[ArrayRef]) -> Result<()> {
        internal_err!("The frames of a window are never merged")
    }

    fn size(&self) -> usize {
        self.total.size() + self.frame.len() * self.frame[0].len() * size_of::<Option<f64>>()
    }
}
