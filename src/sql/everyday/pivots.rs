//! `PIVOT`, `UNPIVOT` and `SUMMARIZE`, as queries that read their table once.
//!
//! ```text
//! t PIVOT (sum(n) FOR k IN ('a', 'b'))
//! SELECT others, sum(n) FILTER (WHERE k IS NOT DISTINCT FROM 'a') AS a, … FROM t GROUP BY others
//!
//! t UNPIVOT (n FOR k IN (a, b))
//! SELECT * FROM (SELECT others, unnest(['a', 'b']) AS k, unnest([a, b]) AS n FROM t) WHERE n IS NOT NULL
//! ```

use std::ops::ControlFlow::Continue;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result, not_impl_err, plan_err};
use datafusion::logical_expr::planner::ContextProvider;
use datafusion::sql::sqlparser::ast::*;

use super::names::respell;
use super::tokens::SUMMARY;
use crate::sql::syntax::{
    binary, call, filled, name_of_call, query_of, quoted, select_from, subquery, text,
};

type IsFor = fn(&DataType) -> bool;

/// What `SUMMARIZE` tells of a column `c`, and the types that each figure is for.
const FIGURES: [(&str, &str, IsFor); 10] = [
    ("min", "CAST(min(c) AS VARCHAR)", |_| true),
    ("max", "CAST(max(c) AS VARCHAR)", |_| true),
    (
        "approx_unique",
        "CAST(approx_distinct(CAST(c AS VARCHAR)) AS BIGINT)",
        |_| true,
    ),
    (
        "avg",
        "CAST(avg(CAST(c AS DOUBLE)) AS VARCHAR)",
        DataType::is_numeric,
    ),
    (
        "std",
        "CAST(stddev(CAST(c AS DOUBLE)) AS VARCHAR)",
        DataType::is_numeric,
    ),
    (
        "q25",
        "CAST(approx_percentile_cont(CAST(c AS DOUBLE), 0.25) AS VARCHAR)",
        DataType::is_numeric,
    ),
    (
        "q50",
        "CAST(approx_percentile_cont(CAST(c AS DOUBLE), 0.5) AS VARCHAR)",
        DataType::is_numeric,
    ),
    (
        "q75",
        "CAST(approx_percentile_cont(CAST(c AS DOUBLE), 0.75) AS VARCHAR)",
        DataType::is_numeric,
    ),
    ("count", "count(*)", |_| true),
    (
        "null_percentage",
        "CAST(100.0 * (count(*) - count(c)) / nullif(count(*), 0) AS DECIMAL(9, 2))",
        |_| true,
    ),
];

/// The table that `table` reshapes, if it does.
pub(super) fn input_of(table: &TableFactor) -> Option<TableFactor> {
    match table {
        TableFactor::Pivot { table, .. } | TableFactor::Unpivot { table, .. } => {
            Some(TableFactor::clone(table))
        }
        TableFactor::Derived {
            subquery: query,
            alias: Some(alias),
            ..
        } if alias.name.value == SUMMARY => Some(subquery(Query::clone(query), None)),
        _ => None,
    }
}

/// A subquery in place of `table`, whose `input` has these `columns`.
pub(super) fn reshaped(
    table: TableFactor,
    input: TableFactor,
    columns: &DFSchema,
    functions: &dyn ContextProvider,
) -> Result<TableFactor> {
    let from = select_from(vec![input]);
    let (select, alias) = match table {
        TableFactor::Pivot {
            table: _,
            aggregate_functions: totals,
            value_column: keys,
            value_source,
            default_on_null,
            alias,
        } => {
            let (PivotValueSource::List(values), None) = (value_source, default_on_null) else {
                return not_impl_err!(
                    "PIVOT needs a list of constants after IN, and takes no default"
                );
            };
            let others = others(
                &(totals.iter().map(|total| &total.expr).chain(&keys))
                    .cloned()
                    .collect(),
                columns,
            );
            let mut projection =
                Vec::from_iter(others.iter().cloned().map(SelectItem::UnnamedExpr));
            for value in &values {
                for total in &totals {
                    projection.push(pivoted(total, totals.len() > 1, (&keys, value), functions)?);
                }
            }
            (
                Select {
                    projection,
                    group_by: GroupByExpr::Expressions(others, vec![]),
                    ..from
                },
                alias,
            )
        }
        TableFactor::Unpivot {
            table: _,
            value,
            name,
            columns: listed,
            null_inclusion,
            alias,
        } => {
            let Expr::Identifier(value) = value else {
                return not_impl_err!("UNPIVOT makes one column of values, and not {value}");
            };
            let values = Vec::from_iter(listed.iter().map(|column| column.expr.clone()));
            let labels = listed.iter().map(|column| text(&label(column, columns)));
            let mut projection = Vec::from_iter(
                others(&values, columns)
                    .into_iter()
                    .map(SelectItem::UnnamedExpr),
            );
            projection.extend([
                in_rows(labels.collect(), name),
                in_rows(values, value.clone()),
            ]);
            let all = subquery(
                query_of(SetExpr::Select(Box::new(Select { projection, ..from }))),
                None,
            );
            let has_value = Expr::IsNotNull(Box::new(Expr::Identifier(value)));
            let selection =
                (null_inclusion != Some(NullInclusion::IncludeNulls)).then_some(has_value);
            (
                Select {
                    selection,
                    ..select_from(vec![all])
                },
                alias,
            )
        }
        _ => (
            Select {
                projection: summary(columns)?,
                ..from
            },
            None,
        ),
    };
    Ok(subquery(query_of(SetExpr::Select(Box::new(select))), alias))
}

/// The `columns` that no expression of `used` names.
fn others(used: &Vec<Expr>, columns: &DFSchema) -> Vec<Expr> {
    let mut names = vec![];
    let _ = visit_expressions(used, |part| {
        names.extend(match part {
            Expr::Identifier(name) => Some(spelling(name, columns)),
            Expr::CompoundIdentifier(parts) => parts.last().map(|name| spelling(name, columns)),
            _ => None,
        });
        Continue::<()>(())
    });
    columns
        .columns()
        .iter()
        .filter(|column| !names.contains(&column.name))
        .map(expr_of)
        .collect()
}

fn spelling(name: &Ident, columns: &DFSchema) -> String {
    let mut name = name.clone();
    respell(&mut name, columns);
    if name.quote_style.is_some() {
        name.value
    } else {
        name.value.to_lowercase()
    }
}

fn expr_of(column: &Column) -> Expr {
    match <[_; 1]>::try_from(quoted(column)) {
        Ok([name]) => Expr::Identifier(name),
        Err(parts) => Expr::CompoundIdentifier(parts),
    }
}

fn label(item: &ExprWithAlias, columns: &DFSchema) -> String {
    match (&item.alias, &item.expr) {
        (Some(alias), _) => alias.value.clone(),
        (None, Expr::Identifier(name)) => spelling(name, columns),
        (None, Expr::Value(constant)) => constant
            .clone()
            .into_string()
            .unwrap_or_else(|| constant.to_string()),
        (None, Expr::Tuple(parts)) => {
            let part = |expr: &Expr| {
                label(
                    &ExprWithAlias {
                        expr: expr.clone(),
                        alias: None,
                    },
                    columns,
                )
            };
            Vec::from_iter(parts.iter().map(part)).join("_")
        }
        (None, other) => other.to_string(),
    }
}

/// The column of one `total` over the rows whose `keys` have one `value`.
fn pivoted(
    total: &ExprWithAlias,
    has_others: bool,
    (keys, value): (&[Expr], &ExprWithAlias),
    functions: &dyn ContextProvider,
) -> Result<SelectItem> {
    let parts = match &value.expr {
        Expr::Tuple(parts) => parts.clone(),
        // DuckDB takes a name there for its text.
        Expr::Identifier(name) => vec![text(&name.value)],
        other => vec![other.clone()],
    };
    if parts.len() != keys.len() {
        return plan_err!(
            "PIVOT needs a value for each of its columns, and not {}",
            value.expr
        );
    }
    let tests = keys.iter().zip(parts).map(|(key, part)| {
        Expr::Nested(Expr::IsNotDistinctFrom(key.clone().into(), part.into()).into())
    });
    let (tests, mut expr, mut has_total) = (Vec::from_iter(tests), total.expr.clone(), false);
    let _ = visit_expressions_mut(&mut expr, |part| {
        if let Expr::Function(call) = part
            && functions.get_aggregate_meta(&name_of_call(call)).is_some()
        {
            let all = tests
                .iter()
                .cloned()
                .chain(call.filter.take().map(Expr::Nested));
            (call.filter, has_total) = (
                all.reduce(|a, b| binary(a, BinaryOperator::And, b))
                    .map(Box::new),
                true,
            );
        }
        Continue::<()>(())
    });
    if !has_total {
        return plan_err!("PIVOT needs an aggregate, such as sum({expr})");
    }
    let mut name = label(value, &DFSchema::empty());
    if has_others || total.alias.is_some() {
        name = format!("{name}_{}", label(total, &DFSchema::empty()));
    }
    Ok(SelectItem::ExprWithAlias {
        expr,
        alias: Ident::with_quote('"', name),
    })
}

/// A column that has one of the `values` in each row.
fn in_rows(values: Vec<Expr>, alias: Ident) -> SelectItem {
    SelectItem::ExprWithAlias {
        expr: call("unnest", vec![call("make_array", values)]),
        alias,
    }
}

fn summary(columns: &DFSchema) -> Result<Vec<SelectItem>> {
    let fields = || columns.fields().iter();
    let mut items = vec![
        in_rows(
            fields().map(|field| text(field.name())).collect(),
            Ident::new("column_name"),
        ),
        in_rows(
            fields()
                .map(|field| text(&field.data_type().to_string()))
                .collect(),
            Ident::new("column_type"),
        ),
    ];
    for (name, sql, suits) in FIGURES {
        let figures = columns.iter().map(|(table, field)| {
            let (column, data_type) = (expr_of(&Column::from((table, field))), field.data_type());
            let column = match data_type.is_nested() || data_type.is_binary() || data_type.is_null()
            {
                true => filled("CASE WHEN c IS NOT NULL THEN '' END", &[("c", &column)])?,
                false => column,
            };
            let is_known = suits(data_type)
                && (!data_type.is_nested() && !data_type.is_binary() || sql.contains("count"));
            let unknown = if name == "approx_unique" {
                "CAST(NULL AS BIGINT)"
            } else {
                "CAST(NULL AS VARCHAR)"
            };
            filled(if is_known { sql } else { unknown }, &[("c", &column)])
        });
        items.push(in_rows(figures.collect::<Result<_>>()?, Ident::new(name)));
    }
    Ok(items)
}
