//! Parses SQL as DataFusion does, and also `INSERT … BY NAME` and `VERSION AS OF`.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

use super::advice::with_syntax_advice;
use super::chains::{balance, check_brackets};
use super::copies::limit_expression_copies;
use super::everyday::{is_everyday, mark_everyday, respell};
use super::rewrite::{mark_by_name, mark_time_travel, with_time_travel_advice};
use super::secrets::without_secrets;

/// A script of more tokens is parsed on a stack that fits it, since a tree is dropped by recursion.
const FEW_TOKENS: usize = 4096;
const STACK_FOR_FEW_TOKENS: usize = 16 << 20;
const STACK_PER_TOKEN: usize = 256;

/// One statement of a script.
#[derive(Debug)]
#[non_exhaustive]
pub struct ScriptStatement {
    /// The line on which it begins, from 1.
    pub line: usize,
    /// The character on that line at which it begins, from 1.
    pub column: usize,
    /// The statement, or its fault.
    pub statement: Result<Statement>,
}

/// The statements of `sql`, up to and including the first that is faulty.
pub(crate) fn parse_script(state: &SessionState, sql: &str) -> Vec<ScriptStatement> {
    let options = &state.config_options().sql_parser;
    let (mut statements, is_everyday) = (vec![], is_everyday(state));
    let mut start = Location::new(1, 1);
    let at = |start: Location, statement| ScriptStatement {
        line: start.line as usize,
        column: start.column as usize,
        statement,
    };
    let dialect = || {
        dialect_from_str(options.dialect)
            .ok_or_else(|| plan_datafusion_err!("Unknown SQL dialect {}", options.dialect))
    };
    let mut parse_all = || {
        let (mut tokens, text) = (vec![], sql.trim_start_matches('\u{feff}'));
        let fault = Tokenizer::new(dialect()?.as_ref(), text)
            .tokenize_with_location_into_buf(&mut tokens)
            .err();
        if fault.is_some() {
            // The statements before the faulty one still count.
            tokens.truncate(
                tokens
                    .iter()
                    .rposition(|token| *token == Token::SemiColon)
                    .unwrap_or(0),
            );
        }
        check_brackets(&tokens)?;
        let longest = tokens
            .split(|token| *token == Token::SemiColon)
            .map(<[_]>::len)
            .max()
            .unwrap_or(0);
        with_stack_for(longest, || {
            let dialect = dialect()?;
            let tokens = if is_everyday {
                mark_everyday(tokens)
            } else {
                tokens
            };
            let mut parser = DFParserBuilder::new(mark_time_travel(mark_by_name(tokens)))
                .with_dialect(dialect.as_ref())
                .with_recursion_limit(options.recursion_limit.into())
                .build()?;
            loop {
                while parser.parser.consume_token(&Token::SemiColon) {}
                let first = parser.parser.peek_token();
                if first == Token::EOF {
                    start = fault.as_ref().map_or(start, |fault| fault.location);
                    return fault.map_or(Ok(()), |fault| Err(ParserError::from(fault).into()));
                }
                start = first.span.start;
                statements.push(at(start, Ok(next(&mut parser, is_everyday)?)));
            }
        })
    };
    let fault = parse_all().err();
    statements.extend(fault.map(|error| {
        at(
            start,
            Err(without_secrets(
                with_syntax_advice(with_time_travel_advice(error, sql), sql),
                sql,
            )),
        )
    }));
    statements
}

fn with_stack_for(tokens: usize, parse: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    if tokens <= FEW_TOKENS {
        return parse();
    }
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_FOR_FEW_TOKENS + tokens * STACK_PER_TOKEN);
        let parsing = thread
            .spawn_scoped(scope, parse)
            .map_err(|error| plan_datafusion_err!("The statement is too long: {error}"))?;
        parsing
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn next(parser: &mut DFParser, is_everyday: bool) -> Result<Statement> {
    let mut statement = parser.parse_statement()?;
    let next = parser.parser.peek_token();
    // Some of DataFusion's own statements take their semicolon with them.
    let has_ended = *parser.parser.get_current_token() == Token::SemiColon;
    if !has_ended && next != Token::SemiColon && next != Token::EOF {
        let place = next.span.start;
        return plan_err!("Expected the end of the statement, found {next}{place}");
    }
    balance(&mut statement)?;
    if is_everyday {
        respell(&mut statement)?;
    }
    limit_expression_copies(&mut statement)?;
    Ok(statement)
}
