//! `COPY`, to one file or to a folder that it starts as a table.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::datasource::sink::DataSinkExec;

use super::guarded::GuardedSink;
use super::shape::Shape;
use super::sink::PartitionedSink;
use crate::format::FileSinks;
use crate::index::{Intent, begin_copy};
use crate::io::Location;
use crate::plan::Plan;

/// `plan` with our sink, if it is a `COPY`, or an insert into a stock table.
pub(super) fn replan_copy(plan: &Plan, intent: Intent) -> Result<Option<Plan>> {
    let (Some(stock), Some(sinks)) = (plan.downcast_ref::<DataSinkExec>(), FileSinks::of(plan))
    else {
        return Ok(None);
    };
    let config = sinks.writer()?.config();
    let Some(url) = config.table_paths.first() else {
        return Ok(None);
    };
    let mut location = Location::literal(url.get_url().clone())?;
    let with_sink = |sink| {
        let (input, order) = (Arc::clone(stock.input()), stock.sort_order().clone());
        Ok(Some(Arc::new(DataSinkExec::new(input, sink, order)) as _))
    };
    // An insert into a stock table has the same sink, but without the text of its URL.
    if config.original_url.is_empty() {
        let stock = stock.clone();
        return with_sink(Arc::new(GuardedSink { stock, location }));
    }
    let schema = Arc::clone(config.output_schema());
    let keys = config
        .table_partition_cols
        .iter()
        .map(|(name, _)| schema.index_of(name));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let is_stored = |column: &usize| config.keep_partition_by_columns || !keys.contains(column);
    let stored = Vec::from_iter((0..schema.fields().len()).filter(is_stored));
    if stored.is_empty() {
        return plan_err!("COPY needs a column to store beside those of PARTITIONED BY");
    }
    if keys.is_empty() && config.file_output_mode.single_file_output(url) {
        location = location.into_file();
    }
    let transaction = begin_copy(
        location.clone(),
        schema.project(&keys)?.fields(),
        &config.file_extension,
        intent,
    )?;
    with_sink(Arc::new(PartitionedSink {
        intent,
        shape: Shape {
            location,
            stored,
            keys,
            table: None,
        },
        removals: None,
        cleared: None,
        metrics: Default::default(),
        has_run: false.into(),
        transaction,
        sinks,
        schema,
    }))
}
