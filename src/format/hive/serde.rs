//! What a SerDe's class and properties mean.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::config::TableParquetOptions;

use super::records::Dialect;
use super::text::{HiveText, TextLayout};
use crate::format::interface::Format;
use crate::format::json::{HiveKeys, hive_json};
use crate::format::parquet::{StoredMember, StoredNames, parquet_format};
use crate::format::schema::map_parts;

type Properties = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Serde {
    Parquet,
    Text(TextLayout),
    Json(Arc<HiveKeys>),
}

impl Serde {
    /// The error says what cannot be read, as the object of "it has".
    pub(crate) fn parse(
        class: &str,
        input_format: &str,
        properties: &Properties,
    ) -> Result<Self, String> {
        let short = |class: &str| class.rsplit('.').next().unwrap_or_default().to_owned();
        let serde = match (short(class).as_str(), short(input_format).as_str()) {
            (
                "ParquetHiveSerDe",
                "" | "MapredParquetInputFormat" | "DeprecatedParquetInputFormat",
            ) => Self::Parquet,
            ("LazySimpleSerDe" | "OpenCSVSerde", "" | "TextInputFormat") => {
                Self::Text(text_layout(class, properties)?)
            }
            ("JsonSerDe", "" | "TextInputFormat") => {
                let ignores_case = !properties.contains_key("case.insensitive")
                    || is_on(properties, "case.insensitive");
                let mappings = properties
                    .iter()
                    .filter_map(|(name, key)| Some((name.strip_prefix("mapping.")?, key.as_str())));
                let keys = HiveKeys::new(
                    &Vec::from_iter(mappings),
                    ignores_case,
                    is_on(properties, "dots.in.keys"),
                );
                let mut keys = keys.ok_or("two 'mapping.' properties for one key")?;
                keys.ignores_malformed = is_on(properties, "ignore.malformed.json");
                Self::Json(Arc::new(keys))
            }
            ("OrcSerde", _) => return Err("ORC files".to_owned()),
            _ => {
                return Err(format!(
                    "the SerDe '{class}' with the input format '{input_format}'"
                ));
            }
        };
        let is_harmless = |key: &str, value: &str| match (key, &serde) {
            ("parquet.column.index.access", Self::Parquet) => !is_on(properties, key),
            (_, Self::Parquet) => true,
            ("serialization.encoding", _) => {
                ["UTF-8", "UTF8"].contains(&value.to_uppercase().as_str())
            }
            ("line.delim" | "textinputformat.record.delimiter", _) => {
                ["\n", "\\n", "\r\n", "10"].contains(&value)
            }
            ("timestamp.formats", _) => value
                .split(',')
                .all(|form| form.trim().starts_with("yyyy-MM-dd")),
            ("skip.header.line.count" | "skip.footer.line.count", Self::Json(_)) => value == "0",
            _ => true,
        };
        match properties
            .iter()
            .find(|(key, value)| !is_harmless(key, value))
        {
            Some((key, _)) => Err(refused(properties, key)),
            None => Ok(serde),
        }
    }

    /// The format of files that have these `columns`.
    pub(crate) fn format(&self, columns: &Fields, options: TableParquetOptions) -> Box<dyn Format> {
        match self {
            Self::Parquet => parquet_format(
                options,
                Some(in_any_case(&DataType::Struct(columns.clone()))),
            ),
            Self::Text(layout) => Box::new(HiveText::new(layout.clone())),
            Self::Json(keys) => hive_json(Arc::clone(keys)),
        }
    }
}

fn is_on(properties: &Properties, key: &str) -> bool {
    properties
        .get(key)
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn refused(properties: &Properties, key: &str) -> String {
    format!("the property '{key}' = '{}'", properties[key])
}

fn text_layout(class: &str, properties: &Properties) -> Result<TextLayout, String> {
    let character = |key: &str| match properties
        .get(key)
        .map(|text| (text.parse::<i8>(), text.as_str()))
    {
        None | Some((_, "")) => Ok(None),
        // Hive takes a number for a character's code. Its DDL prints a tab as two characters, and people copy that.
        Some((Ok(code), _)) => Ok(Some(code.cast_unsigned())),
        Some((_, "\\t")) => Ok(Some(b'\t')),
        Some((_, "\\\\")) => Ok(Some(b'\\')),
        Some((_, text)) if text.len() == 1 => Ok(text.bytes().next()),
        Some(_) => Err(refused(properties, key)),
    };
    let count = |key: &str| {
        properties.get(key).map_or(Ok(0), |text| {
            text.trim().parse().map_err(|_| refused(properties, key))
        })
    };
    let dialect = match class.ends_with("OpenCSVSerde") {
        true => Dialect::Quoted {
            separator: character("separatorChar")?.unwrap_or(b','),
            quote: character("quoteChar")?.unwrap_or(b'"'),
            escape: character("escapeChar")?
                .filter(|escape| *escape != b'"')
                .unwrap_or(b'\\'),
        },
        false => Dialect::Delimited {
            separator: match character("field.delim")? {
                Some(separator) => separator,
                None => character("serialization.format")?.unwrap_or(1),
            },
            escape: character("escape.delim")?,
            escapes_line_ends: is_on(properties, "serialization.escape.crlf"),
            last_takes_rest: is_on(properties, "serialization.last.column.takes.rest"),
            null: properties
                .get("serialization.null.format")
                .map_or("\\N", String::as_str)
                .into(),
        },
    };
    Ok(TextLayout {
        dialect,
        header_lines: count("skip.header.line.count")?,
        footer_lines: count("skip.footer.line.count")?,
    })
}

/// Hive keeps every name in lower case, those of members too, however the files spell them.
fn in_any_case(data_type: &DataType) -> StoredNames {
    match (data_type, map_parts(data_type)) {
        (DataType::Struct(members), _) => {
            let members = members.iter().map(|member| StoredMember {
                name: member.name().clone(),
                stored_names: vec![member.name().clone()],
                field_id: None,
                parts: in_any_case(member.data_type()),
            });
            StoredNames::Struct(members.collect())
        }
        (DataType::List(item), _) => StoredNames::List(Box::new(in_any_case(item.data_type()))),
        (DataType::Map(..), [key, value]) => StoredNames::Map(Box::new(
            [key, value].map(|part| in_any_case(part.data_type())),
        )),
        _ => StoredNames::Leaf,
    }
}
