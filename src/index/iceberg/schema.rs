//! An Iceberg schema as Arrow's, with the ids by which files store its fields and the defaults of those that
//! they lack.

use std::collections::HashMap;
use std::sync::Arc;

use bigdecimal::BigDecimal;
use datafusion::arrow::array::StructArray;
use datafusion::arrow::datatypes::{self as arrow, DataType, Fields, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, not_impl_datafusion_err};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::format::{StoredMember, StoredNames};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Schema {
    #[serde(default)]
    pub(super) schema_id: i32,
    pub(super) fields: Vec<Field>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Field {
    pub(super) id: i32,
    pub(super) name: String,
    #[serde(rename = "type")]
    kind: Type,
    initial_default: Option<Json>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Type {
    Primitive(String),
    Struct { fields: Vec<Field> },
    List { element: Box<Type> },
    Map { key: Box<Type>, value: Box<Type> },
    Unknown(Json),
}

/// One field's entry in a name mapping.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct MappedName {
    field_id: Option<i32>,
    names: Vec<String>,
    fields: Option<Vec<MappedName>>,
}

impl MappedName {
    /// Every name that each field has had in the `schemas`. `None` if two fields have had one name.
    pub(super) fn of_history(schemas: &[Schema]) -> Option<Vec<Self>> {
        let (mut ids, mut names) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        let mut waiting = Vec::from_iter(
            schemas
                .iter()
                .flat_map(|schema| &schema.fields)
                .map(|field| (None, field)),
        );
        while let Some((parent, field)) = waiting.pop() {
            match ids.insert((parent, field.name.to_lowercase()), field.id) {
                Some(other) => (other == field.id).then_some(())?,
                None => names.entry(field.id).or_default().push(field.name.clone()),
            }
            waiting.extend(
                field
                    .kind
                    .members()
                    .into_iter()
                    .map(|member| (Some(field.id), member)),
            );
        }
        Some(
            names
                .into_iter()
                .map(|(id, names)| Self {
                    field_id: Some(id),
                    names,
                    fields: None,
                })
                .collect(),
        )
    }
}

impl Schema {
    /// The field `id` and the names that lead to it, unless it is inside a list or a map.
    pub(super) fn find(&self, id: i32) -> Option<(Vec<String>, &Field)> {
        fn among(fields: &[Field], id: i32) -> Option<(Vec<String>, &Field)> {
            fields.iter().find_map(|field| {
                let (mut path, found) = match &field.kind {
                    _ if field.id == id => (vec![], field),
                    Type::Struct { fields } => among(fields, id)?,
                    _ => return None,
                };
                path.insert(0, field.name.clone());
                Some((path, found))
            })
        }
        among(&self.fields, id)
    }

    /// A column of an unknown type is given as bytes, and is among the [`Self::unreadable`].
    pub(super) fn to_arrow(&self) -> Fields {
        let to_arrow = |field: &Field| {
            arrow::Field::new(
                &field.name,
                field.data_type().unwrap_or(DataType::Binary),
                true,
            )
        };
        self.fields.iter().map(to_arrow).collect()
    }

    /// The columns whose type or default cannot be read, each with that type or default.
    pub(super) fn unreadable(&self) -> Vec<(String, String)> {
        let obstacle = |field: &Field| {
            let checked = field
                .data_type()
                .and_then(|of| field.add_defaults(&of, &[], &mut HashMap::new()));
            Some((field.name.clone(), checked.err()?.message().into_owned()))
        };
        self.fields.iter().filter_map(obstacle).collect()
    }

    pub(super) fn stored_names(&self, mapping: &[MappedName]) -> StoredNames {
        let (mut by_id, mut waiting) = (HashMap::new(), Vec::from_iter(mapping));
        while let Some(mapped) = waiting.pop() {
            by_id.extend(mapped.field_id.map(|id| (id, &mapped.names[..])));
            waiting.extend(mapped.fields.iter().flatten());
        }
        members(&self.fields, &by_id)
    }

    /// The value that each field has in files from before it was added, where that is not NULL. The values
    /// have the types of `columns`, which are this schema's.
    pub(super) fn defaults(&self, columns: &Fields) -> HashMap<Vec<String>, ScalarValue> {
        let mut defaults = HashMap::new();
        for (field, column) in self.fields.iter().zip(columns) {
            // A column that fails here is among the unreadable.
            let _ = field.add_defaults(column.data_type(), &[], &mut defaults);
        }
        defaults
    }
}

impl Field {
    pub(super) fn data_type(&self) -> Result<DataType> {
        self.kind.to_arrow()
    }

    /// The bounds of a geometry are the corners of a box, and not the least and greatest of its bytes.
    pub(super) fn is_spatial(&self) -> bool {
        matches!(&self.kind, Type::Primitive(name) if name.starts_with("geo"))
    }

    fn add_defaults(
        &self,
        data_type: &DataType,
        parent: &[String],
        defaults: &mut HashMap<Vec<String>, ScalarValue>,
    ) -> Result<()> {
        let path = [parent, std::slice::from_ref(&self.name)].concat();
        self.kind.add_defaults(data_type, &path, defaults)?;
        if self.initial_default.is_some() {
            defaults.insert(path, self.default_value(data_type)?);
        }
        Ok(())
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        let Some(json) = &self.initial_default else {
            return ScalarValue::try_new_null(data_type);
        };
        (self.kind.value(json, data_type))
            .ok_or_else(|| not_impl_datafusion_err!("the default value {json}"))
    }
}

impl Type {
    /// The members of this struct, or of those in this list or map.
    fn members(&self) -> Vec<&Field> {
        match self {
            Self::Struct { fields } => fields.iter().collect(),
            Self::List { element } => element.members(),
            Self::Map { key, value } => [key.members(), value.members()].concat(),
            Self::Primitive(_) | Self::Unknown(_) => vec![],
        }
    }

    /// A value of this type, as the metadata spells it.
    fn value(&self, json: &Json, data_type: &DataType) -> Option<ScalarValue> {
        let value = match (self, data_type, json) {
            (.., Json::Null) => ScalarValue::Null,
            // A member that is not given has its own default.
            (Self::Struct { fields }, DataType::Struct(members), Json::Object(given)) => {
                let values = fields.iter().zip(members).map(|(field, member)| {
                    let json = given
                        .get(&field.id.to_string())
                        .or(field.initial_default.as_ref());
                    field
                        .kind
                        .value(json.unwrap_or(&Json::Null), member.data_type())?
                        .to_array()
                        .ok()
                });
                ScalarValue::Struct(Arc::new(
                    StructArray::try_new(members.clone(), values.collect::<Option<_>>()?, None)
                        .ok()?,
                ))
            }
            (Self::List { element }, DataType::List(item), Json::Array(items)) => {
                let items = items
                    .iter()
                    .map(|json| element.value(json, item.data_type()));
                ScalarValue::List(ScalarValue::new_list_nullable(
                    &items.collect::<Option<Vec<_>>>()?,
                    item.data_type(),
                ))
            }
            (Self::Primitive(_), _, Json::String(digits)) if data_type.is_binary() => {
                ScalarValue::Binary(Some(from_hex(&digits.replace('-', ""))?))
            }
            // Arrow knows no exponent, as in `0E-8`.
            (_, DataType::Decimal128(..), Json::String(text)) => {
                let number = text
                    .parse::<BigDecimal>()
                    .ok()
                    .filter(|number| number.fractional_digit_count().abs() <= 38)?;
                number.to_plain_string().into()
            }
            (Self::Primitive(_), _, Json::String(text)) => text.as_str().into(),
            (Self::Primitive(_), _, Json::Number(_) | Json::Bool(_)) => json.to_string().into(),
            _ => return None,
        };
        value.cast_to(data_type).ok()
    }

    fn to_arrow(&self) -> Result<DataType> {
        let part = |name: &str, of: &Self, is_nullable| {
            of.to_arrow()
                .map(|of| arrow::Field::new(name, of, is_nullable))
        };
        Ok(match self {
            Self::Primitive(name) => {
                primitive(name).ok_or_else(|| not_impl_datafusion_err!("the type '{name}'"))?
            }
            Self::Unknown(json) => return Err(not_impl_datafusion_err!("the type {json}")),
            Self::Struct { fields } => DataType::Struct(to_arrow(fields)?),
            Self::List { element } => DataType::List(part("element", element, true)?.into()),
            Self::Map { key, value } => {
                let parts = vec![part("key", key, false)?, part("value", value, true)?];
                DataType::Map(
                    arrow::Field::new_struct("key_value", parts, false).into(),
                    false,
                )
            }
        })
    }

    fn stored_names(&self, mapped: &HashMap<i32, &[String]>) -> StoredNames {
        match self {
            Self::Primitive(_) | Self::Unknown(_) => StoredNames::Leaf,
            Self::Struct { fields } => members(fields, mapped),
            Self::List { element } => StoredNames::List(Box::new(element.stored_names(mapped))),
            Self::Map { key, value } => {
                StoredNames::Map(Box::new([key, value].map(|part| part.stored_names(mapped))))
            }
        }
    }

    fn add_defaults(
        &self,
        data_type: &DataType,
        path: &[String],
        defaults: &mut HashMap<Vec<String>, ScalarValue>,
    ) -> Result<()> {
        match (self, data_type) {
            (Self::Struct { fields }, DataType::Struct(members)) => (fields.iter().zip(members))
                .try_for_each(|(field, member)| {
                    field.add_defaults(member.data_type(), path, defaults)
                }),
            (Self::List { element }, DataType::List(item)) => {
                element.add_defaults(item.data_type(), path, defaults)
            }
            (Self::Map { key, value }, DataType::Map(entry, _)) => {
                let DataType::Struct(parts) = entry.data_type() else {
                    return Err(exec_datafusion_err!("A map has no key and value"));
                };
                [key, value]
                    .into_iter()
                    .zip(parts)
                    .try_for_each(|(of, part)| {
                        let path = [path, std::slice::from_ref(part.name())].concat();
                        of.add_defaults(part.data_type(), &path, defaults)
                    })
            }
            _ => Ok(()),
        }
    }
}

/// Every field may be NULL, since a file's word is taken over the schema's.
fn to_arrow(fields: &[Field]) -> Result<Fields> {
    let to_arrow = |field: &Field| Ok(arrow::Field::new(&field.name, field.data_type()?, true));
    fields.iter().map(to_arrow).collect()
}

fn members(fields: &[Field], mapped: &HashMap<i32, &[String]>) -> StoredNames {
    let member = |field: &Field| StoredMember {
        name: field.name.clone(),
        stored_names: mapped.get(&field.id).map_or(vec![], |names| names.to_vec()),
        field_id: Some(field.id.into()),
        parts: field.kind.stored_names(mapped),
    };
    StoredNames::Struct(fields.iter().map(member).collect())
}

fn primitive(name: &str) -> Option<DataType> {
    use TimeUnit::{Microsecond, Nanosecond};
    let (name, arguments) = name.split_once(['(', '[']).unwrap_or((name, ""));
    let mut arguments = arguments
        .trim_end_matches([')', ']'])
        .split(',')
        .map(str::trim);
    Some(match name.trim() {
        "unknown" => DataType::Null,
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "decimal" => DataType::Decimal128(
            arguments
                .next()?
                .parse()
                .ok()
                .filter(|digits| (1..=38).contains(digits))?,
            arguments.next()?.parse().ok()?,
        ),
        "date" => DataType::Date32,
        "time" => DataType::Time64(Microsecond),
        "timestamp" => DataType::Timestamp(Microsecond, None),
        "timestamptz" => DataType::Timestamp(Microsecond, Some("UTC".into())),
        "timestamp_ns" => DataType::Timestamp(Nanosecond, None),
        "timestamptz_ns" => DataType::Timestamp(Nanosecond, Some("UTC".into())),
        "string" => DataType::Utf8,
        "uuid" => DataType::FixedSizeBinary(16),
        "fixed" => {
            DataType::FixedSizeBinary(arguments.next()?.parse().ok().filter(|size| *size > 0)?)
        }
        "binary" | "geometry" | "geography" => DataType::Binary,
        "variant" => {
            let parts =
                ["metadata", "value"].map(|name| arrow::Field::new(name, DataType::Binary, true));
            DataType::Struct(parts.into_iter().collect())
        }
        _ => return None,
    })
}

fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(byte).collect()
}
