//! Whether a column that one file stores in another type can be read as the table's.

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, not_impl_err};

use super::intervals::is_interval_as_bytes;
use crate::format::schema::{element, is_list, map_parts, respelled_member, widen};
use crate::format::unsampled::unsampled;
use crate::keys::value_type;

/// Where a table's types come from, which decides what a cast may do to a file's values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Types {
    /// The user has chosen them, and with them the casts and the members.
    Declared,
    /// Samples have shown them. Every value and member must be kept.
    Inferred,
    /// A catalog or a log has them. It may drop a member, but every value must be kept.
    Recorded,
}

impl Types {
    /// Whether each value of type `file` must be seen to survive its cast to `table`.
    pub(super) fn check_values(self, table: &DataType, file: &DataType) -> bool {
        let (table, file) = (value_type(table), value_type(file));
        let is_bytes = |of: &DataType| of.is_string() || of.is_binary();
        match (self, table, file) {
            (Self::Declared, ..) => false,
            (Self::Inferred, ..) | (_, DataType::Timestamp(..), _) => {
                depends_on_values(table, file)
            }
            _ if is_bytes(table) || table.is_null() => false,
            _ => depends_on_values(table, file) || widen(table, file).as_ref() != Some(table),
        }
    }
}

/// Fails if reading the column `name`, stored as `file`, as `table` would alter or drop values
/// whatever they are.
pub(super) fn check_readable(
    name: &str,
    table: &DataType,
    file: &DataType,
    types: Types,
) -> Result<()> {
    let mismatch = |text| Err(ArrowError::SchemaError(text).into());
    if let Some((_, member)) = respelled_member(table, file) {
        return mismatch(format!(
            "Column '{name}' spells a member as \"{member}\" here, and members must match in case. \
             Declare a member of each spelling, or set the table option 'dpp.merge_schemas'"
        ));
    }
    if types == Types::Recorded && any_part(table, file, &is_of_another_kind) {
        return mismatch(format!(
            "Column '{name}' is {file} here, and {table} in its table. Correct the table's type, or write the file again"
        ));
    }
    if types == Types::Inferred && !may_fit(table, file) {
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

/// A number does not tell the unit in which it counts time.
fn is_of_another_kind(table: &DataType, file: &DataType) -> bool {
    let (table, file) = (value_type(table), value_type(file));
    (table.is_temporal() && file.is_numeric())
        || (table.is_numeric() && file.is_temporal())
        || (file.is_nested() && !table.is_nested())
}

/// Fails if the file has moved parts of a variant out of its `value`.
pub(super) fn check_not_shredded(name: &str, table: &DataType, file: &DataType) -> Result<()> {
    let is_shredded = |table: &DataType, file: &DataType| match (table, file) {
        (DataType::Struct(wanted), DataType::Struct(stored)) => {
            wanted
                .iter()
                .map(|member| member.name())
                .eq(["metadata", "value"])
                && stored.find("typed_value").is_some()
        }
        _ => false,
    };
    match any_part(table, file, &is_shredded) {
        true => not_impl_err!(
            "Column '{name}' is a shredded variant (variantShredding). Leave it out of the query"
        ),
        false => Ok(()),
    }
}

fn any_part(
    table: &DataType,
    file: &DataType,
    test: &dyn Fn(&DataType, &DataType) -> bool,
) -> bool {
    test(table, file)
        || shared_parts(table, file)
            .into_iter()
            .flatten()
            .any(|(table, file)| any_part(table, file, test))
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
        _ if is_interval_as_bytes(table, file) => true,
        (Timestamp(..), Timestamp(..)) => widen(table, file).is_some(),
        _ => match shared_parts(table, file) {
            Some(parts) => parts.iter().all(|(table, file)| may_fit(table, file)),
            None if table.is_string() || table.is_binary() => !file.is_nested(),
            None => depends_on_values(table, file) || widen(table, file).as_ref() == Some(table),
        },
    }
}

/// Whether only some values of type `file` fit `table`, as with 64-bit integers and a `DOUBLE`.
fn depends_on_values(table: &DataType, file: &DataType) -> bool {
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
pub(super) fn needs_own_cast(table: &DataType, file: &DataType, types: Types) -> bool {
    let Some(parts) = shared_parts(table, file) else {
        return is_interval_as_bytes(table, file) || types.check_values(table, file);
    };
    let is_same_kind = std::mem::discriminant(table) == std::mem::discriminant(file);
    let has_members = parts.iter().any(|(part, _)| part.is_nested());
    parts.is_empty()
        || (has_members && (!is_same_kind || matches!(table, DataType::Map(..))) && table != file)
        || (parts.iter()).any(|(table, file)| needs_own_cast(table, file, types))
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
