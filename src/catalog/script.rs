//! Parses SQL as DataFusion does, and also `INSERT … BY NAME` and `VERSION AS OF`.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::by_name::mark_by_name;
use super::time_travel::{mark_time_travel, with_time_travel_advice};

/// The statements of `sql`, up to and including the first that is faulty.
pub(crate) fn parse_script(state: &SessionState, sql: &str) -> Vec<Result<Statement>> {
    let mut statements = vec![];
    let mut parse_all = || {
        let options = &state.config_options().sql_parser;
        let dialect = dialect_from_str(options.dialect)
            .ok_or_else(|| plan_datafusion_err!("Unknown SQL dialect {}", options.dialect))?;
        let tokens = Tokenizer::new(dialect.as_ref(), sql.trim_start_matches('\u{feff}'))
            .tokenize_with_location()
            .map_err(ParserError::from)?;
        let mut parser = DFParserBuilder::new(mark_time_travel(mark_by_name(tokens)))
            .with_dialect(dialect.as_ref())
            .with_recursion_limit(options.recursion_limit.into())
            .build()?;
        while let Some(statement) = next(&mut parser)? {
            statements.push(Ok(statement));
        }
        Ok(())
    };
    let fault = parse_all().err();
    statements.extend(fault.map(|error| Err(with_time_travel_advice(error, sql))));
    statements
}

fn next(parser: &mut DFParser) -> Result<Option<Statement>> {
    while parser.parser.consume_token(&Token::SemiColon) {}
    if parser.parser.peek_token() == Token::EOF {
        return Ok(None);
    }
    let statement = parser.parse_statement()?;
    let next = parser.parser.peek_token();
    // Some of DataFusion's own statements take their semicolon with them.
    let has_ended = *parser.parser.get_current_token() == Token::SemiColon;
    if !has_ended && next != Token::SemiColon && next != Token::EOF {
        let place = next.span.start;
        return plan_err!("Expected the end of the statement, found {next}{place}");
    }
    Ok(Some(statement))
}
