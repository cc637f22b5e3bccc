//! What goes to stderr: a line on each statement, and errors.

use datafusion::prelude::SessionContext;
use datafusion_dpp::{SessionContextExt, WriteCounts};
use std::fmt;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use datafusion::common::DataFusionError;
use datafusion_dpp::{ErrorKind, PruningSummary, TableError, error_message, is_transient};
use serde_json::json;

/// `EX_TEMPFAIL`, which schedulers and mail systems know.
const TRY_AGAIN: i32 = 75;

/// `EX_IOERR`. A write has, or may have, taken effect, which a retry would repeat.
const DO_NOT_RETRY: i32 = 74;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub(crate) enum Summary {
    Text,
    /// One object on a line
    Json,
    /// Only errors
    None,
}

/// Unlike `eprintln`, this does not panic once the reader has gone.
pub(crate) fn say(line: impl fmt::Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// The session of this process, once it is open.
pub(crate) static SESSION: OnceLock<SessionContext> = OnceLock::new();

pub(crate) fn write_counts() -> WriteCounts {
    SESSION
        .get()
        .map(SessionContextExt::write_counts)
        .unwrap_or_default()
}

/// Where a statement stands.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    /// `None` for the only statement of an argument or of the prompt, which needs no pointing out.
    pub(crate) script: Option<String>,
    pub(crate) line: usize,
    pub(crate) number: usize,
    pub(crate) first_words: String,
}

/// What a statement has done.
pub(crate) struct Work {
    pub(crate) rows: usize,
    pub(crate) time: Duration,
    pub(crate) bytes_read: usize,
    pub(crate) bytes_spilled: usize,
}

/// The most bytes that this process has had resident, where Linux tells that.
fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(
        kibibytes
            .trim_end_matches("kB")
            .trim()
            .parse::<u64>()
            .ok()?
            * 1024,
    )
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) error: DataFusionError,
    pub(crate) place: Option<Place>,
}

impl<E: Into<DataFusionError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            place: None,
        }
    }
}

impl Failure {
    pub(crate) fn status(&self) -> i32 {
        let writes = write_counts();
        match is_transient(&self.error) {
            _ if ErrorKind::of(&self.error) == Some(ErrorKind::WriteInDoubt) => DO_NOT_RETRY,
            true if writes.committed + writes.in_doubt > 0 => DO_NOT_RETRY,
            true => TRY_AGAIN,
            false => 1,
        }
    }
}

impl Summary {
    pub(crate) fn of_statement(
        self,
        place: &Place,
        Work {
            rows,
            time,
            bytes_read,
            bytes_spilled,
        }: Work,
        pruning: Option<PruningSummary>,
    ) {
        let seconds = time.as_secs_f64();
        match (self, pruning) {
            (Self::Text, Some(pruning)) => say(format_args!(
                "{rows} rows in {seconds:.3} s; pruning {pruning}"
            )),
            (Self::Text, None) => say(format_args!("{rows} rows in {seconds:.3} s")),
            (Self::Json, pruning) => {
                let pruning = pruning.map(|counts| {
                    json!({
                        "directories_seen": counts.directories_seen,
                        "directories_kept": counts.directories_kept,
                        "listings": counts.listings,
                        "files_selected": counts.files_selected,
                        "files_skipped": counts.files_skipped,
                        "row_groups_skipped": counts.row_groups_skipped,
                        "bytes_skipped": counts.bytes_skipped,
                        "advice": counts.advice,
                    })
                });
                let Place {
                    script,
                    line,
                    number,
                    ..
                } = place;
                say(
                    json!({"script": script, "line": line, "statement": number, "rows": rows, "seconds": seconds,
                        "bytes_read": bytes_read, "bytes_spilled": bytes_spilled, "peak_memory": peak_memory(), "pruning": pruning}),
                );
            }
            (Self::None, _) => {}
        }
    }

    pub(crate) fn of_failure(self, failure: &Failure) {
        let Failure { error, place } = failure;
        let mut message = error_message(error);
        if is_transient(error) && failure.status() == DO_NOT_RETRY {
            message += "\nAn earlier statement has written, so run only the rest again";
        }
        match (self, place) {
            (Self::Json, place) => say(json!({
                "script": place.as_ref().map(|place| &place.script),
                "line": place.as_ref().map(|place| place.line),
                "statement": place.as_ref().map(|place| place.number),
                "error": message,
                "kind": ErrorKind::of(error).map(|kind| format!("{kind:?}")),
                "path": TableError::of(error).map(TableError::path),
                "transient": failure.status() == TRY_AGAIN,
            })),
            (
                _,
                Some(Place {
                    script: Some(script),
                    line,
                    number,
                    first_words,
                }),
            ) => {
                say(format_args!(
                    "error: {message}\n  in {script}, line {line}, statement {number}: {first_words}"
                ));
            }
            _ => say(format_args!("error: {message}")),
        }
    }
}
