//! Matches columns by name, and merges the schemas of files that may disagree.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;

use super::unsampled::unsampled;
use crate::names::same_name;

/// The field of `schema` for the column `name` of `owner`: the one of that name, or else one
/// that differs in case and that no other column of `owner` claims.
pub(crate) fn find_field<'a>(
    schema: &'a Schema,
    name: &str,
    owner: &Schema,
) -> Option<(usize, &'a FieldRef)> {
    schema.fields().find(name).or_else(|| {
        let is_free = |field: &FieldRef| owner.fields().find(field.name()).is_none();
        let mut fields = schema.fields().iter().enumerate();
        fields.find(|(_, field)| same_name(field.name(), name) && is_free(field))
    })
}

/// Fails if `file` has a column that `table` lacks, and that `SELECT *` would so leave out.
pub(super) fn check_none_is_new(file: &Schema, table: &TableSchema) -> Result<()> {
    let is_key = |name: &str| {
        table
            .table_partition_cols()
            .iter()
            .any(|key| same_name(key.name(), name))
    };
    let is_virtual = |name: &str| table.virtual_columns().find(name).is_some();
    let is_known = |name: &str| {
        is_key(name) || is_virtual(name) || find_field(table.file_schema(), name, file).is_some()
    };
    match file
        .fields()
        .iter()
        .find(|field| !field.name().is_empty() && !is_known(field.name()))
    {
        Some(new) => Err(unsampled(format_args!(
            "The file has a further column '{}'",
            new.name()
        ))),
        None => Ok(()),
    }
}

/// The error for a file whose rows cannot be written again without loss.
pub(super) fn stored_key(name: &str) -> DataFusionError {
    exec_datafusion_err!(
        "The file has a column '{name}' of its own, which a rewrite would drop for the directory's value"
    )
}

/// A type that holds the values of both `a` and `b`, if they are of one kind.
pub(super) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Date32, Dictionary, LargeList, List, Map, Null, Struct, Timestamp};
    let widened = |field: &FieldRef, other: &DataType| {
        let data_type = widen(field.data_type(), other)?;
        Some(Arc::new(Field::clone(field).with_data_type(data_type)))
    };
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => widen(values, other),
        (Timestamp(unit_a, zone_a), Timestamp(unit_b, zone_b)) => {
            let zone = zone_a.clone().or_else(|| zone_b.clone());
            // A time without a zone may be in UTC, as Spark's INT96 is, or in the other file's zone.
            let is_utc = |zone: &str| ["UTC", "Etc/UTC", "+00:00", "Z"].contains(&zone);
            (zone_a.is_some() == zone_b.is_some() || zone.as_deref().is_some_and(is_utc))
                .then(|| Timestamp(*unit_a.max(unit_b), zone))
        }
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => Some(time.clone()),
        // SQL would compare an integer with a Float32 as a Float32, and lose digits.
        _ if a.is_numeric() && b.is_numeric() && a.is_floating() != b.is_floating() => {
            Some(DataType::Float64)
        }
        (Struct(known), Struct(more)) => {
            let shared = known.iter().map(|member| match more.find(member.name()) {
                Some((_, other)) => widened(member, other.data_type()),
                None => Some(Arc::clone(member)),
            });
            let added = more.iter().filter(|m| known.find(m.name()).is_none());
            let members = shared.chain(added.cloned().map(Some));
            Some(Struct(members.collect::<Option<_>>()?))
        }
        (Map(entry, _), Map(..)) => {
            let parts = children(entry.data_type()).iter().zip(map_parts(b));
            let parts = parts.map(|(part, other)| widened(part, other.data_type()));
            let entry = Field::clone(entry).with_data_type(Struct(parts.collect::<Option<_>>()?));
            Some(Map(Arc::new(entry), false))
        }
        _ if is_list(a) && is_list(b) => {
            let item = widened(&children(a)[0], element(b)?)?;
            Some(match (a, b) {
                (LargeList(_), _) | (_, LargeList(_)) => LargeList(item),
                _ => List(item),
            })
        }
        _ => {
            let kinds = [
                DataType::is_numeric,
                DataType::is_string,
                DataType::is_binary,
                DataType::is_temporal,
            ];
            kinds
                .iter()
                .find(|is| is(a) && is(b))
                .and_then(|_| comparison_coercion(a, b))
        }
    }
}

/// `data_type` with room for what other files may hold: NULL in any member, and more distinct values
/// than a narrow dictionary can number.
pub(crate) fn roomy(data_type: &DataType) -> DataType {
    let loosen = |field: &Field, is_nullable| {
        let data_type = roomy(field.data_type());
        field
            .clone()
            .with_data_type(data_type)
            .with_nullable(is_nullable)
    };
    match data_type {
        DataType::Dictionary(key, values) if key.primitive_width() < Some(4) => {
            DataType::Dictionary(Box::new(DataType::Int32), values.clone())
        }
        // Arrow allows no NULL in a map's entries or keys.
        DataType::Map(..) => map_children(data_type, &mut |entry| {
            let mut is_value = [false, true].into_iter();
            let loosen_part = &mut |part: &Field| loosen(part, is_value.next() == Some(true));
            entry
                .clone()
                .with_data_type(map_children(entry.data_type(), loosen_part))
        }),
        _ => map_children(data_type, &mut |child| loosen(child, true)),
    }
}

/// The names of the columns that have had no value, and so have no type yet.
pub(super) fn blank_columns(schema: &Schema) -> Vec<String> {
    let blank = schema.fields().iter().filter(|f| f.data_type().is_null());
    blank.map(|field| field.name().clone()).collect()
}

pub(super) fn is_list(data_type: &DataType) -> bool {
    element(data_type).is_some() && !matches!(data_type, DataType::Map(..))
}

/// The members of a struct, the item of a list, or the entry of a map.
pub(super) fn children(data_type: &DataType) -> &[FieldRef] {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    match data_type {
        Struct(members) => members,
        List(e) | LargeList(e) | FixedSizeList(e, _) | Map(e, _) => std::slice::from_ref(e),
        _ => &[],
    }
}

/// The key and the value of a map. Writers name them in several ways.
pub(super) fn map_parts(map: &DataType) -> &[FieldRef] {
    element(map).map_or(&[], children)
}

/// `data_type` with `change` applied to each of its [`children`], in order.
pub(crate) fn map_children(
    data_type: &DataType,
    change: &mut dyn FnMut(&Field) -> Field,
) -> DataType {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    match data_type {
        Struct(members) => Struct(members.iter().map(|member| change(member)).collect()),
        List(item) => List(change(item).into()),
        LargeList(item) => LargeList(change(item).into()),
        FixedSizeList(item, size) => FixedSizeList(change(item).into(), *size),
        Map(entry, is_sorted) => Map(change(entry).into(), *is_sorted),
        _ => data_type.clone(),
    }
}

/// The type of a list's items, or of a map's entries.
pub(super) fn element(data_type: &DataType) -> Option<&DataType> {
    use DataType::{FixedSizeList, LargeList, List, Map};
    match data_type {
        List(e) | LargeList(e) | FixedSizeList(e, _) | Map(e, _) => Some(e.data_type()),
        _ => None,
    }
}

/// A member of `table` that `file` has only in another case, and that other spelling.
pub(super) fn respelled_member<'a>(
    table: &'a DataType,
    file: &'a DataType,
) -> Option<(&'a str, &'a str)> {
    let (DataType::Struct(wanted), DataType::Struct(stored)) = (table, file) else {
        return respelled_member(element(table)?, element(file)?);
    };
    wanted
        .iter()
        .find_map(|member| match stored.find(member.name()) {
            Some((_, stored)) => respelled_member(member.data_type(), stored.data_type()),
            None => (stored.iter().map(|stored| stored.name().as_str()))
                .find(|name| same_name(name, member.name()) && wanted.find(name).is_none())
                .map(|name| (member.name().as_str(), name)),
        })
}

/// Adds the columns of one more file to `merged`. Types of different kinds become `fallback`.
///
/// Every column is nullable, since a file that was not sampled may lack it.
pub(super) fn merge(merged: &mut Schema, next: &Schema, fallback: Option<&DataType>) -> Result<()> {
    let mut fields: Vec<FieldRef> = merged.fields().to_vec();
    for field in next.fields() {
        let field = &Arc::new(Field::clone(field).with_data_type(roomy(field.data_type())));
        let Some((at, known)) = find_field(merged, field.name(), next) else {
            fields.push(Arc::new(field.as_ref().clone().with_nullable(true)));
            continue;
        };
        let data_type = widen(known.data_type(), field.data_type())
            .or(fallback.cloned())
            .ok_or_else(|| {
                ArrowError::SchemaError(format!(
                    "Column '{}' is {} here, but {} in other files. Declare the schema",
                    field.name(),
                    field.data_type(),
                    known.data_type()
                ))
            })?;
        // SQL folds names to lower case, so that spelling is the easiest to query.
        let is_lower_case = *field.name() == field.name().to_lowercase();
        let name = if is_lower_case { field } else { known }.name();
        let widened = known.as_ref().clone().with_data_type(data_type);
        fields[at] = Arc::new(widened.with_name(name));
    }
    let mut metadata = next.metadata().clone();
    metadata.extend(std::mem::take(&mut merged.metadata));
    *merged = Schema::new_with_metadata(fields, metadata);
    Ok(())
}

/// The members of structs, or the items of lists and maps, without those that a slice leaves out.
pub(crate) fn parts_of(values: &ArrayRef) -> Vec<ArrayRef> {
    fn within<O: OffsetSizeTrait>(items: &dyn Array, offsets: &[O]) -> Vec<ArrayRef> {
        let [start, end] =
            [offsets.first(), offsets.last()].map(|at| at.map_or(0, |at| at.as_usize()));
        vec![items.slice(start, end - start)]
    }
    match values.data_type() {
        DataType::Struct(_) => values.as_struct().flatten().1,
        DataType::List(_) => within(
            values.as_list::<i32>().values(),
            values.as_list::<i32>().offsets(),
        ),
        DataType::LargeList(_) => within(
            values.as_list::<i64>().values(),
            values.as_list::<i64>().offsets(),
        ),
        DataType::FixedSizeList(..) => vec![Arc::clone(values.as_fixed_size_list().values())],
        DataType::Map(..) => within(values.as_map().entries(), values.as_map().offsets()),
        _ => vec![],
    }
}
