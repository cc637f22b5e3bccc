//! A running stream as the input of one of DataFusion's operators.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use parking_lot::Mutex;

use crate::plan::Plan;

/// A plan that yields `rows` on its first run.
pub(super) fn as_plan(rows: SendableRecordBatchStream) -> Result<Plan> {
    let schema = rows.schema();
    let source = Arc::new(OneStream(Arc::clone(&schema), Mutex::new(Some(rows))));
    let plan = StreamingTableExec::try_new(schema, vec![source], None, [], false, None)?;
    Ok(Arc::new(plan))
}

struct OneStream(SchemaRef, Mutex<Option<SendableRecordBatchStream>>);

impl fmt::Debug for OneStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OneStream")
    }
}

impl PartitionStream for OneStream {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let none = || Box::pin(EmptyRecordBatchStream::new(Arc::clone(&self.0))) as _;
        self.1.lock().take().unwrap_or_else(none)
    }
}
