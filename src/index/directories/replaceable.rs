//! Tells a table's own files from others that lie among them, which no write may remove.

use std::collections::HashSet;

use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::index::DirectoryIndex;
use crate::error::table_changed;
use crate::format::is_named_for;
use crate::io::Location;
use crate::settings::DppOptions;

/// The endings of text files that do not name their format. Hive's files have none.
const PLAIN_ENDINGS: [&str; 6] = ["txt", "dat", "log", "psv", "tbl", "c000"];

/// The `files` that are in the table's format. Fails on a text file whose name does not tell.
pub(crate) async fn of_its_format(
    table: &DirectoryIndex,
    files: Vec<ObjectMeta>,
    context: &TaskContext,
) -> Result<Vec<ObjectMeta>> {
    let (format, layout) = (table.metadata.format.stock(), &table.layout);
    let store = &layout.location.store(&context.runtime_env())?;
    let concurrency = DppOptions::of(context.session_config().options()).list_concurrency;
    let ending = |file: &ObjectMeta| file.location.extension().map(str::to_lowercase);
    let is_named = |file: &ObjectMeta| {
        !layout.choice.extension.is_empty()
            || is_named_for(format, file.location.filename().unwrap_or_default())
    };
    let are_alike = files.iter().map(ending).collect::<HashSet<_>>().len() == 1;
    let (mut own, others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_named);
    let checks = stream::iter(others).map(|file| async move {
        let is_plain = |ending: String| are_alike && PLAIN_ENDINGS.contains(&ending.as_str());
        match table.metadata.format.magic() {
            Some(magic) => Ok(begins_with(store, &layout.location, &file, magic)
                .await?
                .then_some(file)),
            None if ending(&file).is_none_or(is_plain) => Ok(Some(file)),
            None => exec_err!(
                "It would remove {}, whose name does not say that it is of the table's format. \
                 Move or rename it, or choose the files with the table option 'dpp.file_extension'",
                layout.location.describe(&file.location)
            ),
        }
    });
    let checked: Vec<_> = (checks.buffer_unordered(concurrency.max(1)).try_collect()).await?;
    own.extend(checked.into_iter().flatten());
    Ok(own)
}

async fn begins_with(
    store: &dyn ObjectStore,
    table: &Location,
    file: &ObjectMeta,
    magic: &[u8],
) -> Result<bool> {
    let length = file.size.min(magic.len() as u64);
    match store.get_range(&file.location, 0..length).await {
        Err(error @ object_store::Error::NotFound { .. }) => {
            Err(table_changed(table.describe(&file.location), error.into()))
        }
        start => Ok(start? == magic),
    }
}
