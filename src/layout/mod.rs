//! Hive-style paths, their typed values, and walks over a tree of them. Knows nothing of joins.

mod column;
mod lister;
mod location;
mod name;
mod sample;
mod walk;

use datafusion::common::{DataFusionError, ScalarValue, exec_datafusion_err};
use object_store::ObjectMeta;
use object_store::path::Path;

pub(crate) use column::PartitionColumn;
pub(crate) use lister::{Lister, ListingCache};
pub(crate) use location::Location;
pub(crate) use name::same_name;
pub(crate) use sample::{Sample, sample};
pub(crate) use walk::{DirectoryFilter, KeepAll, WalkCounts, Walker};

/// The most folders between a table's root and a file.
const MAX_DEPTH: usize = 64;

/// How one table's files are arranged.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub(crate) location: Location,
    /// One column for each directory level, outermost first.
    pub(crate) columns: Vec<PartitionColumn>,
    /// Whether the user named the levels, which makes deeper `key=value` folders plain ones.
    pub(crate) levels_declared: bool,
    pub(crate) file_extension: String,
    pub(crate) skip_stray_files: bool,
}

/// A directory, with the values of the levels down to it.
#[derive(Debug, Clone)]
pub(crate) struct Directory {
    pub(crate) path: Path,
    pub(crate) values: Vec<ScalarValue>,
}

/// A file of the table, with its partition's values.
#[derive(Debug, Clone)]
pub(crate) struct DataFile {
    pub(crate) object: ObjectMeta,
    pub(crate) values: Vec<ScalarValue>,
}

/// Why a path does not belong where it is.
#[derive(Debug, Clone)]
enum Misfit {
    /// It lies outside the partition directories.
    Stray(String),
    /// Its key is right, but its value is not of the column's type.
    Value(String),
}

impl Layout {
    pub(crate) fn root(&self) -> Directory {
        Directory {
            path: self.location.root().clone(),
            values: vec![],
        }
    }

    /// The value that a directory called `name` gives the column at `level`.
    fn value_of(&self, level: usize, name: &str) -> Result<ScalarValue, Misfit> {
        let column = &self.columns[level];
        match name::split(name) {
            Some((key, raw)) if same_name(&key, &column.name) => {
                column.parse(raw).map_err(Misfit::Value)
            }
            _ => Err(Misfit::Stray(format!(
                "it is under '{name}', where a '{}=…' directory was expected",
                column.name
            ))),
        }
    }

    /// The partition values of files in `folders`, which lie below `parent`.
    fn values_of(&self, parent: &Directory, folders: &[&str]) -> Result<Vec<ScalarValue>, Misfit> {
        let mut values = parent.values.clone();
        for name in folders {
            if values.len() < self.columns.len() {
                values.push(self.value_of(values.len(), name)?);
            } else if !self.levels_declared && name::split(name).is_some() {
                return Err(Misfit::Stray(format!(
                    "it is under '{name}', a partition level that the sampled files lack"
                )));
            }
        }
        match self.columns.get(values.len()) {
            Some(missing) => Err(Misfit::Stray(format!(
                "it is not inside a '{}=…' directory",
                missing.name
            ))),
            None => Ok(values),
        }
    }

    /// Fails for a data file that does not fit, unless the user chose to skip such files.
    fn reject(&self, file: &Path, misfit: &Misfit) -> Result<(), DataFusionError> {
        let file = self.location.describe(file);
        match misfit {
            Misfit::Stray(_) if self.skip_stray_files => Ok(()),
            Misfit::Stray(cause) => Err(exec_datafusion_err!(
                "{file} does not fit the table's layout: {cause}. Move it, name the levels with \
                 PARTITIONED BY, or leave such files out with the table option \
                 'dpp.skip_stray_files'"
            )),
            Misfit::Value(cause) => Err(exec_datafusion_err!(
                "{file} does not fit the table's layout: {cause}"
            )),
        }
    }
}
