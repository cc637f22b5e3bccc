//! The aggregate functions of a grouping or a window, and DataFusion's accumulators for them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::GroupsAccumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};

use super::distinct_count::DistinctCount;
use super::ordered_lists::OrderedLists;
use crate::memory::without_unused_bytes;

pub(super) type Accumulator = Box<dyn GroupsAccumulator>;

#[derive(Debug, Clone)]
pub(super) struct Call {
    function: Arc<AggregateFunctionExpr>,
    arguments: Vec<PhysicalExprRef>,
    filter: Option<PhysicalExprRef>,
    pub(super) state: Vec<FieldRef>,
    /// For `count(DISTINCT x)`, the item of its state's list.
    distinct_item: Option<FieldRef>,
    /// An empty accumulator, if it is such a function.
    ordered_lists: Option<OrderedLists>,
}

impl Call {
    pub(super) fn try_new(
        function: Arc<AggregateFunctionExpr>,
        filter: Option<PhysicalExprRef>,
    ) -> Result<Self> {
        let (mut arguments, state) = (function.expressions(), function.state_fields()?);
        arguments.extend(function.order_bys().iter().map(|key| Arc::clone(&key.expr)));
        let counts_distinct = function.is_distinct() && function.fun().inner().is::<Count>();
        let distinct_item = match (&arguments[..], state.first().map(|list| list.data_type())) {
            ([_], Some(DataType::List(item))) if counts_distinct => Some(Arc::clone(item)),
            _ => None,
        };
        Ok(Self {
            ordered_lists: OrderedLists::of(&function, &state),
            arguments,
            state,
            distinct_item,
            function,
            filter,
        })
    }

    /// Whether it keeps values, as `array_agg` and `first_value` do, or keeps an accumulator for each group.
    pub(super) fn has_large_state(&self) -> bool {
        !self.function.groups_accumulator_supported()
            || !self.function.order_bys().is_empty()
            || self.state.iter().any(|field| field.data_type().is_nested())
    }

    pub(super) fn accumulator(&self) -> Result<Accumulator> {
        if let Some(distinct) = self.distinct_item.as_ref().and_then(DistinctCount::new) {
            return Ok(Box::new(distinct));
        }
        if let Some(lists) = &self.ordered_lists {
            return Ok(Box::new(lists.clone()));
        }
        if self.function.groups_accumulator_supported() {
            return self.function.create_groups_accumulator();
        }
        let function = Arc::clone(&self.function);
        let of_one_group = move || function.create_accumulator();
        Ok(Box::new(GroupsAccumulatorAdapter::new(of_one_group)))
    }

    /// Its arguments for `batch`, and the rows that pass its `FILTER`. The others are not evaluated.
    pub(super) fn inputs(
        &self,
        batch: &RecordBatch,
    ) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let mut passes = None;
        if let Some(filter) = &self.filter {
            let verdicts = filter.evaluate(batch)?.into_array(batch.num_rows())?;
            let verdicts = as_boolean_array(&verdicts)?;
            passes = Some(match verdicts.null_count() {
                0 => verdicts.clone(),
                _ => prep_null_mask_filter(verdicts),
            });
        }
        let evaluate = |argument: &PhysicalExprRef| {
            let values = match &passes {
                Some(passes) => argument.evaluate_selection(batch, passes)?,
                None => argument.evaluate(batch)?,
            };
            let values = values.into_array_of_size(batch.num_rows())?;
            // A kept text would keep alive the whole page that it was decoded from.
            let keeps_texts = self.has_large_state()
                && self.distinct_item.is_none()
                && self.ordered_lists.is_none();
            match keeps_texts && !values.data_type().is_nested() {
                true => without_unused_bytes(&values),
                false => Ok(values),
            }
        };
        let arguments = self.arguments.iter().map(evaluate).collect::<Result<_>>()?;
        Ok((arguments, passes))
    }
}
