//! The functions of regular expressions that DataFusion lacks. Its `regexp_match` leaves out a group that takes no part
//! in a match, so it cannot tell a group by its number.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, ListBuilder, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ScalarUDF;
use regex::Regex;

use crate::sql::function::{cast_to, function, texts};

pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    let list = |_: &_, _: &_| DataType::new_list(DataType::Utf8, true);
    vec![
        function(
            "regexp_group",
            |_, _| DataType::Utf8,
            |arguments| {
                let mut found = StringBuilder::new();
                each_row(arguments, |row| {
                    found.append_option(row.map(|(text, regex, group)| {
                        let part = regex.captures(text).and_then(|groups| groups.get(group));
                        part.map_or("", |part| part.as_str())
                    }));
                })?;
                Ok(Arc::new(found.finish()))
            },
        ),
        function("regexp_groups", list, |arguments| {
            let mut found = ListBuilder::new(StringBuilder::new());
            each_row(arguments, |row| {
                found.append_option(row.map(|(text, regex, group)| {
                    regex
                        .captures_iter(text)
                        .map(move |groups| groups.get(group).map(|part| part.as_str()))
                }));
            })?;
            Ok(Arc::new(found.finish()))
        }),
        function("regexp_pieces", list, |arguments| {
            let mut pieces = ListBuilder::new(StringBuilder::new());
            each_row(arguments, |row| {
                pieces.append_option(
                    row.map(|(text, regex, _)| pieces_of(text, regex).into_iter().map(Some)),
                );
            })?;
            Ok(Arc::new(pieces.finish()))
        }),
    ]
}

/// An empty match at either end cuts nothing off.
fn pieces_of<'a>(text: &'a str, separator: &Regex) -> Vec<&'a str> {
    let (mut pieces, mut start) = (vec![], 0);
    for found in separator
        .find_iter(text)
        .filter(|found| found.end() > 0 && found.start() < text.len())
    {
        pieces.push(&text[start..found.start()]);
        start = found.end();
    }
    pieces.push(&text[start..]);
    pieces
}

/// The arguments are a text, a pattern and the number of a group. A row with a NULL is `None`.
fn each_row(
    arguments: &[ArrayRef],
    mut visit: impl FnMut(Option<(&str, &Regex, usize)>),
) -> Result<()> {
    let [values, patterns, groups] = take_function_args("regexp_group", arguments)?;
    let (values, patterns, groups) = (
        texts(values)?,
        texts(patterns)?,
        cast_to(groups, &DataType::Int64)?,
    );
    let mut last: Option<Regex> = None;
    for ((text, pattern), group) in values
        .iter()
        .zip(&patterns)
        .zip(groups.as_primitive::<Int64Type>())
    {
        let Some(((text, pattern), group)) = text.zip(pattern).zip(group) else {
            visit(None);
            continue;
        };
        let regex = match last.take().filter(|regex| regex.as_str() == pattern) {
            Some(regex) => regex,
            None => Regex::new(pattern).map_err(|error| exec_datafusion_err!("{error}"))?,
        };
        let Some(group) = usize::try_from(group)
            .ok()
            .filter(|group| *group < regex.captures_len())
        else {
            return exec_err!("The pattern '{pattern}' has no group {group}");
        };
        visit(Some((text, last.insert(regex), group)));
    }
    Ok(())
}
