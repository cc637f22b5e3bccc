//! Matches columns by name, and merges the schemas of files that may disagree.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;

use crate::layout::same_name;

/// The field of `schema` for the column `name` of `owner`: the one of that name, or else one
/// that differs in case and that no other column of `owner` claims.
pub(super) fn find_field<'a>(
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

/// A type that holds the values of both `a` and `b`, if they are of one kind.
pub(super) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Dictionary, Null, Timestamp};
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => widen(values, other),
        (Timestamp(a, zone_a), Timestamp(b, zone_b)) => Some(Timestamp(
            *a.max(b),
            zone_a.clone().or_else(|| zone_b.clone()),
        )),
        // SQL would compare an integer with a Float32 as a Float32, and lose digits.
        _ if a.is_numeric() && b.is_numeric() && a.is_floating() != b.is_floating() => {
            Some(DataType::Float64)
        }
        _ if a.is_nested() && b.is_nested() => {
            let mut merged = Field::new("", a.clone(), true);
            match merged.try_merge(&Field::new("", b.clone(), true)) {
                Ok(()) => Some(merged.data_type().clone()),
                Err(_) => comparison_coercion(a, b),
            }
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
        let Some((at, known)) = find_field(merged, field.name(), next) else {
            fields.push(Arc::new(field.as_ref().clone().with_nullable(true)));
            continue;
        };
        let data_type = widen(known.data_type(), field.data_type())
            .or(fallback.cloned())
            .ok_or_else(|| {
                plan_datafusion_err!(
                    "Column '{}' is {} here, but {} in other files. Declare the schema",
                    field.name(),
                    field.data_type(),
                    known.data_type()
                )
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
