//! Copies of the nodes of a Parquet schema, with other names, fields or logical types.

use std::sync::Arc;

use datafusion::parquet::basic::{ConvertedType, LogicalType};
use datafusion::parquet::errors::Result;
use datafusion::parquet::schema::types::{Type, TypePtr};

/// For a node and its path: its new logical type, which may be none, or `None` to leave it as it is.
type Retype<'a> = dyn Fn(&[String], &Type) -> Option<Option<LogicalType>> + 'a;

/// `stored`, which lies at `path`, with the logical types that `change` gives it and its parts.
pub(super) fn retyped(stored: &Type, path: &[String], change: &Retype) -> Result<TypePtr> {
    let fields = if stored.is_group() {
        stored.get_fields()
    } else {
        &[]
    };
    let fields = fields
        .iter()
        .map(|field| retyped(field, &[path, &[field.name().to_owned()]].concat(), change));
    let fields = fields.collect::<Result<_>>()?;
    match change(path, stored) {
        Some(logical) => built(stored, stored.name(), fields, logical, ConvertedType::NONE),
        None => rebuilt(stored, stored.name(), fields),
    }
}

pub(super) fn rebuilt(stored: &Type, name: &str, fields: Vec<TypePtr>) -> Result<TypePtr> {
    let info = stored.get_basic_info();
    built(
        stored,
        name,
        fields,
        info.logical_type_ref().cloned(),
        info.converted_type(),
    )
}

fn built(
    stored: &Type,
    name: &str,
    fields: Vec<TypePtr>,
    logical: Option<LogicalType>,
    converted: ConvertedType,
) -> Result<TypePtr> {
    let info = stored.get_basic_info();
    let rebuilt = match *stored {
        Type::PrimitiveType {
            physical_type,
            type_length,
            scale,
            precision,
            ..
        } => Type::primitive_type_builder(name, physical_type)
            .with_repetition(info.repetition())
            .with_logical_type(logical)
            .with_converted_type(converted)
            .with_length(type_length)
            .with_precision(precision)
            .with_scale(scale)
            .build(),
        Type::GroupType { .. } => {
            let group = Type::group_type_builder(name)
                .with_logical_type(logical)
                .with_converted_type(converted)
                .with_fields(fields);
            match info.has_repetition() {
                true => group.with_repetition(info.repetition()).build(),
                false => group.build(),
            }
        }
    };
    rebuilt.map(Arc::new)
}
