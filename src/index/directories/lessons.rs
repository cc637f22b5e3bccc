//! How a table learns a column, a member or a wider type that its samples did not show.
//!
//! 1. A scan meets such a file, and fails with an [`UnsampledFile`].
//! 2. A [`Replanner`] adds the file to the session's [`Lessons`].
//! 3. The next statement that uses the table opens it again, with that file among its samples.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::DataFusionError;
use datafusion::datasource::file_format::FileFormat;
use datafusion::prelude::SessionContext;
use object_store::ObjectMeta;
use parking_lot::Mutex;

use crate::error::{ErrorKind, is_table_changed, with_path};
use crate::format::{is_named_for, is_unsampled};
use crate::io::Location;

/// The most times that one statement is planned again.
const MAX_REPLANS: usize = 32;

#[derive(Debug)]
struct UnsampledFile {
    table: String,
    file: ObjectMeta,
    finding: String,
}

/// `error` with the path of the `file` that could not be read. If the table's samples had no room for the
/// file's columns, it is an error from which a [`Replanner`] can learn.
pub(super) fn unreadable(
    table: &Location,
    format: &Arc<dyn FileFormat>,
    file: &ObjectMeta,
    error: DataFusionError,
) -> DataFusionError {
    let path = table.describe(&file.location);
    let mut context = format!("Cannot read {path}");
    if is_unsampled(&error) {
        let lesson = DataFusionError::External(Box::new(UnsampledFile {
            table: table.to_string(),
            file: file.clone(),
            finding: error.find_root().message().into_owned(),
        }));
        return ErrorKind::SchemaConflict.at(path, lesson).context(context);
    }
    let is_store_s_fault = matches!(error.find_root(), DataFusionError::ObjectStore(_));
    if !is_store_s_fault && !is_named_for(format, file.location.filename().unwrap_or_default()) {
        context +=
            ". If it is not data, choose the files with the table option 'dpp.file_extension'";
    }
    with_path(error, path).context(context)
}

impl std::error::Error for UnsampledFile {}

impl fmt::Display for UnsampledFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.finding)
    }
}

/// For each location, the files that are sampled because a scan has met them. A list only grows.
#[derive(Debug, Default)]
pub(crate) struct Lessons(Mutex<HashMap<String, Vec<ObjectMeta>>>);

impl Lessons {
    pub(super) fn of(session: &dyn Session, table: &Location) -> Vec<ObjectMeta> {
        let lessons = session.config().get_extension::<Self>();
        let files = lessons.and_then(|all| all.0.lock().get(&table.to_string()).cloned());
        files.unwrap_or_default()
    }
}

/// Decides whether a statement that has failed should be planned and run again.
///
/// An inferred schema comes from a few files. If a query needs a column or a wider type that only
/// another file has, it fails and names that file. [`learn_from`](Self::learn_from) teaches the
/// table, and [`execute_statement`](crate::SessionContextExt::execute_statement) then plans with the
/// new schema. A query whose files another write has replaced is worth running again too.
///
/// [`Query`](crate::Query) does all this for you. In a loop of your own, use one `Replanner` for each statement,
/// and start again only while none of the statement's rows has been passed on.
#[derive(Debug, Default)]
pub struct Replanner {
    met: Vec<(String, ObjectMeta)>,
    /// The errors about files that had gone.
    changes: Vec<String>,
}

impl Replanner {
    /// One for a statement that has not run yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether another run may succeed, because `error` has taught a table of `ctx` something, or is
    /// about a file that a write has replaced since it was listed.
    ///
    /// It is false for any other error, for a file that this statement has met before, and after 32 files.
    pub fn learn_from(&mut self, ctx: &SessionContext, error: &DataFusionError) -> bool {
        if is_table_changed(error) {
            let change = error.to_string();
            let is_new = !self.changes.contains(&change) && self.changes.len() < MAX_REPLANS;
            self.changes.push(change);
            return is_new;
        }
        let lessons = ctx.state_ref().read().config().get_extension::<Lessons>();
        let (DataFusionError::External(cause), Some(lessons)) = (error.find_root(), lessons) else {
            return false;
        };
        let Some(UnsampledFile { table, file, .. }) = cause.downcast_ref() else {
            return false;
        };
        let lesson = (table.clone(), file.clone());
        if self.met.contains(&lesson) || self.met.len() == MAX_REPLANS {
            return false;
        }
        self.met.push(lesson);
        let mut all = lessons.0.lock();
        let files = all.entry(table.clone()).or_default();
        if !files.contains(file) {
            files.push(file.clone());
        }
        true
    }
}
