//! Matches a call's arguments with a row's parameters. A parameter's name tells whether it needs a constant, and how
//! that is translated.

use std::collections::HashMap;

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{Expr, Value};
use regex::Regex;

use super::formats::{from_braces, from_duckdb, from_java, from_mysql};
use crate::sql::rewrite::Variables;
use crate::sql::syntax::text;

/// The values of each parameter: one, but for `more` and a `path`.
pub(super) type Bindings = HashMap<String, Vec<Expr>>;

/// Each unit, and its other spellings but for the plural.
const UNITS: [(&str, &[&str]); 10] = [
    ("year", &["yyyy", "yy", "yr"]),
    ("quarter", &[]),
    ("month", &["mm", "mon"]),
    ("week", &[]),
    ("day", &["dd"]),
    ("hour", &["hr"]),
    ("minute", &["min"]),
    ("second", &["sec"]),
    ("millisecond", &["ms"]),
    ("microsecond", &["us"]),
];

/// `None` if the `values` do not fit.
pub(super) fn bind(
    parameters: &[&Expr],
    values: &[&Expr],
    variables: Option<&Variables>,
) -> Result<Option<Bindings>> {
    let mut bindings = Bindings::new();
    let mut values = values.iter().copied();
    for (place, parameter) in parameters.iter().enumerate() {
        let name = parameter.to_string();
        if name == "more" {
            bindings.insert(name, values.by_ref().cloned().collect());
            continue;
        }
        let Some(value) = values.next() else {
            return Ok(None);
        };
        let constant = text_of(value, variables);
        let one = |constant: String| Some(vec![text(&constant)]);
        let bound = match (&*name, constant.as_deref()) {
            _ if matches!(parameter, Expr::Value(_)) => {
                value.to_string().eq_ignore_ascii_case(&name).then(Vec::new)
            }
            ("unit", Some(word)) => unit(word).and_then(one),
            ("unit", None) if let (Expr::Identifier(word), 0) = (value, place) => {
                unit(&word.value).and_then(one)
            }
            ("c_format", Some(format)) if format.contains('%') => one(from_duckdb(format)?),
            ("mysql_format", Some(format)) => one(from_mysql(format)?),
            ("mysql_time", Some(format)) if format.contains("%i") => one(from_mysql(format)?),
            ("java_format", Some(format))
                if !format.contains('%') && format.parse::<Tz>().is_err() =>
            {
                one(from_java(format)?)
            }
            ("no_percent", Some(format)) if !format.contains('%') => Some(vec![]),
            ("template", Some(format)) if format.contains('{') && !format.contains('%') => {
                one(from_braces(format)?)
            }
            ("percent_template", Some(format)) if !format.contains("{}") => one(format.to_owned()),
            ("path", Some(path)) => Some(steps(path)?),
            ("path", None) if value.to_string().parse::<u32>().is_ok() => Some(vec![value.clone()]),
            ("items_path", Some(path)) => path.strip_suffix("[*]").map(steps).transpose()?,
            ("plain_pattern", Some(pattern)) if is_one_group(pattern) => one(pattern.to_owned()),
            ("plain_separator", Some(separator)) if is_plain(separator) => {
                one(separator.to_owned())
            }
            (
                "unit" | "c_format" | "mysql_format" | "mysql_time" | "java_format" | "no_percent"
                | "template" | "percent_template",
                _,
            )
            | ("path" | "items_path" | "plain_pattern" | "plain_separator", _) => None,
            _ => Some(vec![value.clone()]),
        };
        let Some(bound) = bound else {
            return Ok(None);
        };
        bindings.insert(name, bound);
    }
    Ok(values.next().is_none().then_some(bindings))
}

fn text_of(value: &Expr, variables: Option<&Variables>) -> Option<String> {
    match value {
        Expr::Nested(inner) => text_of(inner, variables),
        Expr::Value(constant) => constant.clone().into_string(),
        Expr::Identifier(name) => variables?.text(&name.value),
        _ => None,
    }
}

fn unit(word: &str) -> Option<String> {
    let word = word.to_lowercase();
    let is_it = |spelling: &&str| word == *spelling || word.strip_suffix('s') == Some(spelling);
    let found = UNITS
        .iter()
        .find(|(name, others)| is_it(name) || others.iter().any(is_it));
    found.map(|(name, _)| (*name).to_owned())
}

/// Whether a match of `pattern` is also its first group, or it has none.
fn is_one_group(pattern: &str) -> bool {
    let groups = |pattern| Regex::new(pattern).map(|regex| regex.captures_len() - 1);
    let inner = pattern
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    groups(pattern).is_ok_and(|groups| groups == 0)
        || inner.is_some_and(|inner| groups(inner).is_ok())
}

/// Whether `separator` means the same as a text and as a pattern.
fn is_plain(separator: &str) -> bool {
    !separator.is_empty() && !separator.contains(|letter| r"\.+*?()|[{^$".contains(letter))
}

/// `$.items[0]."a b"` is `'items', 0, 'a b'`. Without the `$` it is one key.
fn steps(path: &str) -> Result<Vec<Expr>> {
    let refuse = || {
        plan_err!(
            "A path such as '$.items[0].sku' has only keys and places from 0, and '{path}' has more"
        )
    };
    let Some(mut rest) = path.strip_prefix('$') else {
        return if path.starts_with('/') {
            refuse()
        } else {
            Ok(vec![text(path)])
        };
    };
    let mut steps = vec![];
    while !rest.is_empty() {
        let between = |open: &str, close: &str| rest.strip_prefix(open)?.split_once(close);
        let step;
        (step, rest) = if let Some((key, after)) = between(".\"", "\"")
            .or(between("[\"", "\"]"))
            .or(between("['", "']"))
        {
            (text(key), after)
        } else if let Some((place, after)) =
            between("[", "]").filter(|(place, _)| place.parse::<u32>().is_ok())
        {
            (Expr::value(Value::Number(place.to_owned(), false)), after)
        } else if let Some(after) = rest
            .strip_prefix('.')
            .filter(|after| !after.is_empty() && !after.starts_with(['.', '*', '[']))
        {
            let (key, after) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            (text(key), after)
        } else {
            return refuse();
        };
        steps.push(step);
    }
    Ok(steps)
}
