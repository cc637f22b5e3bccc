//! A hash join on one dictionary of integers, such as a category of pandas, can fail with "Unsupported type
//! for ArrayMap". It joins on the plain integers instead.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

pub(super) fn join_on_values(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(join) = plan.downcast_ref::<HashJoinExec>()
        && let [(left, right)] = join.on()
        && let DataType::Dictionary(_, values) = left.data_type(&join.left().schema())?
        && values.is_integer()
    {
        let plain = |key| {
            Arc::new(CastExpr::new(Arc::clone(key), *values.clone(), None)) as PhysicalExprRef
        };
        return join
            .builder()
            .with_on(vec![(plain(left), plain(right))])
            .build_exec();
    }
    Ok(plan)
}
