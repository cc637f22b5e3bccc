//! Columns that files store under other names than the table's, as with Delta's column mapping
//! and Iceberg's field ids.
//!
//! ```text
//! the table                 a file                  the footer that the reader is given
//! price → "col-7"           col-7, price, col-9     price, \0price, col-9
//! ```
//!
//! Here the table once had another `price`, which was dropped, and so was `col-9`. Renaming the footer's
//! columns lets everything after it, statistics included, match by the table's names.

use std::sync::Arc;

use datafusion::parquet::arrow::ARROW_SCHEMA_META_KEY;
use datafusion::parquet::basic::ConvertedType;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::compat::with_schema;
use crate::format::retyped::rebuilt;
use crate::names::same_name;

/// How files name the parts of one type. A table's row is a `Struct`.
#[derive(Debug, Hash)]
#[cfg_attr(not(any(feature = "delta", feature = "iceberg")), expect(dead_code))]
pub(crate) enum StoredNames {
    Struct(Vec<StoredMember>),
    List(Box<Self>),
    /// The key, and the value.
    Map(Box<[Self; 2]>),
    Leaf,
}

#[derive(Debug, Hash)]
pub(crate) struct StoredMember {
    pub(crate) name: String,
    pub(crate) stored_names: Vec<String>,
    /// If a file's column has a field id too, that decides, and the stored names do not.
    pub(crate) field_id: Option<i64>,
    pub(crate) parts: StoredNames,
}

impl StoredNames {
    /// `footer` with the table's names: the very same one, if it has them already.
    pub(super) fn apply(&self, footer: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
        let (file, root) = (footer.file_metadata(), footer.file_metadata().schema());
        let is_known = |member: &StoredMember, column: &TypePtr| {
            member.field_id.is_none()
                || column.get_basic_info().has_id()
                || member
                    .stored_names
                    .iter()
                    .any(|name| same_name(name, column.name()))
        };
        if let Self::Struct(members) = self
            && !members.iter().any(|member| {
                root.get_fields()
                    .iter()
                    .any(|column| is_known(member, column))
            })
        {
            return Err(ParquetError::General(
                "The file has no field ids, and its table has no name mapping that fits it"
                    .to_owned(),
            ));
        }
        let renamed = self.renamed(root, root.name())?;
        if has_names_of(root, &renamed) {
            return Ok(footer);
        }
        let schema = SchemaDescriptor::new(renamed);
        // An embedded Arrow schema has the stored names.
        let keys = file.key_value_metadata().into_iter().flatten();
        let keys = keys.filter(|pair| pair.key != ARROW_SCHEMA_META_KEY);
        let keys = Some(keys.cloned().collect());
        Ok(Arc::new(with_schema(&footer, Arc::new(schema), keys)))
    }

    fn renamed(&self, stored: &Type, name: &str) -> Result<TypePtr> {
        let fields = if stored.is_group() {
            stored.get_fields()
        } else {
            &[]
        };
        let fields = match (self, fields) {
            (Self::Struct(members), _) => fields
                .iter()
                .map(|f| as_member(f, fields, members))
                .collect(),
            (Self::List(item), [repeated]) if is_item_itself(repeated) => {
                Ok(vec![item.renamed(repeated, repeated.name())?])
            }
            (Self::List(item), [repeated]) => within(repeated, std::slice::from_ref(item)),
            (Self::Map(parts), [entry]) if entry.is_group() => within(entry, &parts[..]),
            _ => Ok(fields.to_vec()),
        };
        rebuilt(stored, name, fields?)
    }
}

fn has_names_of(a: &Type, b: &Type) -> bool {
    let parts = || a.get_fields().iter().zip(b.get_fields());
    a.name() == b.name() && (!a.is_group() || parts().all(|(a, b)| has_names_of(a, b)))
}

/// `stored`, which is one of its `siblings`, under the name of the member that it holds. If it holds none, it
/// gets a name that none of them has.
fn as_member(stored: &Type, siblings: &[TypePtr], members: &[StoredMember]) -> Result<TypePtr> {
    let (info, name) = (stored.get_basic_info(), stored.name());
    let holds = |member: &&StoredMember| match member.field_id.filter(|_| info.has_id()) {
        Some(id) => id == i64::from(info.id()),
        None => member.stored_names.iter().any(|known| known == name),
    };
    let in_any_case = || {
        let mut named = members
            .iter()
            .filter(|m| m.field_id.is_none() || !info.has_id());
        let is_meant =
            |known: &String| same_name(known, name) && siblings.iter().all(|s| s.name() != known);
        named.find(|member| member.stored_names.iter().any(is_meant))
    };
    match members.iter().find(holds).or_else(in_any_case) {
        Some(member) => member.parts.renamed(stored, &member.name),
        None if members.iter().any(|member| same_name(&member.name, name)) => {
            StoredNames::Leaf.renamed(stored, &format!("\0{name}"))
        }
        None => StoredNames::Leaf.renamed(stored, name),
    }
}

/// The repeated group of a list or a map, whose fields keep their own names.
fn within(repeated: &Type, parts: &[StoredNames]) -> Result<Vec<TypePtr>> {
    let fields = repeated.get_fields().iter().enumerate().map(|(at, field)| {
        (parts.get(at).unwrap_or(&StoredNames::Leaf)).renamed(field, field.name())
    });
    Ok(vec![rebuilt(
        repeated,
        repeated.name(),
        fields.collect::<Result<_>>()?,
    )?])
}

/// Whether a list is of the older form with two levels, by the rules of the Parquet format.
fn is_item_itself(repeated: &Type) -> bool {
    !repeated.is_group()
        || repeated.get_fields().len() != 1
        || repeated.get_basic_info().converted_type() == ConvertedType::LIST
        || repeated.name() == "array"
        || repeated.name().ends_with("_tuple")
}
