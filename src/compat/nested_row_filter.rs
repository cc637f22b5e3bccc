//! With `pushdown_filters`, a scan promises to apply a filter to each row. But in a file whose struct
//! or list differs from the table's, it may find that it cannot, and then applies nothing.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24109>

use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_expr::utils::collect_columns;

/// If so, the `FilterExec` above the scan must stay.
pub(crate) fn may_skip_its_filter(scan: &FileScanConfig) -> bool {
    let columns = scan
        .file_source
        .filter()
        .map(|filter| collect_columns(&filter));
    let fields = scan.file_schema().fields();
    (columns.iter().flatten()).any(|c| {
        fields
            .get(c.index())
            .is_some_and(|f| f.data_type().is_nested())
    })
}
