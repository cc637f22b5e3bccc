//! `COPY … TO 'out.csv.gz'`, whose name tells the format and the compression.

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::Value;

use crate::format::ending_of;

/// Gives a `COPY` the format and compression of its file's name, unless the statement names its own.
pub(crate) fn follow_name(statement: &mut Statement) {
    let copy = match statement {
        Statement::Explain(explain) => return follow_name(&mut explain.statement),
        Statement::CopyTo(copy) => copy,
        _ => return,
    };
    let (ending, compression) = ending_of(copy.target.rsplit('/').next().unwrap_or_default());
    let named = match ending.as_str() {
        "csv" => Some("CSV"),
        "json" | "jsonl" | "ndjson" => Some("JSON"),
        _ => None,
    };
    copy.stored_as = copy.stored_as.take().or(named.map(str::to_owned));
    let is_text = copy
        .stored_as
        .as_ref()
        .is_some_and(|format| ["CSV", "JSON"].contains(&format.to_uppercase().as_str()));
    let is_given = copy
        .options
        .iter()
        .any(|(key, _)| key.to_lowercase().ends_with("compression"));
    if is_text && compression.is_compressed() && !is_given {
        let name = Value::SingleQuotedString(compression.get_variant().to_string());
        copy.options.push(("format.compression".to_owned(), name));
    }
}
