//! The table function `rejects()`, which lists the records that the session's tables have set aside.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::{MemTable, TableFunctionArgs, TableFunctionImpl};
use datafusion::common::{Result, plan_err};

use crate::format::Rejects;
use crate::plan::Provider;

#[derive(Debug)]
pub(crate) struct RejectsFunction;

impl TableFunctionImpl for RejectsFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Provider> {
        if !args.exprs().is_empty() {
            return plan_err!("rejects() takes no argument");
        }
        let rejects = Rejects::of(args.session().config());
        let all = rejects.0.lock();
        let columns: [(_, ArrayRef); 4] = [
            (
                "file",
                Arc::new(StringArray::from_iter_values(
                    all.keys().map(|(file, _)| file),
                )),
            ),
            (
                "line",
                Arc::new(UInt64Array::from_iter_values(
                    all.keys().map(|(_, line)| *line),
                )),
            ),
            (
                "cause",
                Arc::new(StringArray::from_iter_values(
                    all.values().map(|reject| &reject.cause),
                )),
            ),
            (
                "record",
                Arc::new(StringArray::from_iter_values(
                    all.values().map(|reject| &reject.record),
                )),
            ),
        ];
        let rows = RecordBatch::try_from_iter(columns)?;
        Ok(Arc::new(MemTable::try_new(
            rows.schema(),
            vec![vec![rows]],
        )?))
    }
}
