//! Reads the clauses of `CREATE EXTERNAL TABLE` as options of our table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;

use crate::index::PartitionedListingOptions;

const IGNORE_TABLE_FORMAT: &str = "dpp.ignore_table_format";
const MERGE_SCHEMAS: &str = "dpp.merge_schemas";

/// `None` if the session cannot tell us the file format.
pub(super) fn format_of(
    session: &dyn Session,
    command: &CreateExternalTable,
) -> Result<Option<Arc<dyn FileFormat>>> {
    let state = session.as_any().downcast_ref::<SessionState>();
    let file_type = command.file_type.to_lowercase().replace("ndjson", "json");
    let factory = state.and_then(|state| state.get_file_format_factory(&file_type));
    let mut options: HashMap<_, _> = command.options.clone();
    options.retain(|key, _| !key.starts_with("dpp."));
    factory
        .map(|factory| factory.create(session, &options))
        .transpose()
}

pub(super) fn options_of(
    session: &dyn Session,
    command: &CreateExternalTable,
    format: &Arc<dyn FileFormat>,
) -> Result<PartitionedListingOptions> {
    let mut options = PartitionedListingOptions::new(Arc::clone(format));
    for (key, value) in command
        .options
        .iter()
        .filter(|(key, _)| key.starts_with("dpp."))
    {
        options = match key.as_str() {
            "dpp.derived_partitions" => options.with_derived_partitions(value),
            "dpp.exact_text" => options.with_exact_text(flag(key, value)?),
            "dpp.file_extension" => options.with_file_extension(value),
            IGNORE_TABLE_FORMAT => options.with_ignore_table_format(flag(key, value)?),
            MERGE_SCHEMAS => options.with_merge_schemas(flag(key, value)?),
            "dpp.path_template" => options.with_path_template(value),
            "dpp.skip_stray_files" => options.with_skip_stray_files(flag(key, value)?),
            "dpp.store_rejects" => options.with_store_rejects(flag(key, value)?),
            _ => {
                return config_err!(
                    "'{key}' is not a table option; choose from dpp.derived_partitions, \
                     dpp.exact_text, dpp.file_extension, {IGNORE_TABLE_FORMAT}, {MERGE_SCHEMAS}, \
                     dpp.path_template, dpp.skip_stray_files, dpp.store_rejects"
                );
            }
        };
    }
    options.text.has_given_separator = command.options.contains_key("format.delimiter");
    if !command.schema.fields().is_empty() {
        options = options.with_schema(Arc::clone(command.schema.inner()));
    }
    if !command.table_partition_cols.is_empty() {
        let normalize = session
            .config_options()
            .sql_parser
            .enable_ident_normalization;
        let names = command
            .table_partition_cols
            .iter()
            .map(|name| identifier(name, normalize));
        options = options.with_table_partition_names(names.collect());
    }
    Ok(options)
}

fn flag(key: &str, value: &str) -> Result<bool> {
    let parsed = value.to_ascii_lowercase().parse();
    parsed.map_err(|_| config_datafusion_err!("'{key}' must be true or false, not '{value}'"))
}

/// The parser hands over the names in `PARTITIONED BY` as they were typed, quotes and all.
fn identifier(typed: &str, normalize: bool) -> String {
    for quote in ["\"", "`", "'"] {
        if let Some(inner) = typed
            .strip_prefix(quote)
            .and_then(|rest| rest.strip_suffix(quote))
        {
            return inner.replace(&quote.repeat(2), quote);
        }
    }
    if normalize {
        typed.to_ascii_lowercase()
    } else {
        typed.to_owned()
    }
}
