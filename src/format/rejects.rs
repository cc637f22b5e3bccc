//! The records that a session's tables have set aside, if they were told to.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;

use crate::io::{Location, PinnedFile};

/// Past this many, a file is hardly what its table says.
const MAX_REJECTS: usize = 100_000;
/// So much is kept of a record, and of a cause.
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct Reject {
    pub(crate) cause: String,
    pub(crate) record: String,
}

/// By file and line, so that a second reading adds none.
#[derive(Debug, Default)]
pub(crate) struct Rejects(pub(crate) Mutex<BTreeMap<(String, u64), Reject>>);

impl Rejects {
    pub(crate) fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }
}

/// Where the bad records of one table go.
#[derive(Debug, Clone)]
pub(crate) struct RejectBin {
    pub(crate) rejects: Arc<Rejects>,
    pub(crate) location: Location,
}

impl RejectBin {
    pub(crate) fn add(
        &self,
        file: &PinnedFile,
        line: u64,
        cause: &DataFusionError,
        record: &[u8],
    ) -> Result<()> {
        let short = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into_owned()
        };
        let cause = cause.message();
        // What follows the first sentence is advice for those who want no record set aside.
        let cause = cause.split_once(". ").map_or(&*cause, |(fault, _)| fault);
        let reject = Reject {
            cause: short(cause.as_bytes()),
            record: short(record.trim_ascii()),
        };
        let mut all = self.rejects.0.lock();
        all.insert(
            (self.location.describe(&file.object().location), line),
            reject,
        );
        match all.len() > MAX_REJECTS {
            true => exec_err!(
                "This session has set aside over {MAX_REJECTS} records. The last: {cause}"
            ),
            false => Ok(()),
        }
    }
}
