//! The exceptions of the package, one for each [`ErrorKind`], below those of DB-API 2.0.

use datafusion::common::DataFusionError;
use datafusion_dpp::{ErrorKind, TableError, error_message};
use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

create_exception!(
    datafusion_dpp,
    Error,
    PyException,
    "A failure to connect, or to plan or run a statement."
);
create_exception!(
    datafusion_dpp,
    DatabaseError,
    Error,
    "A statement has failed."
);
create_exception!(
    datafusion_dpp,
    DataError,
    DatabaseError,
    "A value or a file is at fault."
);
create_exception!(
    datafusion_dpp,
    OperationalError,
    DatabaseError,
    "Something beyond the statement is at fault."
);
create_exception!(
    datafusion_dpp,
    ProgrammingError,
    DatabaseError,
    "The statement itself is at fault."
);
create_exception!(
    datafusion_dpp,
    NotSupportedError,
    DatabaseError,
    "Something is asked for that cannot be done."
);
create_exception!(
    datafusion_dpp,
    TableNotFoundError,
    ProgrammingError,
    "No table has that name, location or version."
);
create_exception!(
    datafusion_dpp,
    SchemaConflictError,
    DataError,
    "A file's columns do not fit its table's."
);
create_exception!(
    datafusion_dpp,
    WriteConflictError,
    OperationalError,
    "Another write changed the same partition first."
);
create_exception!(
    datafusion_dpp,
    WriteInDoubtError,
    OperationalError,
    "The write has, or may have, taken effect."
);
create_exception!(
    datafusion_dpp,
    TableChangedError,
    OperationalError,
    "A file was replaced while a query read its table."
);
create_exception!(
    datafusion_dpp,
    UnsupportedError,
    NotSupportedError,
    "A feature is needed that is not supported."
);
create_exception!(
    datafusion_dpp,
    StoreError,
    OperationalError,
    "The disk, the object store or the catalog failed."
);

pub(crate) fn add_exceptions(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    let base = py.get_type::<Error>();
    base.setattr("path", py.None())?;
    let all = [
        base,
        py.get_type::<DatabaseError>(),
        py.get_type::<DataError>(),
        py.get_type::<OperationalError>(),
        py.get_type::<ProgrammingError>(),
        py.get_type::<NotSupportedError>(),
        py.get_type::<TableNotFoundError>(),
        py.get_type::<SchemaConflictError>(),
        py.get_type::<WriteConflictError>(),
        py.get_type::<WriteInDoubtError>(),
        py.get_type::<TableChangedError>(),
        py.get_type::<UnsupportedError>(),
        py.get_type::<StoreError>(),
    ];
    all.iter()
        .try_for_each(|class| module.add(class.name()?, class))
}

/// The exception for `error`, with its `path`, and with the underlying error as its `__cause__`.
pub(crate) fn exception(py: Python<'_>, error: &DataFusionError) -> PyErr {
    let text = error_message(error);
    let exception = match ErrorKind::of(error) {
        Some(ErrorKind::TableNotFound) => TableNotFoundError::new_err(text),
        Some(ErrorKind::SchemaConflict) => SchemaConflictError::new_err(text),
        Some(ErrorKind::WriteConflict) => WriteConflictError::new_err(text),
        Some(ErrorKind::WriteInDoubt) => WriteInDoubtError::new_err(text),
        Some(ErrorKind::TableChanged) => TableChangedError::new_err(text),
        Some(ErrorKind::Unsupported) => UnsupportedError::new_err(text),
        Some(ErrorKind::Store) => StoreError::new_err(text),
        _ => match error.find_root() {
            DataFusionError::Plan(_)
            | DataFusionError::SQL(..)
            | DataFusionError::SchemaError(..) => ProgrammingError::new_err(text),
            DataFusionError::ArrowError(..) => DataError::new_err(text),
            DataFusionError::ResourcesExhausted(_) => OperationalError::new_err(text),
            _ => DatabaseError::new_err(text),
        },
    };
    let Some(known) = TableError::of(error) else {
        return exception;
    };
    exception.set_cause(py, Some(Error::new_err(error_message(known.cause()))));
    let with_path = exception.value(py).setattr("path", known.path());
    with_path.err().unwrap_or(exception)
}
