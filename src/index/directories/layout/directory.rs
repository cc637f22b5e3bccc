//! The directories and files of a table, with the values that their paths give.

use datafusion::common::ScalarValue;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::date_pattern::DateFields;

#[derive(Debug, Clone)]
pub(crate) struct Directory {
    pub(crate) path: Path,
    pub(crate) position: Position,
    /// How many directories like this one were named without a listing, and so may not exist.
    pub(crate) guesses: usize,
}

/// The partition values that a directory's path spells. For `year=2024/month=3`, depth 2 and `[2024,
/// 3]`.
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
