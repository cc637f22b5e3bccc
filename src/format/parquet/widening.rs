//! Whether a column that one file stores in another type can be read as the table's.

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::Result;

use crate::format::schema::{element, is_list, map_parts, respelled_member, widen};
use crate::format::unsampled::unsampled;

/// Fails if reading the column `name`, stored as `file`, as `table` would alter or drop values
/// whatever they are.
///
/// A declared type is the user's choice of cast and of members. An inferred one must keep them all.
pub(super) fn check_readable(
    name: &str,
    table: &DataType,
    file: &DataType,
    is_inferred: bool,
) -> Result<()> {
    let mismatch = |text| Err(ArrowError::SchemaError(text).into());
    if let Some((_, member)) = respelled_member(table, file) {
        return mismatch(format!(
            "Column '{name}' spells a member as \"{member}\" here, and members must match in case. \
             Declare a member of each spelling, or set the table option 'dpp.merge_schemas'"
        ));
    }
    if is_inferred && !may_fit(table, file) {
        return Err(unsampled(format_args!(
            "Column '{name}' is {file} here, not {table}"
        )));
    }
    if file.is_nested() && !table.is_nested() {
        return mismatch(format!(
            "Column '{name}' is {file} here. Declare it so, and not as {table}"
        ));
    }
    Ok(())
}

fn may_fit(table: &DataType, file: &DataType) -> bool {
    use DataType::{Dictionary, Struct, Timestamp};
    match (table, file) {
        (Dictionary(_, values), _) => may_fit(values, file),
        (_, Dictionary(_, values)) => may_fit(table, values),
        (Struct(wanted), Struct(stored))
            if stored.iter().any(|m| wanted.find(m.name()).is_none()) =>
        {
            false
        }
        (Timestamp(..), Timestamp(..)) => widen(table, file).is_some(),
        _ => match shared_parts(table, file) {
            Some(parts) => parts.iter().all(|(table, file)| may_fit(table, file)),
            None if table.is_string() || table.is_binary() => !file.is_nested(),
            None => depends_on_values(table, file) || widen(table, file).as_ref() == Some(table),
        },
    }
}

/// Whether only some values of type `file` fit `table`, as with 64-bit integers and a `DOUBLE`.
pub(super) fn depends_on_values(table: &DataType, file: &DataType) -> bool {
    use DataType::{Dictionary, Float64, Int64, Timestamp, UInt64};
    match (table, file) {
        (Dictionary(_, values), _) => depends_on_values(values, file),
        (_, Dictionary(_, values)) => depends_on_values(table, values),
        (Float64, _) => matches!(file, Int64 | UInt64) || file.is_decimal(),
        (Timestamp(wanted, _), Timestamp(stored, _)) => wanted < stored,
        _ => table.is_integer() && file.is_integer() && widen(table, file).as_ref() != Some(table),
    }
}

/// Whether DataFusion's cast would fail, or give other values than `conform.rs` does.
///
/// It matches members by name in structs and in lists of one kind, but not in maps.
pub(super) fn needs_own_cast(table: &DataType, file: &DataType, is_inferred: bool) -> bool {
    let Some(parts) = shared_parts(table, file) else {
        return is_inferred && depends_on_values(table, file);
    };
    let is_same_kind = std::mem::discriminant(table) == std::mem::discriminant(file);
    let has_members = parts.iter().any(|(part, _)| part.is_nested());
    parts.is_empty()
        || (has_members && (!is_same_kind || matches!(table, DataType::Map(..))) && table != file)
        || (parts.iter()).any(|(table, file)| needs_own_cast(table, file, is_inferred))
}

/// For nested types of one kind, the types of each member, item, key or value that both have.
fn shared_parts<'a>(
    table: &'a DataType,
    file: &'a DataType,
) -> Option<Vec<(&'a DataType, &'a DataType)>> {
    match (table, file) {
        (DataType::Struct(wanted), DataType::Struct(stored)) => {
            let pairs = wanted.iter().filter_map(|member| {
                Some((
                    member.data_type(),
                    stored.find(member.name())?.1.data_type(),
                ))
            });
            Some(pairs.collect())
        }
        (DataType::Map(..), DataType::Map(..)) => {
            let pairs = map_parts(table).iter().zip(map_parts(file));
            Some(pairs.map(|(a, b)| (a.data_type(), b.data_type())).collect())
        }
        _ if is_list(table) && is_list(file) => Some(vec![element(table).zip(element(file))?]),
        _ => None,
    }
}
