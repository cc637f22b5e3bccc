//! `COPY`, to one file or to a folder that it starts as a table.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use object_store::path::Path;

use super::guarded::GuardedSink;
use super::sink::PartitionedSink;
use super::target::{Placement, Target, Verb};
use crate::format::FileSinks;
use crate::index::{KeyValue, Layout, PartitionColumn, Snapshot};
use crate::io::{Location, child_path};

/// `plan` with our sink, if it is a `COPY`, or an insert into a stock table.
pub(super) fn replan_copy(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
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
    let (mut keys, mut columns) = (vec![], vec![]);
    for (name, _) in &config.table_partition_cols {
        let key = schema.index_of(name)?;
        let data_type = schema.field(key).data_type();
        columns.push(PartitionColumn::declared(name, data_type, None)?);
        keys.push(key);
    }
    let is_stored = |column: &usize| config.keep_partition_by_columns || !keys.contains(column);
    let stored = Vec::from_iter((0..schema.fields().len()).filter(is_stored));
    if stored.is_empty() {
        return plan_err!("COPY needs a column to store beside those of PARTITIONED BY");
    }
    if keys.is_empty() && config.file_output_mode.single_file_output(url) {
        location = location.into_file();
    }
    let grammar = KeyValue {
        columns,
        ..KeyValue::default()
    };
    let copy = CopyTo {
        layout: Arc::new(Layout {
            location,
            grammar: Arc::new(grammar),
            choice: Default::default(),
        }),
        extension: config.file_extension.clone(),
        keys,
        stored,
    };
    with_sink(Arc::new(PartitionedSink::new(copy, sinks, schema)))
}

#[derive(Debug, Clone)]
struct CopyTo {
    layout: Arc<Layout>,
    extension: String,
    keys: Vec<usize>,
    stored: Vec<usize>,
}

#[async_trait]
impl Target for CopyTo {
    fn location(&self) -> &Location {
        &self.layout.location
    }

    fn verb(&self) -> Verb {
        Verb::Copy
    }

    fn split(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<ArrayRef>)> {
        let keys = self.keys.iter().map(|key| Arc::clone(rows.column(*key)));
        Ok((rows.project(&self.stored)?, keys.collect()))
    }

    fn max_rows_per_file(&self, context: &TaskContext) -> usize {
        let options = &context.session_config().options().execution;
        match self.keys.is_empty() && self.location().file().is_none() {
            true => options.soft_max_rows_per_output_file.into(),
            false => usize::MAX,
        }
    }

    async fn begin(&self, context: &Arc<TaskContext>) -> Result<Arc<dyn Placement>> {
        let location = self.location();
        if location.file().is_none() {
            let files = Snapshot::new(&self.layout).files(context).await?;
            for file in files.below(location.root()) {
                if self.layout.is_data(file)? {
                    return exec_err!(
                        "The folder has data already, such as {}. Add rows with INSERT INTO, or \
                         replace them with INSERT OVERWRITE",
                        location.describe(&file.location)
                    );
                }
            }
        }
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Placement for CopyTo {
    async fn new_file(&self, values: &[ScalarValue], stem: &str) -> Result<Path> {
        if let Some(file) = self.location().file() {
            return Ok(file.clone());
        }
        let mut names = self.layout.grammar.spell(values)?;
        names.push(format!("{stem}.{}", self.extension.trim_start_matches('.')));
        let root = self.location().root().clone();
        names.iter().try_fold(root, |path, n| child_path(path, n))
    }
}
