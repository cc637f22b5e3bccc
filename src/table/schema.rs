//! Infers one schema from files that may disagree.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::declared::check_spelling;
use crate::DppOptions;
use crate::exec::{NO_COMMON_HEADER, TableFiles, find_field, widen};
use crate::layout::{KeepAll, Lister, Sample, WalkCounts, Walker};

pub(super) async fn of_sample(
    session: &dyn Session,
    table: &TableFiles,
    sample: &Sample,
) -> Result<Schema> {
    let schemas = of_each_sample(session, table, sample).await;
    // A damaged file should fail only the queries that need it.
    let any_readable = schemas.iter().any(|(_, schema)| schema.is_ok());
    let mut merged = Schema::empty();
    for (file, schema) in schemas {
        match schema {
            Err(error) if any_readable => {
                log::warn!("Inferring a schema without one sample: {error}")
            }
            schema => merged = merge(merged, schema?.as_ref(), file, table)?,
        }
    }
    Ok(finish(merged, table))
}

pub(super) async fn of_each_sample<'a>(
    session: &dyn Session,
    table: &TableFiles,
    sample: &'a Sample,
) -> Vec<(&'a ObjectMeta, Result<SchemaRef>)> {
    let files = sample.files();
    let schemas = join_all(files.iter().map(|file| of_file(session, table, file))).await;
    files.into_iter().zip(schemas).collect()
}

pub(super) async fn of_every_file(session: &dyn Session, table: &TableFiles) -> Result<Schema> {
    let options = DppOptions::of(session.config_options());
    let concurrency = options.read_concurrency.max(1);
    let layout = &table.layout;
    let walker = Arc::new(Walker {
        layout: Arc::clone(layout),
        lister: Lister::new(
            layout.location.store(session.runtime_env())?,
            &layout.location,
        ),
        filter: Arc::new(KeepAll),
        options,
        files_below: vec![],
        counts: WalkCounts::default(),
    });
    let mut files = walker.files(layout.root(), None).try_concat().await?;
    files.sort_by(|a, b| a.object.location.cmp(&b.object.location));
    let mut schemas = stream::iter(files)
        .map(|file| async move { (of_file(session, table, &file.object).await, file.object) })
        .buffered(concurrency);
    let mut merged = Schema::empty();
    while let Some((schema, file)) = schemas.next().await {
        merged = merge(merged, schema?.as_ref(), &file, table)?;
    }
    Ok(finish(merged, table))
}

/// A text file's reader would drop the values of a column that was empty in the samples, and
/// fractions of a second that they lacked.
fn finish(merged: Schema, table: &TableFiles) -> Schema {
    if !table.format.is::<CsvFormat>() && !table.format.is::<JsonFormat>() {
        return merged;
    }
    let fields = merged.fields().iter().map(|field| {
        let data_type = match field.data_type() {
            DataType::Null => DataType::Utf8,
            DataType::Timestamp(unit, zone) => {
                DataType::Timestamp(TimeUnit::Microsecond.max(*unit), zone.clone())
            }
            other => other.clone(),
        };
        field.as_ref().clone().with_data_type(data_type)
    });
    Schema::new_with_metadata(fields.collect::<Vec<_>>(), merged.metadata().clone())
}

async fn of_file(
    session: &dyn Session,
    table: &TableFiles,
    file: &ObjectMeta,
) -> Result<SchemaRef> {
    let location = &table.layout.location;
    let store = location.store(session.runtime_env())?;
    let schema = table
        .format
        .infer_schema(session, &store, std::slice::from_ref(file))
        .await;
    schema.map_err(|e| e.context(format!("Cannot read {}", location.describe(&file.location))))
}

/// Every column is nullable, since a file that was not sampled may lack it.
fn merge(merged: Schema, next: &Schema, file: &ObjectMeta, table: &TableFiles) -> Result<Schema> {
    let mut fields: Vec<FieldRef> = merged.fields().to_vec();
    let is_known = |field: &FieldRef| find_field(&merged, field.name(), next).is_some();
    if table.format.is::<CsvFormat>()
        && !fields.is_empty()
        && !next.fields().is_empty()
        && !next.fields().iter().any(is_known)
    {
        return plan_err!(
            "{}: {NO_COMMON_HEADER}",
            table.layout.location.describe(&file.location)
        );
    }
    if table.format.is::<JsonFormat>() {
        check_spelling(&merged, next, file, table)?;
    }
    for field in next.fields() {
        // One JSON object may have keys that differ only in case.
        let known = match table.format.is::<JsonFormat>() {
            true => merged.fields().find(field.name()),
            false => find_field(&merged, field.name(), next),
        };
        let Some((at, known)) = known else {
            fields.push(Arc::new(field.as_ref().clone().with_nullable(true)));
            continue;
        };
        let as_text = table.format.is::<CsvFormat>().then_some(DataType::Utf8);
        let data_type = widen(known.data_type(), field.data_type())
            .or(as_text)
            .ok_or_else(|| {
                plan_datafusion_err!(
                    "Column '{}' is {} in {}, but {} in other files. Declare the schema",
                    field.name(),
                    field.data_type(),
                    table.layout.location.describe(&file.location),
                    known.data_type()
                )
            })?;
        // SQL folds names to lower case, so that spelling is the easiest to query.
        let is_lower_case = *field.name() == field.name().to_lowercase();
        let name = if is_lower_case {
            field.name()
        } else {
            known.name()
        };
        fields[at] = Arc::new(
            known
                .as_ref()
                .clone()
                .with_name(name)
                .with_data_type(data_type),
        );
    }
    let mut metadata = next.metadata().clone();
    metadata.extend(merged.metadata);
    Ok(Schema::new_with_metadata(fields, metadata))
}
