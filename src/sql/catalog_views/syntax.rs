//! The syntax of Spark, Hive and Trino that has the same meaning here.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, not_impl_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DateTimeField, Expr, FunctionArguments, ObjectName,
    TableFactor, UnaryOperator, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use crate::catalog::{CatalogView, ViewDialect};
use crate::sql::parse::parse_script;
use crate::sql::syntax::visit_mut;

/// The functions that agree, each with the most arguments with which it does. `concat` and `greatest` do not: they
/// differ over NULL.
const FUNCTIONS: &[(&str, usize)] = &[
    ("abs", 1),
    ("avg", 1),
    ("ceil", 1),
    ("coalesce", usize::MAX),
    ("count", 1),
    ("cume_dist", 0),
    ("current_date", 0),
    ("current_timestamp", 0),
    ("date_trunc", 2),
    ("dense_rank", 0),
    ("exp", 1),
    ("first_value", 1),
    ("floor", 1),
    ("grouping", 1),
    ("lag", 3),
    ("last_value", 1),
    ("lead", 3),
    ("length", 1),
    ("lower", 1),
    ("max", 1),
    ("min", 1),
    ("now", 0),
    ("ntile", 1),
    ("nullif", 2),
    ("nvl", 2),
    ("percent_rank", 0),
    ("rank", 0),
    ("round", 2),
    ("row_number", 0),
    ("starts_with", 2),
    ("stddev", 1),
    ("stddev_pop", 1),
    ("stddev_samp", 1),
    ("sum", 1),
    ("upper", 1),
    ("var_pop", 1),
    ("var_samp", 1),
];

/// What engines call the catalog of their Hive tables, unless they are told otherwise.
const CATALOGS: [&str; 4] = ["awsdatacatalog", "hive", "hive_metastore", "spark_catalog"];

/// The query of `view`, and whether it has a `*` for columns.
pub(super) fn parse(view: &CatalogView, state: &SessionState) -> Result<(Statement, bool)> {
    let mut tokenizer = Tokenizer::new(&GenericDialect, &view.sql).with_unescape(false);
    let mut tokens = tokenizer.tokenize().map_err(ParserError::from)?;
    let sql = respelled(&tokens, view.dialect)?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let has_star = tokens.windows(2).any(|pair| match pair {
        [Token::Word(word), Token::Mul] => matches!(
            word.keyword,
            Keyword::SELECT | Keyword::DISTINCT | Keyword::ALL
        ),
        pair => matches!(pair, [Token::Comma | Token::Period, Token::Mul]),
    });
    let mut statements = parse_script(state, &sql).into_iter();
    let mut statement = match (
        statements.next().map(|one| one.statement).transpose()?,
        statements.next(),
    ) {
        (Some(Statement::Statement(inner)), None) if matches!(*inner, ast::Statement::Query(_)) => {
            Statement::Statement(inner)
        }
        _ => return plan_err!("Its text is not one query"),
    };
    match visit_mut(&mut statement, &mut Check(view)) {
        ControlFlow::Break(error) => Err(error),
        ControlFlow::Continue(()) => Ok((statement, has_star)),
    }
}

/// In all three engines a name has no case, even in quotes. In Spark and Hive, double quotes enclose text.
fn respelled(tokens: &[Token], dialect: ViewDialect) -> Result<String> {
    let is_spark = dialect == ViewDialect::Spark;
    let spelt = tokens.iter().enumerate().map(|(at, token)| {
        let text = match (token, tokens.get(at + 1)) {
            // `1D` would be read as a number and its alias.
            (Token::Number(..), Some(Token::Word(suffix))) => {
                return Err(obstacle(format_args!("the number {token}{suffix}")));
            }
            // Any other number with a point is a decimal.
            (Token::Number(digits, _), _) if digits.contains(['e', 'E']) => {
                return Ok(format!(" CAST('{digits}' AS DOUBLE)"));
            }
            (Token::Word(word), _) if is_spark && word.quote_style == Some('"') => &word.value,
            (Token::SingleQuotedString(text), _) => text,
            (Token::Word(_), _) => return Ok(token.to_string().to_lowercase()),
            _ => return Ok(token.to_string()),
        };
        // Spark takes two quotes for the end of one text and the start of another.
        match text.contains('\\') || (is_spark && (text.contains('\'') || text.contains("\"\""))) {
            true => Err(obstacle(format_args!("an escape in the text {token}"))),
            false => Ok(format!("'{text}'")),
        }
    });
    spelt.collect()
}

struct Check<'a>(&'a CatalogView);

impl VisitorMut for Check<'_> {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> ControlFlow<Self::Break> {
        match statement {
            ast::Statement::Query(_) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(obstacle("a statement within its query")),
        }
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Self::Break> {
        if let [catalog, _, _] = &name.0[..] {
            let catalog = catalog.as_ident().map_or("", |catalog| &catalog.value);
            if catalog != self.0.catalog && !CATALOGS.contains(&catalog) {
                return ControlFlow::Break(obstacle(format_args!(
                    "a table of another catalog, {name}"
                )));
            }
            name.0.remove(0);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Self::Break> {
        match factor {
            TableFactor::Table { args: None, .. }
            | TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. } => ControlFlow::Continue(()),
            other => ControlFlow::Break(obstacle(other)),
        }
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if let Some(ours) = in_our_words(expr) {
            *expr = ours;
        }
        let what = match &*expr {
            Expr::BinaryOp {
                op: BinaryOperator::Divide,
                ..
            } if self.0.dialect == ViewDialect::Spark => {
                format!("Spark's division, {expr}")
            }
            Expr::CompoundFieldAccess { .. } => format!(
                "a subscript, {expr}; Spark counts a list's items from 0, and Trino fails past its end"
            ),
            _ if agrees(expr) => return ControlFlow::Continue(()),
            _ => expr.to_string(),
        };
        ControlFlow::Break(obstacle(what))
    }
}

/// `year(day)` and `if(test, a, b)`, which DataFusion spells otherwise.
fn in_our_words(expr: &Expr) -> Option<Expr> {
    let Expr::Function(ast::Function {
        name,
        args: FunctionArguments::List(list),
        over: None,
        filter: None,
        ..
    }) = expr
    else {
        return None;
    };
    let sql = match (name.to_string().trim_matches('`'), &list.args[..]) {
        (field @ ("year" | "quarter" | "month" | "day" | "hour" | "minute"), [time]) => {
            format!("EXTRACT({field} FROM {time})")
        }
        ("if", [test, a, b]) => format!("CASE WHEN {test} THEN {a} ELSE {b} END"),
        _ => return None,
    };
    Parser::new(&GenericDialect)
        .try_with_sql(&sql)
        .ok()?
        .parse_expr()
        .ok()
}

fn agrees(expr: &Expr) -> bool {
    use BinaryOperator::*;
    use Expr::*;
    let is_positive = |number: &Expr| {
        number
            .to_string()
            .parse::<u32>()
            .is_ok_and(|number| number > 0)
    };
    match expr {
        Identifier(_)
        | CompoundIdentifier(_)
        | Value(_)
        | TypedString(_)
        | Interval(_)
        | Nested(_)
        | Case { .. } => true,
        IsNull(_)
        | IsNotNull(_)
        | IsTrue(_)
        | IsNotTrue(_)
        | IsFalse(_)
        | IsNotFalse(_)
        | IsDistinctFrom(..)
        | IsNotDistinctFrom(..) => true,
        InList { .. }
        | Between { .. }
        | InSubquery { .. }
        | Exists { .. }
        | Subquery(_)
        | Rollup(_)
        | Cube(_)
        | GroupingSets(_) => true,
        Like { escape_char, .. } | ILike { escape_char, .. } => escape_char.is_none(),
        UnaryOp { op, .. } => matches!(
            op,
            UnaryOperator::Not | UnaryOperator::Minus | UnaryOperator::Plus
        ),
        BinaryOp { op, .. } => matches!(
            op,
            Plus | Minus
                | Multiply
                | Divide
                | Modulo
                | StringConcat
                | Eq
                | NotEq
                | Lt
                | LtEq
                | Gt
                | GtEq
                | Spaceship
                | And
                | Or
        ),
        // Some engines cut or pad text to a length.
        Cast {
            kind, data_type, ..
        } => {
            matches!(kind, CastKind::Cast | CastKind::DoubleColon)
                && !data_type.to_string().contains("CHAR(")
        }
        Ceil { field, .. } | Floor { field, .. } => matches!(
            field,
            ast::CeilFloorKind::DateTimeField(DateTimeField::NoDateTime)
        ),
        Extract { field, .. } => {
            use DateTimeField::*;
            matches!(field, Year | Quarter | Month | Day | Hour | Minute)
        }
        Substring {
            substring_from,
            substring_for,
            ..
        } => substring_from
            .iter()
            .chain(substring_for)
            .all(|number| is_positive(number)),
        Function(call) => {
            let count = match &call.args {
                FunctionArguments::List(list) => list.args.len(),
                _ => 0,
            };
            FUNCTIONS.iter().any(|(name, most)| {
                call.name.to_string().trim_matches(['`', '"']) == *name && count <= *most
            })
        }
        Trim {
            trim_where: None,
            trim_what: None,
            trim_characters: None,
            ..
        } => true,
        _ => false,
    }
}

pub(super) fn obstacle(what: impl std::fmt::Display) -> DataFusionError {
    not_impl_datafusion_err!(
        "It has {what}, which may mean something else here. Put its query into a CREATE VIEW of another name"
    )
}
