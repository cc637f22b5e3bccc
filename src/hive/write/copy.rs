//! `COPY … PARTITIONED BY`, which DataFusion's own writer gives `0` or `''` for a NULL key.
//!
//! Every other key keeps the directory that DataFusion gives it, since people have such output.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err, not_impl_err, plan_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use object_store::path::Path;
use uuid::Uuid;

use super::sink::PartitionedSink;
use super::target::{Placement, Target};
use crate::format::FileSinks;
use crate::keys::value_type;
use crate::layout::{DEFAULT_PARTITION, Location};

/// `plan` with our sink, if it is a partitioned `COPY`.
pub(super) fn replan_copy(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let (Some(stock), Some(sinks)) = (plan.downcast_ref::<DataSinkExec>(), FileSinks::of(plan))
    else {
        return Ok(None);
    };
    let config = sinks.writer()?.config();
    // An insert into a stock table has the same sink, but with the types of its keys.
    let ([(_, DataType::Null), ..], [url]) =
        (&config.table_partition_cols[..], &config.table_paths[..])
    else {
        return Ok(None);
    };
    let schema = Arc::clone(config.output_schema());
    let names = Vec::from_iter(
        config
            .table_partition_cols
            .iter()
            .map(|(name, _)| name.clone()),
    );
    let keys: Vec<_> = names
        .iter()
        .map(|name| schema.index_of(name))
        .collect::<Result<_, _>>()?;
    let is_stored = |column: &usize| config.keep_partition_by_columns || !keys.contains(column);
    let stored = Vec::from_iter((0..schema.fields().len()).filter(is_stored));
    if stored.is_empty() {
        return plan_err!("COPY needs a column to store beside those of PARTITIONED BY");
    }
    let copy = CopyTo {
        location: Location::literal(url.get_url().clone())?,
        extension: config.file_extension.clone(),
        names,
        keys,
        stored,
    };
    let sink = Arc::new(PartitionedSink::new(copy, sinks, schema));
    Ok(Some(Arc::new(DataSinkExec::new(
        Arc::clone(stock.input()),
        sink,
        stock.sort_order().clone(),
    ))))
}

#[derive(Debug, Clone)]
struct CopyTo {
    location: Location,
    extension: String,
    names: Vec<String>,
    keys: Vec<usize>,
    stored: Vec<usize>,
}

#[async_trait]
impl Target for CopyTo {
    fn location(&self) -> &Location {
        &self.location
    }

    fn verb(&self) -> &'static str {
        "copy to"
    }

    fn split(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<ArrayRef>)> {
        let key = |column: &usize| {
            let key = rows.column(*column);
            match value_type(key.data_type()) {
                DataType::Date64 => cast(key, &DataType::Date32),
                plain => cast(key, plain),
            }
        };
        Ok((
            rows.project(&self.stored)?,
            self.keys.iter().map(key).collect::<Result<_, _>>()?,
        ))
    }

    fn max_rows_per_file(&self, _context: &TaskContext) -> usize {
        usize::MAX
    }

    async fn begin(&self, _context: &TaskContext) -> Result<Arc<dyn Placement>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Placement for CopyTo {
    async fn new_file(&self, values: &[ScalarValue]) -> Result<Path> {
        let mut path = self.location.root().clone();
        for (name, value) in self.names.iter().zip(values) {
            path = path.join(format!("{name}={}", text_of(name, value)?));
        }
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Ok(path.join(format!("{:016x}.{}", high ^ low, self.extension)))
    }
}

fn text_of(name: &str, value: &ScalarValue) -> Result<String> {
    let data_type = value.data_type();
    let text = match value {
        _ if value.is_null() => return Ok(DEFAULT_PARTITION.to_owned()),
        ScalarValue::Float16(Some(number)) => number.to_string(),
        ScalarValue::Float32(Some(number)) => number.to_string(),
        ScalarValue::Float64(Some(number)) => number.to_string(),
        ScalarValue::Boolean(_) | ScalarValue::Date32(_) => value.to_string(),
        _ if data_type.is_integer() || data_type.is_string() => value.to_string(),
        _ => {
            return not_impl_err!(
                "COPY cannot partition by '{name}', which is a {data_type}. Use INSERT INTO"
            );
        }
    };
    if text == DEFAULT_PARTITION {
        return exec_err!(
            "The value '{text}' of partition column '{name}' would read back as NULL"
        );
    }
    Ok(text)
}
