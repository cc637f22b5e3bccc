//! What `history()` shows of a Delta table: the versions that its log can still rebuild.

use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Deserialize;

use super::log_store::{commit_number, version_in};
use crate::io::{Lister, Location};
use crate::settings::DppOptions;

/// Writers describe a commit on its first line, but some of old did on its last.
const SEARCHED_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    commit_info: Description,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    operation: Option<String>,
    in_commit_timestamp: Option<i64>,
}

/// The versions up to the `current` one, oldest first, with the times that `TIMESTAMP AS OF` goes by.
pub(super) async fn history(
    table: &Location,
    current: u64,
    session: &dyn Session,
) -> Result<Vec<Vec<ScalarValue>>> {
    let store = &table.store(session.runtime_env())?;
    let log = Lister::new(std::sync::Arc::clone(store), table)
        .children(&table.root().clone().join("_delta_log"))
        .await?;
    let is_start = |file: &&ObjectMeta| {
        commit_number(&file.location) == Some(0)
            || file
                .location
                .filename()
                .is_some_and(|name| name.contains(".checkpoint."))
    };
    let first = log
        .objects
        .iter()
        .filter(is_start)
        .filter_map(|file| version_in(&file.location))
        .min()
        .unwrap_or(0);
    let commits = log
        .objects
        .iter()
        .filter_map(|file| Some((commit_number(&file.location)?, file.clone())));
    let mut commits =
        Vec::from_iter(commits.filter(|(version, _)| (first..=current).contains(version)));
    commits.sort_by_key(|(version, _)| *version);

    let describe = |(version, file): (u64, ObjectMeta)| async move {
        let text = match file.size {
            0 => Default::default(),
            size => {
                store
                    .get_range(&file.location, 0..size.min(SEARCHED_BYTES))
                    .await?
            }
        };
        let line = text
            .split(|c| *c == b'\n')
            .find_map(|line| serde_json::from_slice::<Line>(line).ok());
        Ok::<_, DataFusionError>((
            version,
            file,
            line.map(|line| line.commit_info).unwrap_or_default(),
        ))
    };
    let concurrency = table.list_concurrency(&DppOptions::of(session.config_options()));
    let commits: Vec<_> = stream::iter(commits)
        .map(describe)
        .buffered(concurrency)
        .try_collect()
        .await?;
    let mut time = i64::MIN;
    let rows = commits.into_iter().map(|(version, file, described)| {
        // A commit counts as later than the one before it, whatever its file's time.
        time = described.in_commit_timestamp.unwrap_or(
            file.last_modified
                .timestamp_millis()
                .max(time.saturating_add(1)),
        );
        vec![
            version.into(),
            ScalarValue::TimestampMillisecond(Some(time), Some("UTC".into())),
            ScalarValue::Utf8(described.operation),
            (version == current).into(),
            ScalarValue::Null,
        ]
    });
    Ok(rows.collect())
}
