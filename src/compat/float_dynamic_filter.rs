//! A dynamic filter on a floating-point column tells `-0.0` from `0.0`. The join that
//! it comes from does not.

use std::sync::Arc;

use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

use crate::keys::equal_means_identical;

pub(super) fn reads_float_key(filter: &PhysicalExprRef, scan: &FileScanConfig) -> bool {
    collect_columns(filter).iter().any(|column| {
        let key = scan.table_partition_cols().find(column.name());
        key.is_some_and(|(_, field)| !equal_means_identical(field.data_type()))
    })
}

pub(super) fn joins_on_floats(producer: &Arc<dyn ExecutionPlan>) -> bool {
    producer.downcast_ref::<HashJoinExec>().is_some_and(|join| {
        let mut types = join
            .on()
            .iter()
            .flat_map(|(_, key)| key.data_type(&join.right().schema()));
        types.any(|data_type| !equal_means_identical(&data_type))
    })
}
