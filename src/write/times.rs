//! Chooses the units in which Parquet stores times, so that other engines read the same values.
//!
//! Spark cannot open nanoseconds, which SQL's `TIMESTAMP` has, and Parquet has no type for seconds. So
//! both become microseconds, unless a value needs more. Only the last row can rule that out, so until
//! then the rows wait in memory or in a temporary file.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::spill::SpillManager;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

/// The most bytes of rows that wait in memory.
const MAX_MEMORY: usize = 16 << 20;

/// The `rows` again, and `stored` with the types in which to store them.
pub(super) async fn choose_units(
    mut rows: SendableRecordBatchStream,
    stored: &SchemaRef,
    context: &TaskContext,
) -> Result<(SendableRecordBatchStream, SchemaRef)> {
    let schema = rows.schema();
    let mut changes: HashMap<_, _> = (stored.fields().iter())
        .map(|field| (field.name(), (field.data_type(), portable(field))))
        .filter(|(_, (old, new))| *old != new.data_type())
        .collect();
    let disk = &context.runtime_env().disk_manager;
    let mut room = match disk.tmp_files_enabled() {
        true => disk.max_temp_directory_size() as usize / 2,
        false => MAX_MEMORY,
    };
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    let spills = SpillManager::new(context.runtime_env(), metrics, Arc::clone(&schema));
    let (mut held, mut held_bytes, mut spilt, mut has_ended) = (vec![], 0, None, false);
    while !changes.is_empty() {
        let Some(batch) = rows.try_next().await? else {
            has_ended = true;
            break;
        };
        let bytes = batch.get_array_memory_size();
        room = room.saturating_sub(bytes);
        changes.retain(|name, (_, new)| {
            let column = batch.column_by_name(name);
            room > 0 && column.is_some_and(|column| survives(column, new.data_type()))
        });
        held.push(batch);
        held_bytes += bytes;
        if held_bytes > MAX_MEMORY && !changes.is_empty() {
            let file = match &mut spilt {
                Some(file) => file,
                None => spilt.insert(spills.create_in_progress_file("a write's timestamps")?),
            };
            for batch in held.drain(..) {
                file.append_batch(&batch)?;
            }
            held_bytes = 0;
        }
    }
    let spilt = spilt.map(|mut file| file.finish()).transpose()?.flatten();
    let spilt = spilt.map(|file| spills.read_spill_as_stream(file, None));
    let again = (stream::iter(spilt.transpose()?).flatten())
        .chain(stream::iter(held).map(Ok))
        .chain(stream::iter((!has_ended).then_some(rows)).flatten());
    let field = |old: &FieldRef| Arc::clone(changes.get(old.name()).map_or(old, |(_, new)| new));
    let fields = Vec::from_iter(stored.fields().iter().map(field));
    Ok((
        Box::pin(RecordBatchStreamAdapter::new(schema, again)),
        Arc::new(Schema::new_with_metadata(fields, stored.metadata().clone())),
    ))
}

/// `rows` with the types that `stored` has under their names.
pub(super) fn in_units(rows: RecordBatch, stored: &Schema) -> Result<RecordBatch> {
    let (mut fields, mut columns) = (vec![], vec![]);
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let data_type = stored.field_with_name(field.name())?.data_type();
        fields.push(field.as_ref().clone().with_data_type(data_type.clone()));
        columns.push(cast(column, data_type)?);
    }
    Ok(RecordBatch::try_new(
        Arc::new(Schema::new(fields)),
        columns,
    )?)
}

fn survives(column: &ArrayRef, unit: &DataType) -> bool {
    let back = cast(column, unit).and_then(|stored| cast(&stored, column.data_type()));
    back.is_ok_and(|back| back.as_ref() == column.as_ref())
}

fn portable(field: &FieldRef) -> FieldRef {
    use DataType::*;
    use TimeUnit::{Microsecond, Nanosecond, Second};
    let data_type = match field.data_type() {
        Timestamp(Nanosecond | Second, zone) => Timestamp(Microsecond, zone.clone()),
        Time64(Nanosecond) | Time32(Second) => Time64(Microsecond),
        Date64 => Date32,
        List(item) => List(portable(item)),
        LargeList(item) => LargeList(portable(item)),
        FixedSizeList(item, size) => FixedSizeList(portable(item), *size),
        Map(entries, is_sorted) => Map(portable(entries), *is_sorted),
        Struct(members) => Struct(members.iter().map(portable).collect()),
        _ => return Arc::clone(field),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
