//! The directories and files of a table, with the values that their paths give.

use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use object_store::ObjectMeta;
use object_store::path::{Path, PathPart};

use super::date_pattern::DateFields;

#[derive(Debug, Clone)]
pub(crate) struct Directory {
    pub(crate) path: Path,
    pub(crate) position: Position,
    /// How many directories like this one were named without a listing, and so may not exist.
    pub(super) guesses: usize,
}

/// What the names on the way down to a directory have told.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    /// The number of levels passed.
    pub(crate) depth: usize,
    /// The values of the first partition columns: those that are complete.
    pub(crate) values: Vec<ScalarValue>,
    /// The part of the next column that is known, if that is a date over several levels.
    pub(super) date: DateFields,
}

/// A file of the table, with its partition's values.
#[derive(Debug, Clone)]
pub(crate) struct DataFile {
    pub(crate) object: ObjectMeta,
    pub(crate) values: Vec<ScalarValue>,
}

/// Why a path does not belong where it is.
#[derive(Debug, Clone)]
pub(crate) enum Misfit {
    /// It lies outside the partition directories.
    Stray(String),
    /// Its key is right, but its value is not of the column's type.
    Value(String),
}

/// Joining a plain string would encode its `%` signs again.
pub(crate) fn child_path(parent: Path, name: &str) -> Result<Path> {
    let part = PathPart::parse(name);
    Ok(parent.join(part.map_err(|e| exec_datafusion_err!("Cannot name a path '{name}': {e}"))?))
}
