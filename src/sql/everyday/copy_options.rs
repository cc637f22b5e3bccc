//! DuckDB's options of `COPY`, as DataFusion's.

use std::mem::take;

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::parser::{CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::Value;

use super::tokens::COPY_OPTION;

const OVERWRITE: &str = "dpp.overwrite";

pub(super) fn translate_options(copy: &mut CopyToStatement) -> Result<()> {
    let (mut codec, mut level) = (None, None);
    for (key, value) in take(&mut copy.options) {
        let (Some(option), Some(mut text)) =
            (key.strip_prefix(COPY_OPTION), value.clone().into_string())
        else {
            copy.options.push((key, value));
            continue;
        };
        let key = match option {
            "format" => {
                copy.stored_as = Some(text.to_uppercase());
                continue;
            }
            "partition_by" => {
                copy.partitioned_by.push(text);
                continue;
            }
            "compression" | "codec" => {
                codec = Some(text.to_lowercase());
                continue;
            }
            "compression_level" => {
                level = Some(text);
                continue;
            }
            "overwrite" => OVERWRITE,
            "header" => "format.has_header",
            "delimiter" | "delim" | "sep" => "format.delimiter",
            "quote" => "format.quote",
            "escape" if text == "\"" => continue,
            "escape" => {
                copy.options.push((
                    "format.double_quote".to_owned(),
                    Value::SingleQuotedString("false".to_owned()),
                ));
                "format.escape"
            }
            "null" | "nullstr" => "format.null_value",
            "dateformat" => "format.date_format",
            "timestampformat" => {
                // DuckDB's `%f` has six digits.
                text = text.replace("%f", "%6f");
                "format.timestamp_format"
            }
            "row_group_size" => "format.max_row_group_size",
            "write_partition_columns" => "execution.keep_partition_by_columns",
            "append" | "overwrite_or_ignore" => {
                return not_impl_err!(
                    "{} is not supported. Add rows with INSERT INTO, replace some partitions with INSERT OVERWRITE, or all with the option OVERWRITE",
                    option.to_uppercase()
                );
            }
            _ => {
                return not_impl_err!(
                    "The option {} of COPY is not supported",
                    option.to_uppercase()
                );
            }
        };
        copy.options.push((
            key.to_owned(),
            Value::SingleQuotedString(text.replace("\\t", "\t")),
        ));
    }
    if copy.stored_as.is_none() && copy.target.ends_with(".tsv") {
        copy.stored_as = Some("CSV".to_owned());
        if copy
            .options
            .iter()
            .all(|(key, _)| key != "format.delimiter")
        {
            copy.options.push((
                "format.delimiter".to_owned(),
                Value::SingleQuotedString("\t".to_owned()),
            ));
        }
    }
    let is_parquet = match &copy.stored_as {
        Some(format) => format == "PARQUET",
        None => copy.target.ends_with(".parquet"),
    };
    let compression = match (codec.as_deref(), level) {
        (None, None) => return Ok(()),
        (Some("none"), None) => "uncompressed".to_owned(),
        (Some(codec @ ("zstd" | "gzip" | "brotli")), level) if is_parquet => {
            format!("{codec}({})", level.as_deref().unwrap_or("3"))
        }
        (Some(codec), None) => codec.to_owned(),
        _ => {
            return plan_err!(
                "COMPRESSION_LEVEL is for Parquet with a COMPRESSION of zstd, gzip or brotli"
            );
        }
    };
    copy.options.push((
        "format.compression".to_owned(),
        Value::SingleQuotedString(compression),
    ));
    Ok(())
}

/// Whether `statement` is a `COPY` that is to replace its folder's data. DataFusion must not see that option.
pub(in crate::sql) fn take_overwrite(statement: &mut Statement) -> Result<bool> {
    let copy = match statement {
        Statement::Explain(explain) => return take_overwrite(&mut explain.statement),
        Statement::CopyTo(copy) => copy,
        _ => return Ok(false),
    };
    let given = copy
        .options
        .extract_if(.., |(key, _)| key == OVERWRITE)
        .last();
    match given.and_then(|(_, value)| value.into_string()).as_deref() {
        None | Some("false" | "0" | "off") => Ok(false),
        Some("true" | "1" | "on") => Ok(true),
        Some(other) => plan_err!("OVERWRITE must be true or false, not '{other}'"),
    }
}
