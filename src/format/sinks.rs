//! The writers inside the sinks that DataFusion plans.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::sink::DataSinkExec;

use super::arrow_sink::ArrowSink;
use super::registry::KINDS;
use crate::plan::Plan;

/// A stock plan that writes one of the known formats, with its user's options.
#[derive(Debug, Clone)]
pub(crate) struct FileSinks(DataSinkExec);

impl FileSinks {
    pub(crate) fn of(plan: &Plan) -> Option<Self> {
        let sinks = Self(plan.downcast_ref::<DataSinkExec>()?.clone());
        sinks.writer().is_ok().then_some(sinks)
    }

    pub(crate) fn writer(&self) -> Result<&dyn FileSink> {
        let writer = KINDS
            .iter()
            .find_map(|kind| (kind.file_sink)(self.0.sink()));
        let writer = writer.or_else(|| Some(self.0.sink().downcast_ref::<ArrowSink>()?));
        writer.ok_or_else(|| internal_datafusion_err!("The sink writes no known format"))
    }

    /// The columns that the sink is given, partition columns included.
    pub(crate) fn schema(&self) -> &SchemaRef {
        self.0.sink().schema()
    }

    /// Sinks that store `schema` instead, if the format stores types at all.
    pub(crate) fn with_schema(&self, schema: &SchemaRef) -> Option<Self> {
        let sink = (KINDS.iter()).find_map(|kind| (kind.typed_sink)(self.0.sink(), schema))?;
        Some(Self(DataSinkExec::new(
            Arc::clone(self.0.input()),
            sink,
            None,
        )))
    }

    /// A sink for one file. Parquet's sink keeps the footer of every file that it writes, so one that
    /// served a whole write would grow with the number of files.
    pub(crate) fn for_one_file(&self) -> Self {
        // A copy would lose the order that the footers declare.
        let copy = self
            .with_schema(self.schema())
            .filter(|_| self.0.sort_order().is_none());
        copy.unwrap_or_else(|| self.clone())
    }
}
