//! A stock table's insert, which must not write into a managed table's folder either.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};

use crate::index::check_unmanaged;
use crate::io::Location;

#[derive(Debug)]
pub(super) struct GuardedSink {
    pub(super) stock: DataSinkExec,
    pub(super) location: Location,
}

impl DisplayAs for GuardedSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.sink().fmt_as(format, f)
    }
}

#[async_trait]
impl DataSink for GuardedSink {
    fn schema(&self) -> &SchemaRef {
        self.stock.sink().schema()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.stock.sink().metrics()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        check_unmanaged(&self.location, &context.runtime_env()).await?;
        self.stock.sink().write_all(rows, context).await
    }
}
