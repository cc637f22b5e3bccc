//! The kinds of failure that a caller can tell apart.

use std::error::Error;
use std::fmt;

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
            (None, DataFusionError::ObjectStore(_)) => Some(Self::Store),
            (None, DataFusionError::NotImplemented(_)) => Some(Self::Unsupported),
            (None, root) => missing_table(root).map(|_| Self::TableNotFound),
        }
    }

    /// An error of this kind about `path`. A `cause` that has a kind and a path already keeps them.
    pub(crate) fn at(self, path: impl fmt::Display, cause: DataFusionError) -> DataFusionError {
        match TableError::of(&cause) {
            Some(_) => cause,
            None => DataFusionError::External(Box::new(TableError {
                kind: self,
                path: path.to_string(),
                cause,
            })),
        }
    }
}

/// The text of `error` for a user: without a backtrace, and without the prefix that DataFusion puts before
/// the errors of other crates.
pub fn error_message(error: &DataFusionError) -> String {
    error.strip_backtrace().replace("External error: ", "")
}

/// Whether the statement that failed with `error` may well succeed if it is run again unchanged: a store, a
/// catalog or a worker did not answer, or another write got in its way.
pub fn is_transient(error: &DataFusionError) -> bool {
    use std::io::ErrorKind::{
        ConnectionAborted, ConnectionRefused, ConnectionReset, ResourceBusy, TimedOut,
    };
    // The status of a listing, of a login and of a worker's read is kept only as text.
    let tells_of_an_outage = || {
        let signs = [
            "HTTP error",
            "error sending request",
            "dispatch failure",
            "timed out",
            "Throttling",
            "Unavailable",
        ];
        let statuses = [
            "status code: 5",
            "status code: 408",
            "status code: 429",
            "StatusCode(5",
        ];
        let text = error.find_root().to_string();
        signs
            .iter()
            .chain(&statuses)
            .any(|sign| text.contains(sign))
    };
    match (ErrorKind::of(error), error.find_root()) {
        (Some(ErrorKind::WriteConflict | ErrorKind::TableChanged), _) => true,
        (_, DataFusionError::IoError(cause)) => {
            matches!(
                cause.kind(),
                ConnectionAborted | ConnectionRefused | ConnectionReset | ResourceBusy | TimedOut
            )
        }
        #[cfg(feature = "distributed")]
        (_, DataFusionError::External(cause)) => {
            use tonic::Code::{Cancelled, DeadlineExceeded, Unavailable, Unknown};
            let status = cause.downcast_ref::<tonic::Status>();
            // A status that has a source was made here, of a connection that broke during a reply.
            status.is_some_and(|status| {
                status.source().is_some()
                    || matches!(
                        status.code(),
                        Cancelled | DeadlineExceeded | Unavailable | Unknown
                    )
            })
        }
        (_, DataFusionError::ObjectStore(_) | DataFusionError::ParquetError(_)) => {
            tells_of_an_outage()
        }
        _ => false,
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
