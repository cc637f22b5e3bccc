//! What Spark keeps in the properties of its tables and views.

use datafusion::common::{Result, exec_datafusion_err};
use serde_json::Value as Json;

use super::terms::{Column, Properties};

const SCHEMA: &str = "spark.sql.sources.schema";

/// The format of a table that Spark reads with its own code, and not with a SerDe.
pub(super) fn provider(properties: &Properties) -> Option<&str> {
    let provider = properties.get("spark.sql.sources.provider")?;
    (!provider.eq_ignore_ascii_case("hive")).then_some(provider)
}

/// The values of `prefix.0`, `prefix.1` and so on.
pub(super) fn numbered<'a>(properties: &'a Properties, prefix: &str) -> Vec<&'a str> {
    (0..)
        .map_while(|number| properties.get(&format!("{prefix}.{number}")))
        .map(String::as_str)
        .collect()
}

/// The columns of Spark's schema, with Hive's names for their types. A long schema is cut into parts.
pub(super) fn columns(properties: &Properties) -> Result<Option<Vec<Column>>> {
    let text = properties
        .get(SCHEMA)
        .cloned()
        .unwrap_or_else(|| numbered(properties, &format!("{SCHEMA}.part")).concat());
    let read = || {
        let columns = serde_json::from_str(&text)
            .ok()
            .and_then(|schema| members(&schema));
        columns.ok_or_else(|| exec_datafusion_err!("Its property '{SCHEMA}' is damaged"))
    };
    (!text.is_empty()).then(read).transpose()
}

fn members(of: &Json) -> Option<Vec<Column>> {
    let column = |field: &Json| {
        let as_declared = field["metadata"]["__CHAR_VARCHAR_TYPE_STRING"]
            .as_str()
            .map(str::to_owned);
        Some(Column {
            name: field["name"].as_str()?.to_owned(),
            default: field["metadata"]["EXISTS_DEFAULT"]
                .as_str()
                .filter(|sql| !is_null(sql))
                .map(str::to_owned),
            type_name: as_declared.or_else(|| type_name(&field["type"]))?,
        })
    };
    of["fields"].as_array()?.iter().map(column).collect()
}

/// Spark writes a default of NULL as `NULL`, or as `CAST(NULL AS INT)`.
fn is_null(sql: &str) -> bool {
    let sql = sql.to_ascii_uppercase();
    sql == "NULL" || sql.starts_with("CAST(NULL AS ")
}

fn type_name(of: &Json) -> Option<String> {
    Some(match of.as_str().or(of["type"].as_str())? {
        "byte" => "tinyint".to_owned(),
        "short" => "smallint".to_owned(),
        "array" => format!("array<{}>", type_name(&of["elementType"])?),
        "map" => format!(
            "map<{},{}>",
            type_name(&of["keyType"])?,
            type_name(&of["valueType"])?
        ),
        "struct" => {
            let members = members(of)?
                .into_iter()
                .map(|member| format!("`{}`:{}", member.name, member.type_name));
            format!("struct<{}>", Vec::from_iter(members).join(","))
        }
        "udt" => type_name(&of["sqlType"])?,
        other => other.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_contains_null_is_a_default() {
        let defaults = ["NULL", "CAST(NULL AS INT)", "'NULLABLE'", "'NULL'"];
        assert_eq!(defaults.map(is_null), [true, true, false, false]);
    }
}
