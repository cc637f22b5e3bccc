//! A Delta table's columns as Arrow's, and the names under which its files store them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::datasource::table_schema::TableSchema;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::schema::{DataType as DeltaType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;

use crate::format::{StoredMember, StoredNames, map_children, parquet_format, roomy};
use crate::io::Location;
use crate::names::same_name;
use crate::scan::TableMetadata;

pub(super) fn table_metadata(
    snapshot: &Snapshot,
    location: &Location,
    session: &dyn Session,
) -> Result<TableMetadata> {
    let (delta, options) = (snapshot.schema(), session.default_table_options().parquet);
    let fields = delta.fields().map(|field| {
        let data_type = DataType::try_from_kernel(field.data_type())?;
        Ok::<_, DataFusionError>(Field::new(
            field.name(),
            roomy(&without_metadata(&data_type)),
            true,
        ))
    });
    let mut columns = Schema::new(fields.collect::<Result<Fields>>()?);
    if options.global.schema_force_view_types {
        columns = transform_schema_to_view(&columns);
    }
    let keys = partition_fields(snapshot)?;
    let keys = keys
        .iter()
        .filter_map(|key| Some(Arc::clone(columns.fields().find(key.name())?.1)));
    let keys = Vec::from_iter(keys);
    let stored = columns
        .fields()
        .iter()
        .filter(|field| !keys.contains(field));
    let schema = TableSchema::builder(Arc::new(Schema::new(Fields::from_iter(stored.cloned()))))
        .with_table_partition_cols(keys)
        .build();

    let mode = snapshot.table_configuration().column_mapping_mode();
    let needs_names = mode != ColumnMappingMode::None;
    let format = parquet_format(options, needs_names.then(|| members(&delta, mode)));
    Ok(TableMetadata::declared(
        location.clone(),
        format,
        schema,
        Arc::new(columns),
    ))
}

/// The partition columns, outermost first.
pub(super) fn partition_fields(snapshot: &Snapshot) -> Result<Vec<StructField>> {
    let (schema, table) = (snapshot.schema(), snapshot.table_configuration());
    let field = |name: &String| {
        let in_any_case = || schema.fields().find(|field| same_name(field.name(), name));
        let field = schema.field(name).or_else(in_any_case).cloned();
        field.ok_or_else(|| {
            exec_datafusion_err!("The partition column '{name}' is not in the schema")
        })
    };
    table
        .logical_partition_columns()
        .iter()
        .map(field)
        .collect()
}

/// A member's metadata holds its stored name and its history, which are not part of its type.
fn without_metadata(data_type: &DataType) -> DataType {
    map_children(data_type, &mut |child| {
        Field::new(
            child.name(),
            without_metadata(child.data_type()),
            child.is_nullable(),
        )
    })
}

fn members(of: &StructType, mode: ColumnMappingMode) -> StoredNames {
    let member = |field: &StructField| StoredMember {
        name: field.name().clone(),
        stored_names: vec![field.physical_name(mode).to_owned()],
        field_id: field
            .column_mapping_id()
            .filter(|_| mode == ColumnMappingMode::Id),
        parts: stored_names(field.data_type(), mode),
    };
    StoredNames::Struct(of.fields().map(member).collect())
}

fn stored_names(of: &DeltaType, mode: ColumnMappingMode) -> StoredNames {
    match of {
        DeltaType::Struct(fields) => members(fields, mode),
        DeltaType::Array(list) => {
            StoredNames::List(Box::new(stored_names(list.element_type(), mode)))
        }
        DeltaType::Map(map) => StoredNames::Map(Box::new(
            [map.key_type(), map.value_type()].map(|part| stored_names(part, mode)),
        )),
        DeltaType::Variant(_) | DeltaType::Primitive(_) => StoredNames::Leaf,
    }
}
