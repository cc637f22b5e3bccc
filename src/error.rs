//! The kinds of failure that a caller can tell apart.

use std::error::Error;
use std::iter::successors;
use std::{fmt, io};

use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;

/// What went wrong, for a caller that wants to react to it.
///
/// Every function of this crate fails with a [`DataFusionError`], as DataFusion's own do. Ask for its kind:
///
/// ```
/// # use datafusion_dpp::datafusion::prelude::*;
/// # use datafusion_dpp::{ErrorKind, SessionContextExt, TableError};
/// # #[tokio::main]
/// # async fn main() {
/// let ctx = SessionContext::new().with_dynamic_partition_pruning();
/// let error = ctx.read_partitioned("data/lake/nowhere", Default::default()).await.unwrap_err();
///
/// assert_eq!(ErrorKind::of(&error), Some(ErrorKind::TableNotFound));
/// assert!(TableError::of(&error).unwrap().path().ends_with("lake/nowhere"));
/// # }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No table has that name, location or version.
    TableNotFound,
    /// A file's columns do not fit its table's, or the table's have changed since it was opened.
    SchemaConflict,
    /// Another write changed the same partition first. This one changed nothing, and can be run again.
    WriteConflict,
    /// The write has, or may have, taken effect, and then something failed. Look at the table before another run.
    WriteInDoubt,
    /// A file was replaced or removed while a query read the table. The query can be run again.
    TableChanged,
    /// The table, its store or the statement needs a feature that is not supported.
    Unsupported,
    /// The disk, the object store or the catalog failed.
    Store,
}

impl ErrorKind {
    /// The kind of `error`, or `None` for any other failure, such as a syntax error.
    pub fn of(error: &DataFusionError) -> Option<Self> {
        match (TableError::of(error), error.find_root()) {
            (Some(known), _) => Some(known.kind),
            // A worker has not found the version of a file that its coordinator listed.
            (None, DataFusionError::ObjectStore(cause))
                if matches!(**cause, object_store::Error::Precondition { .. }) =>
            {
                Some(Self::TableChanged)
            }
            (None, DataFusionError::ObjectStore(_)) => Some(Self::Store),
            (None, DataFusionError::NotImplemented(_)) => Some(Self::Unsupported),
            (None, root) => missing_table(root).map(|_| Self::TableNotFound),
        }
    }

    /// An error of this kind about `path`. A `cause` that has a kind and a path already keeps them.
    pub(crate) fn at(self, path: impl fmt::Display, cause: DataFusionError) -> DataFusionError {
        match TableError::of(&cause) {
            Some(_) => cause,
            None => self.instead(path, cause),
        }
    }

    /// An error of this kind, whatever the kind of its `cause`.
    pub(crate) fn instead(
        self,
        path: impl fmt::Display,
        cause: DataFusionError,
    ) -> DataFusionError {
        DataFusionError::External(Box::new(TableError {
            kind: self,
            path: path.to_string(),
            cause,
        }))
    }
}

/// The text of `error` for a user: without a backtrace, a Rust structure, or the prefix that DataFusion puts before
/// the errors of other crates.
pub fn error_message(error: &DataFusionError) -> String {
    crate::plain_words::in_plain_words(&error.strip_backtrace().replace("External error: ", ""))
}

/// Whether the statement that failed with `error` may well succeed if it is run again unchanged: a store, a
/// catalog or a worker did not answer, or another write got in its way.
pub fn is_transient(error: &DataFusionError) -> bool {
    match ErrorKind::of(error) {
        Some(ErrorKind::WriteInDoubt) => false,
        Some(ErrorKind::WriteConflict | ErrorKind::TableChanged) => true,
        _ => is_outage(error),
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An `io::Error` passes over the error that it wraps.
    successors(Some(error), |cause| {
        match cause.downcast_ref::<io::Error>() {
            Some(outer) => outer.get_ref().map(|inner| inner as _),
            None => (*cause).source(),
        }
    })
}

fn status_of(cause: &(dyn Error + 'static)) -> Option<u16> {
    #[cfg(feature = "cloud")]
    if let Some(reply) = cause.downcast_ref::<object_store::RetryError>() {
        return Some(reply.status()?.as_u16());
    }
    cause.downcast_ref::<Retold>()?.status
}

/// Whether a server did not answer, or said to come back later. Only types and statuses count: a message may quote any path.
pub(crate) fn is_outage(error: &(dyn Error + 'static)) -> bool {
    use io::ErrorKind::{
        ConnectionAborted, ConnectionRefused, ConnectionReset, ResourceBusy, TimedOut,
    };
    causes(error).any(|cause| {
        #[cfg(feature = "cloud")]
        if cause.is::<object_store::client::HttpError>() {
            return true;
        }
        #[cfg(feature = "distributed")]
        if let Some(status) = cause.downcast_ref::<tonic::Status>() {
            use tonic::Code::{Cancelled, DeadlineExceeded, Unavailable, Unknown};
            // A status that has a source was made here, of a connection that broke during a reply.
            return status.source().is_some()
                || matches!(
                    status.code(),
                    Cancelled | DeadlineExceeded | Unavailable | Unknown
                );
        }
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        // S3 can fail under status 200, once it has begun to answer.
        matches!(status_of(cause), Some(200 | 408 | 429 | 500 | 502..))
            || matches!(
                kind,
                Some(
                    ConnectionAborted
                        | ConnectionRefused
                        | ConnectionReset
                        | ResourceBusy
                        | TimedOut
                )
            )
            || cause
                .downcast_ref::<Retold>()
                .is_some_and(|retold| retold.is_outage)
    })
}

pub(crate) fn is_denied(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| {
        status_of(cause) == Some(403)
            || matches!(
                cause.downcast_ref(),
                Some(object_store::Error::PermissionDenied { .. })
            )
            || cause
                .downcast_ref::<io::Error>()
                .is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
    })
}

/// Another error in other words, with what its types have told.
#[derive(Debug, Clone)]
pub(crate) struct Retold {
    pub(crate) text: String,
    pub(crate) is_outage: bool,
    pub(crate) status: Option<u16>,
}

impl Retold {
    pub(crate) fn of(error: &(dyn Error + 'static), text: String) -> Self {
        Self {
            text,
            is_outage: is_outage(error),
            status: causes(error).find_map(status_of),
        }
    }
}

impl From<String> for Retold {
    fn from(text: String) -> Self {
        Self {
            text,
            is_outage: false,
            status: None,
        }
    }
}

impl Error for Retold {}

impl fmt::Display for Retold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The text of another crate's `error`, and of the causes that it leaves out.
#[cfg(any(feature = "cloud", feature = "distributed"))]
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let causes =
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        match text.contains(&cause) {
            true => text,
            false => format!("{text}: {cause}"),
        }
    })
}

/// A failure of a known [kind](ErrorKind), with the table or file that it is about.
#[derive(Debug)]
pub struct TableError {
    kind: ErrorKind,
    path: String,
    cause: DataFusionError,
}

impl TableError {
    /// The `TableError` inside `error`, if it has one.
    pub fn of(error: &DataFusionError) -> Option<&Self> {
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        causes.find_map(|cause| cause.downcast_ref())
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The path or URL of the table or file, without credentials, or the name of a missing table.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The underlying error, such as the store's own.
    pub fn cause(&self) -> &DataFusionError {
        &self.cause
    }
}

impl fmt::Display for TableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause.message())
    }
}

impl Error for TableError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.cause)
    }
}

/// An `error` in reading or writing `path`, with that path if it is of a known kind.
pub(crate) fn with_path(error: DataFusionError, path: impl fmt::Display) -> DataFusionError {
    let is_mismatch = matches!(error.find_root(), DataFusionError::ArrowError(cause, _)
        if matches!(**cause, ArrowError::SchemaError(_) | ArrowError::CastError(_)));
    match ErrorKind::of(&error).or(is_mismatch.then_some(ErrorKind::SchemaConflict)) {
        Some(kind) => kind.at(path, error),
        None => error,
    }
}

/// The name in the planner's error about a table that the catalog lacks. It has no type of its own.
pub(crate) fn missing_table(error: &DataFusionError) -> Option<&str> {
    match error.find_root() {
        DataFusionError::Plan(text) => {
            Some(text.strip_prefix("table '")?.split_once("' not found")?.0)
        }
        _ => None,
    }
}

/// The error for a file at `path` that is no longer as it was listed.
pub(crate) fn table_changed(path: impl fmt::Display, cause: DataFusionError) -> DataFusionError {
    (ErrorKind::TableChanged.at(path, cause))
        .context("The table changed while it was being read. Run the query again")
}

pub(crate) fn is_table_changed(error: &DataFusionError) -> bool {
    ErrorKind::of(error) == Some(ErrorKind::TableChanged)
}
