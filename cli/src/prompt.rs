//! The interactive prompt.

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::config::Behavior;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};

use crate::completion::Names;
use crate::output::Style;
use crate::runner::Runner;

pub(crate) async fn run(runner: &Runner, style: Style) -> Result<()> {
    let failed = |error: ReadlineError| DataFusionError::External(error.into());
    // Only rows go to stdout, even when it is redirected.
    let config = Config::builder()
        .behavior(Behavior::PreferTerm)
        .completion_type(CompletionType::List)
        .build();
    let mut editor = Editor::<Names, DefaultHistory>::with_config(config).map_err(failed)?;
    let history = std::env::home_dir().map(|home| home.join(".dpp_history"));
    // History is a convenience: a missing or read-only file is no reason to stop.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    eprintln!("End a statement with a semicolon. Tab completes, Ctrl-C cancels, Ctrl-D leaves.");

    let mut sql = String::new();
    loop {
        editor.set_helper(Some(Names {
            ctx: runner.ctx.clone(),
            earlier_lines: sql.clone(),
        }));
        match editor.readline(if sql.is_empty() { "dpp> " } else { "...> " }) {
            Ok(line) if sql.is_empty() && line.trim().is_empty() => {}
            Ok(line) if sql.is_empty() && is_exit(&line) => return Ok(()),
            Ok(line) => sql += &(line + "\n"),
            Err(ReadlineError::Interrupted) => sql.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(failed(error)),
        }
        if !is_complete(&sql) {
            continue;
        }
        editor.add_history_entry(sql.trim()).map_err(failed)?;
        let _ = history.as_ref().map(|path| editor.append_history(path));
        tokio::select! {
            outcome = runner.run_script(&sql, style) => {
                if let Err(error) = outcome {
                    eprintln!("error: {}", datafusion_dpp::error_message(&error));
                }
            }
            _ = tokio::signal::ctrl_c() => eprintln!("Cancelled"),
        }
        tokio::select! {
            () = datafusion_dpp::wait_for_cancelled_writes() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        sql.clear();
    }
}

fn is_exit(line: &str) -> bool {
    matches!(line.trim().trim_end_matches(';'), "exit" | "quit" | "\\q")
}

/// Whether `sql` ends with a semicolon that is outside any string or comment.
fn is_complete(sql: &str) -> bool {
    let tokens = Tokenizer::new(&GenericDialect, sql)
        .tokenize()
        .unwrap_or_default();
    tokens
        .iter()
        .rfind(|token| !matches!(token, Token::Whitespace(_)))
        == Some(&Token::SemiColon)
}

#[cfg(test)]
mod tests {
    use super::is_complete;

    #[test]
    fn a_statement_ends_at_a_semicolon_outside_strings_and_comments() {
        assert!(is_complete("SELECT ';'; -- done\n"));
        assert!(!is_complete("SELECT 'a;\n"));
        assert!(!is_complete("SELECT 1 -- later;\n"));
    }
}
