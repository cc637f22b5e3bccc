//! `t VERSION AS OF 3` and `t TIMESTAMP AS OF '2024-03-01 09:00'`.
//!
//! The default dialect does not parse these clauses, so their tokens become arguments, which it does parse:
//! `t(+"VERSION AS OF", 3)`. Before planning, that becomes the name of a table that only this statement has:
//! `"t VERSION AS OF 3" AS t`.
//!
//! The plus sign makes a misplaced clause an error. After an alias, the arguments would otherwise parse as
//! new names for the table's columns.

use std::ops::ControlFlow;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, Ident, TableAlias, TableFactor, Value, VisitorMut,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::index::TableVersion;
use crate::sql::syntax::visit_mut;

const VERSION: &str = "VERSION AS OF";
const TIMESTAMP: &str = "TIMESTAMP AS OF";

/// One use of an earlier version.
pub(crate) struct TimeTravel {
    /// The name that the statement now has for it.
    pub(crate) name: String,
    pub(crate) table: TableReference,
    pub(crate) to: Earlier,
}

pub(crate) enum Earlier {
    Version(TableVersion),
    /// The name of a tag or a branch, or else a number in quotes.
    Reference(String),
}

pub(crate) fn mark_time_travel(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::{AS, DATE, FOR, OF};
    let mut marked: Vec<TokenWithSpan> = vec![];
    for token in tokens {
        let is_value = matches!(
            token.token,
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_)
        );
        // The words before the value, nearest first, with their positions.
        let words = marked
            .iter()
            .enumerate()
            .rev()
            .filter_map(|(at, token)| match &token.token {
                Token::Whitespace(_) => None,
                Token::Word(word) => Some((word.keyword, at)),
                _ => Some((Keyword::NoKeyword, at)),
            });
        let words = Vec::from_iter(words.take(if is_value { 5 } else { 0 }));
        let has_type = matches!(words.first(), Some((Keyword::TIMESTAMP | DATE, _)));
        let [
            (OF, _),
            (AS, _),
            (kind @ (Keyword::VERSION | Keyword::TIMESTAMP), mut start),
            ref before @ ..,
        ] = words[usize::from(has_type)..]
        else {
            marked.push(token);
            continue;
        };
        if let [(FOR, at), ..] = before {
            start = *at;
        }
        marked.truncate(start);
        let mark = Token::make_word(
            if kind == Keyword::VERSION {
                VERSION
            } else {
                TIMESTAMP
            },
            Some('"'),
        );
        let arguments = [
            Token::LParen,
            Token::Plus,
            mark,
            Token::Comma,
            token.token,
            Token::RParen,
        ];
        marked.extend(arguments.map(|part| TokenWithSpan::new(part, token.span)));
    }
    marked
}

/// A syntax `error` in `sql`, with advice if one of the two clauses may be its cause.
pub(crate) fn with_time_travel_advice(error: DataFusionError, sql: &str) -> DataFusionError {
    let sql = sql.to_uppercase();
    match [VERSION, TIMESTAMP]
        .into_iter()
        .find(|clause| sql.contains(clause))
    {
        Some(clause) => error.context(format!(
            "{clause} takes a constant, and goes between a table's name and its alias"
        )),
        None => error,
    }
}

/// Gives each earlier version in `statement` a name of its own, and returns them.
pub(crate) fn name_versions(
    statement: &mut Statement,
    config: &ConfigOptions,
) -> Result<Vec<TimeTravel>> {
    let mut namer = Namer {
        config,
        found: vec![],
    };
    match visit_mut(statement, &mut namer) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok(namer.found),
    }
}

struct Namer<'a> {
    config: &'a ConfigOptions,
    found: Vec<TimeTravel>,
}

impl Namer<'_> {
    fn rename(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table {
            name,
            alias,
            args,
            version,
            ..
        } = factor
        else {
            return Ok(());
        };
        // A dialect that knows the clauses has put them into `version`.
        let (clause, value) = match (&*version, args.as_ref().map(|call| &call.args[..])) {
            (Some(ast::TableVersion::VersionAsOf(value)), None) => (VERSION, value),
            (Some(ast::TableVersion::TimestampAsOf(value)), None) => (TIMESTAMP, value),
            (None, Some([mark, FunctionArg::Unnamed(FunctionArgExpr::Expr(value))])) => {
                let is_mark = |clause: &&str| mark.to_string() == format!("+\"{clause}\"");
                let Some(clause) = [VERSION, TIMESTAMP].into_iter().find(is_mark) else {
                    return Ok(());
                };
                (clause, value)
            }
            _ => return Ok(()),
        };
        let normalizes = self.config.sql_parser.enable_ident_normalization;
        let travel = TimeTravel {
            name: format!("{name} {clause} {value}"),
            table: object_name_to_table_reference(name.clone(), normalizes)?,
            to: self.version(clause, value)?,
        };
        alias.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: Ident::with_quote('"', travel.table.table()),
            columns: vec![],
            at: None,
        });
        (*name, *args, *version) = (Ident::with_quote('"', &travel.name).into(), None, None);
        self.found.push(travel);
        Ok(())
    }

    fn version(&self, clause: &str, value: &Expr) -> Result<Earlier> {
        let literal = match value {
            Expr::Value(literal) => Some(&literal.value),
            _ => None,
        };
        match (clause, literal) {
            (VERSION, Some(Value::Number(digits, _))) if let Ok(number) = digits.parse() => {
                Ok(Earlier::Version(TableVersion::Number(number)))
            }
            (VERSION, Some(Value::SingleQuotedString(name))) => {
                Ok(Earlier::Reference(name.clone()))
            }
            (VERSION, _) => plan_err!("{VERSION} takes the number of a version, not {value}"),
            (_, Some(Value::SingleQuotedString(text))) => {
                let zone: Tz = self
                    .config
                    .execution
                    .time_zone
                    .as_ref()
                    .map_or("+00:00", |zone| zone.as_str())
                    .parse()?;
                let time = string_to_datetime(&zone, text);
                // Arrow wants seconds.
                let time = time
                    .or_else(|error| {
                        string_to_datetime(&zone, &format!("{text}:00")).or(Err(error))
                    })
                    .map_err(|error| {
                        plan_datafusion_err!("{TIMESTAMP} {value} is not a time: {error}")
                    })?;
                Ok(Earlier::Version(TableVersion::At(time.to_utc().into())))
            }
            _ => plan_err!(
                "{TIMESTAMP} takes a time as text, such as '2024-03-01 09:00', not {value}"
            ),
        }
    }
}

impl VisitorMut for Namer<'_> {
    type Break = DataFusionError;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        self.rename(factor)
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}
