//! A dynamic filter on a floating-point partition column tells `-0.0` from `0.0`. The join that
//! it comes from does not.

use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;

use crate::keys::equal_means_identical;

pub(super) fn reads_float_key(filter: &PhysicalExprRef, scan: &FileScanConfig) -> bool {
    collect_columns(filter).iter().any(|column| {
        let key = scan.table_partition_cols().find(column.name());
        key.is_some_and(|(_, field)| !equal_means_identical(field.data_type()))
    })
}
