//! The `sum` of integers and decimals wraps around. This one adds in twice as many bits, with DataFusion's own
//! accumulators for decimals, and fails if the total does not fit its type.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::{cast, cast_with_options};
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef,
};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};

use super::decimal_overflow::have_room;

/// Decimals with this many digits to spare would need billions of the greatest to overflow.
pub(super) const ROOM_TO_SUM: u8 = 10;

pub(super) fn checked_sum() -> Arc<AggregateUDF> {
    static FUNCTION: LazyLock<Arc<AggregateUDF>> =
        LazyLock::new(|| Arc::new(CheckedSum(Sum::new()).into()));
    Arc::clone(&FUNCTION)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum(Sum);

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        "checked_sum"
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let return_field = wide_field(args.return_type());
        self.0.state_fields(StateFieldsArgs {
            return_field,
            ..args
        })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Widened::boxed(args, |args| self.0.accumulator(args))?)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Widened::boxed(args, |args| {
            self.0.create_sliding_accumulator(args)
        })?)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Widened::boxed(args, |args| {
            self.0.create_groups_accumulator(args)
        })?)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }
}

/// The total that is kept for a sum of the type `result`.
fn wide_field(result: &DataType) -> FieldRef {
    let wide = match *result {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
            DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale)
        }
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => {
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale)
        }
        _ => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0),
    };
    Arc::new(Field::new("sum", wide, true))
}

/// An accumulator of wide decimals that takes and gives narrower numbers.
#[derive(Debug)]
struct Widened<A> {
    inner: A,
    wide: DataType,
    result: DataType,
}

impl<A> Widened<A> {
    fn boxed(
        args: AccumulatorArgs,
        create: impl Fn(AccumulatorArgs) -> Result<A>,
    ) -> Result<Box<Self>> {
        let result = args.return_type().clone();
        let return_field = wide_field(&result);
        let wide = return_field.data_type().clone();
        let inner = create(AccumulatorArgs {
            return_field,
            ..args
        })?;
        Ok(Box::new(Self {
            inner,
            wide,
            result,
        }))
    }

    fn widened(&self, values: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        // A 256-bit decimal cannot be widened, so inputs that could overflow are refused.
        if matches!(self.result, DataType::Decimal256(..))
            && !values.iter().all(|column| have_room(column, ROOM_TO_SUM))
        {
            return exec_err!(
                "A sum could overflow {}. Cast its values to DOUBLE",
                self.result
            );
        }
        values
            .iter()
            .map(|column| Ok(cast(column, &self.wide)?))
            .collect()
    }

    fn narrowed(&self, totals: &ArrayRef) -> Result<ArrayRef> {
        cast_with_options(totals, &self.result, &DEFAULT_CAST_OPTIONS).map_err(|_| {
            exec_datafusion_err!(
                "A sum overflows {}. Cast its values to a DECIMAL of more digits",
                self.result
            )
        })
    }
}

impl Accumulator for Widened<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(&self.widened(values)?)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(&self.widened(values)?)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = self.inner.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.narrowed(&total)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}

impl GroupsAccumulator for Widened<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.inner
            .update_batch(&self.widened(values)?, groups, filter, group_count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(&self.widened(values)?, filter)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let totals = self.inner.evaluate(emit_to)?;
        self.narrowed(&totals)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emit_to)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.inner.merge_batch(states, groups, group_count)
    }

    fn shrink_to_fit(&mut self) {
        self.inner.shrink_to_fit();
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
