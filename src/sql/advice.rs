//! Errors for people: where a statement is at fault, and what to write instead.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::LazyLock;

use datafusion::common::utils::datafusion_strsim::levenshtein;
use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{Expr, Spanned, Visitor};
use datafusion::sql::sqlparser::tokenizer::Location;
use regex::Regex;

use super::everyday::{is_everyday, names_of_functions};
use super::sampled_tables::sampling_advice;
use super::syntax::{name_of_call, visit};
use crate::names::same_name;
use crate::plan::Provider;

/// An error lists at most so many columns.
const LISTED: usize = 40;

/// A pattern of a statement that the parser has refused, and the advice for it.
const SYNTAX: [(&str, &str); 9] = [
    (
        r"\b(FROM|JOIN|TO|LOCATION)\s+[$?]",
        "A parameter cannot stand for a path or a table there. To read one, write read_parquet($path)",
    ),
    (
        r"(^|[;(])\s*PIVOT\b",
        "Write FROM t PIVOT (sum(x) FOR k IN ('a', 'b'))",
    ),
    (
        r"(^|[;(])\s*UNPIVOT\b",
        "Write FROM t UNPIVOT (x FOR k IN (a, b))",
    ),
    (
        r"\bUSING\s+SAMPLE\b",
        "Write FROM t TABLESAMPLE (10 PERCENT), or (10 ROWS)",
    ),
    (
        r"\bASOF\b[^;]*\bUSING\b",
        "Write ASOF JOIN r ON l.key = r.key AND l.time >= r.time",
    ),
    (
        r"\[[^\]]*\bFOR\b",
        "Write list_transform(list, x -> …), or list_filter",
    ),
    (r"\w\s*\*\*", "Write power(a, b)"),
    (
        r"(^|;)\s*COPY\s+\w+\s+FROM\b",
        "Write INSERT INTO t SELECT * FROM 'path'",
    ),
    (
        r"\bCREATE\b[^;(]*\bTABLE\b[^;]*\bUSING\s+(parquet|csv|json|delta)",
        "Write CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'path'",
    ),
];

/// The parser's `error` in the text `sql`.
pub(super) fn with_syntax_advice(error: DataFusionError, sql: &str) -> DataFusionError {
    let is_in = |pattern: &str| {
        Regex::new(&format!("(?i){pattern}")).is_ok_and(|pattern| pattern.is_match(sql))
    };
    match SYNTAX.iter().find(|(pattern, _)| is_in(pattern)) {
        Some((_, advice)) if matches!(error.find_root(), DataFusionError::SQL(..)) => {
            error.context(*advice)
        }
        _ => error,
    }
}

/// The planner's `error` in a `statement` over these `tables`.
pub(super) fn with_advice(
    error: DataFusionError,
    statement: &Statement,
    state: &SessionState,
    tables: &[Provider],
) -> DataFusionError {
    static UNKNOWN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^Invalid function '(.*?)'").expect("the pattern is valid"));
    static MISFIT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"name and argument types '(\w+)\(").expect("the pattern is valid")
    });
    match error.find_root() {
        DataFusionError::Plan(message) if let Some(name) = UNKNOWN.captures(message) => {
            unknown_function(&name[1], statement, state)
        }
        DataFusionError::SchemaError(cause, _)
            if let SchemaError::FieldNotFound {
                field,
                valid_fields,
            } = &**cause =>
        {
            let (message, has_guess) = unknown_column(field, valid_fields, statement);
            match sampling_advice(&error, tables).filter(|_| !has_guess) {
                Some(advice) => DataFusionError::Plan(format!("{message}. {advice}")),
                None => DataFusionError::Plan(message),
            }
        }
        root => {
            let call = MISFIT
                .captures(&root.message())
                .map(|found| found[1].to_owned());
            let place = match error.diagnostic().and_then(|known| known.span) {
                Some(span) => Location::new(span.start.line, span.start.column),
                None => call.map_or(Location::empty(), |name| place_of_call(&name, statement)),
            };
            let place = (place.line > 0).then(|| format!("The fault is{place}"));
            sampling_advice(&error, tables)
                .into_iter()
                .chain(place)
                .fold(error, DataFusionError::context)
        }
    }
}

fn place_of_call(name: &str, statement: &Statement) -> Location {
    place_of(statement, |expr| match expr {
        Expr::Function(call) if name_of_call(call) == name => Some(call.name.span().start),
        _ => None,
    })
}

fn unknown_function(name: &str, statement: &Statement, state: &SessionState) -> DataFusionError {
    let place = place_of_call(name, statement);
    let own = (state.scalar_functions().keys())
        .chain(state.aggregate_functions().keys())
        .chain(state.window_functions().keys());
    let known = own.map(String::as_str).chain(
        names_of_functions()
            .filter(|_| is_everyday(state))
            .map(|name| name as &str),
    );
    DataFusionError::Plan(match nearest(name, known) {
        Some(near) if near == name => {
            format!("The function {name}{place} needs an OVER, or brackets")
        }
        Some(near) => format!("There is no function {name}{place}. Did you mean {near}?"),
        None => format!("There is no function {name}{place}"),
    })
}

/// Also tells whether the message guesses at a misspelling.
fn unknown_column(column: &Column, known: &[Column], statement: &Statement) -> (String, bool) {
    let place = place_of(statement, |expr| match expr {
        Expr::Identifier(name)
            if column.relation.is_none() && same_name(&name.value, &column.name) =>
        {
            Some(name.span.start)
        }
        Expr::CompoundIdentifier(parts)
            if parts
                .last()
                .is_some_and(|name| same_name(&name.value, &column.name)) =>
        {
            let table = &parts.get(parts.len().checked_sub(2)?)?.value;
            same_name(table, column.relation.as_ref()?.table()).then_some(parts[0].span.start)
        }
        _ => None,
    });
    let message = format!("No field named {}{place}", column.quoted_flat_name());
    let near = nearest(
        &column.name,
        known.iter().map(|column| column.name.as_str()),
    );
    if let Some(near) = known
        .iter()
        .rev()
        .find(|column| Some(&*column.name) == near)
    {
        return (
            format!("{message}. Did you mean {}?", near.quoted_flat_name()),
            true,
        );
    }
    let mut names = Vec::from_iter(known.iter().take(LISTED).map(Column::quoted_flat_name));
    names.extend((known.len() > LISTED).then(|| format!("and {} more", known.len() - LISTED)));
    match names.is_empty() {
        true => (message, false),
        false => (
            format!("{message}. Valid fields are {}", names.join(", ")),
            false,
        ),
    }
}

/// The one of the `known` names that `name` is likeliest to be a misspelling of.
fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |name: &str| {
        let mut letters = Vec::from_iter(name.chars());
        letters.sort_unstable();
        letters
    };
    let distance = |other: &str| {
        let (name, other) = (name.to_lowercase(), other.to_lowercase());
        // Two letters that have changed places are one slip.
        match levenshtein(&name, &other) {
            2 if letters(&name) == letters(&other) => 1,
            distance => distance,
        }
    };
    let (distance, near) = known.map(|other| (distance(other), other)).min()?;
    (distance
        <= name
            .chars()
            .count()
            .div_ceil(2)
            .saturating_sub(1)
            .min(1 + usize::from(name.len() > 8)))
    .then_some(near)
}

/// Where `find` first finds something. An unknown place prints as nothing.
fn place_of(statement: &Statement, find: impl Fn(&Expr) -> Option<Location>) -> Location {
    struct Finder<F>(F);
    impl<F: Fn(&Expr) -> Option<Location>> Visitor for Finder<F> {
        type Break = Location;

        fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Location> {
            self.0(expr).map_or(Continue(()), Break)
        }
    }
    visit(statement, &mut Finder(find))
        .break_value()
        .unwrap_or(Location::empty())
}
