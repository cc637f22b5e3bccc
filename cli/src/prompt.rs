//! The interactive prompt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::config::Behavior;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio::runtime::Handle;
use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::completion::Names;
use crate::process::STACK_SIZE;
use crate::report::{say, write_counts};
use crate::runner::{Job, Runner};
use crate::signals::INTERRUPT;

/// How long the prompt waits for a cancelled statement to let go of its writes.
const TIME_TO_END: Duration = Duration::from_millis(300);

pub(crate) async fn run(runner: Arc<Runner>, job: Job) -> Result<()> {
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
    say("End a statement with a semicolon. Tab completes, Ctrl-C cancels, Ctrl-D leaves.");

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
        run_until_interrupted(Arc::clone(&runner), std::mem::take(&mut sql), &job).await?;
    }
}

/// Planning cannot be interrupted, so the statements get a thread that the prompt need not wait for.
async fn run_until_interrupted(runner: Arc<Runner>, sql: String, job: &Job) -> Result<()> {
    let job = Job {
        cancelled: Arc::default(),
        ..job.clone()
    };
    let cancelled = Arc::clone(&job.cancelled);
    let threads = Handle::current();
    let (interrupt, before, mut is_cancelled) = (INTERRUPT.notified(), write_counts(), false);
    let (running, mut ended) = oneshot::channel::<()>();
    let run = async move {
        let _running = running;
        tokio::select! {
            biased;
            _ = job.cancelled.wait() => {}
            outcome = runner.run_script(&sql, None, &job) => {
                if let (Err(failure), None) = (outcome, job.cancelled.get()) {
                    job.summary.of_failure(&failure);
                }
            }
        }
    };
    std::thread::Builder::new()
        .stack_size(STACK_SIZE)
        .spawn(move || threads.block_on(run))?;
    tokio::select! {
        _ = &mut ended => {}
        () = interrupt => {
            let _ = cancelled.set(());
            // Tokio's own timers stand still while all its threads compute.
            let deadline = Instant::now() + TIME_TO_END;
            while ended.try_recv() == Err(TryRecvError::Empty) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(5));
            }
            is_cancelled = true;
            say("Cancelled");
        }
    }
    tokio::select! {
        () = datafusion_dpp::wait_for_cancelled_writes() => {}
        () = INTERRUPT.notified() => {}
    }
    write_counts()
        .fate_since(&before)
        .filter(|_| is_cancelled)
        .into_iter()
        .for_each(say);
    Ok(())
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
