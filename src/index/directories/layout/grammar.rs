//! How the names of directories map to values. A new way of naming them implements [`Grammar`].

use std::fmt::Debug;

use datafusion::common::{Result, ScalarValue};

use super::column::PartitionColumn;
use super::directory::{Misfit, Position};

pub(crate) trait Grammar: Debug + Send + Sync {
    /// The partition columns, in the order in which a path completes them.
    fn columns(&self) -> &[PartitionColumn];

    /// The number of directory levels.
    fn depth(&self) -> usize;

    /// Moves `position`, which is above the last level, into the directory called `name`.
    fn enter(&self, position: &mut Position, name: &str) -> Result<(), Misfit>;

    /// What the next level's names look like, for messages.
    fn expected(&self, depth: usize) -> String;

    /// How to make a stray file fit, for messages.
    fn advice(&self) -> &'static str;

    /// Whether the names at `depth` mean nothing.
    fn is_plain_level(&self, _depth: usize) -> bool {
        false
    }

    /// Fails for a folder that may not lie below the last level.
    fn check_subfolder(&self, _name: &str) -> Result<(), Misfit> {
        Ok(())
    }

    /// The names of the directories, outermost first, into which to write rows with these values.
    fn spell(&self, values: &[ScalarValue]) -> Result<Vec<String>>;

    /// Whether a table should be opened without listing all of the level at `depth`.
    fn may_be_wide(&self, _depth: usize) -> bool {
        false
    }

    /// Whether [`Self::names`] can spare the listing of the root.
    fn can_name_directories(&self) -> bool {
        false
    }

    /// Every name at `depth` that can lead to the `wanted` values of each column, if the values
    /// are known and have one spelling each.
    fn names(
        &self,
        _depth: usize,
        _wanted: &dyn Fn(usize) -> Option<Vec<ScalarValue>>,
    ) -> Option<Vec<String>> {
        None
    }

    /// Fails if a column's `wanted` values may lie in directories that cannot be found.
    fn check_wanted(&self, _wanted: &dyn Fn(usize) -> Option<Vec<ScalarValue>>) -> Result<()> {
        Ok(())
    }

    /// Every value that the next column can have below `position`, if part of it is known.
    fn possible_values(&self, _position: &Position) -> Option<Vec<ScalarValue>> {
        None
    }

    /// The template that the user gave, for `EXPLAIN`.
    fn template(&self) -> Option<&str> {
        None
    }
}
