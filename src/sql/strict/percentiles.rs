//! `percentile_cont` of decimals is cut to their scale, so that halfway between 1 and 2 lies 1. Here it takes
//! decimals as it takes integers: as doubles. Upstream: <https://github.com/apache/datafusion/pull/24419>
//!
//! It also cuts the weight of two neighbours to six digits, so that 2,850,000 becomes 2,849,999. Here DataFusion's
//! accumulators only gather the values.

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::types::{NativeType, logical_float64};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::functions_aggregate::percentile_cont::PercentileCont;
use datafusion::logical_expr::function::{
    AccumulatorArgs, AggregateFunctionSimplification, StateFieldsArgs,
};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, Coercion, Documentation, EmitTo, GroupsAccumulator, Signature,
    TypeSignature, TypeSignatureClass,
};

/// DataFusion's function under its own name, with a signature that has no place for a decimal.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct PercentileOfFloats {
    stock: PercentileCont,
    signature: Signature,
}

impl Default for PercentileOfFloats {
    fn default() -> Self {
        let stock = PercentileCont::new();
        let number_as = |class| {
            Coercion::new_implicit(
                class,
                vec![TypeSignatureClass::Numeric],
                NativeType::Float64,
            )
        };
        let double = TypeSignatureClass::Native(logical_float64());
        let signature = Signature {
            type_signature: TypeSignature::Coercible(vec![
                number_as(TypeSignatureClass::Float),
                number_as(double),
            ]),
            ..stock.signature().clone()
        };
        Self { stock, signature }
    }
}

impl AggregateUDFImpl for PercentileOfFloats {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.stock.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let inner = self.stock.accumulator(args.clone())?;
        Ok(match args.return_type().is_null() {
            true => inner,
            false => Interpolated::of(inner, &args),
        })
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.stock.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Interpolated::of(
            self.stock.create_groups_accumulator(args.clone())?,
            &args,
        ))
    }

    fn simplify(&self) -> Option<AggregateFunctionSimplification> {
        self.stock.simplify()
    }

    fn supports_within_group_clause(&self) -> bool {
        self.stock.supports_within_group_clause()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.stock.documentation()
    }
}

#[derive(Debug)]
struct Interpolated<A> {
    inner: A,
    is_descending: bool,
    is_distinct: bool,
}

impl<A> Interpolated<A> {
    fn of(inner: A, args: &AccumulatorArgs) -> Box<Self> {
        Box::new(Self {
            inner,
            is_descending: args
                .order_bys
                .first()
                .is_some_and(|key| key.options.descending),
            is_distinct: args.is_distinct,
        })
    }

    /// The `state` has a list of each group's values, and the fraction that is asked of it.
    fn results(&self, state: &[ArrayRef]) -> Result<ArrayRef> {
        let [lists, fractions] = take_function_args("percentile_cont", state)?;
        let lists = lists.as_list::<i32>();
        let all = cast(lists.values(), &DataType::Float64)?;
        let all = all.as_primitive::<Float64Type>().values();
        let groups = lists
            .offsets()
            .windows(2)
            .map(|ends| &all[ends[0] as usize..ends[1] as usize]);
        let results =
            groups
                .zip(fractions.as_primitive::<Float64Type>())
                .map(|group| match group {
                    ([], _) => Ok(None),
                    (values, Some(fraction)) if self.is_descending => {
                        Ok(Some(percentile(values, 1.0 - fraction)))
                    }
                    (values, Some(fraction)) => Ok(Some(percentile(values, fraction))),
                    (_, None) => exec_err!("percentile_cont needs a fraction that is not NULL"),
                });
        Ok(cast(
            &results.collect::<Result<Float64Array>>()?,
            &lists.value_type(),
        )?)
    }
}

/// There must be `values`, and DataFusion has checked that the `fraction` is between 0 and 1.
fn percentile(values: &[f64], fraction: f64) -> f64 {
    let (place, mut values) = (fraction * (values.len() - 1) as f64, values.to_vec());
    let (_, &mut low, later) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let weight = place.fract();
    match later.iter().copied().min_by(f64::total_cmp) {
        Some(high) if weight > 0.0 && high != low => low * (1.0 - weight) + high * weight,
        _ => low,
    }
}

impl Accumulator for Interpolated<Box<dyn Accumulator>> {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        let state = self.inner.state()?;
        let state = state
            .iter()
            .map(ScalarValue::to_array)
            .collect::<Result<Vec<_>>>()?;
        // A window goes on with the same values, and only distinct ones are still there.
        if !self.is_distinct {
            self.inner.merge_batch(&state)?;
        }
        ScalarValue::try_from_array(&self.results(&state)?, 0)
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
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

impl GroupsAccumulator for Interpolated<Box<dyn GroupsAccumulator>> {
    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let state = self.inner.state(emit_to)?;
        self.results(&state)
    }

    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.inner.update_batch(values, groups, filter, count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(values, filter)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emit_to)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.inner.merge_batch(states, groups, count)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
