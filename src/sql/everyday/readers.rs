//! `read_parquet('path', …)` and its kin: each is the table that `CREATE EXTERNAL TABLE` would make, for one statement.

use std::collections::HashMap;
use std::mem::replace;
use std::ops::ControlFlow;

use datafusion::common::{
    DFSchema, DataFusionError, Result, TableReference, not_impl_err, plan_err,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::*;
use futures::future::try_join_all;

use super::names::FILENAME;
use crate::catalog::{OpenTable, open_unnamed};
use crate::sql::syntax::{
    alias, flow, outcome, query_of, select_from, subquery, table_named, visit_mut,
};

/// Gives each such call in `statement` a name, and returns the tables of those names.
pub(in crate::sql) async fn open_readers(
    statement: &mut Statement,
    state: &SessionState,
) -> Result<Vec<OpenTable>> {
    let mut readers = Readers(vec![]);
    outcome(visit_mut(statement, &mut readers))?;
    try_join_all(Vec::from_iter(
        readers
            .0
            .into_iter()
            .map(|command| open_unnamed(state, command)),
    ))
    .await
}

struct Readers(Vec<CreateExternalTable>);

impl VisitorMut for Readers {
    type Break = DataFusionError;

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Self::Break> {
        flow(self.name(table))
    }
}

impl Readers {
    fn name(&mut self, table: &mut TableFactor) -> Result<()> {
        let TableFactor::Table {
            name,
            args: call @ Some(_),
            alias: own,
            ..
        } = table
        else {
            return Ok(());
        };
        let function = name.to_string().to_lowercase();
        let format = match function.trim_end_matches("_auto") {
            "read_parquet" | "parquet_scan" | "delta_scan" | "iceberg_scan" => "PARQUET",
            "read_csv" => "CSV",
            "read_json" | "read_ndjson" => "JSON",
            _ => return Ok(()),
        };
        let arguments = call.take().map(|call| call.args).unwrap_or_default();
        let paths = match arguments.first() {
            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Array(paths)))) => {
                paths.elem.iter().map(constant).collect()
            }
            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(path))) => {
                constant(path).map(|path| vec![path])
            }
            _ => None,
        };
        let Some(mut paths) = paths.filter(|paths| !paths.is_empty()) else {
            return plan_err!("{function} takes a path or a list of paths, as constants");
        };
        let (mut options, mut has_filename) = (HashMap::new(), false);
        for argument in &arguments[1..] {
            match option_of(argument)? {
                (name, value) if name == FILENAME => has_filename = value == "true",
                (name, value) if name == "hive_partitioning" && value == "true" => paths
                    .iter_mut()
                    .for_each(|path| *path = with_all_partitions(path)),
                (name, value) => options.extend(translated(&name, value)?),
            }
        }
        let unique = format!("{function} {}", self.0.len() + 1);
        let command = CreateExternalTable::builder(
            TableReference::bare(&*unique),
            &paths[0],
            format,
            DFSchema::empty().into(),
        );
        self.0.push(CreateExternalTable {
            locations: paths,
            ..command.with_options(options).build()
        });
        *name = Ident::with_quote('"', unique).into();
        let known_as = own
            .get_or_insert_with(|| alias(Ident::new(function)))
            .clone();
        if has_filename {
            *own = None;
            let mut select = select_from(vec![replace(table, table_named(vec![]))]);
            select
                .projection
                .push(SelectItem::UnnamedExpr(Expr::Identifier(Ident::new(
                    FILENAME,
                ))));
            *table = subquery(query_of(SetExpr::Select(Box::new(select))), Some(known_as));
        }
        Ok(())
    }
}

/// A table begins at a path's first wildcard. So `t/{p=1,p=1}/*.csv` has the column `p`, which `t/p=1/*.csv` has not.
fn with_all_partitions(path: &str) -> String {
    let mut parts = Vec::from_iter(path.split('/').map(str::to_owned));
    let mut fixed = parts
        .iter_mut()
        .take_while(|part| !part.contains(['*', '?', '[', '{']));
    if let Some(first) = fixed.find(|part| part.contains('=')) {
        *first = if first.contains(',') {
            first.replacen('=', "[=]", 1)
        } else {
            format!("{{{first},{first}}}")
        };
    }
    parts.join("/")
}

fn constant(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(constant) => match &constant.value {
            Value::Boolean(_) | Value::Number(..) => Some(constant.to_string()),
            other => other.clone().into_string(),
        },
        _ => None,
    }
}

fn option_of(argument: &FunctionArg) -> Result<(String, String)> {
    let (name, value) = match argument {
        FunctionArg::Named {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        } => (name.to_string(), constant(value)),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right,
        })) => (left.to_string(), constant(right)),
        _ => return plan_err!("Write an option as name = value, and not {argument}"),
    };
    let Some(value) = value else {
        return not_impl_err!(
            "The option {name} is not supported with that value. To declare columns, use CREATE EXTERNAL TABLE"
        );
    };
    let name = name.to_lowercase();
    Ok(match &*value {
        "1" if name != "skip" => (name, "true".to_owned()),
        "0" => (name, "false".to_owned()),
        _ => (name, value),
    })
}

/// Our table option for one of DuckDB's. `None` if it asks for what happens anyway.
fn translated(name: &str, value: String) -> Result<Option<(String, String)>> {
    let (key, value) = match (name, &*value) {
        ("auto_detect" | "allow_moved_paths", "true")
        | ("format", "auto" | "newline_delimited" | "array")
        | ("compression", _)
        | ("ignore_errors" | "all_varchar" | "skip", "false") => return Ok(None),
        ("sample_size", _) => ("format.schema_infer_max_rec", value),
        ("union_by_name", _) => ("dpp.merge_schemas", value),
        ("store_rejects", _) => ("dpp.store_rejects", value),
        ("header", _) => ("format.has_header", value),
        ("delim" | "sep" | "delimiter", _) => ("format.delimiter", value.replace("\\t", "\t")),
        ("quote", _) => ("format.quote", value),
        ("escape", _) => ("format.escape", value),
        ("comment", _) => ("format.comment", value),
        ("null_padding", _) => ("format.truncated_rows", value),
        ("nullstr", _) => ("format.null_regex", format!("^{}$", regex::escape(&value))),
        ("ignore_errors", _) => {
            return not_impl_err!(
                "ignore_errors would lose records in silence. Use store_rejects = true, and then read rejects()"
            );
        }
        _ => {
            return not_impl_err!(
                "The option {name} = {value} is not supported. To declare columns, use CREATE EXTERNAL TABLE"
            );
        }
    };
    Ok(Some((key.to_owned(), value)))
}
