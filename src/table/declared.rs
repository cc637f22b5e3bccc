//! Compares a declared schema with the names in sampled text files.

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use object_store::ObjectMeta;

use super::schema::of_each_sample;
use crate::exec::{TableFiles, find_field};
use crate::layout::{Sample, same_name};

/// JSON keys are matched by their exact spelling, so a column in another case would be all NULL.
pub(super) async fn check_json_keys(
    session: &dyn Session,
    table: &TableFiles,
    sample: &Sample,
    declared: &Schema,
) -> Result<()> {
    if table.format.is::<JsonFormat>() {
        for (file, found) in readable(session, table, sample).await {
            check_spelling(declared, &found, file, table)?;
        }
    }
    Ok(())
}

/// Fails if `file`, whose keys are `found`, spells a name of `wanted` in another case.
pub(super) fn check_spelling(
    wanted: &Schema,
    found: &Schema,
    file: &ObjectMeta,
    table: &TableFiles,
) -> Result<()> {
    for field in wanted.fields() {
        let Some((_, key)) = find_field(found, field.name(), wanted) else {
            continue;
        };
        if key.name() != field.name() {
            return plan_err!(
                "{} spells '{}' as \"{}\". Declare each spelling, in quotes",
                table.layout.location.describe(&file.location),
                field.name(),
                key.name()
            );
        }
        if let Some((wanted, found)) = members(field.data_type()).zip(members(key.data_type())) {
            check_spelling(&wanted, &found, file, table)?;
        }
    }
    Ok(())
}

/// The members of a struct, or of the structs in a list.
fn members(data_type: &DataType) -> Option<Schema> {
    match data_type {
        DataType::Struct(fields) => Some(Schema::new(fields.clone())),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            members(item.data_type())
        }
        _ => None,
    }
}

/// What the sampled CSV headers call each column of `declared`.
///
/// A column that none of them has takes the name in its place, if a header is otherwise the same.
pub(super) async fn header_names(
    session: &dyn Session,
    table: &TableFiles,
    sample: &Sample,
    declared: &Schema,
) -> Result<Vec<Option<String>>> {
    let by_default = session.config_options().catalog.has_header;
    let csv = table.format.downcast_ref::<CsvFormat>();
    if !csv.is_some_and(|csv| csv.has_header().unwrap_or(by_default)) {
        return Ok(vec![]);
    }
    let headers = readable(session, table, sample).await;
    let is_alike = |header: &Schema| {
        let place = |name: &str| find_field(header, name, declared).map(|(place, _)| place);
        let mut columns = declared.fields().iter().enumerate();
        header.fields().len() == declared.fields().len()
            && columns.all(|(at, field)| place(field.name()).is_none_or(|place| place == at))
            && (table.layout.columns.iter()).all(|key| place(&key.name).is_none())
    };
    let name_of = |at: usize, column: &str| {
        let mut headers = headers.iter();
        if let Some((_, found)) =
            (headers.clone()).find_map(|(_, h)| find_field(h, column, declared))
        {
            return Ok(Some(found.name().clone()));
        }
        let Some((_, first)) = headers.find(|(_, header)| is_alike(header)) else {
            return Ok(None);
        };
        let name = first.field(at).name();
        match headers.find(|(_, h)| is_alike(h) && !same_name(h.field(at).name(), name)) {
            None => Ok(Some(name.clone())),
            Some((file, other)) => plan_err!(
                "Column '{column}' could be '{}', as in {}, or '{name}', as in other files. Declare \
                 the columns under the headers' names, or if the files have no headers, set the \
                 table option 'format.has_header' to false",
                other.field(at).name(),
                table.layout.location.describe(&file.location)
            ),
        }
    };
    let columns = declared.fields().iter().enumerate();
    columns
        .map(|(at, field)| name_of(at, field.name()))
        .collect()
}

/// The samples' schemas. A damaged file should fail only the queries that need it.
async fn readable<'a>(
    session: &dyn Session,
    table: &TableFiles,
    sample: &'a Sample,
) -> Vec<(&'a ObjectMeta, SchemaRef)> {
    let schemas = of_each_sample(session, table, sample).await;
    schemas
        .into_iter()
        .filter_map(|(file, schema)| Some((file, schema.ok()?)))
        .collect()
}
