//! Reads a file of JSON Lines line by line, and sets the bad ones aside.

use std::io::Cursor;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use futures::StreamExt;
use serde::de::IgnoredAny;

use super::check::Check;
use crate::format::rejects::RejectBin;
use crate::format::text::{Chunks, in_whole_lines};
use crate::io::PinnedFile;

/// What makes a record good.
pub(super) struct Sieve {
    pub(super) bin: RejectBin,
    pub(super) file: Arc<PinnedFile>,
    /// All the table's columns, once they are known. A record is good or bad whichever of them are wanted.
    pub(super) columns: Option<(Check, SchemaRef)>,
}

impl Sieve {
    /// The `chunks`, with an empty line in place of each bad one.
    pub(super) fn apply(self, chunks: Chunks) -> Chunks {
        let mut number = 0;
        let sift = move |whole: Result<Bytes>| {
            let (whole, mut kept) = (whole?, vec![]);
            let are_all_good =
                self.has_one_object_a_line(&whole) && self.check_values(&whole).is_ok();
            for line in whole.split_inclusive(|byte| *byte == b'\n') {
                number += 1;
                if number == 1 && matches!(line.trim_ascii(), b"{" | [b'[', ..]) {
                    return exec_err!(
                        "Only a file with one JSON object on each line can have records set aside"
                    );
                }
                let verdict = if are_all_good {
                    Ok(())
                } else {
                    check_syntax(line).and_then(|()| self.check_values(line))
                };
                match verdict {
                    Ok(()) => kept.extend(line),
                    Err(cause) => {
                        self.bin.add(&self.file, number, &cause, line)?;
                        kept.push(b'\n');
                    }
                }
            }
            Ok(kept.into())
        };
        in_whole_lines(chunks).map(sift).boxed()
    }

    fn has_one_object_a_line(&self, lines: &[u8]) -> bool {
        lines
            .split(|byte| *byte == b'\n')
            .all(|line| check_syntax(line).is_ok())
    }

    fn check_values(&self, lines: &[u8]) -> Result<()> {
        let Some((check, schema)) = &self.columns else {
            return Ok(());
        };
        let respelled = check.records(lines).map_err(without_place)?;
        let mut batches = ReaderBuilder::new(Arc::clone(schema))
            .build(Cursor::new(respelled.as_deref().unwrap_or(lines)))?;
        Ok(batches.try_for_each(|batch| batch.map(drop))?)
    }
}

fn check_syntax(line: &[u8]) -> Result<()> {
    match str::from_utf8(line.trim_ascii()) {
        Ok("") => Ok(()),
        Ok(record) if record.starts_with('{') => serde_json::from_str::<IgnoredAny>(record)
            .map(drop)
            .map_err(without_place),
        Ok(_) => exec_err!("The line is no JSON object"),
        Err(_) => exec_err!("The line is not UTF-8"),
    }
}

fn without_place(error: serde_json::Error) -> datafusion::common::DataFusionError {
    let text = error.to_string();
    exec_datafusion_err!(
        "{}",
        text.rsplit_once(" at line ")
            .map_or(&*text, |(cause, _)| cause)
    )
}
